"""Shows files and folders to a model, a page at a time."""

import mimetypes
import re
import stat
import time
from collections.abc import Sequence

from ..errors import FileToolError
from .paths import Place

MAX_FILE_BYTES = 16 * 1024 * 1024
PAGE_LINES = 1000
PAGE_CHARACTERS = 40_000
LINE_CHARACTERS = 2000
BOM = "\N{BYTE ORDER MARK}"


def load(place: Place) -> str:
    """The file's text, from which `store` gives back the same bytes."""
    status = place.stat()
    if not stat.S_ISREG(status.st_mode):
        raise FileToolError(f"{place.name} is a folder or a special file, not a text file.")
    with place.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1) or b""
    if b"\0" in content[:8192]:
        kind = mimetypes.guess_type(place.name)[0] or "of no known type"
        raise FileToolError(
            f"{place.name} is binary or isn't UTF-8 ({status.st_size:,} bytes, {kind}). In the "
            "terminal, `od -c FILE | head` shows its start, and `iconv -f UTF-16 FILE` reads "
            "UTF-16."
        )
    if len(content) > MAX_FILE_BYTES:
        raise FileToolError(
            f"{place.name} has {status.st_size:,} bytes, and the file tools stop at "
            f"{MAX_FILE_BYTES >> 20} MB. Use `search`, or `head`, `tail` and `sed` in the terminal."
        )
    return content.decode(errors="surrogateescape")


def store(place: Place, text: str, errors: str = "surrogateescape") -> None:
    content = text.encode(errors=errors)
    # Python would take an edit of the same size, in the same second, for no edit.
    if place.name.endswith(".py") and place.exists() and place.stat().st_size == len(content):
        time.sleep(min(max(int(place.stat().st_mtime) + 1.02 - time.time(), 0), 1.02))
    with place.open("wb") as file:
        file.write(content)


def legible(text: str) -> str:
    """What a model sees and quotes: one line ending, and a stand-in for each undecodable byte."""
    return re.sub("[\0\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def numbered(lines: Sequence[str], first: int, last: int) -> str:
    first, last = max(first, 1), min(last, len(lines))
    return "\n".join(f"{n}\t{shortened(lines[n - 1])}" for n in range(first, last + 1))


def shortened(line: str, limit: int = LINE_CHARACTERS) -> str:
    extra = len(line) - limit
    return f"{line[:limit]} [and {extra:,} more characters]" if extra > 0 else line


def read(place: Place, offset: int | None, limit: int | None) -> str:
    """`offset` is the first line's number, or counts from the end if it is negative."""
    if stat.S_ISDIR(place.stat().st_mode):
        names = (name for name in place.entries() if name.rstrip("/") != ".git")
        lines, what = sorted(map(legible, names)), "folder"
    else:
        lines, what = lines_of(legible(load(place)).removeprefix(BOM)), "file"
    if not lines:
        return f"[{place.name} is an empty {what}.]"
    first = max(len(lines) + offset + 1 if offset and offset < 0 else offset or 1, 1)
    if first > len(lines):
        raise FileToolError(f"{place.name} ends at line {len(lines)}, before the offset {first}.")
    last, room = first - 1, PAGE_CHARACTERS
    for line in lines[first - 1 : first - 1 + (limit if limit and limit > 0 else PAGE_LINES)]:
        if (room := room - min(len(line), LINE_CHARACTERS) - 8) < 0:
            break
        last += 1
    page = numbered(lines, first, last)
    if what == "folder":
        page = f"[{place.name} is a folder.]\n" + "\n".join(lines[first - 1 : last])
    if last < len(lines):
        page += f"\n[Lines {first}-{last} of {len(lines)}. Read on with offset={last + 1}.]"
    return page
