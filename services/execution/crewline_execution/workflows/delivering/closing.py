"""How a delivery ends, merged or cancelled."""

from collections.abc import Sequence
from typing import NoReturn

import sqlalchemy as sa

from crewline.backlog.v1.tasks_pb2 import ReleaseTasksRequest
from crewline.execution.v1.deliveries_pb2 import DeliveryStatus, TestCounts
from crewline.git.v1.transfer_pb2 import ForgetRequest
from crewline_common.database import Row, notify
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.runs import queue
from crewline_execution.runs.delegation import snapshot_of
from crewline_execution.runs.tables import runs
from crewline_execution.runs.waits import Wait
from crewline_execution.runs.work import Work
from crewline_execution.sessions import lifecycle
from crewline_execution.workflows import repository
from crewline_execution.workflows.changes import snapshots

TOPIC = "delivery finished"


async def release_checkpoints(work: Work) -> None:
    await work.peers.transfer.Forget(
        ForgetRequest(project_id=work.project_id, names=[work.delivery.id])
    )


async def wind_down(work: Work, changes: Sequence[Row], *, unmerged_branch: bool) -> None:
    """Leaves nothing waiting and no work lost. `changes` are the runs of its pull requests."""
    others = runs.c.delivery_id == work.delivery.id, runs.c.id != work.id
    if await queue.find(work.platform.db, *others, runs.c.running, runs.c.due > sa.func.now()):
        raise Wait("letting the steps under way finish", recheck=1)
    await repository.withdraw_unused(work, "The delivery was cancelled.")
    for change in changes:
        await repository.close_pull_request(work, change.state["pull_request_id"])
    unpublished = [change for change in changes if change.stage in ("develop", "publish")]
    if all([await _kept(work, change) for change in unpublished]):
        await release_checkpoints(work)
    await work.peers.tasks.ReleaseTasks(
        ReleaseTasksRequest(project_id=work.project_id, include_done=unmerged_branch)
    )


async def _kept(work: Work, change: Row) -> bool:
    """False if its checkpoint is all that holds its work."""
    if change.stage == "publish":
        return False
    snapshot = await snapshot_of(work, change.state["dev_run"])
    branch = records.branch_of(work.delivery, f"{change.task_key}-unfinished")
    async with work.acting_as(roster.agent_actor(change.agent), change.agent):
        commit = await snapshots.keep_on_branch(
            work, change.state["dev_run"], change.agent, branch, change.state["title"]
        )
    if commit:
        await work.announce("delivery.warning", f"The work on {change.task_key} is on {branch}.")
    return bool(commit) or snapshot.checkpoint == snapshot.base


async def end(
    work: Work,
    phase: str,
    *,
    merge_commit: str = "",
    reason: str = "",
    tests: TestCounts | None = None,
) -> NoReturn:
    async with work.saving() as tx:
        async with records.editing(tx, work.delivery.id, phase=phase) as delivery:
            delivery.status = DeliveryStatus.Value(f"DELIVERY_STATUS_{phase.upper()}")
            delivery.merge_commit, delivery.reason = merge_commit, reason
            if tests:
                delivery.tests.CopyFrom(tests)
            delivery.end_time.GetCurrentTime()
        await work.record(tx, f"delivery.{phase}", delivery)
        await queue.finish(tx, runs.c.delivery_id == delivery.id)
        for session_id in dict.fromkeys((delivery.session_id, work.scope.session_id)):
            await lifecycle.close_if_idle(
                tx, work.project_id, session_id, f"Its delivery was {phase}."
            )
        await notify(tx, TOPIC)
    raise Wait("", recheck=None)
