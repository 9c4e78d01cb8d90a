"""The outbox: numbers committed events consecutively, then publishes them."""

import sqlalchemy as sa
import structlog
from nats.errors import Error as NatsError
from prometheus_client import Gauge
from sqlalchemy.dialects.postgresql import insert

from crewline_common.broker import Broker
from crewline_common.database import Database, lock
from crewline_common.events import EventLog
from crewline_common.tables import cursors

UNPUBLISHED = Gauge("crewline_events_unpublished", "Committed events that NATS hasn't taken yet.")

_PROGRESS = sa.text("""
    SELECT EXISTS (SELECT FROM events WHERE number IS NULL) AS fresh,
           (SELECT coalesce(max(number), 0) FROM events) AS numbered,
           (SELECT coalesce(max(number), 0) FROM cursors WHERE name = 'published') AS published
""")
_NUMBER = sa.text("""
    UPDATE events SET number = fresh.number
    FROM (SELECT position, (SELECT coalesce(max(number), 0) FROM events)
                           + row_number() OVER (ORDER BY position) AS number
          FROM events WHERE number IS NULL) AS fresh
    WHERE events.position = fresh.position
    RETURNING events.number
""")
_cursor = insert(cursors).values(name="published")
_ADVANCE = _cursor.on_conflict_do_update(
    index_elements=[cursors.c.name],
    set_={"number": sa.func.greatest(cursors.c.number, _cursor.excluded.number)},
)

log = structlog.get_logger()


async def relay(db: Database, events: EventLog, broker: Broker) -> None:
    """Replicas may publish the same event. JetStream drops the second by its id."""
    ((fresh, numbered, published),) = await db.run(_PROGRESS)
    if fresh:
        async with db.transaction() as tx:
            await lock(tx, "number events")
            numbered = max(await tx.scalars(_NUMBER), default=numbered)
    try:
        while published < numbered:
            stream = await broker.stream()
            for event in await events.after(published):
                # Consumers see the gap that one too large leaves, and fill it from `ListEvents`.
                if len(body := event.SerializeToString()) <= broker.most_bytes:
                    await stream.publish(
                        f"crewline.{event.service}.{event.type}",
                        body,
                        headers={"Nats-Msg-Id": event.id, "traceparent": event.traceparent},
                    )
                published = event.number
            await db.run(_ADVANCE, {"number": published})
    except (NatsError, OSError) as error:
        log.warning("NATS isn't taking events", error=repr(error))
        await broker.close()
    UNPUBLISHED.set(max(numbered - published, 0))
