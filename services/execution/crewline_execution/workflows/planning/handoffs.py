"""A handoff, from its offer to the activation of the agent that it goes to."""

from crewline.backlog.v1.artifacts_pb2 import ListRulesRequest
from crewline.common.v1.errors_pb2 import ORIGIN_INFRA
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER, Actor, Scope
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_ADVICE, DELIVERY_KIND_RUN, Delivery
from crewline.execution.v1.inbox_pb2 import InboxItem
from crewline.execution.v1.sessions_pb2 import Handoff
from crewline.gates.v1.identity_pb2 import GetRoleRequest
from crewline.git.v1.connections_pb2 import GetProjectConnectionRequest
from crewline.git.v1.repositories_pb2 import PROVENANCE_ADOPTED, CreateRepositoryRequest
from crewline_common.database import Transaction
from crewline_common.errors import CrewlineError, invalid, wrong_state
from crewline_common.ids import new_id
from crewline_execution import roster
from crewline_execution.runs import inbox, mail, queue
from crewline_execution.runs.endings import PartDone
from crewline_execution.runs.failures import diagnose
from crewline_execution.runs.flow import Flow, Step
from crewline_execution.sessions import conversation
from crewline_execution.states.agent import AGENT
from crewline_execution.states.handoff import HANDOFF, HandoffStage, Offer
from crewline_execution.timeline.journal import record
from crewline_execution.workflows.planning import acceptance
from crewline_execution.workflows.repository import repository_of

PO_KICKOFF_STEPS = 12
_NEED_A_REPOSITORY = ("architect", "infra", "dev-lead")
_AUTO_ACCEPT = roster.system_actor("handoff-auto-accept")
_AUTOMATIC_MODE = roster.system_actor("automatic-mode")


async def offer(tx: Transaction, scope: Scope, actor: Actor, what: Offer, request_id: str) -> str:
    """Gives the handoff's id, which is its run's."""
    key = f"{scope.session_id}/handoff/{request_id or new_id('req')}"
    for repeated in await queue.find(tx, key=key):
        return repeated.id
    await conversation.require_open(tx, scope)
    check_recipient(what.to_agent)
    if busy := await engagement(tx, scope.session_id, what.to_agent):
        raise wrong_state(f"{what.to_agent} {busy}, so nothing was offered.")
    own = roster.as_agent(scope, "")
    run_id = await HANDOFF.start(tx, key, own, what, scope.run_id)
    await record(tx, "handoff.offered", what.handoff(run_id), actor, scope)
    return run_id


def check_recipient(agent: str) -> None:
    if agent not in roster.CONVERSATIONAL:
        raise invalid(
            "A handoff goes to an area's lead or to an agent in no area, never to a sub-agent: "
            f"{', '.join(roster.CONVERSATIONAL)}."
        )


def has_a_part(agent: str, delivery: Delivery) -> bool:
    """The dev lead only plans a run's tasks. Anywhere else it would be paid to do nothing."""
    return agent != "dev-lead" or delivery.kind == DELIVERY_KIND_RUN


async def engagement(tx: Transaction, session_id: str, agent: str) -> str:
    """Why the agent can take no offer, if it can't."""
    for offered in await HANDOFF.find(tx, session_id=session_id, finished=False):
        if offered.state.to_agent == agent and offered.stage is not HandoffStage.DONE:
            return "already holds an offer"
    for run in await AGENT.find(tx, session_id=session_id, agent=agent, finished=False):
        if not isinstance(run.ending, PartDone):
            return "is already active"
    return ""


class HandoffFlow(Flow[HandoffStage, Offer]):
    run_type = HANDOFF

    def steps(self) -> dict[HandoffStage, Step]:
        return {
            HandoffStage.OFFERED: self.offered,
            HandoffStage.WAITING: self.waiting,
            HandoffStage.DONE: self.done,
        }

    async def offered(self) -> None:
        facts, handoff = await self._facts(), self.state.handoff(self.work.id)
        opener = self.work.delivery.starter
        if self.state.ready_by:
            user_id, name = self.state.ready_by
            return await self._accept(handoff, Actor(kind=ACTOR_KIND_USER, id=user_id, name=name))
        if refusal := acceptance.refusal(facts):
            self.state.outcome = f"Offered. It waits for the user, because {refusal}."
            return await self.go(HandoffStage.WAITING)

        handoff.automatic = True
        handoff.on_behalf_of.CopyFrom(opener)
        by_criterion = facts.to_architecture and 0 < facts.rules == facts.covered
        if by_criterion:
            handoff.criterion.rules, handoff.criterion.covered = facts.rules, facts.covered
            handoff.criterion.repository = "local" if await repository_of(self.work) else "absent"
        actor = _AUTO_ACCEPT if by_criterion else _AUTOMATIC_MODE
        try:
            await self._accept(handoff, actor)
        except CrewlineError as error:
            if diagnose(error).restart:
                raise
            handoff.reason, handoff.origin = error.message, ORIGIN_INFRA
            self.state.outcome = (
                f"Offered. It waits for the user, since accepting it failed: {error}"
            )
            async with self.moving_to(HandoffStage.WAITING) as tx:
                await record(tx, "handoff.auto_accept_failed", handoff, actor, self.work.scope)

    async def waiting(self) -> None:
        what, handoff = self.state, self.state.handoff(self.work.id)
        item = InboxItem(
            type="handoff",
            summary=f"{what.from_agent or 'A user'} hands the work to {what.to_agent}",
            detail=what.summary,
            approve_label="Accept",
            deny_label="Decline",
        )
        answer = inbox.ask(self.work, item)
        if answer.decision == "approved":
            return await self._accept(handoff, answer.actor)
        handoff.reason = answer.text
        async with self.moving_to(HandoffStage.DONE) as tx:
            await record(tx, "handoff.declined", handoff, answer.actor, self.work.scope)
            if offerer := self.work.run.parent_id:
                told = f"The user declined your handoff to {what.to_agent}. {answer.text}"
                await mail.post(tx, offerer, told)

    async def _accept(self, handoff: Handoff, actor: Actor) -> None:
        if handoff.to_agent in _NEED_A_REPOSITORY:
            await self._provide_repository(handoff.on_behalf_of if handoff.automatic else actor)
        self.state.outcome = f"Accepted: {handoff.to_agent} has the work now."
        async with self.moving_to(HandoffStage.DONE) as tx:
            steps = PO_KICKOFF_STEPS if handoff.to_agent == "po" else None
            theirs = await conversation.summon(tx, self.work.scope, handoff.to_agent, steps)
            await record(tx, "handoff.accepted", handoff, actor, self.work.scope)
            activation = Handoff(
                id=handoff.id, from_agent=handoff.from_agent, to_agent=handoff.to_agent
            )
            await record(tx, "agent.activated", activation, actor, theirs)
            told = f"[Handed to you by {handoff.from_agent or 'the user'}]\n{handoff.summary}"
            await mail.post(tx, theirs.run_id, told)

    async def _provide_repository(self, user: Actor) -> None:
        """A chat makes none on a forge, where others would see it."""
        if self.work.delivery.kind == DELIVERY_KIND_ADVICE and (await self._facts()).connected:
            return
        repository = await repository_of(self.work)
        if not repository or not (repository.ready or repository.provenance == PROVENANCE_ADOPTED):
            async with self.work.acting_in(roster.as_agent(self.work.scope, ""), user):
                request = CreateRepositoryRequest(project_id=self.project_id)
                await self.peers.repositories.CreateRepository(request, timeout=300)

    async def _facts(self) -> acceptance.Facts:
        peers, delivery, project = self.peers, self.work.delivery, {"project_id": self.project_id}
        rules = await peers.artifacts.ListRules(ListRulesRequest(project_id=self.project_id))
        forge = await peers.connections.GetProjectConnection(GetProjectConnectionRequest(**project))
        opener = await peers.identity.GetRole(
            GetRoleRequest(user_id=delivery.starter.id, **project)
        )
        return acceptance.Facts(
            from_agent=self.state.from_agent,
            to_agent=self.state.to_agent,
            automatic_mode=delivery.automatic,
            opener_role=opener.role,
            rules=len(rules.rules),
            covered=rules.covered,
            connected=forge.connected,
        )
