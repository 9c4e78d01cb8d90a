"""A project's submodules and Git LFS objects on this machine, and their way into a checkout."""

import asyncio
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from crewline.git.v1.transfer_pb2 import ListExternalsResponse, Submodule
from crewline_common import lfs

from ..results import Missing
from .commits import Commits
from .products import MAX_FILE_BYTES

if TYPE_CHECKING:
    from .store import Store

# In the store's folder of objects, which every sandbox sees.
LFS_OBJECTS, LFS_FILTER, SUBMODULES = "lfs", "lfs.sh", "submodules"
_DOWNLOADS_AT_ONCE = 8

# Its arguments are pairs of a path and a commit. With no commit, the folder is only emptied.
# Each gets a `.git`, so that `git submodule update` finds nothing to do.
FILL_SUBMODULES = """
    template=$GIT_DIR/submodule
    unset GIT_DIR GIT_WORK_TREE
    while [ $# != 0 ]; do
        [ ! -d "./$1" ] || [ -L "./$1" ] || chmod -R u+rwx "./$1"
        rm -rf "./$1" && mkdir -p "./$1"
        if [ -n "$2" ]; then
            cp -R "$template" "./$1/.git"
            echo "$2" | tee "./$1/.git/HEAD" >"./$1/.git/shallow"
            git -C "./$1" read-tree --reset -u "$2"
            [ ! -e "./$1/.gitmodules" ] || git -C "./$1" submodule -q init || true
        fi
        shift 2
    done
"""


class Externals:
    def __init__(self, store: "Store", submodules: "Store", commits: Commits) -> None:
        self._store = store
        self._submodules = submodules
        self._commits = commits
        self._objects = store.folder / "objects" / LFS_OBJECTS
        self._without: LRUCache[str, bool] = LRUCache(1000)

    async def fetch(self, commit: str) -> ListExternalsResponse:
        """Once it returns, all that isn't `missing` is on this disk."""
        if commit in self._without or not await self._may_have_any(commit):
            self._without[commit] = True
            return ListExternalsResponse()
        found = await self._commits.externals(self._store.project_id, commit)
        await self._submodules.fetch(*(m.commit for m in found.submodules if not m.missing))
        oids = iter({file.oid for file in found.lfs_files if not file.missing})
        await asyncio.gather(*(self._download(oids) for _ in range(_DOWNLOADS_AT_ONCE)))
        return found

    async def missing(self, commit: str) -> Missing:
        found = await self.fetch(commit)
        paths = [each.path for each in found.submodules if each.missing]
        paths += [each.path for each in found.lfs_files if each.missing]
        return Missing(paths, list(found.warnings))

    async def send(self, objects: Path) -> None:
        """Makes the LFS objects that a checkout has written durable, and takes them over."""
        for file in list(objects.glob("*/*/*")):
            await self._commits.upload_lfs(self._store.project_id, file.name, file)
            file.rename(self._place(file.name))

    async def as_blob(self, oid: str) -> str:
        """An LFS object's id in the store, for git to compare. Empty if it is absent or too big."""
        file = lfs.object_path(self._objects, oid)
        if not file.exists() or file.stat().st_size > MAX_FILE_BYTES:
            return ""
        return await self._store.add_blob(str(file))

    async def _may_have_any(self, commit: str) -> bool:
        files = await self._store.listing(commit)
        if ".gitmodules" in files:
            return True
        blobs = [blob for path, blob in files.items() if path.endswith(".gitattributes")]
        return bool(blobs) and any(b"filter=lfs" in text for text in await self._store.read(blobs))

    async def _download(self, oids: Iterable[str]) -> None:
        for oid in oids:
            if not (place := self._place(oid)).exists():
                with tempfile.TemporaryDirectory(dir=self._store.folder) as scratch:
                    await self._commits.download_lfs(
                        self._store.project_id, oid, Path(scratch, oid)
                    )
                    Path(scratch, oid).rename(place)

    def _place(self, oid: str) -> Path:
        place = lfs.object_path(self._objects, oid)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place


def outermost(submodules: Sequence[Submodule]) -> dict[str, list[Submodule]]:
    """By the path of each that is in no other: itself, then those inside it."""
    groups: dict[str, list[Submodule]] = {}
    for each in submodules:
        outer = next((path for path in groups if each.path.startswith(f"{path}/")), each.path)
        groups.setdefault(outer, []).append(each)
    return groups
