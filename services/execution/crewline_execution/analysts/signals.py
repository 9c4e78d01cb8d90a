"""What the analysts may read into a project's events."""

from collections.abc import Iterable

from crewline.common.v1.events_pb2 import Event
from crewline.gates.v1.actions_pb2 import Action
from crewline_common.payloads import payload

ANALYSTS = ("psychologist", "anamnesis")
HEAVY_FROM_EVENTS = 100
ROUTINE_APPROVALS = 3
APPROVED, DENIED = "proposed_action.approved", "proposed_action.denied"


def analysable(event: Event) -> bool:
    """An analyst's own traces would make an empty session look fuller at each try."""
    by_an_analyst = event.actor.id in ANALYSTS or event.scope.agent in ANALYSTS
    return not by_an_analyst and not event.type.startswith(("bootstrap.", "session."))


def depth(raw_count: int) -> str:
    return "heavy" if raw_count >= HEAVY_FROM_EVENTS else "light"


def parallelism_is_routine(events: Iterable[Event]) -> bool:
    """Counts since the user last decided on the limit itself. A denial shows it doing its job."""
    decisions: list[str] = []
    for event in events:
        match event.type in (APPROVED, DENIED) and payload(event, Action).type:
            case "parallelize":
                decisions.append(event.type)
            case "raise_max_parallel":
                decisions.clear()
    return len(decisions) >= ROUTINE_APPROVALS and DENIED not in decisions
