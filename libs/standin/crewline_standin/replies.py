"""What the stand-in can answer with."""

import re
from dataclasses import dataclass, replace
from typing import Any

import orjson

Json = dict[str, Any]

BYTES_PER_TOKEN = 4
MAX_PIECES = 50


@dataclass(frozen=True)
class Call:
    """A tool call. Its arguments are text, so that they can be broken on purpose."""

    name: str
    arguments: str = "{}"
    id: str = ""


def call(name: str, /, **arguments: Any) -> Call:
    return Call(name, orjson.dumps(arguments).decode())


@dataclass(frozen=True)
class Usage:
    """Cached and written tokens are parts of the input, and reasoning is part of the output."""

    input: int
    output: int
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    cost: float | None = None
    """In USD, as a hub states it."""
    verbatim: Json | None = None
    """In OpenAI's dialect, the `usage` to send instead, as some other server would word it."""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    refusal: str = ""
    usage: Usage | None = None
    """Default: worked out from the sizes of the request and the reply."""
    reports_usage: bool = True
    truncated: bool = False
    """It ran into the output limit."""
    upstream: str | None = None
    """Who served it, as a hub says."""
    pace: float = 0
    """Seconds between the frames of a stream."""

    def within(self, limit: int | None) -> "Reply":
        """The reply as far as an output limit lets it go."""
        if limit is not None and tokens(self.reasoning) >= limit:
            thought = self.reasoning[: limit * BYTES_PER_TOKEN]
            return replace(self, reasoning=thought, text="", calls=(), truncated=True)
        if limit is None or tokens(self.text) <= limit:
            return self
        text = self.text.encode()[: limit * BYTES_PER_TOKEN].decode(errors="ignore")
        return replace(self, text=text, calls=(), truncated=True)


@dataclass(frozen=True)
class Fault:
    """An error in the caller's dialect or, with no status, a dropped connection."""

    status: int | None = None
    message: str = "The stand-in was told to fail."
    code: str | None = None
    retry_after: float | None = None
    after_frames: int | None = None
    """Fail in mid-reply. A stream with no status then just ends, short of its terminal signal."""
    body: bytes | None = None
    """Send exactly this, with the status or with 200."""
    keep_alive: bytes | None = None
    """Send only this, over and over, in place of a reply or of the rest of a stream."""


def tokens(text: str | bytes) -> int:
    return -(-len(text.encode() if isinstance(text, str) else text) // BYTES_PER_TOKEN)


def words(text: str) -> list[str]:
    """Text streams a word to a frame."""
    return re.findall(r"\S+\s*|\s+", text)


def pieces(arguments: str) -> list[str]:
    """Arguments stream in pieces that break anywhere."""
    size = max(8, len(arguments) // MAX_PIECES)
    return [arguments[start : start + size] for start in range(0, len(arguments), size)]
