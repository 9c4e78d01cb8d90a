"""Finds the file that a path names in the sandbox, for tools that run outside it."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .checkout import Checkout
from .errors import FileToolError

_MAX_LINKS = 40
_MAX_PATH_LENGTH = 4000


@dataclass(frozen=True)
class Place:
    file: Path
    """On this machine, with no link in it."""
    name: str
    """Relative to the worktree, or absolute in the temporary folder."""

    @property
    def in_worktree(self) -> bool:
        return not self.name.startswith("/")


def locate(checkout: Checkout, path: str, writing: bool = False) -> Place:
    """Follows links as a command would. No command runs meanwhile, so none can swap one."""
    if "\0" in path or len(path) > _MAX_PATH_LENGTH:
        raise FileToolError("That isn't a path: it is too long, or holds a NUL character.")
    workspace, tmp = (
        PurePosixPath(checkout.jail.place(m)) for m in (checkout.workspace, checkout.tmp)
    )

    def place(inside: PurePosixPath) -> Place | None:
        if inside.is_relative_to(workspace):
            name = inside.relative_to(workspace)
            return Place(checkout.workspace.outside / name, str(name))
        if inside.is_relative_to(tmp):
            return Place(checkout.tmp.outside / inside.relative_to(tmp), str(inside))
        return None

    current, links = workspace, 0
    ahead = list(reversed(PurePosixPath(path).parts))
    while ahead:
        part = ahead.pop()
        step = current.parent if part == ".." else current / part
        if (found := place(step)) and found.file.is_symlink():
            if (links := links + 1) > _MAX_LINKS:
                raise FileToolError(f"{path} is a link that leads round in a circle.")
            ahead += reversed(found.file.readlink().parts)
        else:
            current = step
    if not (found := place(current)):
        raise FileToolError(
            f"{path} {'leads' if links else 'is'} outside the worktree. The file tools reach "
            f"{workspace}, where relative paths start, and {tmp}."
        )
    if writing and found.in_worktree and ".git" in found.name.lower().split("/"):
        raise FileToolError(f"{path} belongs to git. Your changes are committed for you.")
    return found
