"""A script: given a provider and, on stdin, model names, it prints what `genai-prices` knows.

It is a process of its own because that library keeps 90 MB once it is imported.
"""

import json
import sys
from datetime import UTC, datetime

from genai_prices.data import providers
from genai_prices.types import ModelInfo, TieredPrices

UNITS = {
    "input_price": "input_mtok",
    "output_price": "output_mtok",
    "cache_read_price": "cache_read_mtok",
    "cache_write_price": "cache_write_mtok",
}


def describe(model: ModelInfo) -> dict[str, int]:
    prices = model.get_prices(datetime.now(UTC))
    windows = [model.context_window] if model.context_window else []
    sheet = {}
    for field, unit in UNITS.items():
        price = getattr(prices, unit)
        if isinstance(price, TieredPrices):
            # A model has one price, so its window ends where the price would rise.
            windows += [tier.start for tier in price.tiers]
            price = price.base
        if price is not None:
            sheet[field] = round(price * 10**6)
    return sheet | {"context_window": min(windows)} if windows else sheet


if __name__ == "__main__":
    provider = next(provider for provider in providers if provider.id == sys.argv[1])
    found = {name: provider.find_model(name) for name in json.load(sys.stdin)}
    json.dump({name: describe(model) for name, model in found.items() if model}, sys.stdout)
