"""Dependencies, between modules or between tasks."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from crewline.common.v1.errors_pb2 import REASON_DEPENDENCY_CYCLE
from crewline_common.errors import CrewlineError

Graph = Mapping[str, Iterable[str]]


def check_acyclic(depends_on: Graph) -> None:
    try:
        TopologicalSorter(depends_on).prepare()
    except CycleError as cycle:
        path = " → ".join(reversed(cycle.args[1]))
        raise CrewlineError(
            REASON_DEPENDENCY_CYCLE, f"Remove a dependency from this cycle: {path}."
        ) from None


def reachable(starts: Iterable[str], edges: Graph) -> set[str]:
    """The starts, and all that the edges lead to from them."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        fresh = set(edges.get(frontier.pop(), ())) - found
        found |= fresh
        frontier += fresh
    return found
