"""What a model is shown of its transcript. Between compactions it only grows, so caches hit."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from crewline.llm.v1.chat_pb2 import (
    MESSAGE_ROLE_ASSISTANT,
    MESSAGE_ROLE_TOOL,
    MESSAGE_ROLE_USER,
    Message,
    ToolCall,
)

# Few enough for code and for Chinese.
BYTES_PER_TOKEN = 3
HIDDEN = "[This output is hidden to save room. Call the tool again if you need it.]"
# Of the room there is: history is compacted at the first share, down to the second or less.
FULL, ROOMY = 0.85, 0.6
RECENT = 0.25


@dataclass
class Line:
    """A stored message."""

    message: Message
    pinned: bool = False

    @cached_property
    def valid(self) -> Message:
        """As any provider takes it back: some parse the calls, and some refuse an empty reply."""
        if self.message.role != MESSAGE_ROLE_ASSISTANT:
            return self.message
        message = Message()
        message.CopyFrom(self.message)
        for call in message.tool_calls:
            call.name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
            call.arguments = call.arguments if is_json_object(call.arguments) else "{}"
        if not message.tool_calls and not message.content.strip():
            message.content = "(no reply)"
        return message


class Compaction(BaseModel):
    """Positions in the transcript before which it has been made smaller."""

    made_at: int = 0
    hidden_before: int = 0
    summarised_before: int = 0
    summary: str = ""


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def unanswered(lines: Sequence[Line]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet. Results come in the calls' order."""
    for answered, line in enumerate(reversed(lines)):
        if line.message.role != MESSAGE_ROLE_TOOL:
            return list(line.message.tool_calls)[answered:]
    return []


def view(lines: Sequence[Line], compaction: Compaction) -> list[Message]:
    cut = compaction.summarised_before
    shown = [line.valid for line in lines[:cut] if line.pinned]
    if cut:
        summary = (
            f"A summary of your work so far, in place of its messages:\n\n{compaction.summary}"
        )
        shown.append(Message(role=MESSAGE_ROLE_USER, content=summary))
    for position, line in enumerate(lines[cut:], cut):
        message = _hidden(line.valid) if position < compaction.hidden_before else line.valid
        shown.append(_unsigned(message) if position < compaction.made_at else message)
    return shown


def tokens(messages: Sequence[Message]) -> int:
    return sum(message.ByteSize() for message in messages) // BYTES_PER_TOKEN


def recent_start(lines: Sequence[Line], room: int) -> int:
    """Where the part that stays whole begins: never between a call and its result."""
    start, size = len(lines), 0
    for position in reversed(range(len(lines))):
        size += tokens([lines[position].message])
        if size > room * RECENT and start < len(lines):
            break
        if lines[position].message.role != MESSAGE_ROLE_TOOL:
            start = position
    return start


def _hidden(message: Message) -> Message:
    if message.role != MESSAGE_ROLE_TOOL or len(message.content) <= 2 * len(HIDDEN):
        return message
    return Message(role=MESSAGE_ROLE_TOOL, tool_call_id=message.tool_call_id, content=HIDDEN)


def _unsigned(message: Message) -> Message:
    """A provider signs its thinking together with the history before it, which has now changed."""
    if not message.provider_state:
        return message
    return Message(role=message.role, content=message.content, tool_calls=message.tool_calls)
