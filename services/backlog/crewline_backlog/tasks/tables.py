from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from crewline.backlog.v1.tasks_pb2 import Task
from crewline.common.v1.identity_pb2 import Scope
from crewline_backlog.backlog import Backlog, ItemTable, item_table
from crewline_backlog.keys import TASK, number_of

tasks = item_table(
    "tasks",
    Task,
    # Zero for a task that has no story.
    sa.Column("story", sa.Integer, nullable=False),
    sa.Column("module", sa.Text, nullable=False),
    sa.Column("depends_on", ARRAY(sa.Integer), nullable=False),
    sa.Column("status", sa.SmallInteger, nullable=False),
    sa.Column("blocked", sa.Boolean, nullable=False),
    sa.Column("delivery_id", sa.Text, nullable=False),
    sa.Index("tasks_by_story", "project_id", "story"),
    sa.Index("tasks_to_claim", "project_id", "delivery_id", "module", "status", "number"),
)
TASKS = ItemTable[Task](
    TASK,
    tasks,
    lambda task: {
        "story": number_of(task.story_key) if task.story_key else 0,
        "module": task.module,
        "depends_on": [number_of(key) for key in task.depends_on],
        "status": task.status,
        "blocked": task.HasField("block"),
        "delivery_id": task.delivery_id,
    },
)


def of_stories(keys: Iterable[str]) -> sa.ColumnElement[bool]:
    return tasks.c.story.in_([number_of(key) for key in keys])


def scope_of(backlog: Backlog, task: Task) -> Scope:
    """The caller's, but in the task's own delivery."""
    mine = backlog.caller.scope
    scope = Scope(workspace_id=mine.workspace_id, project_id=mine.project_id)
    if mine.delivery_id == task.delivery_id:
        scope.CopyFrom(mine)
    scope.delivery_id, scope.task_key = task.delivery_id, task.key
    return scope


async def record(backlog: Backlog, event_type: str, task: Task) -> None:
    await TASKS.save(backlog, task)
    await backlog.emit(event_type, task, scope=scope_of(backlog, task))
