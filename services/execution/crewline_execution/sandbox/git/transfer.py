"""Commits to and from the git service."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crewline.git.v1 import transfer_pb2 as pb

if TYPE_CHECKING:
    from crewline.git.v1.transfer_pb2_grpc import TransferServiceAsyncStub

_CHUNK_BYTES = 1024 * 1024
# The git service may have to fetch them from a forge first.
_EXTERNALS_SECONDS = 3600


class GitCommits:
    def __init__(self, transfer: "TransferServiceAsyncStub") -> None:
        self._transfer = transfer

    async def download(
        self, project_id: str, commit: str, haves: Sequence[str], bundle: Path, submodule: bool
    ) -> Sequence[str]:
        request = pb.DownloadRequest(
            project_id=project_id, ref=commit, haves=haves, submodule=submodule
        )
        shallow: list[str] = []
        with bundle.open("wb") as file:
            async for message in self._transfer.Download(request):
                shallow += message.shallow
                file.write(message.data)
        return shallow

    async def upload(self, project_id: str, commit: str, keep_as: str, bundle: bytes) -> None:
        def messages() -> Iterator[pb.UploadRequest]:
            first = bundle[:_CHUNK_BYTES]
            yield pb.UploadRequest(
                project_id=project_id, commit=commit, keep_as=keep_as, data=first
            )
            for start in range(_CHUNK_BYTES, len(bundle), _CHUNK_BYTES):
                yield pb.UploadRequest(data=bundle[start : start + _CHUNK_BYTES])

        await self._transfer.Upload(messages())

    async def externals(self, project_id: str, commit: str) -> pb.ListExternalsResponse:
        request = pb.ListExternalsRequest(project_id=project_id, commit=commit)
        return await self._transfer.ListExternals(request, timeout=_EXTERNALS_SECONDS)

    async def download_lfs(self, project_id: str, oid: str, file: Path) -> None:
        request = pb.DownloadLfsObjectRequest(project_id=project_id, oid=oid)
        with file.open("wb") as content:
            async for message in self._transfer.DownloadLfsObject(request):
                content.write(message.data)
            content.flush()
            await asyncio.to_thread(os.fsync, content.fileno())

    async def upload_lfs(self, project_id: str, oid: str, file: Path) -> None:
        def messages() -> Iterator[pb.UploadLfsObjectRequest]:
            yield pb.UploadLfsObjectRequest(project_id=project_id, oid=oid)
            with file.open("rb") as content:
                while data := content.read(_CHUNK_BYTES):
                    yield pb.UploadLfsObjectRequest(data=data)

        await self._transfer.UploadLfsObject(messages())
