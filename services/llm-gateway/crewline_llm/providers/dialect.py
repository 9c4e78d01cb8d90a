"""What a wire format has to supply. Dialects translate and do no I/O of their own."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from io import StringIO
from typing import Any, Protocol

import orjson

from crewline_llm.providers.state import ORDER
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
        self.withheld: list[str] = []
        """Text that has come, and that the caller isn't to see yet."""
        self.reasoning: list[str] = []
        self.reasoning_details: list[Json] = []
        self.opaque: dict[str, Any] = {}
        """Other fields of the message that the provider wants back. Text is a `StringIO`."""
        self.order: list[Json] = []
        self.refusal: list[str] = []
        self.tool_calls: dict[int, Json] = {}
        self.finish_reason: str | None = None
        self.steps = 0
        """Counts the signs of work other than text."""
        self.thinking = False
        """The model has said that it is reasoning, which it may do unseen."""
        self.complete = False
        """Nothing of the reply is missing."""
        self.ended = False
        """Nothing more will come, not even a count."""

    @property
    def progress(self) -> int:
        """Grows whenever the model has done something. A keep-alive isn't that."""
        return len(self.text) + len(self.reasoning) + self.steps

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

    def add_refusal(self, text: Any) -> Json:
        if not text:
            return {}
        self.steps += 1
        self.refusal.append(_text(text))
        return {"refusal": text}

    def add_thought(self, block: Json) -> Json:
        self.steps += 1
        self.order.append({"part": "thought"})
        return self._add_detail(block)

    def note_order(self) -> Json:
        return self._add_detail({"type": ORDER, "parts": self.order})

    def _add_detail(self, detail: Json) -> Json:
        self.reasoning_details.append({**detail, "index": len(self.reasoning_details)})
        return {"reasoning_details": self.reasoning_details[-1:]}

    def add_to_call(self, index: int, call_id: Any, name: Any, arguments: Any) -> Json:
        self.steps += 1
        new: Json = {"id": None, "name": "", "arguments": [], "extras": {}}
        call = self.tool_calls.setdefault(index, new)
        call["id"] = call["id"] or label(call_id)
        call["name"] = call["name"] or label(name) or ""
        call["arguments"].append(_text(arguments))
        return call

    def add_arguments(self, index: int, arguments: Any) -> Json:
        self.add_to_call(index, None, None, arguments)
        return {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}

    def message(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.text)}
        if self.tool_calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = [
                tool_call(call["id"] or new_call_id(), call["name"], "".join(call["arguments"]))
                | call["extras"]
                for call in self.tool_calls.values()
            ]
        if self.refusal:
            message["refusal"] = "".join(self.refusal)
        if self.reasoning and "reasoning_content" not in self.opaque:
            message["reasoning"] = "".join(self.reasoning)
        if self.reasoning_details:
            message["reasoning_details"] = self.reasoning_details
        for field, value in self.opaque.items():
            message[field] = value.getvalue() if isinstance(value, StringIO) else value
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
    """Met by a module: `openai`, `responses`, `anthropic` and `ollama`."""

    CHAT_PATH: str

    def headers(self, provider: Provider, target: Target) -> dict[str, str]: ...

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
