"""OpenAI's wire format, with OpenRouter's additions: prices, the cost and the upstream."""

import secrets
import time
from collections.abc import Iterator
from decimal import Decimal

import orjson

from crewline_standin.catalog import Model
from crewline_standin.replies import Call, Fault, Json, Reply, Usage, pieces, words
from crewline_standin.request import RefusedError, Request

STREAM_TYPE = "text/event-stream"


def read(request: Request) -> None:
    body = request.body
    request.messages = body["messages"]
    request.tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    request.stream = bool(body.get("stream"))
    request.output_limit = body.get("max_completion_tokens") or body.get("max_tokens")
    if "stream_options" in body and not request.stream:
        raise RefusedError("`stream_options` is only allowed when `stream` is true.")


def whole(request: Request, reply: Reply, usage: Usage | None) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning"] = reply.reasoning
    if reply.refusal:
        message["refusal"] = reply.refusal
    if reply.calls:
        message["tool_calls"] = [_call(call, call.arguments) for call in reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    completion = _envelope("chat.completion", request, reply) | {"choices": [choice]}
    return completion | {"usage": _usage(usage)} if usage else completion


def frames(request: Request, reply: Reply, usage: Usage | None) -> Iterator[bytes]:
    envelope = _envelope("chat.completion.chunk", request, reply)

    def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return frame(envelope | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"reasoning": word}) for word in words(reply.reasoning))
    yield from (chunk({"content": word}) for word in words(reply.text))
    yield from (chunk({"refusal": word}) for word in words(reply.refusal))
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index, **_call(call, "")}]})
        for piece in pieces(call.arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish_reason(reply))
    if usage:
        yield frame(envelope | {"choices": [], "usage": _usage(usage)})
    yield b"data: [DONE]\n\n"


def frame(data: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(data)


def error(fault: Fault) -> Json:
    kind = "server_error" if (fault.status or 500) >= 500 else "invalid_request_error"
    return {"error": {"message": fault.message, "type": kind, "code": fault.code or fault.status}}


def listing(models: list[Model], query: dict[str, str]) -> Json:
    return {"object": "list", "data": [_listed(model) for model in models]}


def embeddings(request: Request, vectors: list[list[float]], tokens: int) -> Json:
    return {
        "object": "list",
        "model": request.body["model"],
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _envelope(kind: str, request: Request, reply: Reply) -> Json:
    envelope = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": kind,
        "created": int(time.time()),
        "model": request.body["model"],
    }
    return envelope | {"provider": reply.upstream} if reply.upstream else envelope


def _call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "tool_calls" if reply.calls else "stop"


def _usage(usage: Usage) -> Json:
    cache = _stated(cached_tokens=usage.cached, cache_write_tokens=usage.cache_write)
    return usage.verbatim or {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": cache or None,
        "completion_tokens_details": _stated(reasoning_tokens=usage.reasoning) or None,
        **_stated(cost=usage.cost),
    }


def _listed(model: Model) -> Json:
    prices = _stated(
        prompt=model.input_price,
        completion=model.output_price,
        input_cache_read=model.cache_read_price,
    )
    return {
        "id": model.name,
        "object": "model",
        "created": 0,
        "owned_by": "standin",
        "context_length": model.context,
        "pricing": {kind: f"{Decimal(str(usd)) / 10**6:f}" for kind, usd in prices.items()},
        "supported_parameters": ["max_tokens", *["tools"] * model.tools],
        "architecture": {
            "input_modalities": ["text", *["image"] * model.vision],
            "output_modalities": ["embeddings" if model.embeddings else "text"],
        },
    }


def _stated(**values: float | None) -> Json:
    return {name: value for name, value in values.items() if value is not None}
