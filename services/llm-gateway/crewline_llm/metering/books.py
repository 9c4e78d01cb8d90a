"""Holds and the ledger. All the calls that start or end at one moment share a transaction."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson
import sqlalchemy as sa
from cachetools import TTLCache

from crewline.llm.v1.limits_pb2 import CallWaiting
from crewline_common.database import Database, Transaction
from crewline_common.errors import CrewlineError
from crewline_common.events import emit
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
from crewline_llm.metering import metrics
from crewline_llm.metering.batch import Batcher
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.metering.tables import holds
from crewline_llm.providers import BadRequestError

PATIENCE_SECONDS = 30
"""How long a batch keeps trying while the database is away."""
RECHECK_SECONDS = 0.25
"""How often a call that waits for room looks for what other replicas have released."""
QUIET_SECONDS = 5
"""How long a call waits for room before the timeline says so."""

_RELEASE = sa.text("DELETE FROM holds WHERE id = ANY(:ids) RETURNING id, amount_micros")
_WRITE = sa.text(f"""
    WITH saved AS ({store.SAVE}),
    held AS (
        INSERT INTO holds (id, amount_micros, expire_time, fallback)
        SELECT hold ->> 'id', CAST(hold ->> 'cost_micros' AS bigint), now() + :lease, hold
        FROM json_array_elements(CAST(:holds AS json)) AS hold
    ),
    written AS (
        INSERT INTO token_usage
        SELECT usage.* FROM jsonb_array_elements(CAST(:rows AS jsonb)) AS entry,
            jsonb_populate_record(NULL::token_usage, entry || (entry -> 'payer')) AS usage
        RETURNING id
    )
    INSERT INTO unsummed SELECT id FROM written
""")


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


Answer = Admitted | Tight | Crowded | CrewlineError | BadRequestError | None


class Books:
    def __init__(self, db: Database, lease_seconds: float, wait_seconds: float = 120) -> None:
        self._db = db
        self._lease = timedelta(seconds=lease_seconds)
        self._wait_seconds = wait_seconds
        self._announced: TTLCache[Key, bool] = TTLCache(10_000, 60)
        self._batches = Batcher(self._commit)
        self._live: set[str] = set()
        self._released = asyncio.Event()
        self._lines: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._tended = self._truce_ends = time.monotonic()

    async def hold(self, opening: Opening) -> Admitted | Tight:
        """Waits while only other calls' holds are in the way. Whoever gets a hold must settle."""
        answer = await self._ask(opening)
        if isinstance(answer, Crowded):
            started = time.monotonic()
            try:
                async with asyncio.timeout(self._wait_seconds):
                    while isinstance(answer, Crowded):
                        answer = await self._wait(opening, crowded := answer, started)
            except TimeoutError:
                raise refusals.held(crowded.key, self._wait_seconds) from None
        assert isinstance(answer, Admitted | Tight)
        if isinstance(answer, Admitted):
            self._live.add(opening.row.id)
        return answer

    async def _wait(self, opening: Opening, crowded: Crowded, started: float) -> Answer:
        # Only the first in line asks again, or every release would cost a question from each.
        async with self._lines.setdefault(crowded.key, asyncio.Lock()):
            while True:
                released = self._released
                waited = time.monotonic() - started > min(QUIET_SECONDS, self._wait_seconds / 2)
                if overdue := waited and crowded.key not in self._announced:
                    self._announced[crowded.key] = True
                if (answer := await self._ask(opening._replace(overdue=overdue))) != crowded:
                    return answer
                with suppress(TimeoutError):
                    async with asyncio.timeout(RECHECK_SECONDS):
                        await released.wait()

    async def _ask(self, opening: Opening) -> Answer:
        asked = self._batches.submit(opening)
        try:
            answer = await asyncio.shield(asked)
        except BaseException:
            # The hold may be written all the same, and nothing will be sent under it.
            asked.add_done_callback(lambda _: self.settle(opening.row, billed=False))
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def settle(self, row: Row, *, billed: bool) -> asyncio.Future[Answer]:
        """Releases the row's hold and, if it was billed, writes it. Only the first time counts."""
        settled = self._batches.submit(Closing(row, billed))
        settled.add_done_callback(lambda _: self._live.discard(row.id))
        return settled

    async def tend(self) -> None:
        """Renews this replica's holds, and settles those that nobody renews any more."""
        if self._live:
            mine = holds.c.id == sa.any_(sa.literal(list(self._live), sa.ARRAY(sa.Text)))
            # One that is locked is being settled, and waiting for it could deadlock.
            free = sa.select(holds.c.id).where(mine).with_for_update(skip_locked=True)
            renewal = holds.update().values(expire_time=sa.func.now() + self._lease)
            await self._db.run(renewal.where(holds.c.id.in_(free)))
        expired = sa.select(holds.c.fallback).where(holds.c.expire_time < sa.func.now())
        found = await self._db.run(expired)
        last, self._tended = self._tended, time.monotonic()
        if self._tended - last > (lease := self._lease.total_seconds()) / 2:
            # The database was away, so the other replicas get time to renew theirs.
            self._truce_ends = self._tended + lease
        if self._tended < self._truce_ends:
            return
        rows = [
            Row(**fallback | {"payer": Payer(**fallback["payer"])})
            for (fallback,) in found
            if fallback["id"] not in self._live
        ]
        await asyncio.gather(*(self.settle(row, billed=True) for row in rows))

    async def flush(self) -> None:
        await self._batches.flush()

    async def _commit(self, entries: Sequence[Opening | Closing]) -> list[Answer]:
        deadline, again = time.monotonic() + PATIENCE_SECONDS, False
        while True:
            try:
                async with self._db.transaction() as tx:
                    page = await _Page.open(tx, entries)
                    answers = await page.enter(entries, again=again)
                    await page.write(self._lease)
                break
            except sa.exc.DBAPIError as error:
                passing = isinstance(error, sa.exc.OperationalError) or error.connection_invalidated
                if not passing or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RECHECK_SECONDS if again else 0)
                again = True
        for row in page.rows:
            metrics.count_spend(row)
        if page.released:
            self._released.set()
            self._released = asyncio.Event()
        return answers


class _Page:
    """One transaction's changes to the accounts that it has locked."""

    def __init__(self, tx: Transaction, accounts: dict[Key, Account], now: datetime) -> None:
        self._tx = tx
        self._accounts = accounts
        self._now = now
        self._holds: list[Row] = []
        self.rows: list[Row] = []
        self.released = False

    @classmethod
    async def open(cls, tx: Transaction, entries: Sequence[Opening | Closing]) -> "_Page":
        now = datetime.now(UTC)
        keys = {key for payer in {entry.row.payer for entry in entries} for key in payer.accounts}
        return cls(tx, await store.lock_accounts(tx, keys, now.date()), now)

    async def enter(self, entries: Sequence[Opening | Closing], *, again: bool) -> list[Answer]:
        # A commit that seemed to fail may have gone through, so a second try first takes back the
        # holds that it opens. A hold that is gone has been settled, and isn't settled twice.
        ending = [entry for entry in entries if again or isinstance(entry, Closing)]
        if ending:
            found = await self._tx.execute(_RELEASE, {"ids": [entry.row.id for entry in ending]})
            amounts = {hold.id: hold.amount_micros for hold in found}
            for entry in ending:
                if (amount := amounts.pop(entry.row.id, None)) is not None:
                    await self._close(
                        entry.row, amount, isinstance(entry, Closing) and entry.billed
                    )
        return [await self._open(each) if isinstance(each, Opening) else None for each in entries]

    async def write(self, lease: timedelta) -> None:
        values = {
            "accounts": store.as_json(self._accounts.values()),
            "holds": orjson.dumps(self._holds).decode(),
            "rows": orjson.dumps(self.rows).decode(),
            "lease": lease,
        }
        await self._tx.execute(_WRITE, values)

    async def _close(self, row: Row, held: int, billed: bool) -> None:
        self.released = True
        if billed:
            row.created_at = self._now
            self.rows.append(row)
        for account in self._covering(row):
            account.held_micros -= held
            if billed and (reached := account.spend(row.cost_micros)):
                await self._announce(account, reached, row.payer)

    async def _open(self, opening: Opening) -> Answer:
        row, worst = opening.row, opening.worst()
        accounts = self._covering(row)
        capped = (account.blocking for account in accounts if account.key.kind == Kind.DELIVERY)
        if row.payer.actor_kind == "agent" and not any(capped):
            return refusals.uncapped(row.payer.actor_id)
        match answer := admit(worst, accounts):
            case Unpriced() if worst.prices.known:
                return refusals.unknown_cost(worst.unknown_field)
            case Unpriced():
                return refusals.unpriced(f"{row.provider}/{row.model_name}")
            case Refused(account, needed):
                if not opening.tentative:
                    metrics.REFUSALS.labels(account.key.kind).inc()
                    await self._announce(account, account.notify([100]), row.payer)
                return refusals.exhausted(account, needed)
            case Crowded(key) if opening.overdue:
                waiting = CallWaiting(limit=store.message_of(self._accounts[key]))
                await emit(self._tx, "budget.call_waiting", waiting, *row.payer.in_events)
            case Admitted():
                self._holds.append(hold := row.at_worst(answer.worst))
                for account in accounts:
                    account.held_micros += hold.cost_micros
        return answer

    def _covering(self, row: Row) -> list[Account]:
        return [self._accounts[key] for key in row.payer.accounts]

    async def _announce(self, account: Account, thresholds: list[int], payer: Payer) -> None:
        await store.announce(self._tx, account, thresholds, *payer.in_events)
