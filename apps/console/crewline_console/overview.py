"""How a project's work stands, which heads each of its pages."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND, REASON_UNAVAILABLE
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.inbox_pb2 import InboxItem, ListInboxRequest
from crewline.llm.v1.limits_pb2 import LIMIT_KIND_DELIVERY, GetLimitRequest
from crewline.llm.v1.reports_pb2 import ListDeliveryCostsRequest, Spend
from crewline_common.errors import CrewlineError
from crewline_console.peers import Peers, unless


@dataclass(frozen=True)
class Costed:
    delivery: pb.Delivery
    spend: Spend
    cap_micros: int

    @property
    def unfinished(self) -> bool:
        return not self.delivery.HasField("end_time")


@dataclass(frozen=True)
class Costs:
    rows: Sequence[Costed] = ()
    total: Spend = field(default_factory=Spend)
    """Of all the project's deliveries."""
    others: Spend = field(default_factory=Spend)


@dataclass(frozen=True)
class Overview:
    costs: Costs = field(default_factory=Costs)
    """Of every delivery that is unfinished, newest first, or else of the newest."""
    items: Sequence[InboxItem] = ()
    outage: str = ""
    """Why none of this is known. Pages that don't need it work regardless."""

    @property
    def deliveries(self) -> list[pb.Delivery]:
        return [row.delivery for row in self.costs.rows]

    @property
    def unfinished(self) -> bool:
        return any(row.unfinished for row in self.costs.rows)

    def foremost(self, count: int) -> list[Costed]:
        """Where not all fit, those that are spending do. They stay in order, under the pointer."""
        rows = self.costs.rows
        chosen = sorted(rows, key=lambda row: row.delivery.status != pb.DELIVERY_STATUS_WORKING)
        return [row for row in rows if row in chosen[:count]]


async def read_overview(peers: Peers, project_id: str) -> Overview:
    try:
        costs, inbox = await asyncio.gather(
            _current(peers, project_id),
            peers.inbox.ListInbox(ListInboxRequest(project_id=project_id)),
        )
    except CrewlineError as error:
        if error.reason != REASON_UNAVAILABLE:
            raise
        return Overview(outage=error.message)
    return Overview(costs, inbox.items)


async def costs_of(peers: Peers, project_id: str, deliveries: Sequence[pb.Delivery]) -> Costs:
    ids = [delivery.id for delivery in deliveries]
    costs, caps = await asyncio.gather(
        peers.reports.ListDeliveryCosts(
            ListDeliveryCostsRequest(project_id=project_id, delivery_ids=ids)
        ),
        asyncio.gather(*(_cap(peers, delivery) for delivery in deliveries)),
    )
    spent = {line.name: line.spend for line in costs.deliveries}
    rows = [
        Costed(delivery, spent.get(delivery.id, Spend()), cap)
        for delivery, cap in zip(deliveries, caps, strict=True)
    ]
    return Costs(rows, costs.total, costs.others)


async def _current(peers: Peers, project_id: str) -> Costs:
    request = pb.ListDeliveriesRequest(project_id=project_id, unfinished=True)
    if unfinished := (await peers.deliveries.ListDeliveries(request)).deliveries:
        return await costs_of(peers, project_id, unfinished)
    newest = peers.deliveries.GetDelivery(pb.GetDeliveryRequest(project_id=project_id))
    found = await unless(newest, REASON_NOT_FOUND)
    return await costs_of(peers, project_id, [found.delivery]) if found else Costs()


async def _cap(peers: Peers, delivery: pb.Delivery) -> int:
    request = GetLimitRequest(
        project_id=delivery.project_id, kind=LIMIT_KIND_DELIVERY, subject_id=delivery.id
    )
    found = await unless(peers.limits.GetLimit(request), REASON_NOT_FOUND)
    return found.limit.limit_micros if found else delivery.budget_micros
