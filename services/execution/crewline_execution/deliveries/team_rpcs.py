"""RunService: who is doing what."""

from dataclasses import dataclass

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Caller
from crewline.execution.v1 import runs_pb2 as pb
from crewline.execution.v1.timeline_pb2 import Draft, TimelineFilter
from crewline_common.database import Row
from crewline_common.errors import not_found
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.platform import Platform
from crewline_execution.runs import queue
from crewline_execution.runs.tables import messages, runs
from crewline_execution.runs.waits import SLOT
from crewline_execution.runs.work import HAS_MAIL
from crewline_execution.workflows.changes import breaker, task

_AGENT_RUNS = sa.select(runs, HAS_MAIL.label("has_mail")).where(runs.c.kind == queue.AGENT)
# The stages in which a task is its agent's, and what the agent is then doing.
_STAGES = {
    "develop": pb.DEV_AGENT_STATE_WORKING,
    "publish": pb.DEV_AGENT_STATE_WORKING,
    "gates": pb.DEV_AGENT_STATE_AWAITING_GATE,
    "land": pb.DEV_AGENT_STATE_AWAITING_GATE,
}


@dataclass
class Team:
    platform: Platform

    async def list_runs(self, request: pb.ListRunsRequest, caller: Caller) -> pb.ListRunsResponse:
        delivery = await records.find(
            self.platform.db, caller.scope.project_id, request.delivery_id
        )
        theirs = _AGENT_RUNS.where(runs.c.delivery_id == delivery.id).order_by(
            runs.c.create_time, runs.c.agent
        )
        return pb.ListRunsResponse(runs=map(_shown, await self.platform.db.run(theirs)))

    async def get_transcript(
        self, request: pb.GetTranscriptRequest, caller: Caller
    ) -> pb.GetTranscriptResponse:
        this = _AGENT_RUNS.where(
            runs.c.project_id == caller.scope.project_id, runs.c.id == request.run_id
        )
        if not (found := await self.platform.db.run(this)):
            raise not_found(f"The project has no run {request.run_id}. `crewline log` lists them.")
        stored = sa.select(messages.c.message).where(messages.c.run_id == request.run_id)
        rows = await self.platform.db.run(stored.order_by(messages.c.position))
        return pb.GetTranscriptResponse(
            run=_shown(found[0]), messages=[row.message for row in rows]
        )

    async def list_dev_agents(
        self, _: pb.ListDevAgentsRequest, caller: Caller
    ) -> pb.ListDevAgentsResponse:
        project_id, db = caller.scope.project_id, self.platform.db
        agents = {row.name: breaker.at_rest(row) for row in await breaker.crew_of(db, project_id)}
        theirs = await queue.find(
            db, runs.c.project_id == project_id, ~runs.c.finished, runs.c.area == "dev"
        )
        asking = {run.task_key for run in theirs if run.awaits not in ("", SLOT)}
        for run in theirs:
            if run.kind == task.KIND and run.stage in _STAGES:
                agent = agents[run.agent]
                agent.task_key = run.task_key
                agent.state = (
                    pb.DEV_AGENT_STATE_AWAITING_APPROVAL
                    if run.task_key in asking
                    else _STAGES[run.stage]
                )
        return pb.ListDevAgentsResponse(agents=agents.values())

    async def rearm_agent(
        self, request: pb.RearmAgentRequest, caller: Caller
    ) -> pb.RearmAgentResponse:
        async with self.platform.changing(caller.scope.project_id) as tx:
            return pb.RearmAgentResponse(agent=await breaker.rearm(tx, caller, request.agent))

    async def drafts(self, project_id: str, only: TimelineFilter) -> list[Draft]:
        writing = sa.select(runs.c.scope, runs.c.draft).where(
            runs.c.project_id == project_id, ~runs.c.finished, runs.c.draft != ""
        )
        return [
            Draft(scope=scope, text=text)
            for scope, text in await self.platform.db.run(writing.order_by(runs.c.id))
            if only.delivery_id in ("", scope.delivery_id)
            and only.session_id in ("", scope.session_id)
        ]


def _shown(run: Row) -> pb.Run:
    if run.finished:
        state = pb.RUN_STATE_FINISHED
    elif run.ending and not (run.has_mail and run.agent in roster.CONVERSATIONAL):
        state = pb.RUN_STATE_IDLE
    elif run.running or run.woken or not run.fence:
        state = pb.RUN_STATE_WORKING
    else:
        state = pb.RUN_STATE_WAITING
    shown = pb.Run(
        id=run.id,
        scope=run.scope,
        state=state,
        activity="" if run.finished else run.activity,
        model_calls=run.model_calls,
        busy_seconds=run.busy_seconds,
        reachable=not run.finished and (run.agent in roster.CONVERSATIONAL or not run.ending),
    )
    shown.create_time.FromDatetime(run.create_time)
    return shown
