"""When a call may go out, and when a limit speaks up.

Everything that can have a limit has an account, whether or not a limit is set, so that one set
later starts from what was really spent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import NamedTuple

from crewline_llm.catalog.prices import MILLION, Prices, Used

THRESHOLDS = (70, 90, 100)
MIN_OUTPUT_TOKENS = 256
"""The floor for an output limit that the gateway chooses."""
ROUGH_SHARE = 4
"""A rough hold may take one part in so many of what is free, so that it keeps nobody out."""


class Kind(StrEnum):
    WORKSPACE = "workspace"
    PROJECT = "project"
    SESSION = "session"
    AREA = "area"
    DELIVERY = "delivery"
    TASK = "task"
    TASK_QA = "task_qa"
    TOKEN = "token"


BUDGETS = (Kind.PROJECT, Kind.SESSION)
"""These may merely record. The other kinds are caps, which always block."""


class Key(NamedTuple):
    workspace_id: str
    project_id: str
    kind: str
    subject_id: str = ""


@dataclass(slots=True)
class Account:
    key: Key
    month: date
    total_micros: int = 0
    month_micros: int = 0
    held_micros: int = 0
    limit_micros: int | None = None
    blocks: bool = True
    monthly: bool = False
    last_notified: int = 0

    @property
    def spent(self) -> int:
        return self.month_micros if self.monthly else self.total_micros

    @property
    def blocking(self) -> bool:
        return self.blocks and self.limit_micros is not None

    @property
    def room(self) -> int:
        """What the limit leaves, before holds."""
        return (self.limit_micros or 0) - self.spent

    @property
    def free(self) -> int:
        return self.room - self.held_micros

    def turn_to(self, today: date) -> None:
        if (month := today.replace(day=1)) > self.month:
            self.month, self.month_micros = month, 0
            if self.monthly:
                self.last_notified = 0

    def spend(self, micros: int) -> list[int]:
        """Returns the thresholds that this reaches for the first time."""
        self.total_micros += micros
        self.month_micros += micros
        return self.notify(self._reached())

    def set_limit(self, micros: int, monthly: bool) -> list[int]:
        """More room rearms the thresholds above the spend. Less may reach some at once."""
        before = self.room if self.limit_micros is not None else None
        self.limit_micros, self.monthly = micros, monthly
        if before is None:
            self.last_notified = 0
        elif self.room > before:
            self.last_notified = min(self.last_notified, max(self._reached(), default=0))
        return self.notify(self._reached())

    def notify(self, thresholds: Sequence[int]) -> list[int]:
        new = [percent for percent in thresholds if percent > self.last_notified]
        self.last_notified = max(new, default=self.last_notified)
        return new

    def _reached(self) -> list[int]:
        if self.limit_micros is None or not self.spent:
            return []
        return [
            percent for percent in THRESHOLDS if self.spent * 100 >= self.limit_micros * percent
        ]


class WorstCase(NamedTuple):
    """The most that a call can use."""

    prices: Prices
    """The dearest that an input and an output token can be, and all the fees as `request`."""
    input_tokens: int
    output_tokens: int
    least_output: int = 0
    """A lower output limit will do, down to this. Zero if the limit is fixed."""
    yields: bool = False
    """It would rather have a lower limit than wait for other calls' holds."""
    rough: bool = False
    """Counting the input would give a lower bound, at a cost in time."""
    unknown_field: str = ""
    """A field of the request that may cost more than all of this."""

    @property
    def micros(self) -> int:
        return self.prices.cost(Used(self.input_tokens, self.output_tokens))

    def within(self, room: int) -> "WorstCase":
        """With its output cut to what `room` pays for, if it may be, but not below the floor."""
        if not self.least_output or not self.prices.output:
            return self
        left = room - (self.prices.request or 0)
        left = left * MILLION - self.input_tokens * (self.prices.input or 0)
        affordable = max(left // self.prices.output, self.least_output)
        return self._replace(output_tokens=min(self.output_tokens, affordable))


class Admitted(NamedTuple):
    worst: WorstCase
    limited: bool
    """A blocking limit covers the call, so its output must not pass what is held."""
    free_micros: int = 0
    """What the fullest such limit had free, before this hold."""


class Refused(NamedTuple):
    account: Account
    needed_micros: int


class Unpriced:
    """No limit can hold a cost that isn't known."""


class Tight:
    """There is too little room for a rough hold. Count the input, and ask again."""


class Crowded(NamedTuple):
    """There is room in this account, but other calls hold it for now."""

    key: Key


def admit(
    worst: WorstCase, accounts: Sequence[Account]
) -> Admitted | Refused | Unpriced | Tight | Crowded:
    """Spent plus held never passes a blocking limit."""
    limits = [account for account in accounts if account.blocking]
    if not limits:
        return Admitted(worst, limited=False)
    if not worst.prices.known or worst.unknown_field:
        return Unpriced()
    tightest = min(limits, key=lambda account: account.room)
    fullest = min(limits, key=lambda account: account.free)
    if worst.rough and worst.prices.input and worst.micros * ROUGH_SHARE > fullest.free:
        return Tight()
    worst = worst.within(fullest.free if worst.yields else tightest.room)
    needed = worst.micros
    if needed > tightest.room:
        return Refused(tightest, needed)
    if needed > fullest.free:
        return Crowded(fullest.key)
    return Admitted(worst, limited=True, free_micros=fullest.free)
