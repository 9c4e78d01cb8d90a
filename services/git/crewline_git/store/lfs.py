"""One project's Git LFS objects."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable
from dataclasses import dataclass
from pathlib import Path

from crewline.common.v1.errors_pb2 import Reason
from crewline_common import disk
from crewline_common.errors import CrewlineError, invalid, not_found
from crewline_common.lfs import (
    MAX_POINTER_BYTES,
    MIN_POINTER_BYTES,
    Pointer,
    object_path,
    pointer_in,
)
from crewline_git.store.bare import Bare, sync
from crewline_git.store.child import CHUNK_BYTES


@dataclass(frozen=True)
class LfsObjects:
    folder: Path

    def path(self, oid: str) -> Path:
        try:
            return object_path(self.folder / "objects", oid)
        except ValueError as error:
            raise invalid(str(error)) from None

    def has(self, pointer: Pointer) -> bool:
        path = self.path(pointer.oid)
        return path.exists() and path.stat().st_size == pointer.size

    def older_than(self, when: float) -> set[str]:
        """By when each was last received."""
        files = self.folder.glob("objects/*/*/*")
        return {file.name for file in files if file.stat().st_mtime < when}

    async def receive(self, oid: str, content: AsyncIterable[bytes], max_bytes: int) -> None:
        path, digest = self.path(oid), hashlib.sha256()
        disk.require_room(self.folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder) as draft:
            async for chunk in content:
                if draft.tell() + len(chunk) > max_bytes:
                    raise CrewlineError(
                        Reason.REASON_TOO_LARGE,
                        f"An LFS object is larger than {max_bytes:,} bytes.",
                    )
                digest.update(chunk)
                draft.write(chunk)
            if digest.hexdigest() != oid:
                raise invalid(f"The content of the LFS object {oid[:10]} doesn't match its id.")
            draft.flush()
            await sync(Path(draft.name))
            if not path.exists():
                os.link(draft.name, path)
            path.touch()
        await sync(*path.parents[:5])

    async def send(self, oid: str) -> AsyncGenerator[bytes, None]:
        if not self.path(oid).exists():
            raise not_found(f"The repository has no LFS object {oid}.")
        with self.path(oid).open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk


async def new_pointers(bare: Bare, objects: LfsObjects, commit: str, *known: str) -> list[Pointer]:
    """Those with an object here, in the commits that `commit` reaches and the known ones don't."""
    if not objects.folder.exists():
        return []
    blobs = await bare.git.text(
        *("rev-list", "--objects", "--no-object-names", "--filter-provided-objects"),
        *("--filter=object:type=blob", f"--filter=blob:limit={MAX_POINTER_BYTES}"),
        *(commit, "--not", *known),
    )
    pointers = filter(None, map(pointer_in, await bare.read(blobs.split())))
    return list(filter(objects.has, pointers))


async def stored_pointers(bare: Bare) -> list[Pointer]:
    """All that the repository holds, whether or not a ref reaches them."""
    blobs = []
    fields = "--batch-check=%(objecttype) %(objectsize) %(objectname)"
    async with bare.git.output("cat-file", "--batch-all-objects", "--unordered", fields) as listing:
        async for line in listing:
            kind, size, name = line.split()
            if kind == b"blob" and MIN_POINTER_BYTES <= int(size) < MAX_POINTER_BYTES:
                blobs.append(name.decode())
    return list(filter(None, map(pointer_in, await bare.read(blobs))))
