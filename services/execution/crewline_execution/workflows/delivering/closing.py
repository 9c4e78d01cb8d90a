"""How a delivery ends."""

from collections.abc import Sequence
from typing import NoReturn

from crewline.backlog.v1.tasks_pb2 import ReleaseTasksRequest
from crewline.execution.v1.deliveries_pb2 import DeliveryStatus, TestCounts
from crewline.git.v1.transfer_pb2 import ForgetRequest
from crewline_common.database import notify
from crewline_common.enums import enum_number
from crewline_execution.deliveries import attachments, records
from crewline_execution.deliveries.tables import Phase
from crewline_execution.runs import queue
from crewline_execution.runs.waits import Wait
from crewline_execution.runs.work import Work
from crewline_execution.sessions import lifecycle
from crewline_execution.states.change import TASK, ChangeRun, ChangeStage, TaskRun, changes_of
from crewline_execution.workflows import repository
from crewline_execution.workflows.changes import snapshots
from crewline_execution.workflows.changes.developer import developer_of
from crewline_execution.workflows.cited_lines import Checked, check

TOPIC = "delivery finished"


async def release_checkpoints(work: Work) -> None:
    await work.peers.transfer.Forget(
        ForgetRequest(project_id=work.project_id, names=[work.delivery.id])
    )


async def end_unchanged(work: Work, changes: Sequence[ChangeRun]) -> None:
    """Ends the delivery if every one of its tasks turned out to need no change."""
    if changes and all(change.state.unchanged for change in changes):
        await release_checkpoints(work)
        said = [
            f"{change.state.title}\n" * (len(changes) > 1) + change.state.unchanged
            for change in changes
        ]
        answer = await check(work, changes[-1].state.base, "\n\n".join(said))
        await end(work, Phase.UNCHANGED, answer=answer)


async def wind_down(work: Work, *, unmerged_branch: bool) -> None:
    """Leaves nothing waiting and no work lost."""
    runs = await queue.find(work.db, delivery_id=work.delivery.id, finished=False)
    if any(run.leased for run in runs if run.id != work.id):
        raise Wait("letting the steps under way finish", recheck=1)
    await repository.withdraw_unused(work, "The delivery was cancelled.")
    changes = await changes_of(work.db, work.delivery.id)
    for change in changes:
        await repository.close_pull_request(work, change.state.pull_request_id)
    developing = await TASK.find(work.db, parent_id=work.id, stage=ChangeStage.DEVELOP)
    kept = [await _kept(work, task) for task in developing]
    if all(kept) and not any(change.stage is ChangeStage.PUBLISH for change in changes):
        await release_checkpoints(work)
    await work.peers.tasks.ReleaseTasks(
        ReleaseTasksRequest(project_id=work.project_id, include_done=unmerged_branch)
    )


async def _kept(work: Work, task: TaskRun) -> bool:
    """False if its checkpoint is all that holds its work."""
    key, agent, dev_run = task.scope.task_key, task.scope.agent, task.state.dev_run
    files = (await developer_of(work).outcome(dev_run)).files
    branch = records.branch_of(work.delivery, f"{key}-unfinished")
    async with work.acting_as(agent):
        commit = await snapshots.keep_on_branch(
            work, dev_run, files, agent, branch, task.state.title
        )
    if commit:
        async with (
            work.saving(ends_step=False) as tx,
            records.editing(tx, work.delivery.id) as stored,
        ):
            stored.head_commit = stored.head_commit or commit
        await work.announce("delivery.warning", f"The work on {key} is on {branch}.")
    return bool(commit) or files.checkpoint == files.base


async def end(
    work: Work,
    phase: Phase,
    *,
    merge_commit: str = "",
    reason: str = "",
    tests: TestCounts | None = None,
    answer: Checked | None = None,
) -> NoReturn:
    async with work.saving() as tx:
        async with records.editing(tx, work.delivery.id, phase=phase) as delivery:
            delivery.status = enum_number(DeliveryStatus, phase)
            delivery.merge_commit, delivery.reason = merge_commit, reason
            if tests:
                delivery.tests.CopyFrom(tests)
            if answer:
                delivery.answer = answer.text
                delivery.citations.extend(answer.citations)
            delivery.end_time.GetCurrentTime()
        await work.record(tx, f"delivery.{phase}", delivery)
        await queue.finish(tx, delivery_id=delivery.id)
        await attachments.remove(tx, delivery.id)
        for session_id in dict.fromkeys((delivery.session_id, work.scope.session_id)):
            await lifecycle.close_if_idle(
                tx, work.project_id, session_id, f"Its delivery was {phase}."
            )
        await notify(tx, TOPIC)
    raise Wait("", recheck=None)
