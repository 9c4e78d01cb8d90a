"""How a project's work stands, which heads each of its pages."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND, REASON_UNAVAILABLE
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.inbox_pb2 import InboxItem, ListInboxRequest
from crewline.llm.v1.limits_pb2 import LIMIT_KIND_DELIVERY, GetLimitRequest
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest, GetDeliverySpendResponse
from crewline_common.errors import CrewlineError
from crewline_console.peers import Peers, unless

_ENDED = (pb.DELIVERY_STATUS_MERGED, pb.DELIVERY_STATUS_CANCELLED)


@dataclass(frozen=True)
class Standing:
    delivery: pb.Delivery | None = None
    """The newest that is unfinished, or else the newest."""
    items: Sequence[InboxItem] = ()
    spend: GetDeliverySpendResponse = field(default_factory=GetDeliverySpendResponse)
    cap_micros: int = 0
    outage: str = ""
    """Why none of this is known. Pages that don't need it work regardless."""

    @property
    def unfinished(self) -> bool:
        return self.delivery is not None and self.delivery.status not in _ENDED


async def read_standing(peers: Peers, project_id: str) -> Standing:
    try:
        return await _read(peers, project_id)
    except CrewlineError as error:
        if error.reason != REASON_UNAVAILABLE:
            raise
        return Standing(outage=error.message)


async def _read(peers: Peers, project_id: str) -> Standing:
    newest = peers.deliveries.GetDelivery(pb.GetDeliveryRequest(project_id=project_id))
    found, inbox = await asyncio.gather(
        unless(newest, REASON_NOT_FOUND),
        peers.inbox.ListInbox(ListInboxRequest(project_id=project_id)),
    )
    if not found:
        return Standing(items=inbox.items)
    delivery = found.delivery
    limit = GetLimitRequest(project_id=project_id, kind=LIMIT_KIND_DELIVERY, subject_id=delivery.id)
    spend, cap = await asyncio.gather(
        peers.reports.GetDeliverySpend(
            GetDeliverySpendRequest(project_id=project_id, delivery_id=delivery.id)
        ),
        unless(peers.limits.GetLimit(limit), REASON_NOT_FOUND),
    )
    cap_micros = cap.limit.limit_micros if cap else delivery.budget_micros
    return Standing(delivery, inbox.items, spend, cap_micros)
