"""A project's conversation as it streams, and starting and steering its work."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing, suppress

from aiohttp import web

from crewline.backlog.v1.artifacts_pb2 import ListOpenQuestionsRequest, ListRulesRequest
from crewline.common.v1.errors_pb2 import REASON_NO_REPOSITORY
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.sessions_pb2 import SendMessageRequest
from crewline.execution.v1.timeline_pb2 import (
    WEIGHT_PROGRESS,
    WEIGHT_STEP,
    Entry,
    FollowTimelineRequest,
    ListTimelineRequest,
    TimelineFilter,
)
from crewline.git.v1.repositories_pb2 import GetRepositoryRequest
from crewline_common.errors import CrewlineError, invalid
from crewline_console.cards import cards_of
from crewline_console.form import Form
from crewline_console.guard import REFRESH
from crewline_console.keys import STREAMS
from crewline_console.peers import unless
from crewline_console.rendering import render
from crewline_console.team import read_team
from crewline_console.visit import PROJECT, Screens, Visit

PAGE_ENTRIES = 150
RECONNECT_MILLISECONDS = 500

screens = Screens()


def delivery_request(form: Form, kind: pb.DeliveryKind.ValueType) -> pb.StartDeliveryRequest:
    if (budget := form.optional_micros("budget")) == 0:
        raise invalid("A budget of nothing would pay for no call. Give more than 0.")
    return pb.StartDeliveryRequest(
        kind=kind,
        text=form.text("text"),
        budget_micros=budget or 0,
        automatic=form.ticked("automatic"),
        request_id=form.request_id,
    )


@screens.get(PROJECT)
async def conversation(visit: Visit) -> web.Response:
    peers, project_id = visit.peers, visit.project.id
    standing = await visit.standing()
    repository = peers.repositories.GetRepository(GetRepositoryRequest(project_id=project_id))
    entries, cards, team, rules, questions, found = await asyncio.gather(
        _entries(visit),
        cards_of(visit, visit.project, standing.items),
        read_team(peers, project_id, standing),
        peers.artifacts.ListRules(ListRulesRequest(project_id=project_id)),
        peers.artifacts.ListOpenQuestions(ListOpenQuestionsRequest(project_id=project_id)),
        unless(repository, REASON_NO_REPOSITORY),
    )
    return await visit.page(
        "conversation.html",
        standing=standing,
        entries=entries,
        has_earlier=len(entries) == PAGE_ENTRIES,
        steps=visit.form.ticked("steps"),
        before=visit.form.count("before"),
        cards=cards,
        team=team,
        rules=rules,
        questions=questions.questions,
        repository=found and found.repository,
    )


@screens.get(f"{PROJECT}/live")
async def live(visit: Visit) -> web.StreamResponse:
    """Server-sent events, whose ids are the entries' numbers.

    It ends whenever the service's stream does. The browser then asks again from the last id.
    """
    after = Form(visit.request.headers).count("Last-Event-ID") or visit.form.count("after")
    request = FollowTimelineRequest(
        project_id=visit.project.id, filter=_filter(visit), after_number=after
    )
    response = web.StreamResponse(
        headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
    )
    task = asyncio.current_task()
    assert task
    visit.request.app[STREAMS].add(task)
    task.add_done_callback(visit.request.app[STREAMS].discard)
    with suppress(CrewlineError, ConnectionError):
        await response.prepare(visit.request)
        await response.write(f"retry: {RECONNECT_MILLISECONDS}\n\n".encode())
        async with aclosing(visit.peers.timeline.FollowTimeline(request)) as frames:  # type: ignore[type-var]
            async for frame in frames:
                after = frame.entries[-1].number if frame.entries else after
                news = {
                    "entries": render("entries.html", entries=frame.entries),
                    "drafts": render("drafts.html", drafts=frame.drafts),
                }
                await response.write(f"id: {after}\ndata: {json.dumps(news)}\n\n".encode())
    return response


@screens.post(f"{PROJECT}/start")
async def start(visit: Visit) -> web.Response:
    request = delivery_request(visit.form, visit.form.choice("kind", pb.DeliveryKind))
    request.project_id = visit.project.id
    await visit.peers.deliveries.StartDelivery(request)
    return visit.done()


@screens.post(f"{PROJECT}/message")
async def message(visit: Visit) -> web.Response:
    agent = visit.form.text("agent")
    await visit.peers.sessions.SendMessage(
        SendMessageRequest(
            project_id=visit.project.id,
            agent=agent,
            text=visit.form.text("text"),
            request_id=visit.form.request_id,
        )
    )
    return visit.done(f"Sent to {agent}.")


@screens.post(f"{PROJECT}/deliveries/{{delivery}}/{{verb:pause|resume|cancel}}")
async def steer(visit: Visit) -> web.Response:
    deliveries, path = visit.peers.deliveries, visit.request.match_info
    which = {"project_id": visit.project.id, "delivery_id": path["delivery"]}
    match path["verb"]:
        case "pause":
            await deliveries.PauseDelivery(pb.PauseDeliveryRequest(**which))
        case "resume":
            await deliveries.ResumeDelivery(pb.ResumeDeliveryRequest(**which))
        case "cancel":
            await deliveries.CancelDelivery(pb.CancelDeliveryRequest(**which))
    return visit.done()


def _filter(visit: Visit) -> TimelineFilter:
    return TimelineFilter(
        least_weight=WEIGHT_STEP if visit.form.ticked("steps") else WEIGHT_PROGRESS
    )


async def _entries(visit: Visit) -> Sequence[Entry]:
    if REFRESH in visit.request.headers:
        return ()
    request = ListTimelineRequest(
        project_id=visit.project.id,
        filter=_filter(visit),
        before_number=visit.form.count("before"),
        page_size=PAGE_ENTRIES,
        newest=True,
    )
    return (await visit.peers.timeline.ListTimeline(request)).entries
