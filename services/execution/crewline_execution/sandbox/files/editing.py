"""Changes files for a model, leaving every byte that it didn't ask to change."""

import re
import stat
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches
from itertools import islice

from ..errors import FileToolError
from .paths import Place
from .reading import BOM, legible, lines_of, numbered, store

_MATCHES_SHOWN = 5
_LINES_SHOWN = 30
_CONTEXT_LINES = 2
_LINES_COMPARED = 20_000


def write(place: Place, content: str) -> str:
    """A file that is replaced keeps its mode, its line ending and its byte order mark."""
    existed = place.exists()
    if existed and not stat.S_ISREG(place.stat().st_mode):
        raise FileToolError(f"{place.name} is a folder or a special file, so it can't be written.")
    if existed:
        with place.open("rb") as file:
            start = file.read(64 * 1024)
        if 0 < start.count(b"\r\n") == start.count(b"\n") and "\r" not in content:
            content = content.replace("\n", "\r\n")
        if start.startswith(BOM.encode()):
            content = BOM + content.removeprefix(BOM)
    store(place, content, errors="replace")
    count = len(lines_of(content))
    return (
        f"{'Replaced' if existed else 'Created'} {place.name} ({count} line{'s' * (count != 1)})."
    )


def edit(name: str, raw: str, old: str, new: str) -> tuple[str, str]:
    """The file's new text, and the answer for the model."""
    text, old, new = legible(raw), legible(old), legible(new)
    if not old and text:
        raise FileToolError("`old` is empty. Quote the text to replace, or use write_file.")
    if old == new:
        raise FileToolError("`old` and `new` are the same, so there is nothing to change.")
    starts = list(islice(_occurrences(text, old), _MATCHES_SHOWN + 1))
    if not starts:
        raise FileToolError(_no_match(name, text, old, new))
    if len(starts) > 1:
        raise FileToolError(_many_matches(name, text, old, starts))

    # Only what differs is rewritten, so the context that was quoted keeps its own bytes.
    before = _shared_start(old, new)
    after = _shared_start(old[before:][::-1], new[before:][::-1])
    start = _raw_offset(raw, starts[0] + before)
    end = _raw_offset(raw, starts[0] + len(old) - after)
    inserted = new[before : len(new) - after]
    if "\N{REPLACEMENT CHARACTER}" in inserted and re.search("[\udc80-\udcff]", raw[start:end]):
        raise FileToolError(
            f"{name} has bytes that aren't UTF-8, shown as \N{REPLACEMENT CHARACTER}, which "
            "this edit would lose. Edit the text on each side of them separately."
        )
    edited = raw[:start] + inserted.replace("\n", _line_ending(raw, start)) + raw[end:]
    first = _line_at(text, starts[0] + before)
    excerpt = _excerpt(legible(edited), first, inserted.count("\n") + 1)
    return edited, f"Edited {name}. It now reads:\n{excerpt}"


def edit_every(name: str, raw: str, old: str, new: str) -> tuple[str, str]:
    """As `edit`, for each place where `old` is."""
    old, new = legible(old), legible(new)
    pieces = map(re.escape, old.split("\n"))
    places = re.compile(r"\r?\n".join(pieces))
    if not old or old == new or not places.search(raw):
        return edit(name, raw, old, new)
    edited, count = places.subn(lambda at: new.replace("\n", _line_ending(raw, at.start())), raw)
    return edited, f"Edited {name} in {count} place{'s' * (count != 1)}."


def _occurrences(text: str, old: str) -> Iterator[int]:
    """Overlapping ones too, since they are just as ambiguous."""
    position = -1
    while (position := text.find(old, position + 1)) >= 0:
        yield position


def _shared_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _raw_offset(raw: str, offset: int) -> int:
    for ending in re.finditer("\r\n", raw):
        if ending.start() >= offset:
            break
        offset += 1
    return offset


def _line_ending(raw: str, offset: int) -> str:
    nearest = position if (position := raw.find("\n", offset)) >= 0 else raw.rfind("\n")
    return "\r\n" if nearest > 0 and raw[nearest - 1] == "\r" else "\n"


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _excerpt(text: str, first: int, count: int) -> str:
    last = first + min(count, _LINES_SHOWN) - 1
    return numbered(lines_of(text.removeprefix(BOM)), first - _CONTEXT_LINES, last + _CONTEXT_LINES)


def _many_matches(name: str, text: str, old: str, starts: list[int]) -> str:
    lines = dict.fromkeys(_line_at(text, start) for start in starts[:_MATCHES_SHOWN])
    size = min(len(lines_of(old)), 5)
    return (
        f"`old` matches {max(text.count(old), len(starts))} places in {name}, so nothing was "
        "changed. Quote enough of the lines around one to make it the only match, or set "
        "replace_all.\n\n"
    ) + "\n\n".join(f"At line {line}:\n{_excerpt(text, line, size)}" for line in lines)


def _no_match(name: str, text: str, old: str, new: str) -> str:
    message = f"`old` isn't in {name}, so nothing was changed."
    quoted = lines_of(old)
    if all(re.match(r" *\d+\t", line) for line in quoted):
        message += " Leave out the line numbers: they aren't part of the file."
        quoted = [line.partition("\t")[2] for line in quoted]
    elif "".join(old.split()) in "".join(text.split()):
        message += " It differs only in spaces, tabs or line breaks, which must match too."
    elif len(new.strip()) > 10 and new in text:
        message += f" `new` is there already, at line {_line_at(text, text.index(new))}."
    nearest = _nearest(lines_of(text), quoted)
    if not nearest:
        return f"{message} Nothing like it is there either: read the file again."
    return message + "".join(
        f"\n\nThe nearest text, at line {line}:\n{_excerpt(text, line, len(quoted))}"
        for line in nearest
    )


def _nearest(lines: list[str], quoted: list[str]) -> list[int]:
    """The first lines of the passages most like the quoted one. Each similar line casts a vote."""

    def squeezed(line: str) -> str:
        return "".join(line.split())[:200]

    places: dict[str, list[int]] = {}
    for number, line in enumerate(lines, 1):
        places.setdefault(squeezed(line), []).append(number)
    wanted = [(index, key) for index, key in enumerate(map(squeezed, quoted[:200])) if key]
    alike = [(index, key, 1.0) for index, key in wanted if key in places]
    if wanted and not any(len(places[key]) == 1 for _, key, _ in alike):
        index, longest = max(wanted, key=lambda each: len(each[1]))
        close = get_close_matches(longest, list(places)[:_LINES_COMPARED], n=3, cutoff=0.6)
        alike += [(index, key, SequenceMatcher(a=longest, b=key).ratio()) for key in close]
        alike += [(index, key, 0.9) for key in places if longest in key and key not in close]
    votes: Counter[int] = Counter()
    for index, key, likeness in alike:
        for number in places[key][:100]:
            votes[max(number - index, 1)] += round(1000 * likeness / len(places[key]))
    best = votes.most_common(3)
    return sorted(line for line, count in best if count >= 0.9 * best[0][1])
