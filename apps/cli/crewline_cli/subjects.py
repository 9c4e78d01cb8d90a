"""Names for the deliveries and tokens that limits and reports know by their ids."""

from collections.abc import Collection

from crewline.execution.v1.deliveries_pb2 import ListDeliveriesRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.gates.v1.tokens_pb2 import ListProjectTokensRequest
from crewline.gates.v1.tokens_pb2_grpc import TokenServiceStub
from crewline_cli.install import Install
from crewline_common.spend import token_name


def names_in(install: Install, project_id: str, ids: Collection[str]) -> dict[str, str]:
    """Execution is asked only if there is a delivery: a gateway may run without it."""
    names = {}
    if any(each.startswith("tok_") for each in ids):
        request = ListProjectTokensRequest(project_id=project_id)
        for token in install.stub(TokenServiceStub).ListProjectTokens(request).tokens:
            names[token.id] = token_name(token.name, token.id)
    if any(each.startswith("dlv_") for each in ids):
        listing = ListDeliveriesRequest(project_id=project_id)
        for delivery in install.stub(DeliveryServiceStub).ListDeliveries(listing).deliveries:
            names[delivery.id] = f"“{delivery.title}” ({delivery.id})"
    return names
