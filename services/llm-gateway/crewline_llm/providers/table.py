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
    recommended_model: str | None = None
    models_path: str = "/models"
    shipped_prices: bool = False
    """Its list of models has no prices, so they come from `genai-prices`."""
    embeddings: bool = False
    """True only after a run against the real thing."""
    hub: bool = False
    """Sends calls on to others: takes a routing preference, and says who served at what cost."""
    include_usage: bool = True
    """Takes `stream_options.include_usage`. A server that doesn't may refuse the field."""
    output_limit_field: str = "max_tokens"
    prompt_cache: bool = False
    mark_cache: Callable[[str, list[Json]], list[Json]] | None = None

    def __post_init__(self) -> None:
        if self.prompt_cache and self.mark_cache is None:
            raise ValueError(f"{self.name} declares prompt caching but has no code that marks.")


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "anthropic",
            "anthropic",
            "https://api.anthropic.com",
            recommended_model="claude-sonnet-5-5",
            shipped_prices=True,
            prompt_cache=True,
            mark_cache=mark_every_model,
        ),
        Provider(
            "openai",
            "openai",
            "https://api.openai.com/v1",
            recommended_model="gpt-5.2",
            shipped_prices=True,
            # Its reasoning models refuse `max_tokens`.
            output_limit_field="max_completion_tokens",
        ),
        Provider(
            "openrouter",
            "openai",
            "https://openrouter.ai/api/v1",
            recommended_model="anthropic/claude-sonnet-5.5",
            hub=True,
            include_usage=False,  # Usage always comes.
            prompt_cache=True,
            mark_cache=mark_hub_anthropic,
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
