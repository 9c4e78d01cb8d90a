"""OpenAI's chat completions, which most providers speak. Replies are forwarded as they came."""

import re
from io import StringIO
from typing import Any

import orjson

from crewline_llm.catalog.prices import MILLION
from crewline_llm.providers.dialect import Fetch, Reader
from crewline_llm.providers.errors import refusal
from crewline_llm.providers.images import after_tool_results
from crewline_llm.providers.openai_usage import read_usage
from crewline_llm.providers.request import LIMIT_FIELDS, asks_for_reasoning
from crewline_llm.providers.state import extras_of, is_opaque, merged
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Embeddings, Json, Target, Usage, section

CHAT_PATH = "/chat/completions"

# On this endpoint these refuse tools unless reasoning is off.
_TOOLS_OR_REASONING = re.compile(r"gpt-(5\.[46-9]|[6-9])")
_FINISH_REASONS = {
    "tool_calls": re.compile(r"tool_calls"),
    "length": re.compile(r"length|max_tokens|model_length|model_context_window_exceeded", re.I),
    "content_filter": re.compile(r"content_filter|refusal|safety|sensitive|prohibited", re.I),
}
# DeepSeek's word for a reply that it gave up on.
_FAILURES = ("error", "insufficient_system_resource")
_READ_BY_NAME = {"role", "content", "tool_calls", "refusal", "reasoning", "reasoning_details"}


def headers(provider: Provider, target: Target) -> dict[str, str]:
    sent = {"Authorization": f"Bearer {target.key}"} if target.key else {}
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
    if not asks_for_reasoning(request):
        body |= _reasoning(provider, target, bool(body.get("tools")))
    if provider.hub and (target.routing or target.max_price):
        body["provider"] = _routing(target, section(request, "provider"))
    body["messages"] = [
        _acceptable(provider, message) if message["role"] == "assistant" else message
        for message in after_tool_results(body["messages"])
    ]
    return body


def _routing(target: Target, asked: Json) -> Json:
    routing = asked | {"sort": target.routing} if target.routing else dict(asked)
    if most := target.max_price:
        own = section(asked, "max_price")
        ours = {"prompt": (most.input or 0) / MILLION, "completion": (most.output or 0) / MILLION}
        lower = {kind: min(usd, float(own.get(kind, usd))) for kind, usd in ours.items()}
        routing["max_price"] = own | lower
    return routing


def _reasoning(provider: Provider, target: Target, tools: bool) -> Json:
    if provider.responses and tools and _TOOLS_OR_REASONING.match(target.model):
        return {"reasoning_effort": "none"}
    if not target.effort:
        return {}
    if provider.hub:
        return {"reasoning": {"effort": target.effort}}
    if provider.name == "deepseek" and target.effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"reasoning_effort": target.effort}


def _acceptable(provider: Provider, message: Json) -> Json:
    """A history may outlive its binding, and a provider refuses another's reasoning."""
    if "reasoning_details" in message:
        message = dict(message)
        details = message.pop("reasoning_details") or []
        if own := [each for each in details if str(each.get("type")).startswith("reasoning.")]:
            message["reasoning_details"] = own
    if refused := provider.refused_fields:
        message = {field: value for field, value in message.items() if field not in refused}
        if "extra_content" in refused and (calls := message.get("tool_calls")):
            message["tool_calls"] = [
                {field: value for field, value in call.items() if field not in refused}
                for call in calls
            ]
    if provider.mend_call and message.get("tool_calls"):
        return provider.mend_call(message)
    return message


class ChatReader(Reader):
    def __init__(self, provider: Provider, target: Target) -> None:
        super().__init__(provider, target)
        self._renumbered: dict[int, int] = {}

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
                continue
            data = line[5:].strip()
            if data == b"[DONE]":
                self.complete = self.ended = True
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
        if len(delta) > bool(content):
            self._read_the_rest(delta)
        if reason := choice.get("finish_reason"):
            if reason in _FAILURES:
                raise refusal(self.provider.name, None, choice.get("error") or reason)
            known = (name for name, words in _FINISH_REASONS.items() if words.match(reason))
            self.finish_reason = next(known, "stop")
            if self.finish_reason == "content_filter" and not self.refusal:
                own_word = choice.get("native_finish_reason") or reason
                self.add_refusal(f"Its provider stopped the reply ({own_word}).")
            # Some servers close without `[DONE]`; a finish reason says that nothing is missing.
            self.complete = True

    def _read_the_rest(self, delta: Json) -> None:
        if reasoning := delta.get("reasoning") or delta.get("reasoning_content"):
            self.reasoning.append(str(reasoning))
        for detail in delta.get("reasoning_details") or ():
            self._add_piece(detail)
        for call in delta.get("tool_calls") or ():
            self._add_fragment(call)
        self.add_refusal(delta.get("refusal"))
        for field in filter(is_opaque, delta.keys() - _READ_BY_NAME):
            if isinstance(value := delta[field], str):
                self.opaque.setdefault(field, StringIO()).write(value)
            elif value is not None:
                self.opaque[field] = merged(self.opaque.get(field), value)

    def _add_fragment(self, call: Json) -> None:
        index, function = call.get("index"), call.get("function") or {}
        if index is None:  # Unnumbered: a name opens a call, and a fragment continues the last.
            number = len(self.tool_calls) - (0 if function.get("name") else 1)
        else:
            number = self._renumbered.get(index) or int(index)
            open_id = self.tool_calls.get(number, {}).get("id")
            # Gemini gives every call the index 0.
            if open_id and function.get("name") and (call.get("id") or open_id) != open_id:
                number = self._renumbered[index] = max(self.tool_calls) + 1
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = orjson.dumps(arguments).decode()
        joined = self.add_to_call(number, call.get("id"), function.get("name"), arguments)
        joined["extras"] = merged(joined["extras"], extras_of(call))

    def _add_piece(self, detail: Json) -> None:
        """A reasoning block streams in pieces, and is only taken back whole."""
        self.steps += 1
        last = self.reasoning_details[-1] if self.reasoning_details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        # A signature closes its block, even where the next has the same index.
        if field and same and not (last.get("signature") and detail.get(field)):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            self.reasoning_details.append(dict(detail))

    def _read_envelope(self, body: Json) -> None:
        read_usage(self.provider, body, self.usage)
        if body.get("error") or "error" in (body.get("object"), body.get("type")):
            raise refusal(self.provider.name, None, body)


reader = ChatReader


def _text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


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
