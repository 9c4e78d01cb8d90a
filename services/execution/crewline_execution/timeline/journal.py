"""Writes to the timeline. The transaction must be one from `Platform.changing`."""

from typing import NamedTuple

import sqlalchemy as sa
from google.protobuf.message import Message

from crewline.common.v1.events_pb2 import Event
from crewline.common.v1.identity_pb2 import Actor, Scope
from crewline.execution.v1.timeline_pb2 import Weight
from crewline_common.database import Transaction
from crewline_common.events import emit
from crewline_execution.notifications.outbox import queue_notice
from crewline_execution.timeline.tables import timeline
from crewline_execution.timeline.wording import weight_of

ASKED = "inbox.asked"


class Place(NamedTuple):
    number: int
    session_number: int


def _next(column: sa.Column[int], same: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
    return sa.select(sa.func.coalesce(sa.func.max(column), 0) + 1).where(same).scalar_subquery()


_project, _session = sa.bindparam("project", type_=sa.Text), sa.bindparam("session", type_=sa.Text)
_APPEND = (
    timeline.insert()
    .values(
        project_id=_project,
        session_id=_session,
        number=_next(timeline.c.number, timeline.c.project_id == _project),
        session_number=sa.case(
            (_session == "", 0),
            else_=_next(timeline.c.session_number, timeline.c.session_id == _session),
        ),
    )
    .returning(timeline.c.number, timeline.c.session_number)
)


async def append(tx: Transaction, event: Event, weight: Weight.ValueType | None = None) -> Place:
    row = {
        "project": event.scope.project_id,
        "session": event.scope.session_id,
        "delivery_id": event.scope.delivery_id,
        "type": event.type,
        "weight": weight or weight_of(event),
        "event": event,
    }
    place = Place(*(await tx.execute(_APPEND, row)).one())
    await queue_notice(tx, event, place.number)
    return place


async def record(
    tx: Transaction,
    event_type: str,
    payload: Message,
    actor: Actor,
    scope: Scope,
    *,
    key: str | None = None,
    weight: Weight.ValueType | None = None,
) -> Place | None:
    """Emits an event of execution's own, and gives its place. None if the key was already used."""
    if event := await emit(tx, event_type, payload, actor, scope, key=key):
        event.service = "execution"
        return await append(tx, event, weight)
    return None
