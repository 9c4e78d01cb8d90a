"""A map of a repository that fits the start of a prompt, however large the repository is."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

CHARACTERS = 6000
_FILES_IN_A_FOLDER = 40
_FOLDERS_IN_A_FOLDER = 60
_NAMES_IN_A_FILE = 8

_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|swift)$")
_TEST = re.compile(r"(^|/)(test_|conftest)|[._](test|spec)\.")
_DEFINITION = re.compile(
    r"^(?:(?:export|default|async|pub|public|abstract|final) ){0,4}"
    r"(?:def|class|function|func|fn|interface|struct|enum|trait|type|module|(?<=export )const)"
    r" ([A-Za-z]\w{0,60})",
    re.MULTILINE,
)


def outline(paths: Iterable[str], text_of: Callable[[str], str]) -> str:
    """A line for each folder, from the top down while there is room, then what files define."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    children: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in sorted(paths):
        *parts, name = path.split("/", 50)
        folder = ""
        for part in parts:
            children[folder][part] += 1
            folder += f"{part}/"
        files[folder].append(name)
    if not files:
        return "The repository is empty."
    opened: list[str] = []
    defined: dict[str, str] = {}

    def line(folder: str) -> str:
        names = [name + defined.get(folder + name, "") for name in files[folder]]
        closed = [
            f"{name}/ ({count} files)"
            for name, count in children[folder].items()
            if f"{folder}{name}/" not in opened
        ]
        entries = [*_first(names, _FILES_IN_A_FOLDER), *_first(closed, _FOLDERS_IN_A_FOLDER)]
        return f"{folder or './'}: {', '.join(entries)}" if entries else ""

    room, waiting = CHARACTERS, [""]
    for folder in waiting:
        if (cost := len(line(folder)) + 1) <= room or not folder:
            room -= cost
            opened.append(folder)
            inside = list(children[folder])[:_FOLDERS_IN_A_FOLDER]
            waiting += [f"{folder}{name}/" for name in inside]
    for path in (folder + name for folder in opened for name in files[folder][:_FILES_IN_A_FOLDER]):
        if room > 0 and _SOURCE.search(path) and not _TEST.search(path):
            names = list(dict.fromkeys(_DEFINITION.findall(text_of(path))))
            defined[path] = f" [{', '.join(_first(names, _NAMES_IN_A_FILE))}]" if names else ""
            room -= len(defined[path])
    return "\n".join(filter(None, map(line, sorted(opened))))


def _first(names: list[str], most: int) -> list[str]:
    return [*names[:most], f"and {len(names) - most} more"] if len(names) > most else names
