"""A model in the catalogue, and what a provider's list may change about it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from crewline_llm.catalog.prices import Prices

if TYPE_CHECKING:
    from crewline_llm.providers.types import ListedModel

MAX_NAME_CHARS = 200
CAPABILITIES = (
    "supports_tool_calling",
    "supports_vision",
    "supports_reasoning",
    "generates_image",
    "supports_embeddings",
)


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    """`PROVIDER/MODEL`."""
    display_name: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    prices: Prices = Prices()  # noqa: RUF009
    manual_pricing: bool = True
    manual_window: bool = False
    supports_tool_calling: bool = False
    supports_vision: bool = False
    supports_reasoning: bool = False
    generates_image: bool = False
    supports_embeddings: bool = False
    available: bool = True
    listed_by: str | None = None
    """The base URL that last listed it. Only that server's silence makes it unavailable."""

    @property
    def provider(self) -> str:
        return self.id.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def free_routing_alias(self) -> bool:
        return self.id.startswith("openrouter/~")


def synced(stored: Model | None, provider: str, listed: "ListedModel", base_url: str) -> Model:
    """The provider's word wins over what is stored, but not its silence, nor over the user's."""
    prices = Prices(
        listed.input_price,
        listed.output_price or 0 if listed.supports_embeddings else listed.output_price,
        listed.cache_read_price,
        listed.cache_write_price,
    )
    model = stored or Model(f"{provider}/{listed.name}", manual_pricing=not prices.known)
    facts = ["display_name", *CAPABILITIES]
    if not model.manual_window:
        facts += ["context_window", "max_output_tokens"]
    said = {name: value for name in facts if (value := getattr(listed, name)) is not None}
    if prices.known and not model.manual_pricing:
        said["prices"] = prices
    return replace(model, **said, available=True, listed_by=base_url)


def well_named(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()
