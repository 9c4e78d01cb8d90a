"""What the gateway hands a provider, and what it gets back."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from crewline_llm.catalog.prices import Prices, Tariff

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Target:
    """Where one call goes."""

    provider: str
    model: str = ""
    key: str | None = None
    base_url: str | None = None
    routing: str | None = None
    """`price`, `throughput` or `latency`; sent only to a provider that routes."""
    max_price: Prices | None = None
    """Such a provider is to use no upstream whose input or output is dearer."""
    context_window: int | None = None
    effort: str | None = None
    """How hard to reason, in a word that the model takes, unless the request says."""
    account: str | None = None
    """The provider's own workspace, for a key that can act in several."""

    def __repr__(self) -> str:
        return f"Target({self.provider}/{self.model})"


@dataclass(slots=True)
class Usage:
    """What the provider reported. None means that it said nothing, which isn't zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    """Part of `input_tokens`."""
    cache_write_tokens: int | None = None
    """Part of `input_tokens`."""
    cache_write_1h_tokens: int | None = None
    """Part of `cache_write_tokens`."""
    reasoning_tokens: int | None = None
    """Part of `output_tokens`."""
    reasoning_beside: bool = False
    """It was counted apart from the output, so the output limit may not have bounded it."""
    searches: int | None = None
    doubtful: bool = False
    """The counts didn't add up, or tell of something that the catalogue has no price for."""
    stated_cost_usd: Decimal | None = None
    """Set only where it is the whole charge, from a provider that is known to state it."""
    upstream_provider: str | None = None
    resolved_model: str | None = None
    generation_id: str | None = None


@dataclass(frozen=True, slots=True)
class Embeddings:
    vectors: list[list[float]]
    model: str
    """As the provider named it."""
    usage: Usage

    @property
    def dimensions(self) -> int:
        return len(self.vectors[0])


@dataclass(frozen=True, slots=True)
class ListedModel:
    """A model as its provider describes it.

    None is silence: an unknown price, or a capability that keeps its stored value.
    """

    name: str
    display_name: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    tariff: Tariff = Tariff()  # noqa: RUF009
    supports_tool_calling: bool | None = None
    supports_vision: bool | None = None
    supports_reasoning: bool | None = None
    generates_image: bool | None = None
    supports_embeddings: bool | None = None


def count(value: object) -> int | None:
    """A token count, if that is what it is. The bound keeps its cost inside a 64-bit column."""
    return value if type(value) is int and 0 <= value < 2**31 else None


def label(value: object) -> str | None:
    """A name or an id fit to store: text, not empty, and of a sane length."""
    return value.replace("\0", "").strip()[:200] or None if isinstance(value, str) else None


def section(parent: object, key: str) -> Json:
    """The object under a key, or an empty one where either is missing, null or something else."""
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, dict) else {}
