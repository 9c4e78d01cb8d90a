from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import sqlalchemy as sa

from crewline.backlog.v1 import stories_pb2 as pb
from crewline.common.v1.identity_pb2 import Caller
from crewline_backlog.artifacts.coverage import rules_with_coverage
from crewline_backlog.backlog import Backlog, write_each
from crewline_backlog.duplicates.semantic import SemanticCheck
from crewline_backlog.duplicates.similarity import Titled
from crewline_backlog.keys import STORY
from crewline_backlog.limits import check_count, checked_text
from crewline_backlog.stories import writing
from crewline_backlog.stories.promotion import Promotion, promote, transition
from crewline_backlog.stories.tables import EPICS, STORIES, stories
from crewline_backlog.tasks.tables import tasks
from crewline_common.database import Database, Transaction
from crewline_common.errors import CrewlineError, wrong_state
from crewline_common.repeats import transactional

if TYPE_CHECKING:
    from crewline.gates.v1.projects_pb2_grpc import ProjectServiceAsyncStub


@dataclass
class Stories:
    db: Database
    projects: "ProjectServiceAsyncStub"
    semantic: SemanticCheck

    @transactional
    async def create_epics(
        self, request: pb.CreateEpicsRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateEpicsResponse:
        check_count(request.epics, "epics")
        backlog = await Backlog.locked(tx, caller)
        return pb.CreateEpicsResponse(
            epics=[await writing.create_epic(backlog, epic) for epic in request.epics]
        )

    @transactional
    async def list_epics(
        self, _: pb.ListEpicsRequest, caller: Caller, tx: Transaction
    ) -> pb.ListEpicsResponse:
        return pb.ListEpicsResponse(epics=await EPICS.find(Backlog(tx, caller)))

    async def create_stories(
        self, request: pb.CreateStoriesRequest, caller: Caller
    ) -> pb.CreateStoriesResponse:
        response = await self._write(request, caller)
        async with self.db.transaction() as tx:
            known = await STORIES.find(Backlog(tx, caller))
        titles = [Titled(story.key, story.title) for story in known]
        written = [outcome for outcome in response.outcomes if outcome.key]
        await self.semantic.add_warnings(caller, STORY, titles, written)
        return response

    @transactional
    async def _write(
        self, request: pb.CreateStoriesRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateStoriesResponse:
        check_count(request.stories, "stories")
        promotion = await Promotion.of(self.projects, caller)
        backlog = await Backlog.locked(tx, caller)
        create = partial(writing.create_story, backlog)
        outcomes = await write_each(request.stories, create, skip_refused=request.skip_refused)
        written = await STORIES.get_all(backlog, [each.key for each in outcomes if each.key])
        await promotion.review(backlog, written)
        return pb.CreateStoriesResponse(outcomes=outcomes, stories=written)

    @transactional
    async def get_story(
        self, request: pb.GetStoryRequest, caller: Caller, tx: Transaction
    ) -> pb.GetStoryResponse:
        backlog = Backlog(tx, caller)
        story = await STORIES.get(backlog, request.key)
        rules = await rules_with_coverage(backlog, only=story.rule_keys)
        return pb.GetStoryResponse(story=story, rules=rules)

    @transactional
    async def list_stories(
        self, request: pb.ListStoriesRequest, caller: Caller, tx: Transaction
    ) -> pb.ListStoriesResponse:
        backlog = Backlog(tx, caller)
        conditions: list[sa.ColumnElement[bool]] = []
        if request.proposed_ready:
            conditions.append(stories.c.proposed_ready)
        if delivery_id := request.delivery_id:
            worked_on = sa.select(tasks.c.story).where(
                tasks.c.project_id == backlog.project_id, tasks.c.delivery_id == delivery_id
            )
            conditions.append(
                (stories.c.delivery_id == delivery_id) | stories.c.number.in_(worked_on)
            )
        response = pb.ListStoriesResponse()
        await STORIES.list_into(response.stories, backlog, *conditions)
        return response

    @transactional
    async def update_story(
        self, request: pb.UpdateStoryRequest, caller: Caller, tx: Transaction
    ) -> pb.UpdateStoryResponse:
        promotion = await Promotion.of(self.projects, caller)
        backlog = await Backlog.locked(tx, caller)
        story = await writing.update_story(backlog, request.story, request.update_mask)
        if story.status == pb.STORY_STATUS_DRAFT:
            await promotion.review(backlog, [story])
        return pb.UpdateStoryResponse(story=story)

    async def promote_stories(
        self, request: pb.PromoteStoriesRequest, caller: Caller
    ) -> pb.PromoteStoriesResponse:
        check_count(request.keys, "stories")
        response = pb.PromoteStoriesResponse()
        for key in request.keys:
            try:
                async with self.db.transaction() as tx:
                    story = await promote(await Backlog.locked(tx, caller), key)
            except CrewlineError as refusal:
                response.failures.add(key=key, refusal=refusal.message)
            else:
                response.promoted.append(story)
        return response

    @transactional
    async def return_story(
        self, request: pb.ReturnStoryRequest, caller: Caller, tx: Transaction
    ) -> pb.ReturnStoryResponse:
        backlog = await Backlog.locked(tx, caller)
        story = await STORIES.get(backlog, request.key)
        if story.status > pb.STORY_STATUS_READY:
            raise wrong_state(
                f"Work on {story.key} has started. Ask for a change with `crewline revise`."
            )
        story.return_reason = checked_text(request.reason, "reason")
        story.return_time.GetCurrentTime()
        story.returned, story.proposed_ready = True, False
        await STORIES.save(backlog, story)
        await backlog.emit("backlog.story_promotion_returned", story, scope=story.scope)
        if story.status != pb.STORY_STATUS_DRAFT:
            await transition(backlog, story, pb.STORY_STATUS_DRAFT)
        return pb.ReturnStoryResponse(story=story)
