import sqlalchemy as sa

from crewline_common.tables import time_column
from crewline_execution.schema import metadata

dev_agents = sa.Table(
    "dev_agents",
    metadata,
    sa.Column("project_id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("module", sa.Text, nullable=False),
    sa.Column("blocked_in_a_row", sa.Integer, nullable=False, server_default="0"),
    sa.Column("tripped", sa.Boolean, nullable=False, server_default=sa.false()),
)

test_reports = sa.Table(
    "test_reports",
    metadata,
    sa.Column("project_id", sa.Text, primary_key=True),
    sa.Column("tree", sa.Text, primary_key=True),
    # Of the commands, their variables, and which tests ran on which files.
    sa.Column("digest", sa.Text, primary_key=True),
    # From 1. A further run tells a failure from a flaky test.
    sa.Column("attempt", sa.SmallInteger, primary_key=True),
    sa.Column("report", sa.JSON, nullable=False),
    time_column(),
)
