"""What a story needs to be promoted, and how it then follows its tasks."""

from collections.abc import Sequence

from crewline.backlog.v1.stories_pb2 import Story, StoryStatus
from crewline.backlog.v1.tasks_pb2 import TASK_STATUS_DONE, Task
from crewline.common.v1.errors_pb2 import REASON_STORY_INCOMPLETE
from crewline_backlog.artifacts.modules import unknown_modules
from crewline_common.errors import CrewlineError


def lacks(story: Story, module_names: Sequence[str]) -> list[str]:
    """The one check, whether promotion is automatic or manual."""
    needs = {
        "a functional requirement": story.functional_requirements,
        "an item in its definition of ready": story.definition_of_ready,
        "an item in its definition of done": story.definition_of_done,
        "a business rule": story.rule_keys,
    }
    missing = [what for what, items in needs.items() if not items]
    if unknown := unknown_modules(story.modules, module_names):
        the_map = f"has only {', '.join(module_names)}" if module_names else "doesn't exist yet"
        missing.append(f"{unknown} in the module map, which {the_map}")
    return missing


def check_complete(story: Story, module_names: Sequence[str], cannot: str) -> None:
    if missing := lacks(story, module_names):
        message = f"{story.key} can't {cannot} without: {'; '.join(missing)}."
        raise CrewlineError(REASON_STORY_INCOMPLETE, message)


def status_given(tasks: Sequence[Task]) -> StoryStatus.ValueType:
    """Of a story that has been promoted."""
    if tasks and all(task.status == TASK_STATUS_DONE for task in tasks):
        return StoryStatus.STORY_STATUS_DONE
    if any(task.claims and task.delivery_id for task in tasks):
        return StoryStatus.STORY_STATUS_IN_PROGRESS
    return StoryStatus.STORY_STATUS_READY
