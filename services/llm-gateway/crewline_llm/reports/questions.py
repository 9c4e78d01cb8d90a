"""What a report may ask of the totals. A member's question has no way to name a provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

OwnerDimension = Literal[
    "day", "model", "provider", "project", "actor", "upstream", "delivery", "key"
]
MemberDimension = Literal["own_day", "own_session"]
DeliveryDimension = Literal["delivery_actor", "delivery_task"]


@dataclass(frozen=True)
class Period:
    """UTC days, both included."""

    first: date = date(1970, 1, 1)
    last: date = date(9000, 12, 31)

    def spans(self, by_month: bool = True) -> list[tuple[str, date, date]]:
        """Whole months, and the days at either side. Each span stops before its second date."""
        end = self.last + timedelta(days=1)
        first_month = (self.first - timedelta(days=1)).replace(day=1) + timedelta(days=31)
        first_month, last_month = first_month.replace(day=1), end.replace(day=1)
        if first_month >= last_month or not by_month:
            return [("day", self.first, end)]
        return [
            ("day", self.first, first_month),
            ("month", first_month, last_month),
            ("day", last_month, end),
        ]


@dataclass(frozen=True)
class OwnerQuestion:
    dimensions: Sequence[OwnerDimension]
    period: Period
    within: Literal[""] = ""


@dataclass(frozen=True)
class MemberQuestion:
    dimensions: Sequence[MemberDimension]
    period: Period
    within: str
    """The member's id."""


@dataclass(frozen=True)
class DeliveryQuestion:
    dimensions: Sequence[DeliveryDimension]
    period: Period
    within: str
    """The delivery's id."""


Question = OwnerQuestion | MemberQuestion | DeliveryQuestion
