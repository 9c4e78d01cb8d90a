"""What tasks there are, what they wait for, and which delivery they are in."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from google.protobuf.field_mask_pb2 import FieldMask

from crewline.backlog.v1.tasks_pb2 import TASK_STATUS_DONE, TASK_STATUS_TODO, Task
from crewline_backlog.artifacts.log import module_names
from crewline_backlog.artifacts.modules import check_known
from crewline_backlog.backlog import Backlog, copy_fields
from crewline_backlog.graphs import check_acyclic, reachable
from crewline_backlog.keys import STORY, TASK
from crewline_backlog.limits import check_size, checked_title
from crewline_backlog.stories.promotion import follow_tasks
from crewline_backlog.stories.tables import STORIES
from crewline_backlog.tasks.tables import TASKS, record, scope_of, tasks
from crewline_common.errors import invalid, wrong_state

EDITABLE = ("title", "description", "module", "depends_on")


async def create(backlog: Backlog, wanted: Sequence[Task]) -> list[Task]:
    delivery_id = backlog.caller.scope.delivery_id
    check_known({task.module for task in wanted if task.module}, await module_names(backlog))
    places = {f"#{n}": task for n, task in enumerate(wanted, 1)}
    check_acyclic({place: task.depends_on for place, task in places.items()})
    named = {key for task in wanted for key in task.depends_on} - places.keys()
    if beyond := sorted(key for key in named if key.startswith("#")):
        raise invalid(f"There is no {beyond[0][:20]} in this list, which ends at #{len(wanted)}.")
    await _check_can_wait(backlog, delivery_id, named)
    stories = await STORIES.get_all(backlog, {task.story_key for task in wanted} - {""})
    usual_module = {story.key: story.modules[0] for story in stories if story.modules}

    first = await backlog.next_number(TASK.letter, len(wanted))
    keys = {place: TASK.key(first + n) for n, place in enumerate(places)}
    created = []
    for place, each in places.items():
        task = Task(key=keys[place], status=TASK_STATUS_TODO, delivery_id=delivery_id)
        task.create_time.GetCurrentTime()
        copy_fields(each, task, FieldMask(paths=EDITABLE), EDITABLE)
        if each.story_key:
            (task.story_key,) = await backlog.resolve(STORY, [each.story_key])
        task.module = task.module or usual_module.get(task.story_key, "")
        task.depends_on[:] = [keys.get(key, key) for key in task.depends_on]
        await _tidy(backlog, task)
        await record(backlog, "backlog.task_created", task)
        created.append(task)
    await follow_tasks(backlog, [story.key for story in stories])
    return created


async def update(backlog: Backlog, wanted: Task, mask: FieldMask) -> Task:
    task = await TASKS.get(backlog, wanted.key)
    if task.status != TASK_STATUS_TODO:
        raise wrong_state(
            f"Work on {task.key} has started. Ask for a change with `crewline revise`."
        )
    module = task.module
    copy_fields(wanted, task, mask, EDITABLE)
    await _tidy(backlog, task)
    if task.module != module:
        check_known([task.module], await module_names(backlog))
        task.first_in_module = False
    if "depends_on" in mask.paths:
        await _check_can_wait(backlog, task.delivery_id, task.depends_on)
        check_acyclic({each.key: each.depends_on for each in [*await TASKS.find(backlog), task]})
    await record(backlog, "backlog.task_updated", task)
    return task


async def release(backlog: Backlog, keys: Sequence[str], *, include_done: bool) -> list[Task]:
    members = [
        task
        for task in await TASKS.find(backlog, tasks.c.delivery_id == _own_delivery(backlog))
        if include_done or task.status != TASK_STATUS_DONE
    ]
    if keys:
        dependents = defaultdict(list)
        for task in members:
            for key in task.depends_on:
                dependents[key].append(task.key)
        leaving = reachable(await backlog.resolve(TASK, keys), dependents)
        members = [task for task in members if task.key in leaving]
    for task in members:
        left = scope_of(backlog, task)
        task.status, task.released = TASK_STATUS_TODO, True
        for name in ("delivery_id", "assignee", "block", "pull_request_id", "commits"):
            task.ClearField(name)
        await TASKS.save(backlog, task)
        await backlog.emit("backlog.task_released", task, scope=left)
    await follow_tasks(backlog, [task.story_key for task in members])
    return members


async def take(backlog: Backlog, keys: Sequence[str]) -> list[Task]:
    delivery_id = _own_delivery(backlog)
    unfinished = await TASKS.find(backlog, tasks.c.status != TASK_STATUS_DONE)
    needs = {task.key: task.depends_on for task in unfinished}
    needed = reachable(await backlog.resolve(TASK, keys), needs)
    joining = [task for task in unfinished if task.key in needed]
    for task in joining:
        if task.delivery_id not in ("", delivery_id):
            raise wrong_state(f"{task.key} is in another delivery, which is still at work on it.")
        if not task.delivery_id:
            task.delivery_id, task.released = delivery_id, False
            await record(backlog, "backlog.task_taken", task)
    return joining


def _own_delivery(backlog: Backlog) -> str:
    if not backlog.caller.scope.delivery_id:
        raise invalid("This call needs a grant that names a delivery.")
    return backlog.caller.scope.delivery_id


async def _tidy(backlog: Backlog, task: Task) -> None:
    check_size(task, "A task")
    task.title = checked_title(task.title)
    task.depends_on[:] = await backlog.resolve(TASK, task.depends_on)


async def _check_can_wait(backlog: Backlog, delivery_id: str, keys: Iterable[str]) -> None:
    """A delivery that waited for work outside it might wait for ever."""
    for other in await TASKS.get_all(backlog, keys):
        if other.status != TASK_STATUS_DONE and delivery_id not in ("", other.delivery_id):
            raise wrong_state(
                f"{other.key} isn't done and isn't in this delivery, so nothing here can wait "
                "for it. Take it on first, or drop the dependency."
            )
