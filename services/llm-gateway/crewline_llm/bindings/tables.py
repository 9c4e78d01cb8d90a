import sqlalchemy as sa

from crewline_llm.catalog.tables import models
from crewline_llm.schema import metadata

bindings = sa.Table(
    "bindings",
    metadata,
    sa.Column("workspace_id", sa.Text, primary_key=True),
    sa.Column("project_id", sa.Text, primary_key=True),
    sa.Column("level", sa.Text, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    sa.Column("model_id", sa.ForeignKey(models.c.id), nullable=False),
    sa.Column("routing", sa.Text),
    sa.CheckConstraint(
        "(level IN ('workspace', 'embedding')) = (project_id = '')", name="in_a_project"
    ),
)
