"""OpenAI's chat completions, which most providers speak. Replies are forwarded as they came."""

import re
from decimal import Decimal
from typing import Any

import orjson

from crewline_llm.providers.dialect import Fetch, Reader
from crewline_llm.providers.errors import refusal
from crewline_llm.providers.request import LIMIT_FIELDS
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Embeddings, Json, Target, Usage, count, label, section

CHAT_PATH = "/chat/completions"

# On this endpoint these refuse tools unless reasoning is off, and it is on by default.
_TOOLS_OR_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")


def headers(provider: Provider, key: str | None) -> dict[str, str]:
    sent = {"Authorization": f"Bearer {key}"} if key else {}
    if provider.hub:
        sent["X-OpenRouter-Metadata"] = "enabled"
    return sent


def chat_body(provider: Provider, target: Target, request: Json, limit: int | None) -> Json:
    body = {**request, "model": target.model}
    for field in LIMIT_FIELDS:
        body.pop(field, None)
    if limit is not None:
        body[provider.output_limit_field] = limit
    options = body.pop("stream_options", None) or {}
    if body.get("stream") and provider.include_usage:
        body["stream_options"] = {**options, "include_usage": True}
    if provider.name == "openai" and body.get("tools") and _TOOLS_OR_REASONING.match(target.model):
        body.setdefault("reasoning_effort", "none")
    if provider.hub and target.routing:
        asked = body.get("provider")
        body["provider"] = {**(asked if isinstance(asked, dict) else {}), "sort": target.routing}
    body["messages"] = [
        _own_reasoning(provider, message) if "reasoning_details" in message else message
        for message in body["messages"]
    ]
    return body


def _own_reasoning(provider: Provider, message: Json) -> Json:
    """A history may outlive its binding, and a provider refuses another's reasoning blocks."""
    message = dict(message)
    details = message.pop("reasoning_details") or []
    own = [detail for detail in details if str(detail.get("type")).startswith("reasoning.")]
    if own and provider.name != "openai":
        message["reasoning_details"] = own
    return message


class ChatReader(Reader):
    def read_whole(self, body: Any) -> Json:
        self._read_envelope(body)
        choice = body["choices"][0]
        self._read_choice(choice, choice["message"])
        self.complete = True
        reply: Json = body
        return reply

    def read_lines(self, lines: list[bytes], chunks: list[bytes]) -> None:
        for line in lines:
            if not line.startswith(b"data:"):
                if line.startswith(b'{"error"'):  # A 200 that holds an error and no stream.
                    self._read_envelope(orjson.loads(line))
                continue
            data = line[5:].strip()
            if data == b"[DONE]":
                self.complete = True
            elif data:
                chunk = orjson.loads(data)
                choices = chunk.get("choices")
                if not choices:
                    self._read_envelope(chunk)  # The caller is sent the ledger's usage instead.
                    continue
                choice = choices[0]
                if (
                    self.usage.generation_id is None
                    or self.complete
                    or choice.get("finish_reason")
                    or chunk.get("usage")
                    or "error" in chunk
                ):
                    self._read_envelope(chunk)
                    if chunk.pop("usage", None):
                        data = orjson.dumps(chunk)
                self._read_choice(choice, choice.get("delta") or {})
                chunks.append(data)

    def _read_choice(self, choice: Json, delta: Json) -> None:
        if content := delta.get("content"):
            self.text.append(content if isinstance(content, str) else _text_of(content))
        if reasoning := delta.get("reasoning") or delta.get("reasoning_content"):
            self.reasoning.append(str(reasoning))
        if details := delta.get("reasoning_details"):
            for detail in details:
                self._add_detail(detail)
        if calls := delta.get("tool_calls"):
            for call in calls:
                self._add_fragment(call)
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise refusal(self.provider.name, None, choice.get("error") or "generation failed")
            self.finish_reason = reason if reason in _FINISH_REASONS else "stop"
            # Some servers close without `[DONE]`; a finish reason says that nothing is missing.
            self.complete = True

    def _add_fragment(self, call: Json) -> None:
        index, function = call.get("index"), call.get("function") or {}
        if index is None:  # Unnumbered: a name opens a call, and a fragment continues the last.
            index = len(self.tool_calls) - (0 if function.get("name") else 1)
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = orjson.dumps(arguments).decode()
        self.add_to_call(index, call.get("id"), function.get("name"), arguments)

    def _add_detail(self, detail: Json) -> None:
        """A reasoning block streams in pieces, and is only taken back whole."""
        last = self.reasoning_details[-1] if self.reasoning_details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            self.reasoning_details.append(dict(detail))

    def _read_envelope(self, body: Json) -> None:
        read_usage(self.provider, body, self.usage)
        if body.get("error"):
            raise refusal(self.provider.name, None, body)


reader = ChatReader


def _text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


def read_usage(provider: Provider, body: Json, usage: Usage) -> None:
    usage.generation_id = label(body.get("id")) or usage.generation_id
    usage.resolved_model = label(body.get("model")) or usage.resolved_model
    if provider.hub:
        usage.upstream_provider = _upstream(body) or usage.upstream_provider
    said = body.get("usage")
    if not isinstance(said, dict) or not said:
        return
    usage.input_tokens = count(said.get("prompt_tokens"))
    usage.output_tokens = count(said.get("completion_tokens"))
    prompt = section(said, "prompt_tokens_details")
    # Some servers, Together among them, put the details beside the totals.
    usage.cached_input_tokens = count(prompt.get("cached_tokens", said.get("cached_tokens")))
    usage.cache_write_tokens = count(prompt.get("cache_write_tokens"))
    completion = section(said, "completion_tokens_details")
    usage.reasoning_tokens = count(completion.get("reasoning_tokens", said.get("reasoning_tokens")))
    cost: Any = said.get("cost")
    # With the user's own key behind the hub, `cost` is only the hub's fee.
    trusted = provider.hub and not said.get("is_byok") and type(cost) in (int, float)
    if trusted and 0 <= cost < 1e9:
        usage.stated_cost_usd = Decimal(str(cost))


def _upstream(body: Json) -> str | None:
    match body.get("openrouter_metadata"):
        case {"endpoints": {"available": list(endpoints)}}:
            for endpoint in endpoints:
                if isinstance(endpoint, dict) and endpoint.get("selected"):
                    return label(endpoint.get("provider"))
    return label(body.get("provider"))


async def embed(
    provider: Provider, target: Target, inputs: list[str], options: Json, fetch: Fetch
) -> Embeddings:
    request = {**options, "model": target.model, "input": inputs, "encoding_format": "float"}
    body = await fetch("/embeddings", request)
    usage = Usage()
    read_usage(provider, body, usage)
    usage.output_tokens = 0
    rows = sorted(body["data"], key=lambda row: row["index"])
    if [row["index"] for row in rows] != list(range(len(rows))):
        raise ValueError("the vectors aren't numbered like the inputs")
    vectors = [row["embedding"] for row in rows]
    return Embeddings(vectors, usage.resolved_model or target.model, usage)
