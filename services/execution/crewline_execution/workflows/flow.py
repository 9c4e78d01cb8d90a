"""A workflow is a run whose steps are code. Each stage is a method that may be repeated."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from crewline_common.database import Transaction
from crewline_execution.runs import queue
from crewline_execution.runs.tables import runs
from crewline_execution.runs.waits import Wait
from crewline_execution.runs.work import Work

StateT = TypeVar("StateT", bound=BaseModel)
Stage = Callable[[], Awaitable[None]]


class Flow(Generic[StateT]):
    """A stage's name is stored, so renaming its method needs a migration."""

    state_type: type[StateT]
    first_stage: str

    def __init__(self, work: Work) -> None:
        self.work = work
        self.peers = work.peers
        self.project_id = work.project_id
        self.state = self.state_type(**work.run.state)
        self.stage: str = work.run.stage or self.first_stage

    async def step(self) -> None:
        await getattr(self, self.stage)()

    @asynccontextmanager
    async def moving_to(self, stage: Stage, **columns: Any) -> AsyncIterator[Transaction]:
        """Ends the step: stores the state and the next stage, with whatever the block writes."""
        name = stage.__name__
        async with self.work.saving(stage=name, ask=None, **columns) as tx:
            yield tx
            # The block may have added to the state, such as the id of a run that it started.
            changes: dict[str, Any] = {"state": self.state.model_dump()}
            if name != self.stage:
                changes["stage_time"] = sa.func.clock_timestamp()
                await self.on_leaving(tx)
            await tx.execute(runs.update().where(runs.c.id == self.work.id).values(changes))
        self.stage = name

    async def go(self, stage: Stage) -> None:
        async with self.moving_to(stage):
            pass

    async def on_leaving(self, tx: Transaction) -> None:
        """Wakes whoever may be waiting for this run to leave its stage."""
        await queue.wake(tx, runs.c.id == self.work.run.parent_id)

    async def done(self) -> None:
        async with self.work.saving() as tx:
            await queue.finish(tx, runs.c.id == self.work.id)
            await self.on_leaving(tx)
        raise Wait("", recheck=None)
