"""A script: given a provider, perhaps the URL of newer prices and, on stdin, model names, it prints
the tariffs and windows that `genai-prices` knows.

It is a process of its own because that library keeps 90 MB once it is imported.
"""

import json
import sys
from datetime import UTC, datetime
from typing import Any

from genai_prices import UpdatePrices, data
from genai_prices.types import (
    ConditionalPrice,
    ModelInfo,
    ModelPrice,
    Provider,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)

from crewline_llm.catalog.prices import Override, Prices, Tariff

# Each price's name there, and how many of our units make one of theirs.
UNITS = {
    "input": ("input_mtok", 10**6),
    "output": ("output_mtok", 10**6),
    "cache_read": ("cache_read_mtok", 10**6),
    "cache_write": ("cache_write_mtok", 10**6),
    "cache_write_1h": ("cache_write_1h_mtok", 10**6),
    "request": ("requests_kcount", 10**3),
    "search": ("web_searches_kcount", 10**3),
}


def prices_above(tokens: int, sheet: ModelPrice) -> Prices:
    prices = {}
    for name, (unit, scale) in UNITS.items():
        price = vars(sheet).get(unit)
        if isinstance(price, TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= tokens)][-1]
        prices[name] = None if price is None else round(price * scale)
    return Prices(**prices)


def overrides_of(entry: ConditionalPrice, today: str) -> list[Override]:
    """One for the entry's usual prices, and one for each of its tiers."""
    when: dict[str, Any] = {}
    match entry.constraint:
        case StartDateConstraint(start_date=day) if day.isoformat() > today:
            when = {"since": day.isoformat()}
        case TimeOfDateConstraint(start_time=start, end_time=end):
            when = {"start": int(f"{start:%H%M}"), "end": int(f"{end:%H%M}")}
    tiered = [price for price in vars(entry.prices).values() if isinstance(price, TieredPrices)]
    starts = sorted({0, *(tier.start for price in tiered for tier in price.tiers)})
    return [Override(prices_above(start, entry.prices), start, **when) for start in starts]


def describe(model: ModelInfo) -> dict[str, Any]:
    entries = model.prices
    if isinstance(entries, ModelPrice):
        entries = [ConditionalPrice(None, prices=entries)]
    today = datetime.now(UTC).date().isoformat()
    tariff = Tariff()
    for override in (each for entry in entries for each in overrides_of(entry, today)):
        if override == Override(override.prices):  # It always applies, so what came before is past.
            tariff = Tariff(override.prices)
        else:
            tariff = tariff._replace(overrides=(*tariff.overrides, override))
    return {"tariff": tariff.as_json(), "context_window": model.context_window}


def newest(url: str) -> list[Provider]:
    try:
        snapshot = UpdatePrices(url=url).fetch()
    except Exception as error:  # Whatever is wrong with it, the shipped prices serve.
        print(f"Can't read newer prices ({type(error).__name__}).", file=sys.stderr)
        return []
    return snapshot.providers if snapshot else []


if __name__ == "__main__":
    provider_id, url = sys.argv[1:]
    names, sheets = json.load(sys.stdin), dict[str, Any]()
    for provider in [*data.providers, *(newest(url) if url else ())]:
        if provider.id == provider_id:
            found = {name: provider.find_model(name) for name in names}
            sheets |= {name: describe(model) for name, model in found.items() if model}
    json.dump(sheets, sys.stdout)
