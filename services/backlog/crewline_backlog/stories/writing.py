"""Creating and editing epics and stories."""

from google.protobuf.field_mask_pb2 import FieldMask

from crewline.backlog.v1.artifacts_pb2 import DuplicateNotice, Outcome
from crewline.backlog.v1.stories_pb2 import STORY_STATUS_DRAFT, Epic, Story
from crewline.backlog.v1.tasks_pb2 import TASK_STATUS_TODO
from crewline_backlog.artifacts.log import module_names
from crewline_backlog.artifacts.modules import check_known
from crewline_backlog.backlog import Backlog, copy_fields
from crewline_backlog.duplicates.titles import duplicate, folded
from crewline_backlog.keys import EPIC, RULE, STORY
from crewline_backlog.limits import check_size, checked_title
from crewline_backlog.stories.lifecycle import check_complete
from crewline_backlog.stories.promotion import announce
from crewline_backlog.stories.tables import EPICS, STORIES, epics, stories
from crewline_backlog.tasks.tables import TASKS, of_stories, record

LISTS = (
    "functional_requirements",
    "non_functional_requirements",
    "definition_of_ready",
    "definition_of_done",
    "rule_keys",
    "modules",
)
EDITABLE = ("title", "description", "epic_key", *LISTS)


async def create_epic(backlog: Backlog, wanted: Epic) -> Epic:
    epic = Epic(title=checked_title(wanted.title), description=wanted.description)
    check_size(epic, "An epic")
    for existing in await EPICS.find(backlog, epics.c.folded_title == folded(epic.title)):
        return existing
    epic.key = EPIC.key(await backlog.next_number(EPIC.letter))
    await EPICS.save(backlog, epic)
    await backlog.emit("backlog.epic_created", epic)
    return epic


async def create_story(backlog: Backlog, wanted: Story) -> Outcome:
    story = Story(status=STORY_STATUS_DRAFT, scope=backlog.caller.scope)
    story.create_time.GetCurrentTime()
    copy_fields(wanted, story, FieldMask(paths=EDITABLE), EDITABLE)
    await _tidy_and_check(backlog, story)
    cites_them_all = stories.c.rule_keys.contains(list(story.rule_keys))
    overlaps = await STORIES.find(backlog, cites_them_all, limit=1) if story.rule_keys else []

    story.key = STORY.key(await backlog.next_number(STORY.letter))
    await STORIES.save(backlog, story)
    await announce(backlog, "story_created", story)
    outcome = Outcome(key=story.key)
    for other in overlaps:
        text = f"{other.key} “{other.title}” already cites every rule that {story.key} cites."
        notice = DuplicateNotice(
            key=story.key, other_key=other.key, other_title=other.title, text=text
        )
        await backlog.emit("backlog.story_overlap_warned", notice)
        outcome.warnings.append(text)
    return outcome


async def update_story(backlog: Backlog, wanted: Story, mask: FieldMask) -> Story:
    story = await STORIES.get(backlog, wanted.key)
    copy_fields(wanted, story, mask, EDITABLE)
    await _tidy_and_check(backlog, story)
    if story.status != STORY_STATUS_DRAFT:
        check_complete(story, story.modules, "stay promoted")
    if "modules" in mask.paths:
        check_known(story.modules, await module_names(backlog))
        await _move_tasks(backlog, story)
    # Placing it in a module doesn't answer what it was returned for.
    story.returned &= mask.paths == ["modules"]
    await STORIES.save(backlog, story)
    await announce(backlog, "story_updated", story)
    return story


async def _tidy_and_check(backlog: Backlog, story: Story) -> None:
    check_size(story, "A story")
    story.title = checked_title(story.title)
    for items in (getattr(story, name) for name in LISTS):
        items[:] = list(dict.fromkeys(item.strip() for item in items if item.strip()))
    story.rule_keys[:] = await backlog.resolve(RULE, story.rule_keys)
    if story.epic_key:
        (story.epic_key,) = await backlog.resolve(EPIC, [story.epic_key])
    for other in await STORIES.find(backlog, stories.c.folded_title == folded(story.title)):
        if other.key != story.key:
            advice = f"Update {other.key}, or give a different story a title that sets it apart."
            raise duplicate(other.key, other.title, advice)


async def _move_tasks(backlog: Backlog, story: Story) -> None:
    for task in await TASKS.find(backlog, of_stories([story.key])):
        if story.modules and task.status == TASK_STATUS_TODO and task.module not in story.modules:
            task.module, task.first_in_module = story.modules[0], False
            await record(backlog, "backlog.task_updated", task)
