"""Moves stories from one status to another."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from crewline.backlog.v1.stories_pb2 import (
    STORY_STATUS_DRAFT,
    STORY_STATUS_READY,
    Story,
    StoryStatus,
)
from crewline.common.v1.identity_pb2 import ACTOR_KIND_AGENT, Actor, Caller
from crewline.gates.v1.projects_pb2 import STORY_PROMOTION_MANUAL, GetProjectRequest
from crewline_backlog.artifacts.log import module_names
from crewline_backlog.backlog import Backlog
from crewline_backlog.stories.lifecycle import check_complete, lacks, status_given
from crewline_backlog.stories.tables import STORIES, stories
from crewline_backlog.tasks.tables import TASKS, of_stories

if TYPE_CHECKING:
    from crewline.gates.v1.projects_pb2_grpc import ProjectServiceAsyncStub

PRODUCT_OWNER = Actor(kind=ACTOR_KIND_AGENT, id="po")


@dataclass
class Promotion:
    manual: bool

    @classmethod
    async def of(cls, projects: "ProjectServiceAsyncStub", caller: Caller) -> Self:
        """Ask before locking the backlog, so that a slow answer from gates holds up no claim."""
        reply = await projects.GetProject(GetProjectRequest(project_id=caller.scope.project_id))
        return cls(reply.project.settings.story_promotion == STORY_PROMOTION_MANUAL)

    async def review(self, backlog: Backlog, drafts: Iterable[Story]) -> None:
        """Promotes or proposes those that are complete, and notes what the others lack."""
        names = await module_names(backlog)
        for story in drafts:
            story.lacks[:] = lacks(story, names)
            due = not story.lacks and not story.returned
            if due and not self.manual:
                await transition(backlog, story, STORY_STATUS_READY, PRODUCT_OWNER)
                continue
            was_proposed, story.proposed_ready = story.proposed_ready, due
            await STORIES.save(backlog, story)
            if due and not was_proposed:
                await announce(backlog, "story_promotion_proposed", story)

    async def review_drafts(self, backlog: Backlog) -> None:
        drafts = await STORIES.find(backlog, stories.c.status == STORY_STATUS_DRAFT)
        await self.review(backlog, drafts)


async def promote(backlog: Backlog, key: str) -> Story:
    story = await STORIES.get(backlog, key)
    if story.status == STORY_STATUS_DRAFT:
        check_complete(story, await module_names(backlog), "be promoted")
        await transition(backlog, story, STORY_STATUS_READY)
    return story


async def follow_tasks(backlog: Backlog, story_keys: Iterable[str]) -> None:
    for story in await STORIES.get_all(backlog, filter(None, story_keys)):
        status = status_given(await TASKS.find(backlog, of_stories([story.key])))
        if story.status not in (STORY_STATUS_DRAFT, status):
            await transition(backlog, story, status)


async def transition(
    backlog: Backlog, story: Story, status: StoryStatus.ValueType, actor: Actor | None = None
) -> None:
    story.status, story.proposed_ready = status, False
    story.returned &= status == STORY_STATUS_DRAFT
    await STORIES.save(backlog, story)
    await announce(backlog, "story_transitioned", story, actor)


async def announce(backlog: Backlog, what: str, story: Story, actor: Actor | None = None) -> None:
    """What a person does to a story is told to the delivery in which it was made."""
    scope = backlog.caller.scope if backlog.caller.scope.delivery_id else story.scope
    await backlog.emit(f"backlog.{what}", story, actor=actor, scope=scope)
