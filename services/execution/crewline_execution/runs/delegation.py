"""Gives an agent a turn, and waits for how it ends."""

from typing import Any

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Scope
from crewline_common.database import Transaction
from crewline_execution import roster
from crewline_execution.runs import queue
from crewline_execution.runs.tables import runs
from crewline_execution.runs.tools import Ending
from crewline_execution.runs.turn import AgentState, Snapshot, Turn
from crewline_execution.runs.waits import Wait
from crewline_execution.runs.work import Work


async def start_agent(
    tx: Transaction, key: str, scope: Scope, agent: str, state: AgentState, parent_id: str
) -> str:
    theirs = roster.as_agent(scope, agent)
    return await queue.start(tx, queue.AGENT, key, theirs, state.model_dump(), parent_id)


async def next_turn(
    tx: Transaction, run_id: str, scope: Scope, text: str = "", snapshot: Snapshot | None = None
) -> None:
    """Has a run whose turn has ended go on, with its transcript and this text pinned."""
    this = runs.c.id == run_id
    state = AgentState(**(await tx.execute(sa.select(runs.c.state).where(this))).scalar_one())
    state.calls_this_turn = state.nudges = state.repeats = 0
    state.snapshot, state.refused = snapshot or state.snapshot, None
    await tx.execute(
        runs.update()
        .where(this)
        .values(state=state.model_dump(), ending=None, running=False, fence=runs.c.fence + 1)
        .values(queue.placed(scope, run_id))
    )
    await (queue.post(tx, run_id, text) if text else queue.wake(tx, this))


async def endings(work: Work, *run_ids: str) -> list[Ending]:
    """Waits until each of these runs has ended its turn."""
    found = {run.id: run for run in await queue.find(work.platform.db, runs.c.id.in_(run_ids))}
    if busy := [run.agent for run in found.values() if not run.ending]:
        raise Wait(f"waiting for {' and '.join(busy)}", recheck=None)
    return [Ending(**found[run_id].ending) for run_id in run_ids]


async def snapshot_of(work: Work, run_id: str) -> Snapshot:
    (run,) = await queue.find(work.platform.db, runs.c.id == run_id)
    return Snapshot(**run.state["snapshot"])


async def delegate(turn: Turn, agent: str, **assignment: Any) -> Ending:
    """For a tool that has a sub-agent do something, and answers with what came of it."""
    async with turn.saving(ends_step=False) as tx:
        state = AgentState(assignment=assignment)
        run_id = await start_agent(
            tx, turn.request_id(agent), turn.scope, agent, state, turn.work.id
        )
    (ending,) = await endings(turn.work, run_id)
    async with turn.saving(ends_step=False) as tx:
        await queue.finish(tx, runs.c.id == run_id)
    return ending
