"""Where a path leads, as seen from inside the sandbox."""

import re
from fnmatch import fnmatchcase
from posixpath import join, normpath, relpath

WORKTREE = "/workspace"
TEMPORARY = "/tmp"
DEVICES = {"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"}

# Every sandbox has these. Only `~` and /dev can be written to.
_SHOWN = re.compile(r"/$|(~|/(usr|etc|s?bin|lib\w*|opt|proc|sys|dev|crewline))(/|$)")
# The machine keeps its people's files and its state in these. The sandbox shows only toolchains.
_WITHHELD = re.compile(r"~[a-z_]|/(home|root|Users|var|run|srv|mnt|media|boot)(/|$)")
_TOOLCHAIN = re.compile(r"/\w+/.+/(bin|lib|lib64|include|versions|toolchains)([/:]|$)")

# What may stand before a path in one word: `--out=`, `NAME=`, `-I`, `@`, `file://`.
# The slash of `-F/` and `-d/` is a separator.
_LEAD = re.compile(r"(?:[\w.-]+=)*(?:-[Fd]/$|-[IL]|-[A-Za-z]+|@|file://)?")


def resolve(folder: str, path: str) -> str:
    return normpath(path if path.startswith("~") else join(folder, path))


def is_inside(resolved: str) -> bool:
    return resolved in DEVICES or f"{resolved}/".startswith((f"{WORKTREE}/", f"{TEMPORARY}/"))


def is_writable(resolved: str) -> bool:
    return is_inside(resolved) or resolved.startswith(("~/", "/dev/"))


def is_withheld(path: str, *, at_root: bool) -> bool:
    """Whether it surely asks for what the sandbox doesn't show. `/items` may be a URL's path."""
    resolved = resolve(WORKTREE, path)
    if " " in path:
        return False
    if path.startswith(("/", "~")):
        return bool(_WITHHELD.match(resolved)) and not _TOOLCHAIN.match(resolved)
    return at_root and not (is_inside(resolved) or _SHOWN.match(resolved))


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
