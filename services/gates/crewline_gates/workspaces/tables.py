import sqlalchemy as sa

from crewline_common.tables import time_column
from crewline_gates.schema import metadata

workspaces = sa.Table(
    "workspaces",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("key_holder_id", sa.ForeignKey("users.id"), nullable=False),
    time_column(),
)

members = sa.Table(
    "members",
    metadata,
    sa.Column("workspace_id", sa.ForeignKey("workspaces.id"), primary_key=True),
    sa.Column("user_id", sa.ForeignKey("users.id"), primary_key=True, index=True),
    sa.Column("role", sa.SmallInteger, nullable=False),
)

project_roles = sa.Table(
    "project_roles",
    metadata,
    sa.Column("project_id", sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("user_id", sa.Text, primary_key=True),
    sa.Column("workspace_id", sa.Text, nullable=False),
    sa.Column("role", sa.SmallInteger, nullable=False),
    # Whoever leaves the workspace leaves its projects.
    sa.ForeignKeyConstraint(
        ["workspace_id", "user_id"], ["members.workspace_id", "members.user_id"], ondelete="CASCADE"
    ),
)
