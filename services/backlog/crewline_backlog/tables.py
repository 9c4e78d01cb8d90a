import sqlalchemy as sa

from crewline_backlog.schema import metadata

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("project_id", sa.Text, primary_key=True),
    # A key's letter, or an artifact's type.
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("count", sa.Integer, nullable=False),
)
