"""The folder that holds every project's bare repository."""

import asyncio
import re
import shutil
from pathlib import Path

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError
from crewline_git.store.bare import Bare, sync
from crewline_git.store.collecting import COPY_SUFFIX
from crewline_git.store.lfs import LfsObjects
from crewline_git.store.names import repository_directory
from crewline_git.store.runner import Git

# The first that can merge without a worktree.
LEAST_GIT = (2, 38)

_DEBRIS = ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", "objects/pack/.tmp-*", "lfs/tmp*")


class Storage:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._open: dict[Path, Bare] = {}
        self._creating = asyncio.Lock()

    async def prepare(self) -> None:
        """Checks git, and removes the locks and half-written packs of a service that was killed."""
        version = await Git(self._root).text("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < LEAST_GIT:
            raise CrewlineError(
                Reason.REASON_MISCONFIGURED,
                f"Crewline needs git {LEAST_GIT[0]}.{LEAST_GIT[1]} or later, and found {version}.",
            )
        self._root.mkdir(parents=True, exist_ok=True)
        for pattern in _DEBRIS:
            for path in self._root.glob(f"*.git/{pattern}"):
                path.unlink(missing_ok=True)
        for copy in self._root.glob(f"*{COPY_SUFFIX}"):
            shutil.rmtree(copy)

    async def open(self, project_id: str) -> Bare:
        """The project's repository, which starts out empty."""
        return await self._opened(repository_directory(self._root, project_id))

    async def submodules(self, project_id: str) -> Bare:
        """Their commits come without history, which mustn't cut the project's own."""
        directory = repository_directory(self._root, project_id)
        return await self._opened(directory.with_suffix(".submodules.git"))

    def lfs(self, project_id: str) -> LfsObjects:
        return LfsObjects(repository_directory(self._root, project_id) / "lfs")

    async def _opened(self, directory: Path) -> Bare:
        if directory not in self._open:
            async with self._creating:
                if not directory.exists():
                    await _create(directory)
                self._open.setdefault(directory, Bare(directory))
        return self._open[directory]


async def _create(directory: Path) -> None:
    draft = directory.with_suffix(".new")
    await Git(draft).run("init", "--bare", "--quiet", "--template=")
    await sync(draft / "HEAD", draft / "config", draft / "objects", draft)
    draft.rename(directory)
    await sync(directory.parent)
