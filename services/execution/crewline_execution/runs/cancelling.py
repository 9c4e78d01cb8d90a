"""Ends a model call, a command or a test run as soon as its delivery is cancelled."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa

from crewline_common.database import Listener
from crewline_execution.deliveries.tables import Phase, deliveries
from crewline_execution.runs.waits import Wait
from crewline_execution.runs.work import Work

TOPIC = "cancelling"
RECHECK_SECONDS = 2

_CANCELLING = sa.select(deliveries.c.id).filter_by(id=sa.bindparam("id"), phase=Phase.CANCELLING)


@asynccontextmanager
async def unless_cancelled(work: Work) -> AsyncIterator[None]:
    """Cancelling the delivery ends the block, and parks the run."""
    if work.delivery.replay.answer_commit:  # It is graded as it winds down.
        yield
        return
    with work.db.listen(TOPIC) as listener:
        deadline, over = asyncio.timeout(None), asyncio.Event()
        watching = asyncio.create_task(_watch(work, listener, deadline, over))
        try:
            async with deadline:
                yield
        except TimeoutError:
            if deadline.expired():
                raise Wait("cancelled", recheck=0) from None
            raise
        finally:
            over.set()
            listener.set()
            await watching


async def _watch(
    work: Work, listener: Listener, deadline: asyncio.Timeout, over: asyncio.Event
) -> None:
    while not over.is_set():
        await listener.notified(RECHECK_SECONDS)
        with suppress(sa.exc.OperationalError, sa.exc.TimeoutError):
            cancelled = not over.is_set() and await work.db.run(
                _CANCELLING, {"id": work.delivery.id}
            )
            if cancelled and not over.is_set():
                return deadline.reschedule(0)
