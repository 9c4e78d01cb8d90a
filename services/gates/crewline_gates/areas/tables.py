import sqlalchemy as sa

from crewline_gates.schema import metadata

areas = sa.Table(
    "areas",
    metadata,
    sa.Column("project_id", sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("lead", sa.Text, nullable=False),
    sa.Column("members", sa.ARRAY(sa.Text), nullable=False),
    sa.Column("max_parallel", sa.Integer, nullable=False),
    sa.CheckConstraint("max_parallel > 0", name="limit_is_positive"),
)
