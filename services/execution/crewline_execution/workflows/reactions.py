"""What another service's event sets off here. It wakes or informs a run, and decides nothing."""

import sqlalchemy as sa

from crewline.backlog.v1.artifacts_pb2 import OpenQuestion
from crewline.backlog.v1.stories_pb2 import Story
from crewline.common.v1.events_pb2 import Event
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER, Scope
from crewline_common.database import Transaction
from crewline_common.payloads import payload
from crewline_execution.runs import queue
from crewline_execution.runs.delegation import start_agent
from crewline_execution.runs.tables import runs
from crewline_execution.runs.turn import AgentState
from crewline_execution.runs.waits import SLOT


async def react(tx: Transaction, event: Event) -> None:
    scope, by_a_person = event.scope, event.actor.kind == ACTOR_KIND_USER
    here = runs.c.project_id == scope.project_id
    match event.type:
        case "proposed_action.approved" | "proposed_action.denied" | "pr.merged" | "pr.closed":
            await queue.wake(tx, runs.c.id == scope.run_id)
        case "pr.gate_changed" if by_a_person:
            await queue.wake(tx, runs.c.id == scope.run_id)
        case "budget.changed":
            await queue.wake(
                tx, here if scope.project_id else sa.true(), runs.c.budget.is_not(None)
            )
        case "area.limit_changed":
            await queue.wake(tx, here, (runs.c.awaits == SLOT) | (runs.c.stage == "build"))
        case "open_question.answered":
            question = payload(event, OpenQuestion)
            told = f"The user answered {question.key} ({question.question}): {question.answer}"
            await _tell(tx, question.scope.run_id, told)
        case "backlog.story_promotion_returned":
            story = payload(event, Story)
            told = f"The user sent {story.key} ({story.title}) back to you: {story.return_reason}"
            await _tell(tx, await _product_owner(tx, story.scope), told)
            await queue.wake(tx, here, runs.c.stage == "build")
        case kind if kind.startswith("backlog.") and by_a_person:
            await queue.wake(tx, here, runs.c.stage.in_(("build", "blocked")))


async def _tell(tx: Transaction, run_id: str, text: str) -> None:
    if await tx.scalar(sa.select(runs.c.id).where(runs.c.id == run_id, ~runs.c.finished)):
        await queue.post(tx, run_id, text)


async def _product_owner(tx: Transaction, made_in: Scope) -> str:
    """The run that made a story, a new one if its delivery has gone on to building, or else that
    of the delivery which is being planned."""
    unfinished = sa.select(runs.c.id, runs.c.scope).where(~runs.c.finished)
    if not await tx.scalar(unfinished.where(runs.c.id == made_in.run_id)):
        building = unfinished.where(runs.c.key == made_in.delivery_id, runs.c.stage == "build")
        for parent_id, scope in await tx.execute(building):
            return await start_agent(tx, f"{parent_id}/po", scope, "po", AgentState(), parent_id)
        planning = runs.c.project_id == made_in.project_id, runs.c.kind == queue.AGENT
        return await tx.scalar(unfinished.where(*planning, runs.c.agent == "po")) or ""
    return made_in.run_id
