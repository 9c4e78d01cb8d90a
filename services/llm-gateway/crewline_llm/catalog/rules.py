"""A model in the catalogue, and what a provider's list may change about it."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from crewline_llm.catalog.prices import Prices, Tariff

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
_SEARCHES = re.compile(r"perplexity/|sonar|search|:online|compound")


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    """`PROVIDER/MODEL`."""
    display_name: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    tariff: Tariff = Tariff()  # noqa: RUF009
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
    def prices(self) -> Prices:
        """The usual ones."""
        return self.tariff.prices

    @property
    def searches(self) -> bool:
        """It searches the web unasked. Many more models list a fee, for when they are asked to."""
        return bool(_SEARCHES.search(self.name))

    @property
    def free_routing_alias(self) -> bool:
        return self.id.startswith("openrouter/~")


def synced(stored: Model | None, provider: str, listed: "ListedModel", base_url: str) -> Model:
    """The provider's word wins over what is stored, but not its silence, nor over the user's."""
    tariff = listed.tariff
    if listed.supports_embeddings and tariff.prices.output is None:
        tariff = tariff.repriced(Prices(output=0))
    model = stored or Model(f"{provider}/{listed.name}", manual_pricing=False)
    facts = ["display_name", *CAPABILITIES]
    if not model.manual_window:
        facts += ["context_window", "max_output_tokens"]
    said = {name: value for name in facts if (value := getattr(listed, name)) is not None}
    # A model that has waited for a price takes the first that comes.
    if tariff.prices.known and not (model.manual_pricing and model.prices.known):
        said |= {"tariff": tariff, "manual_pricing": False}
    elif tariff.prices.known and not model.tariff.overrides:
        # The user's prices stand, and what they left out, such as a tier, is filled in.
        said["tariff"] = tariff.repriced(model.prices)
    elif not model.prices.known:
        said["manual_pricing"] = True
    return replace(model, **said, available=True, listed_by=base_url)


def well_named(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()
