"""DeliveryService."""

from dataclasses import dataclass

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_NO_REPOSITORY, REASON_SANDBOX_UNAVAILABLE
from crewline.common.v1.identity_pb2 import Caller, Scope
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.runs_pb2 import Notice
from crewline.execution.v1.sessions_pb2 import SESSION_KIND_CREATIVE
from crewline.git.v1.repositories_pb2 import (
    PROVENANCE_CREATED,
    GetBranchRequest,
    GetRepositoryRequest,
)
from crewline.llm.v1.chat_pb2 import CheckModelRequest
from crewline_common.clients import acting_with
from crewline_common.database import Row, Transaction, notify
from crewline_common.errors import CrewlineError, invalid, not_found, wrong_state
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.deliveries.discarding import discard_if_unused
from crewline_execution.deliveries.status import with_status
from crewline_execution.deliveries.tables import UNFINISHED, deliveries
from crewline_execution.platform import Platform
from crewline_execution.runs import queue
from crewline_execution.runs.tables import runs
from crewline_execution.runs.work import CANCEL_TOPIC
from crewline_execution.sandbox import SandboxUnavailableError
from crewline_execution.sessions import lifecycle
from crewline_execution.text import one_line, users_text
from crewline_execution.timeline.journal import record
from crewline_execution.workflows.delivering import delivery as flow
from crewline_execution.workflows.delivering import revisions
from crewline_execution.workflows.repository import FORGE_SECONDS

LISTED = 100
TITLE_WIDTH = 72


@dataclass
class Deliveries:
    platform: Platform

    async def start_delivery(
        self, request: pb.StartDeliveryRequest, caller: Caller
    ) -> pb.StartDeliveryResponse:
        delivery = _drafted(request, caller)
        scope = records.scope_of(delivery, caller.scope.workspace_id)
        await self._check_means(delivery, scope)
        await self._find_base(delivery)
        await records.register_cap(self.platform.peers, delivery)
        async with self.platform.changing(delivery.project_id) as tx:
            if await records.create(tx, delivery):
                if delivery.kind != pb.DELIVERY_KIND_RUN:
                    scope.session_id = await lifecycle.execution_session(tx, scope, caller.actor)
                else:
                    scope.session_id = await lifecycle.open_session(
                        tx, scope, SESSION_KIND_CREATIVE, caller.actor
                    )
                async with records.editing(tx, delivery.id) as stored:
                    stored.session_id = scope.session_id
                await record(tx, "delivery.started", stored, caller.actor, scope)
                await queue.start(tx, flow.KIND, delivery.id, scope, {})
        return pb.StartDeliveryResponse(delivery=await self._now(caller, delivery.id))

    async def _check_means(self, delivery: pb.Delivery, scope: Scope) -> None:
        try:
            await self.platform.sandbox.probe()
        except SandboxUnavailableError as error:
            raise CrewlineError(REASON_SANDBOX_UNAVAILABLE, str(error)) from None
        if delivery.kind == pb.DELIVERY_KIND_PREPARE:
            return
        agent = "creative" if delivery.kind == pb.DELIVERY_KIND_RUN else "dev-main"
        grant = await self.platform.gates.grant(
            roster.agent_actor(agent), roster.as_agent(scope, agent)
        )
        with acting_with(grant):
            await self.platform.peers.chat.CheckModel(CheckModelRequest(tools=True))

    async def _find_base(self, delivery: pb.Delivery) -> None:
        """An idea may start with no repository. One is made when the architect takes over."""
        stub, project_id = self.platform.peers.repositories, delivery.project_id
        try:
            repository = (
                await stub.GetRepository(GetRepositoryRequest(project_id=project_id))
            ).repository
        except CrewlineError as error:
            if error.reason != REASON_NO_REPOSITORY or delivery.kind != pb.DELIVERY_KIND_RUN:
                raise
            return
        if not repository.ready:
            if (
                repository.provenance == PROVENANCE_CREATED
                and delivery.kind == pb.DELIVERY_KIND_RUN
            ):
                return
            raise wrong_state(
                "The repository's plan isn't decided or done. `crewline repo plan` shows it."
            )
        request = GetBranchRequest(project_id=project_id, branch=delivery.target_branch)
        target = (await stub.GetBranch(request, timeout=FORGE_SECONDS)).branch
        delivery.target_branch, delivery.base_commit = target.name, target.commit

    async def get_delivery(
        self, request: pb.GetDeliveryRequest, caller: Caller
    ) -> pb.GetDeliveryResponse:
        return pb.GetDeliveryResponse(delivery=await self._now(caller, request.delivery_id))

    async def list_deliveries(
        self, request: pb.ListDeliveriesRequest, caller: Caller
    ) -> pb.ListDeliveriesResponse:
        theirs = sa.select(deliveries).where(
            deliveries.c.project_id == caller.scope.project_id, ~deliveries.c.advice
        )
        place = deliveries.c.create_time, deliveries.c.id
        if request.unfinished:
            theirs = theirs.where(UNFINISHED)
        if request.before_id:
            last = await self._find(caller, request.before_id)
            theirs = theirs.where(sa.tuple_(*place) < (last.create_time, last.id))
        rows = await self.platform.db.run(theirs.order_by(*map(sa.desc, place)).limit(LISTED + 1))
        return pb.ListDeliveriesResponse(
            deliveries=[await with_status(self.platform, row) for row in rows[:LISTED]],
            more=len(rows) > LISTED,
        )

    async def pause_delivery(
        self, request: pb.PauseDeliveryRequest, caller: Caller
    ) -> pb.PauseDeliveryResponse:
        row = await self._find(caller, request.delivery_id)
        async with self.platform.changing(row.project_id) as tx:
            if await _enter(tx, row, "paused"):
                await record(tx, "delivery.paused", row.delivery, caller.actor, _scope(row, caller))
        return pb.PauseDeliveryResponse(delivery=await self._now(caller, row.id))

    async def resume_delivery(
        self, request: pb.ResumeDeliveryRequest, caller: Caller
    ) -> pb.ResumeDeliveryResponse:
        row = await self._find(caller, request.delivery_id)
        async with self.platform.changing(row.project_id) as tx:
            if await _enter(tx, row, "open"):
                async with records.editing(tx, row.id) as delivery:
                    delivery.reason = ""
                await record(
                    tx, "delivery.resumed", row.delivery, caller.actor, _scope(row, caller)
                )
            await queue.wake(tx, runs.c.delivery_id == row.id)
        return pb.ResumeDeliveryResponse(delivery=await self._now(caller, row.id))

    async def cancel_delivery(
        self, request: pb.CancelDeliveryRequest, caller: Caller
    ) -> pb.CancelDeliveryResponse:
        row = await self._find(caller, request.delivery_id)
        reason = f"{caller.actor.name} cancelled it."
        async with self.platform.changing(row.project_id) as tx:
            if row.advice:
                await lifecycle.close(
                    tx,
                    await lifecycle.get(tx, row.project_id, row.delivery.session_id),
                    reason,
                    caller.actor,
                )
            elif row.phase not in ("cancelling", "cancelled") and await _enter(
                tx, row, "cancelling"
            ):
                async with records.editing(tx, row.id) as delivery:
                    await record(
                        tx, "delivery.cancelling", delivery, caller.actor, _scope(row, caller)
                    )
                    delivery.reason = reason
                await notify(tx, CANCEL_TOPIC)
                await queue.wake(tx, runs.c.key == row.id)
        return pb.CancelDeliveryResponse(delivery=await self._now(caller, row.id))

    async def revise_delivery(
        self, request: pb.ReviseDeliveryRequest, caller: Caller
    ) -> pb.ReviseDeliveryResponse:
        text, row = (
            users_text(request.text, "The revision"),
            await self._find(caller, request.delivery_id),
        )
        wanted = request.task_key.upper()
        async with self.platform.changing(row.project_id) as tx:
            await _unfinished_phase(tx, row)
            if not (chosen := await revisions.task_to_revise(tx, row.id, wanted or text)):
                raise wrong_state(
                    "No task has started, so there is nothing to revise. Use `crewline chat`."
                )
            if wanted not in ("", chosen.task_key):
                raise not_found(
                    f"No work has been done on {one_line(wanted, 20)} in this delivery."
                )
            notice = Notice(text=one_line(f"{chosen.task_key} is to be revised: {text}", 300))
            if await record(
                tx,
                "delivery.revised",
                notice,
                caller.actor,
                _scope(row, caller),
                key=request.request_id or None,
            ):
                await queue.post(
                    tx, chosen.parent_id, f"{revisions.PREFACE}\n{text}", task_key=chosen.task_key
                )
        return pb.ReviseDeliveryResponse(
            delivery=await self._now(caller, row.id), task_key=chosen.task_key
        )

    async def discard_project(
        self, _: pb.DiscardProjectRequest, caller: Caller
    ) -> pb.DiscardProjectResponse:
        await discard_if_unused(self.platform, caller.scope.project_id)
        return pb.DiscardProjectResponse()

    async def _find(self, caller: Caller, delivery_id: str) -> Row:
        return await records.find(self.platform.db, caller.scope.project_id, delivery_id)

    async def _now(self, caller: Caller, delivery_id: str) -> pb.Delivery:
        return await with_status(self.platform, await self._find(caller, delivery_id))


def _drafted(request: pb.StartDeliveryRequest, caller: Caller) -> pb.Delivery:
    if request.kind not in (pb.DELIVERY_KIND_RUN, pb.DELIVERY_KIND_TASK, pb.DELIVERY_KIND_PREPARE):
        raise invalid("A delivery is a run, a task or a preparation.")
    if request.kind == pb.DELIVERY_KIND_PREPARE:
        request.text = "Work out how to build and test the repository"
    if request.delegated and not request.automatic:
        raise invalid("Only automatic mode can be given the decisions on readiness and the plan.")
    if request.budget_micros < 0:
        raise invalid("A budget can't be negative.")
    text = users_text(
        request.text, "The task" if request.kind == pb.DELIVERY_KIND_TASK else "The idea"
    )
    return pb.Delivery(
        id=records.delivery_id_for(caller.scope.project_id, request.request_id),
        project_id=caller.scope.project_id,
        kind=request.kind,
        title=one_line(text.splitlines()[0].lstrip("# ") or text, TITLE_WIDTH),
        text=text,
        starter=caller.actor,
        automatic=request.automatic,
        delegated=request.delegated,
        budget_micros=request.budget_micros or records.DEFAULT_BUDGET_MICROS[request.kind],
        target_branch=request.target_branch,
    )


def _scope(row: Row, caller: Caller) -> Scope:
    return Scope(
        workspace_id=caller.scope.workspace_id, project_id=row.project_id, delivery_id=row.id
    )


async def _enter(tx: Transaction, row: Row, phase: str) -> bool:
    """False if it is in that phase already."""
    now = await _unfinished_phase(tx, row)
    await tx.execute(deliveries.update().where(deliveries.c.id == row.id).values(phase=phase))
    return now != phase


async def _unfinished_phase(tx: Transaction, row: Row) -> str:
    now = await tx.scalar(sa.select(deliveries.c.phase).where(deliveries.c.id == row.id))
    if now not in ("open", "paused"):
        ended = {"merged": "has merged", "prepared": "has ended"}.get(now, "was cancelled")
        raise wrong_state(f"That delivery {ended}. `crewline task` starts the next.")
    return str(now)
