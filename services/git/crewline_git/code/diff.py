"""What changed between two commits, file by file."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from crewline.git.v1.code_pb2 import FileChange, FileDiff, GetDiffResponse
from crewline_git.code.files import shown_path
from crewline_git.store.runner import Git

MAX_FILES = 3000
MAX_NAME_BYTES = 2**20
MAX_PATCH_BYTES = 512 * 1024
MAX_TOTAL_PATCH_BYTES = 2 * 2**20
# More than is kept, so that one huge file doesn't push out the ones after it.
MAX_READ_BYTES = 16 * 2**20

_CHANGES = {
    "A": FileChange.FILE_CHANGE_ADDED,
    "D": FileChange.FILE_CHANGE_DELETED,
    "R": FileChange.FILE_CHANGE_RENAMED,
}
_NEXT_FILE = re.compile(rb"(?<=\n)(?=diff --git )")


async def diff(git: Git, base: str, head: str, path: str) -> GetDiffResponse:
    compare = ("diff-tree", "-r", "--find-renames", base, head)
    within = ("--", path or ".")
    (names, names_cut), (patch, patch_cut) = await asyncio.gather(
        git.head(MAX_NAME_BYTES, *compare, "--name-status", "-z", *within),
        git.head(MAX_READ_BYTES, *compare, "--patch", *within),
    )
    changed = list(_changed_files(names))
    files, patches = changed[:MAX_FILES], _patches(patch)
    whole = len(patches) - patch_cut
    room = MAX_TOTAL_PATCH_BYTES
    for index, file in enumerate(files):
        text = patches[index] if index < len(patches) else b""
        header, _, hunks = text.partition(b"\n@@")
        file.binary = b"\nBinary files " in header
        file.additions = hunks.count(b"\n+") - hunks.count(b"\n--- /dev/null\n+++ ")
        file.deletions = hunks.count(b"\n-") - hunks.count(b"\n--- /dev/null\n+++ ")
        readable = text.decode(errors="replace").encode()
        kept = readable[: min(MAX_PATCH_BYTES, room)]
        room -= len(kept)
        file.patch = kept.decode(errors="ignore")
        file.truncated = index >= whole or len(kept) < len(readable)
    truncated = names_cut or len(changed) > MAX_FILES or any(file.truncated for file in files)
    return GetDiffResponse(files=files, truncated=truncated)


def _changed_files(listing: bytes) -> Iterator[FileDiff]:
    fields = iter(shown_path(listing).split("\0")[:-1])
    # A listing that was cut may end in the middle of a file's fields.
    with suppress(StopIteration):
        for status in fields:
            change = _CHANGES.get(status[0], FileChange.FILE_CHANGE_MODIFIED)
            old_path = next(fields) if change == FileChange.FILE_CHANGE_RENAMED else ""
            yield FileDiff(path=next(fields), old_path=old_path, change=change)


def _patches(patch: bytes) -> list[bytes]:
    """One for each file. A file that becomes a link has two sections, with the same first line."""
    sections = filter(None, _NEXT_FILE.split(patch))
    by_file = groupby(sections, key=lambda section: section[: section.find(b"\n")])
    return [b"".join(parts) for _, parts in by_file]
