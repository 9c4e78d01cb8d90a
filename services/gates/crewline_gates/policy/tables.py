import sqlalchemy as sa

from crewline.gates.v1.policy_pb2 import Policy
from crewline_common.tables import Proto
from crewline_gates.schema import metadata

policies = sa.Table(
    "policies",
    metadata,
    sa.Column("project_id", sa.ForeignKey("projects.id"), primary_key=True),
    sa.Column("policy", Proto(Policy), nullable=False),
)
