"""An analyst's job has one agent take one turn, records how it ended, and follows up on it."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.json_format import ParseDict

from crewline.common.v1.identity_pb2 import Actor, Scope
from crewline.execution.v1 import analyses_pb2 as pb
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_ADVICE, Delivery
from crewline.gates.v1.actions_pb2 import ACTION_STATUS_PENDING, Action, GetActionRequest, Proposal
from crewline_common.database import Transaction
from crewline_common.ids import derived_id
from crewline_execution import roster
from crewline_execution.analysts.signals import ANALYSTS
from crewline_execution.deliveries import records
from crewline_execution.loop import instructions
from crewline_execution.loop.delegation import endings, start_agent
from crewline_execution.platform import Platform
from crewline_execution.runs import approvals, queue
from crewline_execution.runs.endings import Analysed, Skipped
from crewline_execution.runs.flow import Flow, Step
from crewline_execution.runs.waits import Wait
from crewline_execution.sessions import lifecycle
from crewline_execution.states.agent import AgentState
from crewline_execution.states.handoff import Offer
from crewline_execution.states.job import JOB, JobStage, JobState
from crewline_execution.timeline.journal import record
from crewline_execution.workflows.planning import handoffs

ANALYST_CAP_MICROS = 1_000_000
_STATUSES = {
    "completed": pb.ANALYSIS_STATUS_COMPLETED,
    "skipped": pb.ANALYSIS_STATUS_SKIPPED,
    "failed": pb.ANALYSIS_STATUS_FAILED,
}
_EVENTS = {
    "psychologist": "psychologist.analysis",
    "anamnesis": "anamnesis.run",
    "appsec": "appsec.analysis",
}
ENDED = [f"{start}_{word}" for start in _EVENTS.values() for word in _STATUSES]


def id_for(scope: Scope, cause: str) -> str:
    """The same cause gives the same job, on any replica."""
    return derived_id("anl", f"{scope.project_id} {scope.agent} {cause}")


async def start(
    tx: Transaction, analysis_id: str, scope: Scope, assignment: Mapping[str, Any]
) -> pb.Analysis:
    await JOB.start(tx, analysis_id, scope, JobState(assignment=dict(assignment)))
    return running(analysis_id, scope)


def running(analysis_id: str, scope: Scope) -> pb.Analysis:
    status = pb.ANALYSIS_STATUS_RUNNING
    return pb.Analysis(
        id=analysis_id, agent=scope.agent, session_id=scope.session_id, status=status
    )


async def start_with_own_cap(
    platform: Platform, analysis_id: str, scope: Scope, starter: Actor, **assignment: Any
) -> pb.Analysis:
    """An analyst comes when the work is over, so it has a delivery of its own to be capped by."""
    advice = Delivery(
        id=derived_id("dlv", analysis_id),
        project_id=scope.project_id,
        session_id=scope.session_id,
        kind=DELIVERY_KIND_ADVICE,
        title=f"Analysis by {scope.agent}",
        starter=starter,
        budget_micros=ANALYST_CAP_MICROS,
    )
    own = roster.as_agent(records.scope_of(advice, scope.workspace_id), scope.agent)
    await records.register_cap(platform.peers, advice)
    async with platform.changing(scope.project_id) as tx:
        await records.create(tx, advice)
        return await start(tx, analysis_id, own, assignment)


async def conclude(
    tx: Transaction, analysis: pb.Analysis, scope: Scope, word: str, summary: str
) -> pb.Analysis:
    analysis.status, analysis.summary = _STATUSES[word], summary
    analysis.end_time.GetCurrentTime()
    event_type, actor = f"{_EVENTS[analysis.agent]}_{word}", roster.agent_actor(analysis.agent)
    await record(tx, event_type, analysis, actor, scope, key=analysis.id)
    return analysis


class JobFlow(Flow[JobStage, JobState]):
    run_type = JOB

    def steps(self) -> Mapping[JobStage, Step]:
        return {
            JobStage.BEGIN: self.begin,
            JobStage.ANALYSE: self.analyse,
            JobStage.AWAIT_DECISIONS: self.await_decisions,
            JobStage.DONE: self.done,
        }

    async def begin(self) -> None:
        work, theirs = self.work, AgentState(assignment=self.state.assignment)
        async with self.moving_to(JobStage.ANALYSE) as tx:
            self.state.agent_run = await start_agent(
                tx, f"{work.id}/agent", work.scope, work.scope.agent, theirs, work.id
            )

    async def analyse(self) -> None:
        work = self.work
        (ending,) = await endings(work, self.state.agent_run)
        word = ending.kind if isinstance(ending, Analysed | Skipped) else "failed"
        report = ending if isinstance(ending, Analysed) else Analysed()
        analysis = ParseDict(report.findings, running(work.run.key, work.scope))
        self.state.pending = [
            (await approvals.propose(work, ParseDict(proposal, Proposal()), str(number))).id
            for number, proposal in enumerate(report.proposals)
        ]
        async with self.moving_to(JobStage.AWAIT_DECISIONS) as tx:
            await queue.finish(tx, id=self.state.agent_run)
            await conclude(tx, analysis, work.scope, word, ending.text)
            for agent in report.offer_to:
                if handoffs.has_a_part(agent, work.delivery):
                    await self._offer(tx, agent, ending.text)

    async def _offer(self, tx: Transaction, agent: str, summary: str) -> None:
        """Only to an agent that is neither active nor holding an offer. None is ever replaced."""
        scope = self.work.scope
        session = await lifecycle.get(tx, scope.project_id, scope.session_id)
        if session.open and not await handoffs.engagement(tx, scope.session_id, agent):
            offer = Offer(from_agent=scope.agent, to_agent=agent, summary=summary)
            await handoffs.offer(tx, scope, self.work.actor, offer, self.work.request_id(agent))

    async def await_decisions(self) -> None:
        for action_id in self.state.pending:
            request = GetActionRequest(project_id=self.project_id, action_id=action_id)
            action = (await self.peers.actions.GetAction(request)).action
            if action.status != ACTION_STATUS_PENDING:
                return await self._settle(action)
        if self.state.pending:
            raise Wait("waiting for your decision")
        async with self.moving_to(JobStage.DONE) as tx:
            if self.work.scope.agent in ANALYSTS:
                await records.end_advice(tx, self.work.delivery.id)

    async def _settle(self, action: Action) -> None:
        """Gates applies a raised limit by itself."""
        patch = action.proposal.instruction_patch
        applies = approvals.allowed(action) and action.type == "instruction_patch"
        if applies:
            await approvals.finish(self.work, action)
        self.state.pending.remove(action.id)
        async with self.moving_to(JobStage.AWAIT_DECISIONS) as tx:
            if applies:
                change = pb.Instructions(agent=patch.agent, text=patch.text)
                await record(tx, instructions.CHANGED, change, action.decider, self.work.scope)
