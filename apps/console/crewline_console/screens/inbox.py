"""Everything that waits for the visitor, and deciding one or several."""

import asyncio

from aiohttp import web

from crewline.execution.v1 import inbox_pb2 as pb
from crewline.gates.v1.projects_pb2 import Project
from crewline_common.errors import CrewlineError, invalid
from crewline_console.cards import Card, cards_of
from crewline_console.screens.projects import list_projects
from crewline_console.visit import PROJECT, WORKSPACE, Screens, Visit

_DONE = {"approve": "Approved", "always": "Approved", "deny": "Denied", "answer": "Answered"}

screens = Screens()


@screens.get(f"{PROJECT}/inbox", f"{WORKSPACE}/inbox")
async def inbox(visit: Visit) -> web.Response:
    projects = (
        [visit.project] if visit.project.id else await list_projects(visit, visit.workspace.id)
    )
    found = await asyncio.gather(*(_cards(visit, project) for project in projects))
    cards = [card for cards in found for card in cards]
    cards.sort(key=lambda card: card.item.create_time.ToNanoseconds())
    return await visit.page("inbox.html", cards=cards)


@screens.post("/decide")
async def decide(visit: Visit) -> web.Response:
    """Each `item` is `PROJECT/ID`. One that fails doesn't hold up the others."""
    items, decision = visit.form.texts("item"), visit.form.text("decision")
    if not items or decision not in _DONE:
        raise invalid("Choose at least one item, and what to do with it.")
    failures: list[CrewlineError] = []
    for item in items:
        project_id, _, item_id = item.partition("/")
        try:
            await _decide(visit, decision, project_id, item_id)
        except CrewlineError as error:
            failures.append(error)
    done = f"{_DONE[decision]} {len(items) - len(failures)} of {len(items)}."
    if failures and len(items) > 1:
        reasons = " ".join(dict.fromkeys(error.message for error in failures))
        raise CrewlineError(failures[0].reason, f"{done} {reasons}")
    if failures:
        raise failures[0]
    return visit.done(done if len(items) > 1 else f"{_DONE[decision]}.")


async def _cards(visit: Visit, project: Project) -> list[Card]:
    listed = await visit.peers.inbox.ListInbox(pb.ListInboxRequest(project_id=project.id))
    return await cards_of(visit, project, listed.items)


async def _decide(visit: Visit, decision: str, project_id: str, item_id: str) -> None:
    inbox, form = visit.peers.inbox, visit.form
    match decision:
        case "approve" | "always":
            always = decision == "always"
            await inbox.Approve(
                pb.ApproveRequest(project_id=project_id, item_id=item_id, always=always)
            )
        case "deny":
            reason = form.text("text") or form.text("otherwise")
            await inbox.Deny(pb.DenyRequest(project_id=project_id, item_id=item_id, reason=reason))
        case "answer":
            await inbox.Answer(
                pb.AnswerRequest(
                    project_id=project_id,
                    item_id=item_id,
                    text=form.text("text"),
                    amount_micros=form.optional_micros("amount") or 0,
                )
            )
