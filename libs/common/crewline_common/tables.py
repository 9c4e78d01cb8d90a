"""The tables that every service has in its own schema."""

from datetime import datetime

import sqlalchemy as sa
from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message

from crewline.common.v1.events_pb2 import Event

_shared = sa.MetaData()


def time_column(name: str = "create_time") -> sa.Column[datetime]:
    return sa.Column(name, sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now())


class Proto(sa.TypeDecorator[Message]):
    """A column that holds one protobuf message."""

    impl = sa.LargeBinary
    cache_ok = True

    def __init__(self, kind: type[Message]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Message | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.SerializeToString()

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> Message | None:
        return None if value is None else self.kind.FromString(value)


events = sa.Table(
    "events",
    _shared,
    # Commits can overtake each other, so `position` has gaps and `number` comes afterwards.
    sa.Column("position", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("number", sa.BigInteger, unique=True),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("project_id", sa.Text, nullable=False),
    sa.Column("delivery_id", sa.Text, nullable=False),
    sa.Column("session_id", sa.Text, nullable=False),
    sa.Column("key", sa.Text),
    sa.Column("event", Proto(Event), nullable=False),
    sa.Index("events_by_project", "project_id", "type", "position"),
    sa.Index(
        "events_by_key",
        "project_id",
        "type",
        "key",
        unique=True,
        postgresql_where=sa.text("key IS NOT NULL"),
    ),
)

cursors = sa.Table(
    "cursors",
    _shared,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
)

requests = sa.Table(
    "requests",
    _shared,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("response", Proto(Any), nullable=False),
    time_column(),
)

fences = sa.Table(
    "fences",
    _shared,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("fence", sa.BigInteger, nullable=False),
    time_column(),
)

_APPEND_ONLY = (
    """CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN RAISE EXCEPTION 'The table % is append-only.', TG_TABLE_NAME; END $$""",
    """CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OF type, key, event ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()""",
)


def new_metadata() -> sa.MetaData:
    """A service's tables start from this. Its first migration also runs `info["statements"]`."""
    metadata = sa.MetaData(info={"statements": list(_APPEND_ONLY)})
    for table in _shared.tables.values():
        table.to_metadata(metadata)
    return metadata
