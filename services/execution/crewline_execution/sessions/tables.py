import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Scope
from crewline.execution.v1.sessions_pb2 import Session
from crewline_common.tables import Proto, time_column
from crewline_execution.schema import metadata

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("project_id", sa.Text, nullable=False),
    sa.Column("scope", Proto(Scope), nullable=False),
    sa.Column("session", Proto(Session), nullable=False),
    sa.Column("open", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("executing", sa.Boolean, nullable=False),
    time_column("heartbeat_time"),
    time_column(),
    sa.Index("sessions_by_project", "project_id", "create_time"),
    sa.Index("sessions_open", "heartbeat_time", postgresql_where=sa.text("open")),
    sa.Index(
        "one_execution_session",
        "project_id",
        unique=True,
        postgresql_where=sa.text("open AND executing"),
    ),
)
