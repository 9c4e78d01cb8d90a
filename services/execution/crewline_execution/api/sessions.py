"""SessionService."""

from dataclasses import dataclass

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import ROLE_MAINTAINER, Caller, Scope
from crewline.execution.v1 import sessions_pb2 as pb
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_ADVICE, Delivery
from crewline_common.access import require_role
from crewline_common.database import Transaction
from crewline_common.errors import invalid, not_found, wrong_state
from crewline_common.money import DEFAULT_BUDGET_MICROS
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.deliveries.tables import deliveries
from crewline_execution.platform import Platform
from crewline_execution.runs import queue
from crewline_execution.runs.run import Kind
from crewline_execution.sessions import conversation, lifecycle
from crewline_execution.sessions.tables import sessions
from crewline_execution.states.agent import AGENT
from crewline_execution.states.delivery import DELIVERY, DeliveryStage
from crewline_execution.states.handoff import Offer
from crewline_execution.text import users_text
from crewline_execution.workflows.planning import handoffs

LISTED = 100


@dataclass
class Sessions:
    platform: Platform

    async def open_session(
        self, request: pb.OpenSessionRequest, caller: Caller
    ) -> pb.OpenSessionResponse:
        project_id = caller.scope.project_id
        advice = Delivery(
            id=records.delivery_id_for(project_id, request.request_id),
            project_id=project_id,
            kind=DELIVERY_KIND_ADVICE,
            title="Advice",
            starter=caller.actor,
            budget_micros=request.budget_micros or DEFAULT_BUDGET_MICROS["advice"],
        )
        if advice.budget_micros > DEFAULT_BUDGET_MICROS["advice"]:
            require_role(caller, ROLE_MAINTAINER)
        await records.register_cap(self.platform.peers, advice)
        async with self.platform.changing(project_id) as tx:
            new = await records.create(tx, advice)
            async with records.editing(tx, advice.id) as stored:
                if new:
                    scope = records.scope_of(stored, caller.scope.workspace_id)
                    stored.session_id = await lifecycle.open_session(
                        tx, scope, pb.SESSION_KIND_ADVISORY, caller.actor
                    )
            row = await lifecycle.get(tx, project_id, stored.session_id)
        return pb.OpenSessionResponse(session=row.session)

    async def list_sessions(
        self, _: pb.ListSessionsRequest, caller: Caller
    ) -> pb.ListSessionsResponse:
        db = self.platform.db
        theirs = sa.select(sessions.c.session).filter_by(project_id=caller.scope.project_id)
        rows = await db.run(theirs.order_by(sessions.c.create_time.desc()).limit(LISTED))
        listed: dict[str, pb.Session] = {row.session.id: row.session for row in rows}
        openers = deliveries.c.id.in_({session.delivery_id for session in listed.values()})
        titles = {
            row.delivery.id: row.delivery.title
            for row in await db.run(sa.select(deliveries.c.delivery).where(openers))
        }
        for session in listed.values():
            session.title = "Dev work" if session.executing else titles[session.delivery_id]
        for run in await AGENT.find(db, session_id=listed.keys(), agent=roster.CONVERSATIONAL):
            if run.scope.agent not in (agents := listed[run.scope.session_id].agents):
                agents.append(run.scope.agent)
        return pb.ListSessionsResponse(sessions=listed.values())

    async def send_message(
        self, request: pb.SendMessageRequest, caller: Caller
    ) -> pb.SendMessageResponse:
        text = users_text(request.text, "The message")
        async with self.platform.changing(caller.scope.project_id) as tx:
            to = await _addressee(tx, caller.scope.project_id, request)
            return await conversation.say(tx, to, text, caller.actor, request.request_id or None)

    async def offer_handoff(
        self, request: pb.OfferHandoffRequest, caller: Caller
    ) -> pb.OfferHandoffResponse:
        project_id, actor = caller.scope.project_id, caller.actor
        offer = Offer(
            to_agent=request.to_agent,
            summary=users_text(request.summary, "The summary"),
            ready_by=(actor.id, actor.name) if request.accept else None,
        )
        handoffs.check_recipient(offer.to_agent)
        async with self.platform.changing(project_id) as tx:
            session_id = request.session_id or await _planning_session(tx, project_id)
            row = await lifecycle.get(tx, project_id, session_id) if session_id else None
            scope = await _present_scope(tx, row.scope) if row else Scope()
            await _refuse_idle_lead(tx, offer.to_agent, scope.delivery_id)
            if not row:
                raise not_found("No run is being planned in this project. Name a session.")
            run_id = await handoffs.offer(tx, scope, actor, offer, request.request_id)
        return pb.OfferHandoffResponse(
            handoff=offer.handoff(run_id), session_id=row.id, delivery_id=scope.delivery_id
        )

    async def heartbeat(self, request: pb.HeartbeatRequest, caller: Caller) -> pb.HeartbeatResponse:
        async with self.platform.changing(caller.scope.project_id) as tx:
            row = await lifecycle.get(tx, caller.scope.project_id, request.session_id)
            await tx.execute(
                sessions.update()
                .where(sessions.c.id == row.id)
                .values(heartbeat_time=sa.func.now())
            )
        return pb.HeartbeatResponse(session=row.session)

    async def close_session(
        self, request: pb.CloseSessionRequest, caller: Caller
    ) -> pb.CloseSessionResponse:
        async with self.platform.changing(caller.scope.project_id) as tx:
            row = await lifecycle.get(tx, caller.scope.project_id, request.session_id)
            here = await queue.find(tx, session_id=row.id, finished=False)
            if row.open and any(run.kind not in (Kind.AGENT, Kind.HANDOFF) for run in here):
                raise wrong_state(
                    "A delivery is at work in this session. `crewline cancel` ends both."
                )
            await lifecycle.close(tx, row, "The user closed it.", caller.actor)
        return pb.CloseSessionResponse(session=row.session)


async def _addressee(tx: Transaction, project_id: str, request: pb.SendMessageRequest) -> Scope:
    session_id, agent = request.session_id, request.agent
    if session_id:
        session = await lifecycle.get(tx, project_id, session_id)
        await conversation.require_open(tx, session.scope)
        if agent in roster.CONVERSATIONAL:
            scope = await _present_scope(tx, session.scope)
            await _refuse_idle_lead(tx, agent, scope.delivery_id)
            return await conversation.summon(tx, scope, agent)
    reachable = [
        run
        for run in await AGENT.find(tx, project_id=project_id, agent=agent, finished=False)
        if (agent in roster.CONVERSATIONAL or not run.ending)
        and session_id in ("", run.scope.session_id)
        and request.run_id in ("", run.id)
    ]
    if reachable:
        return max(reachable, key=lambda run: (not run.ending, run.create_time)).scope
    await _refuse_idle_lead(tx, agent)
    if agent in roster.CONVERSATIONAL:
        raise not_found(f"{agent} isn't at work in this project.")
    if roster.lead_of(agent):
        raise not_found(f"{agent} isn't at work now. `crewline revise` sends its work back to it.")
    raise invalid(
        f"There is no agent `{agent}` to talk to. Try {', '.join(roster.CONVERSATIONAL)}."
    )


async def _refuse_idle_lead(tx: Transaction, agent: str, delivery_id: str = "") -> None:
    theirs = sa.select(deliveries.c.delivery).filter_by(id=delivery_id)
    if not handoffs.has_a_part(agent, await tx.scalar(theirs) or Delivery()):
        raise wrong_state(
            "The dev lead works only in a run that is being planned, once it is handed the work. "
            "`crewline run` or `crewline task` starts work, and `crewline chat staff` gives advice."
        )


async def _planning_session(tx: Transaction, project_id: str) -> str:
    stage = DeliveryStage.AWAIT_PLAN
    planning = await DELIVERY.find(tx, project_id=project_id, stage=stage, finished=False)
    return planning[-1].scope.session_id if planning else ""


async def _present_scope(tx: Transaction, scope: Scope) -> Scope:
    """Deliveries share an execution session, and the one that opened it may have ended."""
    here = await queue.find(tx, session_id=scope.session_id, kind=Kind.DELIVERY, finished=False)
    scope.delivery_id = here[-1].scope.delivery_id if here else scope.delivery_id
    return scope
