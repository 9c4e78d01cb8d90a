"""Brings a message to an agent. Each transaction is one from `Platform.changing`."""

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_SESSION_CLOSED
from crewline.common.v1.identity_pb2 import Actor, Scope
from crewline.execution.v1.sessions_pb2 import SendMessageResponse, SessionMessage
from crewline_common.database import Transaction
from crewline_common.errors import CrewlineError
from crewline_execution import roster
from crewline_execution.runs import queue
from crewline_execution.runs.delegation import start_agent
from crewline_execution.runs.tables import runs
from crewline_execution.runs.turn import AgentState
from crewline_execution.sessions import lifecycle
from crewline_execution.timeline.journal import record


async def require_open(tx: Transaction, scope: Scope) -> None:
    if not (await lifecycle.get(tx, scope.project_id, scope.session_id)).open:
        message = f"The session {scope.session_id} is closed. `crewline chat` opens a new one."
        raise CrewlineError(REASON_SESSION_CLOSED, message)


async def summon(tx: Transaction, scope: Scope, agent: str, step_limit: int | None = None) -> Scope:
    """The scope of the agent's one run in the session, which is started if need be."""
    await require_open(tx, scope)
    parent = await tx.scalar(sa.select(runs.c.id).where(runs.c.key == scope.delivery_id))
    key, state = (
        f"{scope.delivery_id}/{scope.session_id}/{agent}",
        AgentState(step_limit=step_limit),
    )
    theirs = roster.as_agent(scope, agent)
    theirs.task_key = ""
    theirs.run_id = await start_agent(tx, key, theirs, agent, state, parent or "")
    return theirs


async def say(
    tx: Transaction, to: Scope, text: str, speaker: Actor, key: str | None = None
) -> SendMessageResponse:
    """The agent is told the message's number in the session, by which a rule cites its origin."""
    sent = SendMessageResponse(session_id=to.session_id, run_id=to.run_id)
    if place := await record(tx, "message.sent", SessionMessage(text=text), speaker, to, key=key):
        await queue.post(tx, to.run_id, f"[Message {place.session_number}, from the user]\n{text}")
        await tx.execute(
            runs.update().where(runs.c.id == to.run_id, runs.c.ending.is_not(None)).values(ask=None)
        )
        sent.number = place.number
    return sent
