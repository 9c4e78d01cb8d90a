"""A chat request in the shape of OpenAI's Responses API, which is asked to store nothing."""

import re

from crewline_llm.providers.profiles import reasoning_of
from crewline_llm.providers.request import parts_of, require_carried, uncarried
from crewline_llm.providers.state import in_order
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, Target, section

LEAST_OUTPUT_LIMIT = 16
"""OpenAI refuses a lower one."""

_ONLY_HERE = re.compile(r"-pro\b|codex|deep-research")
_SAME = (
    *("stream", "temperature", "top_p", "parallel_tool_calls", "metadata", "user", "store"),
    *("service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
    *("prompt_cache_options", "moderation"),
)
_CARRIED = {*_SAME, "tools", "tool_choice", "response_format", "verbosity", "reasoning_effort"}


def is_needed(target: Target, request: Json) -> bool:
    """Chat completions forget reasoning between tool calls, and refuse newer models both at once.

    Other calls stay there, where more of a request's fields have a place.
    """
    if _ONLY_HERE.search(target.model):
        return True
    profile = reasoning_of(target.provider, target.model)
    thinks = profile and profile.thinks
    return bool(thinks and request.get("tools")) and not uncarried(request, _CARRIED)


def chat_body(provider: Provider, target: Target, request: Json, limit: int | None) -> Json:
    require_carried(request, _CARRIED, "OpenAI's Responses API")
    effort = request.get("reasoning_effort") or target.effort
    body = {
        "model": target.model,
        **{field: request.get(field) for field in _SAME},
        "store": bool(request.get("store")),
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": limit and max(limit, LEAST_OUTPUT_LIMIT),
        "reasoning": {"effort": effort} if effort else None,
        "tools": [_tool(tool["function"]) for tool in request.get("tools") or ()] or None,
        "tool_choice": _tool_choice(request.get("tool_choice")),
        "text": _text(request) or None,
        "input": [item for message in request["messages"] for item in _items(message)],
    }
    return {field: value for field, value in body.items() if value is not None}


def _items(message: Json) -> list[Json]:
    if message["role"] == "assistant":
        return _own_items(message)
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = [_part(part) for part in parts_of(message) if part["type"] != "refusal"]
    if message["role"] == "tool":
        answers = {"type": "function_call_output", "call_id": message["tool_call_id"]}
        return [{**answers, "output": content}]
    return [{"type": "message", "role": message["role"], "content": content}]


def _own_items(message: Json) -> list[Json]:
    items = []
    for part, said, noted in in_order(message, ("reasoning",)):
        known = {field: noted[field] for field in ("id", "phase") if noted.get(field)}
        if part == "thought":
            items.append(said)
        elif part == "call":
            function = {field: said["function"][field] for field in ("name", "arguments")}
            items.append({"type": "function_call", **known, "call_id": said["id"], **function})
        elif "id" in known:
            content = [{"type": "output_text", "text": said, "annotations": []}]
            written = {"role": "assistant", "status": "completed", "content": content}
            items.append({"type": "message", **known, **written})
        elif said:
            items.append({"type": "message", **known, "role": "assistant", "content": said})
    # Reasoning that led to nothing, as in a reply that was cut, is refused.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    image = part["image_url"]
    return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}


def _tool(function: Json) -> Json:
    # Here a tool is strict unless it says otherwise, which would make every argument required.
    defaults = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    return {"type": "function", **defaults, **{k: v for k, v in function.items() if v is not None}}


def _tool_choice(asked: object) -> object:
    if name := section(asked, "function").get("name"):
        return {"type": "function", "name": name}
    if allowed := section(asked, "allowed_tools"):
        tools = [_tool_choice(tool) for tool in allowed["tools"]]
        return {"type": "allowed_tools", "mode": allowed["mode"], "tools": tools}
    return asked


def _text(request: Json) -> Json:
    text = {"verbosity": request["verbosity"]} if request.get("verbosity") else {}
    if asked := section(request, "response_format"):
        text["format"] = {"type": asked.get("type"), **section(asked, "json_schema")}
    return text
