"""Searches a worktree for a model, skipping what is ignored or binary."""

import stat

from .checkout import Checkout
from .errors import FileToolError, SandboxError
from .output import as_text
from .paths import Place
from .reading import shortened

MATCHES_SHOWN = 100
MAX_PATTERN_LENGTH = 10_000
_LINE_CHARACTERS = 300
_BYTES_READ = 4 * 1024 * 1024

_READINGS = (
    (["-P"], ""),
    (["-F"], "[The pattern finds nothing as a regular expression, so it was taken as text.]\n"),
    (["-P", "-i"], "[Nothing matches exactly. These match if case is ignored.]\n"),
)

# Exit code 1 is no match, and 141 is `head` having had enough. The limit is on CPU seconds.
_GREP = f"""
    ulimit -t 30
    git -c grep.threads=2 grep -I -n -z "$@" | head -c {_BYTES_READ} ||
        [[ $? = 1 || $? = 141 ]]
"""


async def search(checkout: Checkout, pattern: str, place: Place) -> str:
    """The pattern is a Perl regular expression. If that finds nothing, it is read more kindly."""
    if not pattern or len(pattern) > MAX_PATTERN_LENGTH or "\0" in pattern:
        raise FileToolError(f"Give a pattern of 1 to {MAX_PATTERN_LENGTH:,} characters.")
    if not place.in_worktree:
        raise FileToolError("`search` covers the worktree. Use grep in the terminal elsewhere.")
    is_glob = "*" in place.name
    is_file = not is_glob and stat.S_ISREG(place.stat().st_mode)

    async def grep(*options: str) -> bytes:
        # A file that is named is searched even if it is ignored.
        scope = ["--no-exclude-standard"] if is_file else []
        scope.append("--no-index" if checkout.submodule_of(place.name) else "--untracked")
        variables = {"GIT_LITERAL_PATHSPECS": "0" if is_glob else "1", "LC_ALL": "C.UTF-8"}
        arguments = (*options, *scope, "-e", pattern, "--", place.name)
        return await checkout.script("search", _GREP, *arguments, variables=variables)

    for options, note in _READINGS:
        try:
            if found := await grep(*options):
                return note + _report(found)
        except SandboxError:
            if "-F" in options:
                raise
    skipped = " Nor is a submodule, unless the path is in it." if checkout.submodules else ""
    return f"No matches. Ignored and binary files weren't searched.{skipped}"


def _report(found: bytes) -> str:
    rows = (line.split(b"\0", 2) for line in found.split(b"\n"))
    matches = [row for row in rows if len(row) == 3]
    lines = [
        f"{as_text(path)}:{int(number)}:{shortened(as_text(text).rstrip(), _LINE_CHARACTERS)}"
        for path, number, text in matches[:MATCHES_SHOWN]
    ]
    if len(matches) > MATCHES_SHOWN or len(found) == _BYTES_READ:
        total = f"{'over ' * (len(found) == _BYTES_READ)}{len(matches):,}"
        others = list(dict.fromkeys(as_text(path) for path, _, _ in matches[MATCHES_SHOWN:]))
        names = ", ".join(others[:20]) + f" and {len(others) - 20} more" * (len(others) > 20)
        lines.append(
            f"[{len(lines)} of {total} matches. Narrow the pattern or give a path. "
            f"The rest are in {names}.]"
        )
    return "\n".join(lines)
