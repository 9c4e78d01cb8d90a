"""The providers. Each is a row: a dialect, an address and its quirks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from crewline_llm.providers.cache_marks import mark_every_model, mark_hub_anthropic
from crewline_llm.providers.types import Json


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    dialect: Literal["openai", "anthropic", "ollama", "fastembed"]
    base_url: str | None
    """None when the user has to give one."""
    needs_key: bool = True
    recommended_models: tuple[str, ...] = ()
    """The first that a key has access to is bound when nothing else is."""
    models_path: str = "/models"
    price_sheet: str | None = None
    """Its name in `genai-prices`, where its own list has no prices."""
    embeddings: bool = False
    """True only after a run against the real thing."""
    hub: bool = False
    """Sends calls on to others: takes a routing preference, and says who served at what cost."""
    include_usage: bool = True
    """Takes `stream_options.include_usage`. A server that doesn't may refuse the field."""
    output_limit_field: str = "max_tokens"
    unlimited_reasoning: int = 0
    """The tokens to hold for reasoning, where the output limit doesn't cover it."""
    responses: bool = False
    """Serves OpenAI's Responses API too."""
    states_ticks: bool = False
    """States a call's cost, as `cost_in_usd_ticks`."""
    refused_fields: tuple[str, ...] = ()
    """What other providers put in their replies, and it refuses in a history."""
    mend_call: Callable[[Json], Json] | None = None
    """Makes a message with another model's tool calls acceptable."""
    prompt_cache: bool = False
    mark_cache: Callable[[str, list[Json]], list[Json]] | None = None

    def __post_init__(self) -> None:
        if self.prompt_cache and self.mark_cache is None:
            raise ValueError(f"{self.name} declares prompt caching but has no code that marks.")


def _with_reasoning_content(message: Json) -> Json:
    """DeepSeek refuses a tool call that comes without the field, and takes an empty one."""
    return {"reasoning_content": "", **message}


def _with_thought_signature(message: Json) -> Json:
    """Gemini refuses a step whose first call isn't signed, and has this word for a foreign one."""
    first, *others = message["tool_calls"]
    unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    return {**message, "tool_calls": [{"extra_content": unsigned, **first}, *others]}


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "anthropic",
            "anthropic",
            "https://api.anthropic.com",
            recommended_models=("claude-sonnet-5-6", "claude-sonnet-5-5"),
            price_sheet="anthropic",
            prompt_cache=True,
            mark_cache=mark_every_model,
        ),
        Provider(
            "openai",
            "openai",
            "https://api.openai.com/v1",
            recommended_models=("gpt-6.2-sol", "gpt-6.1-sol", "gpt-6-sol", "gpt-5.2"),
            price_sheet="openai",
            responses=True,
            refused_fields=("reasoning_details",),
            # Its reasoning models refuse `max_tokens`.
            output_limit_field="max_completion_tokens",
        ),
        Provider(
            "openrouter",
            "openai",
            "https://openrouter.ai/api/v1",
            recommended_models=("anthropic/claude-sonnet-5.6", "anthropic/claude-sonnet-5.5"),
            hub=True,
            include_usage=False,  # Usage always comes.
            prompt_cache=True,
            mark_cache=mark_hub_anthropic,
        ),
        Provider(
            "gemini",
            "openai",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            recommended_models=("gemini-4-hydrogen", "gemini-3.8-flash"),
            price_sheet="google",
            refused_fields=("reasoning_details",),
            mend_call=_with_thought_signature,
        ),
        Provider(
            "deepseek",
            "openai",
            "https://api.deepseek.com",
            recommended_models=("deepseek-v4-pro", "deepseek-flash"),
            price_sheet="deepseek",
            mend_call=_with_reasoning_content,
        ),
        Provider(
            "xai",
            "openai",
            "https://api.x.ai/v1",
            recommended_models=("grok-4.7", "grok-4.3"),
            price_sheet="x-ai",
            unlimited_reasoning=32_768,
            states_ticks=True,
        ),
        Provider(
            "groq",
            "openai",
            "https://api.groq.com/openai/v1",
            recommended_models=("openai/gpt-oss-120b",),
            price_sheet="groq",
            output_limit_field="max_completion_tokens",
            refused_fields=("reasoning_details", "reasoning_content", "extra_content"),
        ),
        Provider("together", "openai", "https://api.together.ai/v1", include_usage=False),
        Provider("deepinfra", "openai", "https://api.deepinfra.com/v1/openai"),
        Provider("nvidia-nim", "openai", "https://integrate.api.nvidia.com/v1"),
        Provider("bitdeer", "openai", "https://api-inference.bitdeer.ai/v1"),
        Provider(
            "vultr",
            "openai",
            "https://api.vultrinference.com/v1",
            models_path="/models?format=openrouter",
            include_usage=False,
        ),
        Provider("ollama", "ollama", "http://localhost:11434", needs_key=False, embeddings=True),
        Provider("openai-compatible", "openai", None, needs_key=False, embeddings=True),
        Provider("fastembed", "fastembed", "", needs_key=False, embeddings=True),
    )
}
