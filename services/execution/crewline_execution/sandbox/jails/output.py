"""A command's output: both ends of it, in bounded memory."""

import re

COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Capture:
    """Keeps the first and last `keep` bytes of a stream, and counts them all."""

    def __init__(self, keep: int) -> None:
        self.raw_bytes = 0
        self._keep = keep
        self._head = bytearray()
        self._tail = bytearray()

    def feed(self, chunk: bytes) -> None:
        self.raw_bytes += len(chunk)
        self._head += chunk[: self._keep - len(self._head)]
        self._tail += chunk
        del self._tail[: -self._keep]

    def last_line(self) -> str:
        lines = COLOUR.sub("", as_text(self._tail[-2000:])).strip().splitlines()
        return lines[-1].strip() if lines else ""

    def text(self, limit: int) -> str:
        """Whole if it fits `limit`. The end gets the larger share, as failures come last."""
        limit = min(limit or self._keep, self._keep)
        if self.raw_bytes <= limit:
            return as_text(self._head)
        end, start = limit // 4, len(self._tail) - (limit - limit // 4)
        while end > max(limit // 4 - 3, 0) and _continues_a_character(self._head[end]):
            end -= 1
        for _ in range(3):
            start += start < len(self._tail) and _continues_a_character(self._tail[start])
        shown = end + len(self._tail) - start
        return (
            f"{as_text(self._head[:end])}\n"
            f"[The output has {self.raw_bytes} bytes and is cut here to {shown}. Narrow the "
            "command with grep, head or tail.]\n"
            f"{as_text(self._tail[start:])}"
        )


def as_text(data: bytes | bytearray) -> str:
    """Text that PostgreSQL and protobuf accept, whatever the bytes."""
    return data.decode(errors="replace").replace("\0", "\N{SYMBOL FOR NULL}")


def _continues_a_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80
