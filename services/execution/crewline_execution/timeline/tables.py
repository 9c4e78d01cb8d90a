import sqlalchemy as sa

from crewline.common.v1.events_pb2 import Event
from crewline_common.tables import Proto, time_column
from crewline_execution.schema import metadata

timeline = sa.Table(
    "timeline",
    metadata,
    sa.Column("project_id", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("delivery_id", sa.Text, nullable=False),
    sa.Column("session_id", sa.Text, nullable=False),
    sa.Column("session_number", sa.BigInteger, nullable=False),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("weight", sa.SmallInteger, nullable=False),
    sa.Column("event", Proto(Event), nullable=False),
    time_column(),
    sa.Index("timeline_by_session", "session_id", "session_number"),
    sa.Index("timeline_by_delivery", "delivery_id", "number"),
    sa.Index("timeline_by_type", "project_id", "type", "number"),
)
metadata.info["statements"].append(
    """CREATE TRIGGER append_only BEFORE DELETE OR UPDATE ON timeline
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"""
)
