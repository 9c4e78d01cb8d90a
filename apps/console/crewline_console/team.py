"""The agents of some of a project's deliveries."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from crewline.execution.v1.deliveries_pb2 import Delivery
from crewline.execution.v1.runs_pb2 import (
    RUN_STATE_WAITING,
    RUN_STATE_WORKING,
    ListRunsRequest,
    Run,
)
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest, Spend
from crewline_console.peers import Peers

_URGENCY = {RUN_STATE_WORKING: 2, RUN_STATE_WAITING: 1}


@dataclass(frozen=True)
class Member:
    delivery: Delivery
    name: str
    runs: list[Run]
    spend: Spend | None
    """None until it has made a call."""

    @property
    def run(self) -> Run:
        """Its busiest, or else its last."""
        return max(reversed(self.runs), key=lambda run: _URGENCY.get(run.state, 0))


async def read_team(peers: Peers, deliveries: Sequence[Delivery]) -> list[Member]:
    """Delivery by delivery, in the order in which they joined."""
    teams = await asyncio.gather(*(_team_of(peers, delivery) for delivery in deliveries))
    return [member for team in teams for member in team]


async def _team_of(peers: Peers, delivery: Delivery) -> list[Member]:
    project_id = delivery.project_id
    listed, spend = await asyncio.gather(
        peers.runs.ListRuns(ListRunsRequest(project_id=project_id, delivery_id=delivery.id)),
        peers.reports.GetDeliverySpend(
            GetDeliverySpendRequest(project_id=project_id, delivery_id=delivery.id)
        ),
    )
    runs: dict[str, list[Run]] = {}
    for run in listed.runs:
        runs.setdefault(run.scope.agent, []).append(run)
    spent = {line.name: line.spend for line in spend.agents}
    return [Member(delivery, name, its, spent.get(name)) for name, its in runs.items()]
