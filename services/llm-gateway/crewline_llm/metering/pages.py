"""What one batch of holds and settlements does to the accounts."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from google.protobuf.message import Message

from crewline.llm.v1.limits_pb2 import CallWaiting
from crewline_common.errors import CrewlineError
from crewline_llm.budgets import refusals, store
from crewline_llm.budgets.rules import (
    Account,
    Admitted,
    Crowded,
    Key,
    Kind,
    Refused,
    Tight,
    Unpriced,
    WorstCase,
    admit,
)
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.providers import BadRequestError


class Opening(NamedTuple):
    row: Row
    worst: Callable[[], WorstCase]
    """Asked at the last moment, since a call that has just ended may have raised it."""
    tentative: bool = False
    """A refusal isn't to be announced."""
    overdue: bool = False
    """Having to wait is to be announced."""


class Closing(NamedTuple):
    row: Row
    billed: bool


Entry = Opening | Closing
Answer = Admitted | Tight | Crowded | CrewlineError | BadRequestError | None


class Page:
    def __init__(self, accounts: dict[Key, Account], now: datetime) -> None:
        self.accounts = accounts
        self.answers: list[Answer] = []
        self.holds: list[Row] = []
        self.released: list[str] = []
        self.rows: list[Row] = []
        self.events: list[tuple[str, Message, Payer]] = []
        self.refusing: list[Key] = []
        self._now = now

    def enter(self, entries: Sequence[Entry], held: dict[str, int]) -> None:
        """`held` has the holds that end. One that is gone has been settled, and isn't again."""
        for entry in entries:
            if (amount := held.pop(entry.row.id, None)) is not None:
                self._close(entry.row, amount, isinstance(entry, Closing) and entry.billed)
        self.answers = [self._open(each) if isinstance(each, Opening) else None for each in entries]

    @property
    def routine(self) -> bool:
        """Nobody is kept out, and there is nothing to announce."""
        kept_out = any(isinstance(answer, Crowded | Exception) for answer in self.answers)
        return not (kept_out or self.events)

    def _close(self, row: Row, held: int, billed: bool) -> None:
        self.released.append(row.id)
        if billed:
            row.created_at = self._now
            self.rows.append(row)
        for account in self._covering(row):
            account.held_micros -= held
            if billed:
                self._announce(account, account.spend(row.cost_micros), row.payer)

    def _open(self, opening: Opening) -> Answer:
        row, worst = opening.row, opening.worst()
        accounts = self._covering(row)
        capped = (account.blocking for account in accounts if account.key.kind == Kind.DELIVERY)
        if row.payer.actor_kind == "agent" and not any(capped):
            return refusals.uncapped(row.payer.actor_id)
        match answer := admit(worst, accounts):
            case Admitted():
                self.holds.append(hold := row.at_worst(answer.worst))
                for account in accounts:
                    account.held_micros += hold.cost_micros
            case Unpriced() if worst.prices.known:
                return refusals.unknown_cost(worst.unknown_field)
            case Unpriced():
                return refusals.unpriced(f"{row.provider}/{row.model_name}")
            case Refused(account, needed):
                if not opening.tentative:
                    self.refusing.append(account.key)
                    self._announce(account, account.notify([100]), row.payer)
                return refusals.exhausted(account, needed)
            case Crowded(key) if opening.overdue:
                waiting = CallWaiting(limit=store.message_of(self.accounts[key]))
                self.events.append(("budget.call_waiting", waiting, row.payer))
        return answer

    def _covering(self, row: Row) -> list[Account]:
        return [self.accounts[key] for key in row.payer.accounts]

    def _announce(self, account: Account, thresholds: list[int], payer: Payer) -> None:
        for reached in store.announcements(account, thresholds):
            self.events.append((store.THRESHOLD_REACHED, reached, payer))
