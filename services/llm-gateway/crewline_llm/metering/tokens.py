"""Counting tokens: a quick bound before a call, and a tokenizer when the provider gave no count."""

import string
from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson

from crewline_llm.providers import Json

IMAGE_TOKENS = 6_000
TOOL_PREAMBLE_TOKENS = 600
"""Providers add instructions of their own to a request that has tools."""
SLACK_TOKENS = 1_024
TEMPLATE_TOKENS = 64
_PIECE_CHARS = 20_000  # The tokenizer refuses long texts.

_CLASSES = bytes.maketrans((string.ascii_lowercase + string.digits).encode(), b"a" * 26 + b"0" * 10)


def text_bound(text: bytes) -> int:
    """More tokens than a tokenizer makes of the text, at a hundredth of the cost of asking one.

    No token is shorter than a byte, and only runs of lower-case letters or of spaces can be
    trusted to make longer ones. Prose and code come out at about twice their real count.
    """
    classes = text.translate(_CLASSES)
    letters, spaces = classes.count(b"a"), classes.count(b" ")
    words = classes.count(b" a")
    # A space joins the word after it, but not the number.
    others = len(text) - letters - spaces + classes.count(b" 0")
    return min(len(text), others + (2 * letters + 3 * words) // 5 + spaces // 8 + SLACK_TOKENS)


def input_bound(request: Json) -> int:
    """A conservative count of a chat request's input."""
    extra = TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if request.get("tools") else 0)
    messages = []
    for message in request["messages"]:
        if isinstance(parts := message.get("content"), list):
            texts = [part for part in parts if part["type"] != "image_url"]
            extra += IMAGE_TOKENS * (len(parts) - len(texts))
            message = {**message, "content": texts}
        messages.append(message)
    return text_bound(orjson.dumps({**request, "messages": messages})) + extra


def prompt_text(request: Json) -> str:
    return "\n".join(_texts(request))


def _texts(request: Json) -> Iterator[str]:
    for message in request["messages"]:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        yield f"{message['role']}: {content}"
        for call in message.get("tool_calls") or ():
            yield call["function"]["name"] + call["function"]["arguments"]
    if tools := request.get("tools"):
        yield orjson.dumps(tools).decode()


def count_tokens(text: str) -> int:
    """Slow, and the first call loads a vocabulary: keep it off the event loop."""
    pieces = (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))
    return sum(len(_tokenizer().encode_ordinary(piece)) for piece in pieces)


@cache
def _tokenizer() -> Any:
    import bpe_openai

    return bpe_openai.get_encoding("o200k_base")
