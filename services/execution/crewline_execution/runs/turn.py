"""An agent's run, as its tools see it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import sqlalchemy as sa
from google.protobuf.json_format import ParseDict
from pydantic import BaseModel

from crewline.gates.v1.environment_pb2 import ProjectEnvironment
from crewline_common.database import Transaction
from crewline_execution.runs.history import Compaction, Line
from crewline_execution.runs.sizing import Lessons
from crewline_execution.runs.tables import messages
from crewline_execution.runs.tools import Ending
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Worktree


class Snapshot(BaseModel):
    """Where an agent's files stand."""

    base: str
    """What its work is compared with, and goes on top of."""
    checkpoint: str
    merged: str = ""
    """A commit that has been merged into the files, and is to be a second parent."""
    kept: bool = True
    """False for a reviewer, whose changes to the files are nobody's work."""


class Refusal(BaseModel):
    hosts: list[str]
    output: str


class Refused(BaseModel):
    """Work that was reported done, and that the tests or checks kept from review."""

    commit: str
    subject: str
    summary: str
    why: str
    keys: list[str]
    left_out: dict[str, str] = {}


class AgentState(BaseModel):
    assignment: dict[str, Any] = {}
    """What whoever started the run wants its prompt and tools to know."""
    step_limit: int | None = None
    snapshot: Snapshot | None = None
    calls_this_turn: int = 0
    nudges: int = 0
    reports: int = 0
    """How many times it has reported its work done."""
    refused: Refused | None = None
    """Its last report in this turn, if that was refused."""
    unattended_turns: int = 0
    confirmed: bool = False
    """Readiness has been confirmed once. Only a person confirms it again."""
    compaction: Compaction = Compaction()
    lessons: Lessons = Lessons()
    command_started: int = -1
    """The step whose command has been started. One that is found so after a crash was cut off."""
    refusal: Refusal | None = None
    """That command has ended, and the user is being asked about a host that it lacked."""
    hosts_denied: list[str] = []
    environment: dict[str, Any] | None = None
    """The setup agent's latest, which stands in for the project's."""
    proven: str = ""
    """What came of that environment's tests, if any ran."""
    instructed: list[str] = []
    """The folders whose own instructions it has been given."""
    last_failure: str = ""
    repeats: int = 0


class Turn:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.peers = work.peers
        self.project_id = work.project_id
        self.scope = work.scope
        self.agent = work.scope.agent
        self.delivery = work.delivery
        self.request_id = work.request_id
        self.state = AgentState(**work.run.state)
        if self.state.environment is not None:
            work.take_for_trial(ParseDict(self.state.environment, ProjectEnvironment()))
        self.ending = Ending(**work.run.ending) if work.run.ending else None
        self.lines: list[Line] = []
        self._has_files = False

    async def load(self) -> None:
        stored = sa.select(messages.c.message, messages.c.pinned).order_by(messages.c.position)
        rows = await self.work.platform.db.run(stored.where(messages.c.run_id == self.work.id))
        self.lines = [Line(*row) for row in rows]

    @asynccontextmanager
    async def saving(
        self, lines: Iterable[Line] = (), *, ends_step: bool = True, **columns: Any
    ) -> AsyncIterator[Transaction]:
        """Stores the state, the ending and these new lines, with whatever the block writes."""
        new = list(lines)
        rows = [
            {"run_id": self.work.id, "position": at, "message": line.message, "pinned": line.pinned}
            for at, line in enumerate(new, len(self.lines))
        ]
        ending = self.ending.model_dump() if self.ending else None
        state = self.state.model_dump()
        async with self.work.saving(
            ends_step=ends_step, state=state, ending=ending, **columns
        ) as tx:
            if rows:
                await tx.execute(messages.insert(), rows)
            yield tx
        self.lines += new
        if self.ending and self.state.snapshot:
            await self.work.platform.sandbox.stop(self.work.id)

    @property
    def snapshot(self) -> Snapshot:
        if not self.state.snapshot:
            raise TypeError(f"{self.agent} has no worktree.")
        return self.state.snapshot

    async def worktree(self) -> Worktree:
        snapshot, environment = self.snapshot, await self.work.environment()
        # At first the files may hold half of a step that was never stored.
        worktree = await self.work.platform.sandbox.worktree(
            self.work.id,
            environment,
            snapshot.checkpoint,
            snapshot.base,
            snapshot.kept and not self._has_files,
        )
        self._has_files = True
        if 0 <= self.state.command_started < self.work.step:
            worktree.tell_of_losses()
        return worktree

    async def checkpoint(self, worktree: Worktree, meanwhile: Awaitable[None]) -> None:
        """Makes the files durable. That is most of a step's time, so a call runs beside it."""
        other = asyncio.ensure_future(meanwhile)
        try:
            if self.snapshot.kept:
                self.snapshot.checkpoint = await worktree.checkpoint(
                    kept_name(self.work, self.work.id)
                )
        finally:
            await other


def kept_name(work: Work, name: str) -> str:
    """A private name in the repository, which is released when the delivery has merged."""
    return f"{work.delivery.id}/{name}"
