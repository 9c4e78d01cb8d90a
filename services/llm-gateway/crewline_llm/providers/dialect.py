"""What a wire format has to supply. Dialects translate and do no I/O of their own."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import orjson

from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Embeddings, Json, ListedModel, Target, Usage, label

Fetch = Callable[[str, Json | None], Awaitable[Any]]
"""GET a path under the base URL, or POST a body to it, and give the JSON that came back."""


class Reader(ABC):
    """Turns one reply into OpenAI's shape, and keeps what it has said so far."""

    def __init__(self, provider: Provider, target: Target) -> None:
        self.provider = provider
        self.target = target
        self.usage = Usage()
        self.created = int(time.time())
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.reasoning_details: list[Json] = []
        self.tool_calls: dict[int, Json] = {}
        self.finish_reason: str | None = None
        self.complete = False
        """The terminal signal has come."""

    @abstractmethod
    def read_whole(self, body: Any) -> Json:
        """The `chat.completion` for a reply that wasn't streamed."""

    @abstractmethod
    def read_lines(self, lines: list[bytes], chunks: list[bytes]) -> None:
        """Append the chunks that these lines of a stream amount to."""

    def add_text(self, text: Any) -> Json:
        """Keeps it, and gives the delta that carries it."""
        if not text:
            return {}
        self.text.append(_text(text))
        return {"content": text}

    def add_reasoning(self, text: Any) -> Json:
        if not text:
            return {}
        self.reasoning.append(_text(text))
        return {"reasoning": text}

    def add_to_call(self, index: int, call_id: Any, name: Any, arguments: Any) -> None:
        call = self.tool_calls.setdefault(index, {"id": None, "name": "", "arguments": []})
        call["id"] = call["id"] or label(call_id)
        call["name"] = call["name"] or label(name) or ""
        call["arguments"].append(_text(arguments))

    def message(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.text)}
        if self.tool_calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = [
                tool_call(call["id"] or new_call_id(), call["name"], "".join(call["arguments"]))
                for call in self.tool_calls.values()
            ]
        if self.reasoning:
            message["reasoning"] = "".join(self.reasoning)
        if self.reasoning_details:
            message["reasoning_details"] = self.reasoning_details
        return message

    def completion(self) -> Json:
        choice = {"index": 0, "message": self.message(), "finish_reason": self.finish_reason}
        return self.envelope("chat.completion", [choice])

    def chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return orjson.dumps(self.envelope("chat.completion.chunk", [choice]))

    def envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.usage.generation_id or f"chatcmpl-{self.created:x}{id(self):x}",
            "object": kind,
            "created": self.created,
            "model": self.usage.resolved_model or self.target.model,
            "choices": choices,
        }


class Dialect(Protocol):
    """Met by a module: `openai`, `anthropic` and `ollama`."""

    CHAT_PATH: str

    def headers(self, provider: Provider, key: str | None) -> dict[str, str]: ...

    def chat_body(
        self, provider: Provider, target: Target, request: Json, limit: int | None
    ) -> Json: ...

    def reader(self, provider: Provider, target: Target) -> Reader: ...


class Lister(Protocol):
    async def list_models(self, provider: Provider, fetch: Fetch) -> list[ListedModel]: ...


class Embedder(Protocol):
    async def embed(
        self, provider: Provider, target: Target, inputs: list[str], options: Json, fetch: Fetch
    ) -> Embeddings: ...


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} where text belongs")
    return value


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"
