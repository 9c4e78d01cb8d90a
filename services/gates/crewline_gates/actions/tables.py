import sqlalchemy as sa

from crewline.gates.v1.actions_pb2 import ACTION_STATUS_PENDING, Action
from crewline_common.tables import Proto
from crewline_gates.schema import metadata

actions = sa.Table(
    "actions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, sa.Identity(), nullable=False),
    sa.Column("project_id", sa.ForeignKey("projects.id"), nullable=False),
    sa.Column("delivery_id", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text),
    sa.Column("status", sa.SmallInteger, nullable=False),
    sa.Column("action", Proto(Action), nullable=False),
    sa.UniqueConstraint("project_id", "request_id"),
    sa.Index("actions_in_order", "project_id", "position"),
    sa.Index(
        "actions_pending",
        "project_id",
        postgresql_where=sa.text(f"status = {ACTION_STATUS_PENDING}"),
    ),
)
