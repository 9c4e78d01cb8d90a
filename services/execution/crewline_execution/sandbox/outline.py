"""A map of a repository that fits the start of a prompt, however large the repository is."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

CHARACTERS = 6000
_FILES_IN_A_FOLDER = 30
_NAMES_IN_A_FILE = 8

_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|swift)$")
_TEST = re.compile(r"(^|/)test_|[._](test|spec)\.")
_DEFINITION = re.compile(
    r"^(?:(?:export|default|async|pub|public|abstract|final) )*"
    r"(?:def|class|function|func|fn|interface|struct|enum|trait|type|module|(?<=export )const)"
    r" ([A-Za-z]\w*)",
    re.MULTILINE,
)


class _Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.files: list[str] = []
        self.folders: dict[str, _Folder] = {}
        self.total = 0
        self.open = False


def outline(paths: Iterable[str], text_of: Callable[[str], str]) -> str:
    """Opens folders from the top down, then names what files define, while there is room."""
    root = _tree(paths)
    if not root.total:
        return "The repository is empty."
    room, waiting, shown = CHARACTERS, deque([root]), []
    while waiting:
        folder = waiting.popleft()
        indent = 2 * folder.path.count("/")
        files = folder.files[:_FILES_IN_A_FOLDER]
        cost = sum(indent + len(name) + 1 for name in files)
        cost += sum(indent + len(name) + 14 for name in folder.folders)
        if cost <= room or folder is root:
            folder.open, room = True, room - cost
            shown += [folder.path + name for name in files]
            waiting += sorted(folder.folders.values(), key=lambda each: "/." in f"/{each.path}")
    definitions = {}
    for path in shown:
        if room > 0 and _SOURCE.search(path) and not _TEST.search(path):
            names = list(dict.fromkeys(_DEFINITION.findall(text_of(path))))
            more = ", ..." * (len(names) > _NAMES_IN_A_FILE)
            definitions[path] = f": {', '.join(names[:_NAMES_IN_A_FILE])}{more}" if names else ""
            room -= len(definitions[path])
    text = "\n".join(_lines(root, definitions))
    if len(text) > 2 * CHARACTERS:
        return text[:CHARACTERS].rpartition("\n")[0] + f"\n... ({root.total} files in all)"
    return text


def _tree(paths: Iterable[str]) -> _Folder:
    root = _Folder("")
    for path in sorted(paths):
        *folders, name = path.split("/", 50)
        folder = root
        for part in folders:
            folder.total += 1
            if part not in folder.folders:
                folder.folders[part] = _Folder(f"{folder.path}{part}/")
            folder = folder.folders[part]
        folder.total += 1
        folder.files.append(name)
    return root


def _lines(folder: _Folder, definitions: dict[str, str]) -> Iterator[str]:
    indent = "  " * folder.path.count("/")
    for name in folder.files[:_FILES_IN_A_FOLDER]:
        yield indent + name + definitions.get(folder.path + name, "")
    if len(folder.files) > _FILES_IN_A_FOLDER:
        yield f"{indent}... and {len(folder.files) - _FILES_IN_A_FOLDER} more files"
    for name, child in folder.folders.items():
        if child.open:
            yield f"{indent}{name}/"
            yield from _lines(child, definitions)
        else:
            yield f"{indent}{name}/ ({child.total} file{'s' * (child.total > 1)})"
