"""DeliveryService."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import ROLE_MAINTAINER, Caller, Scope
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.runs_pb2 import Notice
from crewline_common.access import require_role
from crewline_common.database import Row, Transaction, notify
from crewline_common.errors import CrewlineError, invalid, not_found, wrong_state
from crewline_common.keys import as_key
from crewline_common.money import DEFAULT_BUDGET_MICROS
from crewline_common.rpcs import admit_again
from crewline_execution.api.following import changes_in
from crewline_execution.deliveries import attachments, records
from crewline_execution.deliveries.tables import UNFINISHED, Phase, deliveries
from crewline_execution.platform import Platform
from crewline_execution.runs import cancelling, mail, queue
from crewline_execution.sessions import lifecycle
from crewline_execution.status.delivery import with_status
from crewline_execution.status.following import StatusReader
from crewline_execution.text import one_line, users_text
from crewline_execution.timeline.journal import record
from crewline_execution.workflows import repository
from crewline_execution.workflows.delivering import promotion_requests, revisions, starting
from crewline_execution.workflows.delivering.discarding import discard_if_unused

LISTED = 100


@dataclass
class Deliveries:
    platform: Platform
    stopping: asyncio.Event

    async def start_delivery(
        self, request: pb.StartDeliveryRequest, caller: Caller
    ) -> pb.StartDeliveryResponse:
        delivery_id = await starting.start(self.platform, request, caller)
        return pb.StartDeliveryResponse(delivery=await self._now(caller, delivery_id))

    async def ask_question(
        self, request: pb.AskQuestionRequest, caller: Caller
    ) -> pb.AskQuestionResponse:
        if request.budget_micros > DEFAULT_BUDGET_MICROS["advice"]:
            require_role(caller, ROLE_MAINTAINER)
        question = pb.StartDeliveryRequest(
            kind=pb.DELIVERY_KIND_QUESTION,
            text=request.text,
            budget_micros=request.budget_micros,
            target_branch=request.branch,
            attachments=request.attachments,
            request_id=request.request_id,
        )
        delivery_id = await starting.start(self.platform, question, caller)
        return pb.AskQuestionResponse(delivery=await self._now(caller, delivery_id))

    async def promote(self, request: pb.PromoteRequest, caller: Caller) -> pb.PromoteResponse:
        delivery_id = await promotion_requests.start(self.platform, request, caller)
        return pb.PromoteResponse(delivery=await self._now(caller, delivery_id))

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

    async def follow_deliveries(
        self, request: pb.FollowDeliveriesRequest, caller: Caller
    ) -> AsyncIterator[pb.FollowDeliveriesResponse]:
        project_id, shown = caller.scope.project_id, None
        reader = StatusReader(self.platform, project_id, request.delivery_id)
        with changes_in(self.platform, project_id, self.stopping) as changes:
            while shown is None or await changes.wait():
                if (status := await reader.read()) != shown:
                    await admit_again(fresh=False)
                    yield (shown := status)

    async def pause_delivery(
        self, request: pb.PauseDeliveryRequest, caller: Caller
    ) -> pb.PauseDeliveryResponse:
        row = await self._find(caller, request.delivery_id)
        async with self.platform.changing(row.project_id) as tx:
            if await _enter(tx, row, Phase.PAUSED):
                await record(tx, "delivery.paused", row.delivery, caller.actor, _scope(row, caller))
        try:
            await repository.leave_merge_queues(self.platform.peers, row.project_id, row.id)
        except CrewlineError as error:
            said = "It is paused, but a forge's queue may still make its approved merge."
            raise CrewlineError(error.reason, f"{said} {error.message}") from None
        return pb.PauseDeliveryResponse(delivery=await self._now(caller, row.id))

    async def resume_delivery(
        self, request: pb.ResumeDeliveryRequest, caller: Caller
    ) -> pb.ResumeDeliveryResponse:
        row = await self._find(caller, request.delivery_id)
        async with self.platform.changing(row.project_id) as tx:
            if await _enter(tx, row, Phase.OPEN):
                async with records.editing(tx, row.id) as delivery:
                    delivery.reason = ""
                await record(
                    tx, "delivery.resumed", row.delivery, caller.actor, _scope(row, caller)
                )
            await queue.wake(tx, delivery_id=row.id)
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
            elif row.phase not in (Phase.CANCELLING, Phase.CANCELLED) and await _enter(
                tx, row, Phase.CANCELLING
            ):
                async with records.editing(tx, row.id) as delivery:
                    await record(
                        tx, "delivery.cancelling", delivery, caller.actor, _scope(row, caller)
                    )
                    delivery.reason = reason
                await notify(tx, cancelling.TOPIC)
                await queue.wake(tx, key=row.id)
        # Winding down does this too, and tries again, but only once the steps under way have ended.
        with suppress(CrewlineError):
            await repository.leave_merge_queues(self.platform.peers, row.project_id, row.id)
        return pb.CancelDeliveryResponse(delivery=await self._now(caller, row.id))

    async def revise_delivery(
        self, request: pb.ReviseDeliveryRequest, caller: Caller
    ) -> pb.ReviseDeliveryResponse:
        text, row = (
            users_text(request.text, "The revision"),
            await self._find(caller, request.delivery_id),
        )
        if row.delivery.kind == pb.DELIVERY_KIND_PROMOTION:
            raise wrong_state("A promotion has no agent. `crewline task` starts a change.")
        wanted = as_key(request.task_key)
        attached = await attachments.examine(self.platform.sandbox, request.attachments)
        async with self.platform.changing(row.project_id) as tx:
            await _unfinished_phase(tx, row)
            if not (chosen := await revisions.task_to_revise(tx, row.id, wanted or text)):
                raise wrong_state(
                    "No task has started, so there is nothing to revise. Use `crewline chat`."
                )
            if wanted not in ("", chosen.scope.task_key):
                raise not_found(
                    f"No work has been done on {one_line(wanted, 20)} in this delivery."
                )
            named = chosen.scope.task_key in revisions.keys_in(wanted or text)
            if row.delivery.listed_tasks > 1 and not named:
                raise invalid("Say which task of the list is meant, as in `--task T-2`.")
            notice = Notice(text=one_line(f"{chosen.scope.task_key} is to be revised: {text}", 300))
            if await record(
                tx,
                "delivery.revised",
                notice,
                caller.actor,
                _scope(row, caller),
                key=request.request_id or None,
            ):
                await attachments.add(tx, row.id, attached)
                await mail.post(
                    tx,
                    chosen.parent_id,
                    f"{revisions.PREFACE}\n{text}",
                    task_key=chosen.scope.task_key,
                )
        return pb.ReviseDeliveryResponse(
            delivery=await self._now(caller, row.id), task_key=chosen.scope.task_key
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


def _scope(row: Row, caller: Caller) -> Scope:
    return Scope(
        workspace_id=caller.scope.workspace_id, project_id=row.project_id, delivery_id=row.id
    )


async def _enter(tx: Transaction, row: Row, phase: Phase) -> bool:
    """False if it is in that phase already."""
    now = await _unfinished_phase(tx, row)
    await tx.execute(deliveries.update().where(deliveries.c.id == row.id).values(phase=phase))
    return now != phase


async def _unfinished_phase(tx: Transaction, row: Row) -> Phase:
    now = await tx.scalar(sa.select(deliveries.c.phase).where(deliveries.c.id == row.id))
    if now not in (Phase.OPEN, Phase.PAUSED):
        cancelled = now in (Phase.CANCELLING, Phase.CANCELLED)
        ended = (
            "has merged" if now == Phase.MERGED else "was cancelled" if cancelled else "has ended"
        )
        raise wrong_state(f"That delivery {ended}. `crewline task` starts the next.")
    return Phase(now)
