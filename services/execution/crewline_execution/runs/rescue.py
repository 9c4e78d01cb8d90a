"""Finds a tool call that a model wrote as prose."""

import json
import re
from collections.abc import Collection

from crewline.llm.v1.chat_pb2 import ToolCall

_WRAPPED = re.compile(r"<tool_call>(.*?)</tool_call>|```(?:json)?\n(.*?)```", re.DOTALL)
MAX_CHARACTERS = 200_000


def rescued_call(text: str, tools: Collection[str]) -> ToolCall | None:
    """Only where there is no doubt: one call, to a tool on offer, and nothing said after it."""
    text = text.strip()
    if len(text) > MAX_CHARACTERS or text.count("<tool_call>") > 1:
        return None
    blocks = list(_WRAPPED.finditer(text))
    if len(blocks) == 1 and blocks[0].end() == len(text):
        text = blocks[0][1] or blocks[0][2] or ""
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"name": str(name), "arguments": dict(given)} | {
            "name": str(name),
            "parameters": dict(given),
        } if name in tools:
            return ToolCall(name=name, arguments=json.dumps(given))
    return None
