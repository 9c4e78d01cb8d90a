"""Where a path leads, as seen from inside the sandbox."""

import re
from fnmatch import fnmatchcase
from posixpath import join, normpath, relpath

WORKTREE = "/workspace"
TEMPORARY = "/tmp"
DEVICES = {"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"}

# What may stand before a path in one word: `--out=`, `NAME=`, `-I`, `@`, `file://`.
# The slash of `-F/` and `-d/` is a separator.
_LEAD = re.compile(r"(?:[\w.-]+=)*(?:-[Fd]/$|-[IL]|-[A-Za-z]+|@|file://)?")


def resolve(folder: str, path: str) -> str:
    return normpath(path if path.startswith("~") else join(folder, path))


def is_inside(resolved: str) -> bool:
    return resolved in DEVICES or f"{resolved}/".startswith((f"{WORKTREE}/", f"{TEMPORARY}/"))


def in_worktree(path: str) -> str | None:
    """The path from the worktree's root, or None if it leads elsewhere."""
    resolved = resolve(WORKTREE, path)
    return relpath(resolved, WORKTREE) if f"{resolved}/".startswith(f"{WORKTREE}/") else None


def named_by(argument: str) -> set[str]:
    """The paths that an argument may be: all of it, or what follows an option's name."""
    return {argument, _LEAD.sub("", argument, count=1)}


def widest(pattern: str) -> str:
    """A glob, with each segment that can match `..` read as that."""
    return "/".join(
        ".." if segment.startswith(".") and _may_match_parent(segment) else segment
        for segment in pattern.split("/")
    )


def _may_match_parent(segment: str) -> bool:
    # The shell's bracket expressions say more than fnmatch's, so any may match.
    return "[" in segment or fnmatchcase("..", segment[:20])
