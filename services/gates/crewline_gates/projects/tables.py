import sqlalchemy as sa

from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline_common.tables import Proto, time_column
from crewline_gates.schema import metadata

projects = sa.Table(
    "projects",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("workspace_id", sa.ForeignKey("workspaces.id"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("folded_name", sa.Text, nullable=False),
    # Only what was set. Defaults are filled in on reading.
    sa.Column("settings", Proto(ProjectSettings), nullable=False),
    time_column(),
    sa.UniqueConstraint("workspace_id", "folded_name"),
)
