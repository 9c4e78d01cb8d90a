"""Finds the file that a path names in the sandbox, for tools that run outside it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Literal

from ..errors import FileToolError
from ..shells.shell import Shell

_MAX_LINKS = 40
_MAX_PATH_LENGTH = 4000


@dataclass(frozen=True)
class Place:
    """Follows no link, since a process in the sandbox can put one anywhere at any time."""

    root: int
    """An open folder."""
    parts: tuple[str, ...]
    name: str
    """Relative to the worktree, or absolute in the temporary folder."""

    @property
    def in_worktree(self) -> bool:
        return not self.name.startswith("/")

    def stat(self) -> os.stat_result:
        with self._parent() as (folder, last):
            return os.lstat(last, dir_fd=folder)

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.stat())
        return False

    def link(self) -> str:
        """Where it leads. Empty if it isn't a link."""
        with suppress(OSError), self._parent() as (folder, last):
            return os.readlink(last, dir_fd=folder)
        return ""

    def open(self, mode: Literal["rb", "wb"]) -> IO[bytes]:
        """Writing makes the folders on the way."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if mode == "wb" else os.O_RDONLY
        with self._parent(make=mode == "wb") as (folder, last):
            file = os.open(last, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)
        return os.fdopen(file, mode)

    def entries(self) -> list[str]:
        """A folder's name ends in a slash."""
        inside = Place(self.root, (*self.parts, "."), self.name)
        with inside._parent() as (folder, _), os.scandir(folder) as found:
            return [each.name + "/" * each.is_dir(follow_symlinks=False) for each in found]

    @contextmanager
    def _parent(self, make: bool = False) -> Iterator[tuple[int, str]]:
        *above, last = self.parts or (".",)
        folder = os.open(".", os.O_DIRECTORY, dir_fd=self.root)
        try:
            for part in above:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                outer, folder = folder, os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)


def locate(shell: Shell, path: str, writing: bool = False) -> Place:
    """Follows links as a command would."""
    if "\0" in path or len(path) > _MAX_PATH_LENGTH:
        raise FileToolError("That isn't a path: it is too long, or holds a NUL character.")
    checkout = shell.checkout
    workspace, tmp = (
        PurePosixPath(checkout.jail.place(m)) for m in (checkout.workspace, checkout.tmp)
    )

    def place(inside: PurePosixPath) -> Place | None:
        if inside.is_relative_to(workspace):
            name = inside.relative_to(workspace)
            return Place(shell.folders[0], name.parts, str(name))
        if inside.is_relative_to(tmp):
            return Place(shell.folders[1], inside.relative_to(tmp).parts, str(inside))
        return None

    current, links = workspace, 0
    ahead = list(reversed(PurePosixPath(path).parts))
    while ahead:
        part = ahead.pop()
        step = current.parent if part == ".." else current / part
        if (found := place(step)) and (target := found.link()):
            if (links := links + 1) > _MAX_LINKS:
                raise FileToolError(f"{path} is a link that leads round in a circle.")
            ahead += reversed(PurePosixPath(target).parts)
        else:
            current = step
    if not (found := place(current)):
        raise FileToolError(
            f"{path} {'leads' if links else 'is'} outside the worktree. The file tools reach "
            f"{workspace}, where relative paths start, and {tmp}."
        )
    if writing and found.in_worktree and ".git" in found.name.lower().split("/"):
        raise FileToolError(f"{path} belongs to git. Your changes are committed for you.")
    if writing and found.in_worktree and (submodule := checkout.submodule_of(found.name)):
        raise FileToolError(f"{submodule} is a submodule, which is read-only.")
    return found
