"""An OpenAI-shaped request in Anthropic's shape. What has no counterpart there is left out."""

import re

from crewline_llm.providers.request import (
    SYSTEM_ROLES,
    arguments_of,
    inline_image,
    opening_length,
    parts_of,
    stop_sequences,
)
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, Target, section

DEFAULT_OUTPUT_LIMIT = 8192
"""Anthropic requires one."""
THINKING_BLOCKS = ("thinking", "redacted_thinking")

_TOOL_CHOICES = {"none": "none", "required": "any"}
_EFFORTS = {"none": "low", "minimal": "low"}


def chat_body(provider: Provider, target: Target, request: Json, limit: int | None) -> Json:
    messages = request["messages"]
    opening = opening_length(messages)
    tools = [_tool(tool["function"]) for tool in request.get("tools") or ()]
    # The sampling fields are absent on purpose: Anthropic has taken them out of its API.
    body = {
        "model": target.model,
        "max_tokens": limit or DEFAULT_OUTPUT_LIMIT,
        "stream": request.get("stream"),
        "system": [block for message in messages[:opening] for block in _content(message)],
        "messages": _turns(messages[opening:]),
        "tools": tools,
        "tool_choice": tools and _tool_choice(request),
        "stop_sequences": stop_sequences(request),
        "thinking": request.get("thinking"),
        "output_config": _output_config(request),
    }
    return {field: value for field, value in body.items() if value}


def _turns(messages: list[Json]) -> list[Json]:
    """Two roles take turns, so tool results and later system messages are the user's."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not (blocks := _blocks(message)):
            continue
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks
    return turns


def _blocks(message: Json) -> list[Json]:
    content = _content(message)
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": _call_id(message["tool_call_id"])}
        for block in content:
            if mark := block.pop("cache_control", None):  # It is refused inside a result.
                result["cache_control"] = mark
        return [{**result, "content": content} if content else result]
    if message["role"] in (*SYSTEM_ROLES, "user"):
        return content
    for call in message.get("tool_calls") or ():
        use = {"type": "tool_use", "id": _call_id(call["id"]), "name": call["function"]["name"]}
        content.append({**use, "input": arguments_of(call)})
    for detail in (message.get("reasoning_details") or ()) if content else ():
        if detail.get("type") in THINKING_BLOCKS:
            block = dict(detail)
            place = block.pop("index", 0)
            content.insert(place if isinstance(place, int) else 0, block)
    return content


def _content(message: Json) -> list[Json]:
    blocks = []
    for part in parts_of(message):
        if part["type"] == "image_url":
            block = {"type": "image", "source": _image_source(part["image_url"]["url"])}
        elif part["type"] == "text" and part["text"].strip():  # A blank block is refused.
            block = {"type": "text", "text": part["text"]}
        else:
            continue
        if "cache_control" in part:
            block["cache_control"] = part["cache_control"]
        blocks.append(block)
    return blocks


def _image_source(url: str) -> Json:
    if image := inline_image(url):
        return {"type": "base64", "media_type": image[0], "data": image[1]}
    return {"type": "url", "url": url}


def _call_id(given: str) -> str:
    """Other providers' ids, such as `functions.f:0`, hold characters that Anthropic refuses."""
    return re.sub(r"[^\w-]", "_", given, flags=re.ASCII)


def _tool(function: Json) -> Json:
    described = {key: function[key] for key in ("description", "strict") if function.get(key)}
    schema = {"type": "object", **section(function, "parameters")}
    return {"name": function["name"], **described, "input_schema": schema}


def _tool_choice(request: Json) -> Json | None:
    asked = request.get("tool_choice")
    choice: Json = {"type": _TOOL_CHOICES.get(str(asked), "auto")}
    if name := section(asked, "function").get("name"):
        choice = {"type": "tool", "name": name}
    if request.get("parallel_tool_calls") is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def _output_config(request: Json) -> Json:
    config: Json = {}
    if effort := request.get("reasoning_effort"):
        config["effort"] = _EFFORTS.get(str(effort), effort)
    if schema := section(request.get("response_format"), "json_schema").get("schema"):
        config["format"] = {"type": "json_schema", "schema": schema}
    return config
