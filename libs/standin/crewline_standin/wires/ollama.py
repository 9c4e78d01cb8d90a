"""Ollama's native API."""

from collections.abc import Iterator

import orjson

from crewline_standin.catalog import Model
from crewline_standin.replies import Call, Fault, Json, Reply, Usage, words
from crewline_standin.request import RefusedError, Request

STREAM_TYPE = "application/x-ndjson"


def read(request: Request) -> None:
    body = request.body
    request.messages = [_read_message(message) for message in body["messages"]]
    request.tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    request.stream = body.get("stream", True)
    request.output_limit = body.get("options", {}).get("num_predict")


def _read_message(message: Json) -> Json:
    calls = message.get("tool_calls", [])
    if not isinstance(message.get("content", ""), str):
        raise RefusedError("json: cannot unmarshal array into content of type string")
    if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
        raise RefusedError("json: cannot unmarshal string into arguments of type object")
    return message | {"tool_calls": [_read_call(call) for call in calls]}


def _read_call(call: Json) -> Json:
    arguments = orjson.dumps(call["function"]["arguments"]).decode()
    return call | {"function": call["function"] | {"arguments": arguments}}


def whole(request: Request, reply: Reply, usage: Usage | None) -> Json:
    calls = [_call(call) for call in reply.calls]
    line = _line(request, content=reply.text, thinking=reply.reasoning, tool_calls=calls)
    return line | _ending(reply, usage)


def frames(request: Request, reply: Reply, usage: Usage | None) -> Iterator[bytes]:
    yield from (frame(_line(request, thinking=word)) for word in words(reply.reasoning))
    yield from (frame(_line(request, content=word)) for word in words(reply.text))
    yield from (frame(_line(request, tool_calls=[_call(call)])) for call in reply.calls)
    yield frame(_line(request) | _ending(reply, usage))


def frame(data: Json) -> bytes:
    return orjson.dumps(data) + b"\n"


def error(fault: Fault) -> Json:
    return {"error": fault.message}


def listing(models: list[Model], query: dict[str, str]) -> Json:
    return {"models": [{"name": model.name, "model": model.name} for model in models]}


def description(model: Model) -> Json:
    kind = "embedding" if model.embeddings else "completion"
    return {
        "capabilities": [kind, *["tools"] * model.tools, *["vision"] * model.vision],
        "model_info": {"general.architecture": "llama", "llama.context_length": model.context},
    }


def embeddings(request: Request, vectors: list[list[float]], tokens: int) -> Json:
    return {"model": request.body["model"], "embeddings": vectors, "prompt_eval_count": tokens}


def _line(request: Request, **said: object) -> Json:
    message = {"role": "assistant", "content": ""} | {k: v for k, v in said.items() if v}
    return {"model": request.body["model"], "message": message, "done": False}


def _call(call: Call) -> Json:
    return {"function": {"name": call.name, "arguments": orjson.Fragment(call.arguments)}}


def _ending(reply: Reply, usage: Usage | None) -> Json:
    counts = {"prompt_eval_count": usage.input, "eval_count": usage.output} if usage else {}
    ending = {"done": True, "done_reason": "length" if reply.truncated else "stop"}
    return ending | {name: count for name, count in counts.items() if count}
