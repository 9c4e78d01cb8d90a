"""The agents of a project's current delivery."""

from dataclasses import dataclass

from crewline.execution.v1.runs_pb2 import (
    RUN_STATE_WAITING,
    RUN_STATE_WORKING,
    ListRunsRequest,
    Run,
)
from crewline.llm.v1.reports_pb2 import Spend
from crewline_console.peers import Peers
from crewline_console.standing import Standing

_URGENCY = {RUN_STATE_WORKING: 2, RUN_STATE_WAITING: 1}


@dataclass(frozen=True)
class Member:
    name: str
    runs: list[Run]
    spend: Spend | None
    """None until it has made a call."""

    @property
    def run(self) -> Run:
        """Its busiest, or else its last."""
        return max(reversed(self.runs), key=lambda run: _URGENCY.get(run.state, 0))


async def read_team(peers: Peers, project_id: str, standing: Standing) -> list[Member]:
    """In the order in which they joined."""
    if not standing.delivery:
        return []
    request = ListRunsRequest(project_id=project_id, delivery_id=standing.delivery.id)
    runs: dict[str, list[Run]] = {}
    for run in (await peers.runs.ListRuns(request)).runs:
        runs.setdefault(run.scope.agent, []).append(run)
    spent = {line.name: line.spend for line in standing.spend.agents}
    return [Member(name, its, spent.get(name)) for name, its in runs.items()]
