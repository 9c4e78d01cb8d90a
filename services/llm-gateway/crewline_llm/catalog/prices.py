"""What tokens cost. Money is micro-USD, and a price is micro-USD per million tokens."""

from typing import NamedTuple

MILLION = 1_000_000
MAX_PRICE = 1_000_000 * MILLION


class Prices(NamedTuple):
    """None is an unknown price, which is not zero."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None

    @property
    def known(self) -> bool:
        return self.input is not None and self.output is not None

    @property
    def dearest_input(self) -> int:
        return max(self.input or 0, self.cache_read or 0, self.cache_write or 0)

    def cost(self, inputs: int, outputs: int, cache_reads: int = 0, cache_writes: int = 0) -> int:
        """Cache reads and writes are part of `inputs`, at their own prices where they have any."""
        total = outputs * (self.output or 0)
        for tokens, price in ((cache_reads, self.cache_read), (cache_writes, self.cache_write)):
            if price is not None:
                tokens = min(tokens, inputs)
                total += tokens * price
                inputs -= tokens
        return divide(total + inputs * (self.input or 0), MILLION)


def divide(amount: int, by: int) -> int:
    """To the nearest whole number, half up."""
    return (2 * amount + by) // (2 * by)
