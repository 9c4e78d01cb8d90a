"""When a handoff is accepted without a click."""

from dataclasses import dataclass
from enum import StrEnum

from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER, Role


class Refusal(StrEnum):
    """Why an offer waits for a person."""

    NOT_AUTOMATIC = "handoffs are accepted unasked only in automatic mode"
    OPENER_LOST_ROLE = "whoever opened the session is no longer a developer"
    REMOTE_REPOSITORY = "the repository is on a forge"
    NO_RULES = "the project has no business rule"
    UNCOVERED_RULES = "some rules are covered by no story"


@dataclass(frozen=True)
class Facts:
    from_agent: str
    to_agent: str
    automatic_mode: bool
    opener_role: Role.ValueType
    rules: int
    covered: int
    connected: bool
    """The project has a git connection on record."""

    @property
    def to_architecture(self) -> bool:
        return (self.from_agent, self.to_agent) == ("po", "architect")


def refusal(facts: Facts) -> Refusal | None:
    """None if the system accepts the offer."""
    if not facts.from_agent or not (facts.automatic_mode or facts.to_architecture):
        return Refusal.NOT_AUTOMATIC
    if facts.opener_role < ROLE_DEVELOPER:
        return Refusal.OPENER_LOST_ROLE
    if facts.to_architecture and facts.connected:
        return Refusal.REMOTE_REPOSITORY
    if facts.automatic_mode:
        return None
    if not facts.rules:
        return Refusal.NO_RULES
    return Refusal.UNCOVERED_RULES if facts.covered < facts.rules else None
