"""Reads OpenAI's `usage`, and what other servers have made of it, into counts that add up."""

from decimal import Decimal
from typing import Any

from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, Usage, count, label, section

_USUAL_TIERS = (None, "auto", "default", "standard", "on_demand")
_TICKS_PER_USD = 10**10


def read_usage(provider: Provider, body: Json, usage: Usage) -> None:
    usage.generation_id = label(body.get("id")) or usage.generation_id
    usage.resolved_model = label(body.get("model")) or usage.resolved_model
    if provider.hub:
        usage.upstream_provider = _upstream(body) or usage.upstream_provider
    if not isinstance(said := _usage_in(body), dict) or not said:
        return
    inputs = _first(said.get("prompt_tokens"), said.get("input_tokens"))
    outputs = _first(said.get("completion_tokens"), said.get("output_tokens"))
    if inputs or outputs or not usage.input_tokens:  # Some streams end with a usage of zeros.
        usage.input_tokens, usage.output_tokens = inputs, outputs
        usage.doubtful = body.get("service_tier") not in _USUAL_TIERS
        _read_details(said, usage)
        _reconcile(usage, count(said.get("total_tokens")))
    _read_cost(provider, said, usage)


def _usage_in(body: Json) -> Any:
    """Groq's streams have it under a name of their own, and Moonshot's inside the choice."""
    if said := body.get("usage") or section(body, "x_groq").get("usage"):
        return said
    return section((body.get("choices") or [None])[0], "usage")


def _first(*values: object) -> int | None:
    """The first count that isn't zero, or else a zero if there is one."""
    found = None
    for value in values:
        if value is not None and (counted := count(value)) is not None:
            if counted:
                return counted
            found = 0
    return found


def _read_details(said: Json, usage: Usage) -> None:
    prompt = section(said, "prompt_tokens_details") or section(said, "input_tokens_details")
    reply = section(said, "completion_tokens_details") or section(said, "output_tokens_details")
    usage.cached_input_tokens = _first(
        prompt.get("cached_tokens"),
        said.get("cached_tokens"),  # Together
        said.get("prompt_cache_hit_tokens"),  # DeepSeek
        said.get("cache_read_input_tokens"),  # Proxies in front of Anthropic
    )
    usage.cache_write_tokens = _first(
        prompt.get("cache_write_tokens"), said.get("cache_creation_input_tokens")
    )
    by_lifetime = section(said, "cache_creation") or section(prompt, "cache_creation_token_details")
    usage.cache_write_1h_tokens = count(by_lifetime.get("ephemeral_1h_input_tokens"))
    usage.reasoning_tokens = _first(reply.get("reasoning_tokens"), said.get("reasoning_tokens"))
    usage.searches = _first(
        section(said, "server_tool_use_details").get("web_search_requests"),
        said.get("num_search_queries"),
        said.get("num_sources_used"),
    )
    misses, hits = count(said.get("prompt_cache_miss_tokens")), usage.cached_input_tokens or 0
    if misses is not None and usage.input_tokens != hits + misses:
        usage.doubtful |= usage.input_tokens is not None
        usage.input_tokens = max(usage.input_tokens or 0, hits + misses)
    # These have prices that the catalogue doesn't hold.
    if (
        prompt.get("audio_tokens")
        or reply.get("audio_tokens")
        or reply.get("image_tokens")
        or section(prompt, "cache_write_tokens_details").get("ttl_12h_tokens")
    ):
        usage.doubtful = True


def _reconcile(usage: Usage, total: int | None) -> None:
    """Folds in what was counted beside the input or the output. Only the total can prove that."""
    inputs, outputs = usage.input_tokens, usage.output_tokens
    if total and inputs and outputs is None:  # Gemini, when a reply was all reasoning.
        outputs = 0
    if total and outputs and not inputs and total > outputs:
        inputs, usage.doubtful = total - outputs, True
    if inputs is None or outputs is None:
        return
    reasoning = usage.reasoning_tokens or 0
    cache = (usage.cached_input_tokens or 0) + (usage.cache_write_tokens or 0)
    gap = 0 if total is None else total - inputs - outputs
    if gap > 0 and cache and gap != reasoning and gap in (cache, cache + reasoning):
        inputs, gap = inputs + cache, gap - cache
    if gap > 0:  # Gemini and xAI leave reasoning out of the output.
        outputs += gap
        usage.reasoning_tokens, usage.reasoning_beside = reasoning or gap, True
    usage.doubtful |= gap < 0 or (gap > 0 and reasoning not in (0, gap))
    if reasoning > outputs:
        outputs, usage.doubtful = outputs + reasoning, True
    if inputs and cache > inputs:
        inputs, usage.doubtful = inputs + cache, True
    usage.input_tokens, usage.output_tokens = inputs, outputs


def _read_cost(provider: Provider, said: Json, usage: Usage) -> None:
    if provider.hub:
        parts = [_amount(said.get("cost"))]
        if said.get("is_byok"):  # `cost` is then only the hub's fee.
            parts.append(_amount(section(said, "cost_details").get("upstream_inference_cost")))
            usage.doubtful |= None in parts
        if None not in parts:
            usage.stated_cost_usd = sum(filter(None, parts), Decimal())
    elif provider.states_ticks and (ticks := _amount(said.get("cost_in_usd_ticks"), 1e18)):
        usage.stated_cost_usd = ticks / _TICKS_PER_USD


def _amount(value: Any, most: float = 1e9) -> Decimal | None:
    return Decimal(str(value)) if type(value) in (int, float) and 0 <= value < most else None


def _upstream(body: Json) -> str | None:
    match body.get("openrouter_metadata"):
        case {"endpoints": {"available": list(endpoints)}}:
            for endpoint in endpoints:
                if isinstance(endpoint, dict) and endpoint.get("selected"):
                    return label(endpoint.get("provider"))
    return label(body.get("provider"))
