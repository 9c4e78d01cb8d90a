"""Approved merges into one branch take turns, so that each is tested once, on the one before.

Nothing is stored for it: the order is that of the approvals, which gates has. It only saves test
runs. Whichever two merges race, the git service lets one in and sends the other to be tested again.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from crewline.gates.v1.actions_pb2 import ACTION_STATUS_APPROVED, Action, ListActionsRequest
from crewline_common.errors import CrewlineError
from crewline_execution.deliveries import records
from crewline_execution.deliveries.tables import Phase
from crewline_execution.runs import queue
from crewline_execution.runs.waits import RECHECK_SECONDS, Wait
from crewline_execution.runs.work import Work

# The next in line looks this often, since one that stops ahead of it wakes nobody.
NEXT_SECONDS = 3


@asynccontextmanager
async def turn(work: Work, approved: Action) -> AsyncIterator[None]:
    """Waits until those that were approved earlier have merged, come back or stopped."""
    others = await _under_way(work, approved)
    if ahead := [each for each in others if _place(each) < _place(approved)]:
        raise Wait(
            f"approved, and lands after: {ahead[-1].proposal.git_merge.title}",
            awaits=approved.id,
            recheck=NEXT_SECONDS if len(ahead) == 1 else RECHECK_SECONDS,
        )
    try:
        yield
    except CrewlineError as error:
        if others and "held" in error.metadata:
            await _wake_the_next(work, approved)
        raise
    if others:
        await _wake_the_next(work, approved)


async def _wake_the_next(work: Work, approved: Action) -> None:
    if behind := await _under_way(work, approved):
        async with work.saving(ends_step=False) as tx:
            await queue.wake(tx, id=[each.scope.run_id for each in behind[:2]])


async def _under_way(work: Work, approved: Action) -> list[Action]:
    """The others in its train. One that is paused, has failed or waits for its forge is passed."""
    request = ListActionsRequest(project_id=work.project_id, status=ACTION_STATUS_APPROVED)
    branch = approved.proposal.git_merge.target_branch
    others = {
        each.scope.run_id: each
        for each in (await work.peers.actions.ListActions(request)).actions
        if each.proposal.git_merge.target_branch == branch and each.scope.run_id != work.id
    }
    runs = await queue.find(work.db, id=others.keys(), finished=False)
    runs = [run for run in runs if run.moving or run.awaits == others[run.id].id]
    going = {
        delivery_id
        for delivery_id in {run.scope.delivery_id for run in runs}
        if (await records.find(work.db, work.project_id, delivery_id)).phase == Phase.OPEN
    }
    return sorted((others[run.id] for run in runs if run.scope.delivery_id in going), key=_place)


def _place(action: Action) -> tuple[int, str]:
    return action.decide_time.ToNanoseconds(), action.id
