"""The lists of models in OpenAI's dialect, to which each provider adds fields of its own."""

from decimal import ROUND_HALF_UP, Decimal

from crewline_llm.catalog.prices import Override, Prices, Tariff
from crewline_llm.providers.dialect import Fetch
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, ListedModel, count, label, section

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


async def list_models(provider: Provider, fetch: Fetch) -> list[ListedModel]:
    listing = await fetch(provider.models_path, None)
    rows = listing if isinstance(listing, list) else listing["data"]  # Together's is a bare list.
    describe = {"together": _together_model, "deepinfra": _deepinfra_model}
    describe |= {"gemini": _gemini_model, "groq": _groq_model}
    return [describe.get(provider.name, _hub_model)(row) for row in rows]


def _hub_model(row: Json) -> ListedModel:
    """OpenRouter's description, of which plainer servers give the id and little else."""
    pricing, architecture = section(row, "pricing"), section(row, "architecture")
    return ListedModel(
        name=row["id"],
        display_name=label(row.get("name")),
        context_window=count(row.get("context_length") or row.get("max_model_len")) or None,
        max_output_tokens=count(section(row, "top_provider").get("max_completion_tokens")),
        tariff=Tariff(_hub_prices(pricing), tuple(map(_override, pricing.get("overrides") or ()))),
        supports_tool_calling=_among("tools", row.get("supported_parameters")),
        supports_reasoning=_among("reasoning", row.get("supported_parameters")),
        supports_vision=_among("image", architecture.get("input_modalities")),
        generates_image=_among("image", architecture.get("output_modalities")),
        supports_embeddings=_among("embeddings", architecture.get("output_modalities")),
    )


def _hub_prices(pricing: Json) -> Prices:
    def each(name: str) -> int | None:
        per_million = _price(pricing.get(name), per=1, most=10**15)
        return -(-per_million // 10**6) if per_million else None

    return Prices(
        input=_price(pricing.get("prompt"), per=1),
        output=_price(pricing.get("completion"), per=1),
        cache_read=_price(pricing.get("input_cache_read"), per=1),
        cache_write=_price(pricing.get("input_cache_write"), per=1),
        cache_write_1h=_price(pricing.get("input_cache_write_1h"), per=1),
        # Zero stands for "as other output".
        reasoning=_price(pricing.get("internal_reasoning"), per=1) or None,
        request=each("request"),
        image=each("image"),
        search=each("web_search"),
    )


def _override(entry: Json) -> Override:
    return Override(
        _hub_prices(entry),
        above_tokens=int(entry.get("min_prompt_tokens") or 0),
        start=int(entry.get("utc_start") or 0),
        end=int(entry.get("utc_end") or 0),
        weekdays=tuple(_WEEKDAYS.index(day.lower()[:3]) for day in entry.get("utc_days") or ()),
    )


def _gemini_model(row: Json) -> ListedModel:
    name = row["id"].removeprefix("models/")
    return ListedModel(name, display_name=label(row.get("display_name")))


def _groq_model(row: Json) -> ListedModel:
    return ListedModel(
        name=row["id"],
        context_window=count(row.get("context_window")) or None,
        max_output_tokens=count(row.get("max_completion_tokens")) or None,
    )


def _together_model(row: Json) -> ListedModel:
    pricing = section(row, "pricing")
    # A model that is rented by the hour is listed at zero a token, which isn't free.
    prices = (
        _price(pricing.get(kind), 10**6) or None for kind in ("input", "output", "cached_input")
    )
    return ListedModel(
        name=row["id"],
        display_name=label(row.get("display_name")),
        context_window=count(row.get("context_length")) or None,
        tariff=Tariff(Prices(*prices)),
    )


def _deepinfra_model(row: Json) -> ListedModel:
    metadata = section(row, "metadata")
    pricing = section(metadata, "pricing")
    kinds = ("input_tokens", "output_tokens", "cache_read_tokens")
    return ListedModel(
        name=row["id"],
        context_window=count(metadata.get("context_length")) or None,
        tariff=Tariff(Prices(*(_price(pricing.get(kind), per=10**6) for kind in kinds))),
        supports_vision=_among("vision", metadata.get("tags")),
        supports_reasoning=_among("reasoning", metadata.get("tags")),
    )


def _among(word: str, listed: object) -> bool | None:
    return word in listed if isinstance(listed, list) else None


def _price(usd: object, per: int, most: int = 10**12) -> int | None:
    """Micro-USD per million tokens, from USD `per` so many. Negative means that it varies."""
    try:
        price = Decimal(str(usd)) * 10**12 / per
        return int(price.to_integral_value(ROUND_HALF_UP)) if 0 <= price < most else None
    except ArithmeticError:
        return None
