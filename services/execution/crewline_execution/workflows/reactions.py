"""What another service's event sets off here. It wakes or informs a run, and decides nothing."""

import sqlalchemy as sa

from crewline.backlog.v1.artifacts_pb2 import OpenQuestion
from crewline.backlog.v1.stories_pb2 import Story
from crewline.common.v1.events_pb2 import Event
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER
from crewline_common.database import Transaction
from crewline_common.payloads import payload
from crewline_execution.runs import queue
from crewline_execution.runs.tables import runs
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
            await _tell(tx, story.scope.run_id, told)
        case kind if kind.startswith("backlog.") and by_a_person:
            await queue.wake(tx, here, runs.c.stage.in_(("build", "blocked")))


async def _tell(tx: Transaction, run_id: str, text: str) -> None:
    if await tx.scalar(sa.select(runs.c.id).where(runs.c.id == run_id, ~runs.c.finished)):
        await queue.post(tx, run_id, text)
