"""A project's backlog as one command sees it. Each part is read once, when it is first needed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from crewline.backlog.v1 import artifacts_pb2, stories_pb2, tasks_pb2
from crewline.backlog.v1.artifacts_pb2 import Artifact, Rule
from crewline.backlog.v1.artifacts_pb2_grpc import ArtifactServiceStub
from crewline.backlog.v1.stories_pb2 import Epic, Story, StoryStatus
from crewline.backlog.v1.stories_pb2_grpc import StoryServiceStub
from crewline.backlog.v1.tasks_pb2 import Task, TaskStatus
from crewline.backlog.v1.tasks_pb2_grpc import TaskServiceStub
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.install import connect
from crewline_cli.projects import choose_project
from crewline_common.enums import enum_word
from crewline_common.keys import as_key


def parse_key(typed: str, letters: str) -> str:
    if re.fullmatch(rf"[{letters}]-[0-9]+", key := as_key(typed)):
        return key
    examples = " or ".join(f"{letter}-3" for letter in letters)
    raise UsageError(f"{typed!r} isn't a key such as {examples}. `crewline backlog` lists them.")


def status_of(item: Story | Task) -> str:
    if isinstance(item, Task):
        word = "blocked" if item.HasField("block") else enum_word(TaskStatus, item.status)
    elif item.proposed_ready or item.returned:
        word = "proposed" if item.proposed_ready else "returned"
    else:
        word = enum_word(StoryStatus, item.status)
    return word.replace("_", " ")


class Snapshot:
    def __init__(self, project: str | None) -> None:
        self.install = connect()
        self.project = choose_project(self.install, project)
        self.artifact_service = self.install.stub(ArtifactServiceStub)
        self.story_service = self.install.stub(StoryServiceStub)
        self.task_service = self.install.stub(TaskServiceStub)

    @cached_property
    def coverage(self) -> artifacts_pb2.ListRulesResponse:
        request = artifacts_pb2.ListRulesRequest(project_id=self.project.id)
        return self.artifact_service.ListRules(request)

    @cached_property
    def rules(self) -> list[Rule]:
        """The replaced ones too."""
        every = [*self.coverage.rules, *self.coverage.replaced]
        return sorted(every, key=lambda rule: int(rule.key.removeprefix("R-")))

    @cached_property
    def epics(self) -> Sequence[Epic]:
        request = stories_pb2.ListEpicsRequest(project_id=self.project.id)
        return self.story_service.ListEpics(request).epics

    @cached_property
    def stories(self) -> Sequence[Story]:
        request = stories_pb2.ListStoriesRequest(project_id=self.project.id)
        return self.story_service.ListStories(request).stories

    @cached_property
    def tasks(self) -> Sequence[Task]:
        request = tasks_pb2.ListTasksRequest(project_id=self.project.id)
        return self.task_service.ListTasks(request).tasks

    @cached_property
    def tasks_by_story(self) -> defaultdict[str, list[Task]]:
        """Those with no story are under the empty key."""
        grouped = defaultdict(list)
        for task in self.tasks:
            grouped[task.story_key].append(task)
        return grouped

    @cached_property
    def questions(self) -> Sequence[artifacts_pb2.OpenQuestion]:
        request = artifacts_pb2.ListOpenQuestionsRequest(
            project_id=self.project.id, include_answered=True
        )
        return self.artifact_service.ListOpenQuestions(request).questions

    @cached_property
    def architecture(self) -> artifacts_pb2.Architecture:
        request = artifacts_pb2.GetArchitectureRequest(project_id=self.project.id)
        return self.artifact_service.GetArchitecture(request).architecture

    def by_epic(self) -> list[tuple[Epic, list[Story]]]:
        """Stories that have no epic come first, under an empty one."""
        grouped = defaultdict(list)
        for story in self.stories:
            grouped[story.epic_key].append(story)
        return [(epic, grouped[epic.key]) for epic in (Epic(), *self.epics) if grouped[epic.key]]

    def artifacts(self, *types: str) -> Sequence[Artifact]:
        request = artifacts_pb2.ListArtifactsRequest(project_id=self.project.id, types=types)
        return self.artifact_service.ListArtifacts(request).artifacts

    def rule(self, key: str) -> Rule:
        for rule in self.rules:
            if rule.key == key:
                return rule
        raise CommandError(f"There is no rule {key}. `crewline backlog rules` lists them.")

    def story(self, key: str) -> stories_pb2.GetStoryResponse:
        request = stories_pb2.GetStoryRequest(project_id=self.project.id, key=key)
        return self.story_service.GetStory(request)

    def task(self, key: str) -> Task:
        request = tasks_pb2.GetTaskRequest(project_id=self.project.id, key=key)
        return self.task_service.GetTask(request).task
