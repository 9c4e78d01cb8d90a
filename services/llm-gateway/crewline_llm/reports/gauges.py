"""Gauges that are read from the database at each scrape, so every replica gives the same ones and
no restart resets them."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa
import structlog
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from crewline_common.agents import lead_of
from crewline_common.database import Database
from crewline_common.money import MICROS_PER_USD
from crewline_llm.budgets.rules import Kind
from crewline_llm.budgets.store import today
from crewline_llm.metering.metrics import upstream_label
from crewline_llm.metering.tables import holds
from crewline_llm.reports import totals

SCRAPE_SECONDS = 5
# The other kinds end with their work, and one that ended full would stay full for ever.
STANDING = (Kind.WORKSPACE, Kind.PROJECT, Kind.AREA, Kind.TOKEN)

_FULLEST = sa.text("""
    SELECT kind, max(CAST(CASE
        WHEN NOT monthly THEN total_micros WHEN month >= :month THEN month_micros ELSE 0
    END AS float) / limit_micros) AS ratio
    FROM accounts WHERE limit_micros > 0 AND kind = ANY(:kinds) GROUP BY kind
""")
_HELD = sa.select(sa.func.coalesce(sa.func.sum(holds.c.amount_micros), 0))
_FIRST_DAY = sa.text("SELECT extract(epoch FROM min(start)) FROM totals WHERE dimension = 'day'")
log = structlog.get_logger()


class LedgerGauges(Collector):
    def __init__(self, db: Database) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()

    def describe(self) -> Iterable[GaugeMetricFamily]:
        return []  # Otherwise registering would collect, on the loop that it waits for.

    def collect(self) -> Iterable[GaugeMetricFamily]:
        reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
        try:
            return reading.result(SCRAPE_SECONDS)
        except (TimeoutError, sa.exc.SQLAlchemyError) as error:
            reading.cancel()
            log.warning("the ledger's gauges are missing", error=type(error).__name__)
            return []

    async def _read(self) -> list[GaugeMetricFamily]:
        cost, tokens = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for row in await totals.series(self._db):
            provider, upstream, model, kind, name = row.labels
            upstream = upstream_label(provider, upstream if upstream != provider else None)
            series = provider, upstream, model, _agent_label(kind, name)
            cost[*series, "false"] += row.cost_micros - row.estimated_cost_micros
            cost[*series, "true"] += row.estimated_cost_micros
            tokens[provider, model, "input"] += row.input_tokens
            tokens[provider, model, "output"] += row.output_tokens
            tokens[provider, model, "cached_input"] += row.cached_tokens
        asked = {"month": today().replace(day=1), "kinds": [*map(str, STANDING)]}
        fullest = {row.kind: row.ratio for row in await self._db.run(_FULLEST, asked)}
        ((held,),) = await self._db.run(_HELD)
        ((first_day,),) = await self._db.run(_FIRST_DAY)
        return [
            _gauge(
                "ledger_cost_usd",
                "All that the ledger has recorded.",
                ("provider", "upstream_provider", "model", "agent", "estimated"),
                {labels: micros / MICROS_PER_USD for labels, micros in cost.items()},
            ),
            _gauge(
                "ledger_tokens",
                "All tokens in the ledger. Cached input is part of the input.",
                ("provider", "model", "kind"),
                tokens,
            ),
            _gauge(
                "ledger_first_day_seconds",
                "When the day of the ledger's first call began, in UTC.",
                (),
                {(): float(first_day)} if first_day else {},
            ),
            _gauge(
                "budget_used_ratio",
                "Spend over limit, for the fullest limit of each kind.",
                ("kind",),
                {(kind,): fullest.get(kind, 0) for kind in STANDING},
            ),
            _gauge("held_usd", "What calls in flight hold.", (), {(): int(held) / MICROS_PER_USD}),
        ]


def _agent_label(kind: str, name: str) -> str:
    """Dev agents are named after modules, and people and tokens have no end either."""
    if lead_of(name) == "dev-lead":
        return "dev"
    return name or {"token": "api"}.get(kind, kind)


def _gauge(
    name: str, about: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"crewline_llm_{name}", about, labels=labels)
    for series, value in values.items():
        gauge.add_metric(series, value)
    return gauge
