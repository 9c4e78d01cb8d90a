"""Every id, path and ref passes through here before it reaches git or the disk."""

import re
from pathlib import Path

from crewline_common.errors import invalid

MAX_PATH_CHARS = 4096
MAX_REF_BYTES = 240

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_COMMIT = re.compile(r"[0-9a-f]{40}")
# What `git check-ref-format` refuses, and a leading dash, which would read as an option.
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|^[-./]|[./]$|^@?$")


def repository_directory(root: Path, project_id: str) -> Path:
    if not _ID.fullmatch(project_id):
        raise invalid(f"{project_id[:80]!r} is not a project id.")
    return root / f"{project_id}.git"


def contained_path(path: str) -> str:
    """The path in its normal form, relative to the repository's root, which is ''."""
    if len(path) > MAX_PATH_CHARS:
        raise invalid(f"A path has {MAX_PATH_CHARS} characters at most.")
    outside = invalid(
        f"{path!r} is not inside the repository. Give a path from its root, such as src/app.py.",
    )
    if "\0" in path or path.startswith("/"):
        raise outside
    parts: list[str] = []
    for part in path.split("/"):
        if part == "..":
            if not parts:
                raise outside
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)


def checked_ref(ref: str) -> str:
    if len(ref.encode()) > MAX_REF_BYTES or _BAD_REF.search(ref):
        raise invalid(f"{ref[:80]!r} is not the name of a branch, tag or commit.")
    return ref


def is_commit(text: str) -> bool:
    return bool(_COMMIT.fullmatch(text))


def checked_commit(commit: str) -> str:
    if not is_commit(commit):
        raise invalid(f"{commit[:80]!r} is not a commit id of 40 hex digits.")
    return commit


def branch_ref(branch: str) -> str:
    return f"refs/heads/{checked_ref(branch)}"


def private_ref(name: str) -> str:
    """A ref that keeps a commit without being a branch, so no forge ever sees it."""
    return f"refs/private/{checked_ref(name)}"
