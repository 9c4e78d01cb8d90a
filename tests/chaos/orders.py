"""A delivery in a project of its own, with a user who raises its cap and approves its merge."""

from contextlib import suppress

import pytest

from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.execution.v1.inbox_pb2 import AnswerRequest, ApproveRequest, ListInboxRequest
from crewline.execution.v1.inbox_pb2_grpc import InboxServiceStub
from crewline.git.v1.repositories_pb2 import GetBranchRequest
from crewline.git.v1.repositories_pb2_grpc import RepositoryServiceStub
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_common.errors import CrewlineError

AMPLE_MICROS = 20_000_000
TIGHT_MICROS = 120_000


class Order:
    def __init__(self, owner, project_id, *, idea, tight):
        self.project_id = project_id
        self.idea = idea
        self.tight = tight and not idea  # A plan that is over its budget would ask the user.
        self.merged = False
        self._cap = TIGHT_MICROS if self.tight else AMPLE_MICROS
        self._client = owner.client
        self._base = None
        self._delivery_id = ""
        self._offered = self._approved = False

    def working(self):
        with suppress(CrewlineError):
            return self._status() == pb.DELIVERY_STATUS_WORKING
        return False

    def tend(self):
        """Does what is due. What a fault gets in the way of is done again next time."""
        try:
            if not self._delivery_id:
                self._start()
            self._follow()
        except CrewlineError as error:
            # An item is NOT_FOUND when an answer whose reply was lost has settled it.
            if error.reason_name not in ("UNAVAILABLE", "NOT_FOUND"):
                raise

    def _start(self):
        self._base = self._head()
        request = pb.StartDeliveryRequest(
            project_id=self.project_id,
            kind=pb.DELIVERY_KIND_RUN if self.idea else pb.DELIVERY_KIND_TASK,
            text="Write notes",
            budget_micros=self._cap,
            automatic=True,
            delegated=self.idea,
            request_id=self.project_id,
        )
        self._delivery_id = self._client(DeliveryServiceStub).StartDelivery(request).delivery.id

    def _follow(self):
        project = {"project_id": self.project_id}
        merged = self._status() == pb.DELIVERY_STATUS_MERGED
        asked = GetDeliverySpendRequest(**project, delivery_id=self._delivery_id)
        spent = self._client(ReportServiceStub).GetDeliverySpend(asked).total.cost_micros
        if spent > self._cap:
            pytest.fail(f"{spent} was spent of a budget of {self._cap}.")
        if not self._approved and (merged or self._head() != self._base):
            pytest.fail("Something merged unapproved.")
        self.merged = merged

        inbox = self._client(InboxServiceStub)
        for item in inbox.ListInbox(ListInboxRequest(**project)).items:
            if item.type == "budget" and self.tight:
                self._cap = AMPLE_MICROS
                inbox.Answer(AnswerRequest(**project, item_id=item.id, amount_micros=self._cap))
            elif item.type != "git_merge":
                pytest.fail(f"A fault was left for the user to mend: {item}")
            elif self._offered:
                self._approved = True
                inbox.Approve(ApproveRequest(**project, item_id=item.id))
            else:
                self._offered = True  # It waits for a round, so that faults can hit it there too.

    def _status(self):
        request = pb.GetDeliveryRequest(project_id=self.project_id)
        return self._client(DeliveryServiceStub).GetDelivery(request).delivery.status

    def _head(self):
        request = GetBranchRequest(project_id=self.project_id)
        return self._client(RepositoryServiceStub).GetBranch(request).branch.commit
