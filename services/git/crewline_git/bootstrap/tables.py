import sqlalchemy as sa

from crewline.git.v1.bootstrap_pb2 import Bootstrap
from crewline_common.tables import Proto
from crewline_git.repositories.tables import repositories
from crewline_git.schema import metadata

bootstraps = sa.Table(
    "bootstraps",
    metadata,
    sa.Column("project_id", sa.ForeignKey(repositories.c.project_id), primary_key=True),
    sa.Column("running", sa.Boolean, nullable=False),
    sa.Column("bootstrap", Proto(Bootstrap), nullable=False),
)
