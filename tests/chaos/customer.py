"""A user who orders one task after another in a project, and checks each result."""

from contextlib import suppress
from dataclasses import dataclass

from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.execution.v1.inbox_pb2 import AnswerRequest, ApproveRequest, ListInboxRequest
from crewline.execution.v1.inbox_pb2_grpc import InboxServiceStub
from crewline.git.v1.repositories_pb2 import GetBranchRequest
from crewline.git.v1.repositories_pb2_grpc import RepositoryServiceStub
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_common.errors import CrewlineError
from harness.people import unique

AMPLE_MICROS = 5_000_000
TIGHT_MICROS = 120_000


@dataclass
class Order:
    name: str
    cap: int
    base: str
    """Where the protected branch was when it was placed."""
    id: str = ""
    offered: bool = False
    approved: bool = False
    capped: bool = False


class Customer:
    def __init__(self, owner, project_id, random):
        self.project_id = project_id
        self.order = None
        self.merged = []
        self._owner = owner
        self._random = random

    def delivery(self):
        request = pb.GetDeliveryRequest(project_id=self.project_id, delivery_id=self.order.id)
        return self._owner.client(DeliveryServiceStub).GetDelivery(request).delivery

    def working(self):
        with suppress(CrewlineError):
            return (
                bool(self.order and self.order.id)
                and self.delivery().status == pb.DELIVERY_STATUS_WORKING
            )
        return False

    def tend(self, *, ordering):
        """Does what is due. What a fault gets in the way of is done again next time."""
        try:
            if self.order and self.order.id:
                self._follow()
            if ordering and not self.order:
                cap = self._random.choice([TIGHT_MICROS, AMPLE_MICROS, AMPLE_MICROS])
                self.order = Order(unique("note"), cap, self._head())
            if self.order and not self.order.id:
                self._start()
        except CrewlineError as error:
            if error.reason_name != "UNAVAILABLE":
                raise

    def _start(self):
        request = pb.StartDeliveryRequest(
            project_id=self.project_id,
            kind=pb.DELIVERY_KIND_TASK,
            text=f"Write {self.order.name}",
            budget_micros=self.order.cap,
            automatic=True,
            request_id=self.order.name,
        )
        self.order.id = self._owner.client(DeliveryServiceStub).StartDelivery(request).delivery.id

    def _follow(self):
        order, ids = self.order, {"project_id": self.project_id}
        asked = GetDeliverySpendRequest(**ids, delivery_id=order.id)
        merged = self.delivery().status == pb.DELIVERY_STATUS_MERGED
        spend = self._owner.client(ReportServiceStub).GetDeliverySpend(asked)
        assert spend.total.cost_micros <= order.cap, "A budget was passed."
        assert order.approved or self._head() == order.base, "Something merged unapproved."
        if merged:
            self.merged.append(order)
            self.order = None
            return
        inbox = self._owner.client(InboxServiceStub)
        for item in inbox.ListInbox(ListInboxRequest(**ids)).items:
            if item.type == "budget":
                order.cap, order.capped = AMPLE_MICROS, True
                inbox.Answer(AnswerRequest(**ids, item_id=item.id, amount_micros=order.cap))
            elif item.type == "git_merge" and order.offered:
                order.approved = True
                inbox.Approve(ApproveRequest(**ids, item_id=item.id))
            else:
                # A merge is left waiting for a round, so that faults hit it there too.
                assert item.type == "git_merge", f"A fault was left for the user to mend: {item}"
                order.offered = True

    def _head(self):
        request = GetBranchRequest(project_id=self.project_id)
        return self._owner.client(RepositoryServiceStub).GetBranch(request).branch.commit
