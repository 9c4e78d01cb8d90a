"""When a call may go out, and when a limit speaks up.

Everything that can have a limit has an account, whether or not a limit is set, so that one set
later starts from what was really spent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import NamedTuple

from crewline_llm.catalog.prices import MILLION, Prices

THRESHOLDS = (70, 90, 100)
MIN_OUTPUT_TOKENS = 256
"""The floor for an output limit that the gateway chooses."""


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
    input_tokens: int
    output_tokens: int
    flexible: bool = False
    """The caller set no output limit, so a lower one will do."""

    @property
    def micros(self) -> int:
        return self.flat_prices.cost(self.input_tokens, self.output_tokens)

    @property
    def flat_prices(self) -> Prices:
        return Prices(self.prices.dearest_input, self.prices.output)

    def within(self, room: int) -> "WorstCase":
        """With its output cut to what `room` pays for, if it may be, but not below the floor."""
        if not self.flexible or not self.prices.output:
            return self
        left = room * MILLION - self.input_tokens * self.prices.dearest_input
        affordable = max(left // self.prices.output, MIN_OUTPUT_TOKENS)
        return self._replace(output_tokens=min(self.output_tokens, affordable))


class Admitted(NamedTuple):
    worst: WorstCase
    limited: bool
    """A blocking limit covers the call, so its output must not pass what is held."""


class Refused(NamedTuple):
    account: Account
    needed_micros: int


class Unpriced:
    """No limit can hold a cost that isn't known."""


class Crowded(NamedTuple):
    """There is room in this account, but other calls hold it for now."""

    key: Key


def admit(worst: WorstCase, accounts: Sequence[Account]) -> Admitted | Refused | Unpriced | Crowded:
    """Spent plus held never passes a blocking limit."""
    limits = [account for account in accounts if account.blocking]
    if not limits:
        return Admitted(worst, limited=False)
    tightest = min(limits, key=lambda account: account.room)
    if not worst.prices.known:
        return Unpriced()
    worst = worst.within(tightest.room)
    needed = worst.micros
    if needed > tightest.room:
        return Refused(tightest, needed)
    for account in limits:
        if needed > account.room - account.held_micros:
            return Crowded(account.key)
    return Admitted(worst, limited=True)
