"""The lists of models in OpenAI's dialect, to which each provider adds fields of its own."""

from decimal import ROUND_HALF_UP, Decimal

from crewline_llm.providers.dialect import Fetch
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, ListedModel, count, label, section


async def list_models(provider: Provider, fetch: Fetch) -> list[ListedModel]:
    listing = await fetch(provider.models_path, None)
    rows = listing if isinstance(listing, list) else listing["data"]  # Together's is a bare list.
    describe = {"together": _together_model, "deepinfra": _deepinfra_model}
    return [describe.get(provider.name, _hub_model)(row) for row in rows]


def _hub_model(row: Json) -> ListedModel:
    """OpenRouter's description, of which plainer servers give the id and little else."""
    pricing, architecture = section(row, "pricing"), section(row, "architecture")
    return ListedModel(
        name=row["id"],
        display_name=label(row.get("name")),
        context_window=count(row.get("context_length") or row.get("max_model_len")) or None,
        max_output_tokens=count(section(row, "top_provider").get("max_completion_tokens")),
        input_price=_price(pricing.get("prompt"), per=1),
        output_price=_price(pricing.get("completion"), per=1),
        cache_read_price=_price(pricing.get("input_cache_read"), per=1),
        cache_write_price=_price(pricing.get("input_cache_write"), per=1),
        supports_tool_calling=_among("tools", row.get("supported_parameters")),
        supports_reasoning=_among("reasoning", row.get("supported_parameters")),
        supports_vision=_among("image", architecture.get("input_modalities")),
        generates_image=_among("image", architecture.get("output_modalities")),
        supports_embeddings=_among("embeddings", architecture.get("output_modalities")),
    )


def _together_model(row: Json) -> ListedModel:
    pricing = section(row, "pricing")
    # A model that is rented by the hour is listed at zero a token, which isn't free.
    return ListedModel(
        name=row["id"],
        display_name=label(row.get("display_name")),
        context_window=count(row.get("context_length")) or None,
        input_price=_price(pricing.get("input"), per=10**6) or None,
        output_price=_price(pricing.get("output"), per=10**6) or None,
        cache_read_price=_price(pricing.get("cached_input"), per=10**6) or None,
    )


def _deepinfra_model(row: Json) -> ListedModel:
    metadata = section(row, "metadata")
    pricing = section(metadata, "pricing")
    return ListedModel(
        name=row["id"],
        context_window=count(metadata.get("context_length")) or None,
        input_price=_price(pricing.get("input_tokens"), per=10**6),
        output_price=_price(pricing.get("output_tokens"), per=10**6),
        cache_read_price=_price(pricing.get("cache_read_tokens"), per=10**6),
        supports_vision=_among("vision", metadata.get("tags")),
        supports_reasoning=_among("reasoning", metadata.get("tags")),
    )


def _among(word: str, listed: object) -> bool | None:
    return word in listed if isinstance(listed, list) else None


def _price(usd: object, per: int) -> int | None:
    """Micro-USD per million tokens, from USD `per` so many. Negative means that it varies."""
    try:
        price = Decimal(str(usd)) * 10**12 / per
        return int(price.to_integral_value(ROUND_HALF_UP)) if 0 <= price < 10**12 else None
    except ArithmeticError:
        return None
