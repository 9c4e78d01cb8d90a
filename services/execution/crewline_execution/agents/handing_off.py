"""Ends an agent's part by handing the work to the next."""

from crewline.execution.v1.runs_pb2 import AgentError
from crewline_common.errors import CrewlineError
from crewline_execution.runs import queue
from crewline_execution.runs.failures import diagnose
from crewline_execution.runs.rest import PART_DONE
from crewline_execution.runs.tables import runs
from crewline_execution.runs.tools import Ending, Result, ToolError
from crewline_execution.runs.turn import Turn
from crewline_execution.runs.waits import Wait
from crewline_execution.workflows import handoffs


async def hand_off(turn: Turn, to: str, summary: str) -> Result:
    """For a tool. Says whether the offer was accepted or waits for the user, and ends the turn."""
    run_id = await offer(turn, handoffs.Offer(from_agent=turn.agent, to_agent=to, summary=summary))
    (handoff,) = await queue.find(turn.work.platform.db, runs.c.id == run_id)
    if not (outcome := handoff.state["outcome"]):
        raise Wait(f"handing off to {to}", recheck=None)
    return Result(outcome, ending=Ending(kind=PART_DONE))


async def offer(turn: Turn, what: handoffs.Offer) -> str:
    """Raises `ToolError`, once the timeline says what was saved and what wasn't."""
    work = turn.work
    async with turn.saving(ends_step=False) as tx:
        try:
            return await handoffs.offer(tx, turn.scope, work.actor, what, work.request_id("offer"))
        except CrewlineError as refusal:
            failure = diagnose(refusal)
        message = (
            f"All that {turn.agent} recorded is saved, but the handoff isn't: {failure.message}"
        )
        await work.record(
            tx,
            "agent.error",
            AgentError(origin=failure.origin, message=message, raw_reason=failure.raw_reason),
        )
    raise ToolError(message)
