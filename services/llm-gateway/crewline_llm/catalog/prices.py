"""What a call costs. Money is micro-USD, and a price is micro-USD per million tokens."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

MILLION = 1_000_000
MAX_PRICE = 1_000_000 * MILLION


class Used(NamedTuple):
    """The cache's counts are parts of `inputs`, and `reasoning` is part of `outputs`."""

    inputs: int
    outputs: int
    cache_reads: int = 0
    cache_writes: int = 0
    cache_writes_1h: int = 0
    """Part of `cache_writes`."""
    reasoning: int = 0
    images: int = 0
    searches: int = 0


class Prices(NamedTuple):
    """None is an unknown price, which is not zero."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    reasoning: int | None = None
    request: int | None = None
    """This and the next two are micro-USD apiece."""
    image: int | None = None
    search: int | None = None

    @property
    def known(self) -> bool:
        return self.input is not None and self.output is not None

    @property
    def stated(self) -> dict[str, int]:
        return {name: price for name, price in self._asdict().items() if price is not None}

    def assumed(self) -> tuple[int, int, int, int, int, int]:
        """Each token's price. For the cache's, Anthropic's and OpenAI's mark-ups stand in."""
        plain, output = self.input or 0, self.output or 0
        return (
            plain,
            output,
            plain if self.cache_read is None else self.cache_read,
            plain * 5 // 4 if self.cache_write is None else self.cache_write,
            plain * 2 if self.cache_write_1h is None else self.cache_write_1h,
            output if self.reasoning is None else self.reasoning,
        )

    def covers(self, used: Used) -> bool:
        """Whether all that was used has a price of its own, so that nothing is assumed."""
        if used.searches and self.search is None:
            return False
        return self.input == 0 or not (
            (used.cache_reads and self.cache_read is None)
            or (used.cache_writes > used.cache_writes_1h and self.cache_write is None)
            or (used.cache_writes_1h and self.cache_write_1h is None)
        )

    def fees(self, images: int, searches: int) -> int:
        return (self.request or 0) + images * (self.image or 0) + searches * (self.search or 0)

    def cost(self, used: Used) -> int:
        plain, output, read, write, write_1h, reasoning = self.assumed()
        total = (
            max(used.inputs - used.cache_reads - used.cache_writes, 0) * plain
            + used.cache_reads * read
            + (used.cache_writes - used.cache_writes_1h) * write
            + used.cache_writes_1h * write_1h
            + used.outputs * output
            + min(used.reasoning, used.outputs) * (reasoning - output)
        )
        return divide(total, MILLION) + self.fees(used.images, used.searches)


class Override(NamedTuple):
    """Prices that replace the usual ones when all of its conditions hold."""

    prices: Prices
    above_tokens: int = 0
    """The prompt is longer than this."""
    since: str = ""
    """A UTC day, as in 2027-01-01."""
    start: int = 0
    end: int = 0
    """UTC times as HHMM, which may span midnight. Equal ones mean the whole day."""
    weekdays: tuple[int, ...] = ()
    """Monday is 0."""

    def in_force(self, when: datetime) -> bool:
        clock = when.hour * 100 + when.minute
        if self.start < self.end:
            in_hours = self.start <= clock < self.end
        else:
            in_hours = clock >= self.start or clock < self.end
        on_the_day = not self.weekdays or when.weekday() in self.weekdays
        return in_hours and on_the_day and self.since <= when.date().isoformat()


class Tariff(NamedTuple):
    """A model's usual prices, and the overrides, of which the last that applies wins."""

    prices: Prices = Prices()
    overrides: tuple[Override, ...] = ()

    def at(self, prompt_tokens: int, when: datetime) -> Prices:
        prices = self.prices
        for override in self.overrides:
            if prompt_tokens > override.above_tokens and override.in_force(when):
                prices = prices._replace(**override.prices.stated)
        return prices

    def possible(self, most_prompt_tokens: int, now: datetime) -> list[Prices]:
        """Prices among which is the dearest of each kind that a call may meet, at any hour."""
        if not self.overrides:
            return [self.prices]
        tomorrow = (now + timedelta(days=1)).date().isoformat()
        return [self.prices] + [
            self.prices._replace(**override.prices.stated)
            for override in self.overrides
            if most_prompt_tokens > override.above_tokens and override.since <= tomorrow
        ]

    @property
    def first_tier(self) -> int | None:
        """The longest prompt that has the usual prices, where a longer one has others."""
        return min((o.above_tokens for o in self.overrides if o.above_tokens), default=None)

    def repriced(self, entered: Prices) -> "Tariff":
        """With the prices that a user entered. An override keeps its ratio to each of them."""
        usual = self.prices.stated

        def scaled(override: Override) -> Override:
            prices = override.prices.stated
            for name, price in entered.stated.items():
                if name in prices and usual.get(name):
                    prices[name] = min(divide(prices[name] * price, usual[name]), MAX_PRICE)
            return override._replace(prices=Prices(**prices))

        return Tariff(self.prices._replace(**entered.stated), tuple(map(scaled, self.overrides)))

    def as_json(self) -> dict[str, Any]:
        overrides = [each._asdict() | {"prices": each.prices.stated} for each in self.overrides]
        return {"prices": self.prices.stated, "overrides": overrides}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Tariff":
        def override(fields: dict[str, Any]) -> Override:
            return Override(**fields)._replace(
                prices=Prices(**fields["prices"]), weekdays=tuple(fields["weekdays"])
            )

        return cls(Prices(**stored["prices"]), tuple(map(override, stored["overrides"])))


def divide(amount: int, by: int) -> int:
    """To the nearest whole number, half up."""
    return (2 * amount + by) // (2 * by)
