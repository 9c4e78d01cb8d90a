"""Shows what a run's sandbox is doing, as the run's activity."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa

from crewline_common.errors import CrewlineError
from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Progress
from crewline_execution.text import one_line

SHOW_EVERY_SECONDS = 1


@asynccontextmanager
async def showing_progress(work: Work) -> AsyncIterator[Progress]:
    """Around a long job of the sandbox's, which cancelling the delivery ends."""
    progress, over = Progress(), asyncio.Event()
    showing = asyncio.create_task(_show(work, progress, over))
    try:
        async with unless_cancelled(work):
            yield progress
    finally:
        over.set()
        await showing


async def _show(work: Work, progress: Progress, over: asyncio.Event) -> None:
    shown = ""
    while not over.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(over.wait(), SHOW_EVERY_SECONDS)
        if (line := "" if over.is_set() else one_line(progress.line(), 200)) != shown:
            with suppress(CrewlineError, sa.exc.OperationalError, sa.exc.TimeoutError):
                async with work.saving(ends_step=False, activity=line):
                    pass
                shown = line
