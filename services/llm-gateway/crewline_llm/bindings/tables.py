import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from crewline_llm.catalog.tables import in_the_catalogue
from crewline_llm.schema import metadata

bindings = sa.Table(
    "bindings",
    metadata,
    sa.Column("workspace_id", sa.Text, primary_key=True),
    sa.Column("project_id", sa.Text, primary_key=True),
    sa.Column("level", sa.Text, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("model_id", sa.Text, nullable=False),
    sa.Column("routing", sa.Text),
    sa.Column("reasoning", sa.Text),
    sa.Column("fallbacks", ARRAY(sa.Text), nullable=False, server_default="{}"),
    in_the_catalogue(),
    sa.CheckConstraint(
        "(level IN ('workspace', 'embedding')) = (project_id = '')", name="in_a_project"
    ),
)
