"""A task at work: claimed, moved along, blocked and unblocked."""

import sqlalchemy as sa

from crewline.backlog.v1 import tasks_pb2 as pb
from crewline.backlog.v1.stories_pb2 import STORY_STATUS_DRAFT
from crewline_backlog.artifacts import log
from crewline_backlog.backlog import Backlog
from crewline_backlog.limits import check_size, checked_text
from crewline_backlog.stories.promotion import follow_tasks
from crewline_backlog.stories.tables import stories
from crewline_backlog.tasks.tables import TASKS, record, scope_of, tasks
from crewline_common.errors import invalid, wrong_state

CLAIMED = "backlog.task_claimed"


async def claim(backlog: Backlog, module: str) -> pb.Task | None:
    scope = backlog.caller.scope
    for task in await TASKS.find(backlog, *_claimable(backlog, module), limit=1):
        task.status = pb.TASK_STATUS_IN_PROGRESS
        task.assignee = scope.agent or backlog.caller.actor.id
        task.claims += 1
        await _announce_claim(backlog, task)
        await TASKS.save(backlog, task)
        await follow_tasks(backlog, [task.story_key])
        return task
    return None


def _claimable(backlog: Backlog, module: str) -> list[sa.ColumnElement[bool]]:
    needed = tasks.alias("needed")
    waits = sa.exists().where(
        needed.c.project_id == backlog.project_id,
        needed.c.number == sa.any_(tasks.c.depends_on),
        needed.c.status != pb.TASK_STATUS_DONE,
    )
    drafts = sa.select(stories.c.number).where(
        stories.c.project_id == backlog.project_id, stories.c.status == STORY_STATUS_DRAFT
    )
    return [
        tasks.c.delivery_id == backlog.caller.scope.delivery_id,
        tasks.c.module == module,
        tasks.c.status == pb.TASK_STATUS_TODO,
        ~tasks.c.blocked,
        tasks.c.story.not_in(drafts),
        ~waits,
    ]


async def _announce_claim(backlog: Backlog, task: pb.Task) -> None:
    """Only a module's earliest claim event can have the module as its key."""
    scope, was_first = scope_of(backlog, task), task.first_in_module
    task.first_in_module = True
    if not task.module or not await backlog.emit(CLAIMED, task, scope=scope, key=task.module):
        task.first_in_module = was_first
        await backlog.emit(CLAIMED, task, scope=scope)


async def move(backlog: Backlog, request: pb.MoveTaskRequest) -> pb.Task:
    if not request.status or request.status not in pb.TaskStatus.values():
        raise invalid("Name the status to move the task to.")
    task = await TASKS.get(backlog, request.key)
    if task.status == pb.TASK_STATUS_TODO != request.status:
        raise wrong_state(f"{task.key} has to be claimed before it can move on.")
    moved, task.status = task.status != request.status, request.status
    task.pull_request_id = request.pull_request_id or task.pull_request_id
    task.commits[:] = list(dict.fromkeys([*task.commits, *request.commits]))
    if task.status == pb.TASK_STATUS_TODO:
        task.assignee = ""
    await TASKS.save(backlog, task)
    if moved:
        await backlog.emit("backlog.task_moved", task, scope=scope_of(backlog, task))
        await follow_tasks(backlog, [task.story_key])
    return task


async def block(backlog: Backlog, key: str, cause: pb.Block) -> pb.Task:
    """Every block comes through here, so that no agent is left waiting for a dead task."""
    check_size(cause, "A block")
    if not cause.origin:
        raise invalid("A block needs an origin: infra, model, code or policy.")
    task = await TASKS.get(backlog, key)
    if task.HasField("block"):
        return task
    if task.status == pb.TASK_STATUS_DONE:
        raise wrong_state(f"{task.key} is done, so it can't be blocked.")
    task.block.CopyFrom(cause)
    task.block.diagnosis = cause.diagnosis.strip() or cause.reason
    task.block.agent = task.assignee or backlog.caller.actor.id
    task.status, task.assignee = pb.TASK_STATUS_TODO, ""
    task.hint, task.from_scratch = "", False
    blocked = {
        "task_id": task.key,
        "agent_id": task.block.agent,
        "reason": cause.reason,
        "diagnosis": task.block.diagnosis,
        "branch": cause.branch,
    }
    await log.append(backlog, "task_blocked", blocked, scope_of(backlog, task))
    await record(backlog, "task.gate_resolved", task)
    return task


async def unblock(backlog: Backlog, request: pb.UnblockTaskRequest) -> pb.Task:
    task = await TASKS.get(backlog, request.key)
    if not task.HasField("block"):
        if backlog.caller.service:
            return task
        raise wrong_state(f"{task.key} isn't blocked. `crewline backlog` shows what is.")
    task.ClearField("block")
    task.hint = request.hint.strip() and checked_text(request.hint, "hint")
    task.from_scratch = request.from_scratch
    task.unblocks += 1
    await record(backlog, "backlog.task_unblocked", task)
    return task
