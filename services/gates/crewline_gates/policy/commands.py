"""Which permissions a shell command still lacks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from posixpath import basename

from crewline_gates.policy.permissions import Entry
from crewline_gates.policy.usual import READS, USUAL
from crewline_gates.shell import Part, Reading, programs, read


class Allowed:
    """Commands, looked up by their leading words."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_length: dict[int, set[tuple[str, ...]]] = defaultdict(set)
        for entry in entries:
            if entry.kind == "Terminal" and entry.words:
                self._by_length[len(entry.words)].add(entry.words)

    def __contains__(self, part: Part) -> bool:
        lengths = [len(part.words)] if part.risky else self._by_length
        return any(part.words[:length] in self._by_length.get(length, ()) for length in lengths)


_READS = Allowed(READS)


@lru_cache(maxsize=256)
def usual_commands(test_command: str) -> Allowed:
    """The project's own test command is one, since the user gave it."""
    tests = [Entry("Terminal", part.words) for part in read(test_command).parts]
    return Allowed([*USUAL, *tests])


def missing_to_run(reading: Reading, allow: Sequence[Entry], usual: Allowed) -> list[Entry]:
    own = Allowed(allow)
    unknown = [part for part in reading.parts if part not in own and part not in usual]
    writes = [Entry("WriteFile", (path,)) for path in reading.writes]
    return [Entry("Terminal", part.words) for part in unknown] + _uncovered(writes, allow)


def missing_for_network(reading: Reading, allow: Sequence[Entry]) -> list[Entry]:
    """The whole command gets the network, so every part but a mere read needs the permission."""
    parts = [part for part in reading.parts if part not in _READS] or reading.parts
    return _uncovered([Entry("Network", part.words) for part in parts] or [Entry("Network")], allow)


def is_package_install(reading: Reading) -> bool:
    """Installs, and at most the reads and tests that often follow them in one command."""
    others = [part for part in reading.parts if not programs.installs_packages(part.words)]
    return len(others) < len(reading.parts) and all(part in usual_commands("") for part in others)


def possible_catch(reading: Reading, entries: Iterable[Entry]) -> Entry | None:
    """An entry that may catch what is known only once the command runs."""
    patterns = set(reading.unnamed)
    for entry in entries:
        if entry.kind == "WriteFile" and reading.unplaced:
            return entry
        if entry.kind == "Terminal" and entry.words:
            verb = basename(entry.words[0])
            if any(fnmatchcase(verb, pattern) for pattern in patterns):
                return entry
    return None


def _uncovered(needs: list[Entry], allow: Sequence[Entry]) -> list[Entry]:
    return [need for need in dict.fromkeys(needs) if not any(e.covers(need) for e in allow)]
