"""What a step of setup depends on, learnt from the access times of the files that it ran among."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ..git.store import Store

# Tools look for these by name, so one that appears matters although nothing has read it.
_SOUGHT = re.compile(
    r"""(^|/)(
        pyproject\.toml | setup\.(py|cfg) | Pipfile | [^/]*(requirements|constraints)[^/]*\.(txt|in)
        | requirements/[^/]+ | package(-lock)?\.json | npm-shrinkwrap\.json | pnpm-[^/]+\.yaml
        | [^/]+\.(lockb?|gemspec|csproj|gyp|prisma) | go\.(mod|sum|work) | (Cargo|uv|poetry)\.toml
        | Gemfile | composer\.json | pom\.xml | [^/]+\.gradle(\.kts)? | (GNU)?[Mm]akefile
        | CMakeLists\.txt | meson\.build | \.[^/]*(rc|file|version)(\.\w+)? | \.env[^/]*
    )$""",
    re.VERBOSE,
)
_FILE_MODES = ("000000", "100644", "100755")
_INDEX = ".git/index"
# Git reads it to learn which commit is checked out, as for a version.
_BRANCH = ".git/refs/heads/work"


class Inputs(BaseModel):
    commit: str = ""
    commands: str = ""
    traced: bool = False
    """False where the file system keeps no access times. Any file may then have been read."""
    read: set[str] = set()
    listed: set[str] = set()
    """Folders whose entries were read. The root is the empty name."""
    listed_by_git: bool = False

    def touched_by(self, path: str) -> bool:
        """For a worktree, which is set up again only for a change that plainly matters."""
        return path in self.read or bool(_SOUGHT.search(path)) or _names(self.commands, path)

    async def same_in(self, store: Store, commit: str, made: Collection[str]) -> bool:
        """Whether the step would do in `commit` just what it did. `made` is what it created."""
        if commit == self.commit:
            return True
        if not self.traced or _BRANCH in self.read:
            return False
        await store.fetch(commit, self.commit)
        raw = await store.git("diff-tree", "-r", "-z", "--no-renames", self.commit, commit)
        fields = os.fsdecode(raw).split("\0")[:-1]
        added = []
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            *modes, _, _, status = details.lstrip(":").split()
            plain = status in "AM" and all(mode in _FILE_MODES for mode in modes)
            if not plain or path in self.read or _names(self.commands, path):
                return False
            added += [path] if status == "A" else []
        return not (added and await self._would_find(store, added, {p.rstrip("/") for p in made}))

    async def _would_find(self, store: Store, added: list[str], made: set[str]) -> bool:
        files = await store.listing(self.commit)
        folders = _folders(files)
        for path in added:
            above = [path, *_above(path)]
            nearest = next(folder for folder in above if folder in folders)
            if self.listed_by_git or nearest in self.listed or _SOUGHT.search(path):
                return True
            if not made.isdisjoint(above):
                return True
        # A script may ask whether a file exists, which leaves no trace.
        scripts = await store.read([files[path] for path in self.read if path in files])
        names = {os.fsencode(posixpath.basename(path)) for path in added}
        return any(name in script for name in names for script in scripts)


class Trace:
    """Nothing may run in the workspace while it is made or read."""

    def __init__(self, workspace: Path, files: Collection[str]) -> None:
        self._workspace = workspace
        self._files, self._folders = [*files, _INDEX, _BRANCH], _folders(files)
        self._before: dict[str, int] = {}
        for path in (*self._files, *self._folders):
            if status := self._status(path):
                self._before[path] = status.st_mtime_ns
                os.utime(workspace / path, ns=(0, status.st_mtime_ns), follow_symlinks=False)

    def add_to(self, earlier: Inputs, commit: str, command: str) -> Inputs:
        read = {path for path in self._files if self._was_used(path, written_counts=True)}
        listed = {path for path in self._folders if self._was_used(path, written_counts=False)}
        return Inputs(
            commit=commit,
            commands=f"{earlier.commands}\n{command}",
            traced=_keeps_access_times(self._workspace.parent),
            read=earlier.read | read,
            listed=earlier.listed | listed,
            listed_by_git=earlier.listed_by_git or _INDEX in read,
        )

    def _was_used(self, path: str, written_counts: bool) -> bool:
        if not (status := self._status(path)):
            return path in self._before
        written = status.st_mtime_ns != self._before.get(path)
        return bool(status.st_atime_ns) or (written and written_counts)

    def _status(self, path: str) -> os.stat_result | None:
        """Nothing for a path that is gone, or whose folder has become a link."""
        file = self._workspace / path
        with suppress(OSError):
            if os.path.realpath(file.parent) == str(file.parent):
                return file.lstat()
        return None


def _keeps_access_times(folder: Path) -> bool:
    """Tried, since a mount's options don't tell of every file system."""
    file = folder / "accessed"
    file.write_text(".")
    for path in (file, folder):
        os.utime(path, (0, 0))
    file.read_text()
    os.listdir(folder)  # noqa: PTH208
    return all(path.stat().st_atime for path in (file, folder))


def _names(commands: str, path: str) -> bool:
    name = re.escape(posixpath.basename(path))
    return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", commands))


def _above(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def _folders(files: Iterable[str]) -> set[str]:
    return {"", *(folder for path in files for folder in _above(path))}
