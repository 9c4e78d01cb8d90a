"""Commits to and from the git service."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crewline.git.v1.transfer_pb2 import DownloadRequest, UploadRequest

if TYPE_CHECKING:
    from crewline.git.v1.transfer_pb2_grpc import TransferServiceAsyncStub

_CHUNK_BYTES = 1024 * 1024


class GitCommits:
    def __init__(self, transfer: "TransferServiceAsyncStub") -> None:
        self._transfer = transfer

    async def download(
        self, project_id: str, commit: str, haves: Sequence[str], bundle: Path
    ) -> Sequence[str]:
        request = DownloadRequest(project_id=project_id, ref=commit, haves=haves)
        shallow: list[str] = []
        with bundle.open("wb") as file:
            async for message in self._transfer.Download(request):
                shallow += message.shallow
                file.write(message.data)
        return shallow

    async def upload(self, project_id: str, commit: str, keep_as: str, bundle: bytes) -> None:
        def messages() -> Iterator[UploadRequest]:
            first = bundle[:_CHUNK_BYTES]
            yield UploadRequest(project_id=project_id, commit=commit, keep_as=keep_as, data=first)
            for start in range(_CHUNK_BYTES, len(bundle), _CHUNK_BYTES):
                yield UploadRequest(data=bundle[start : start + _CHUNK_BYTES])

        await self._transfer.Upload(messages())
