"""How commits reach the sandbox and leave it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from crewline.git.v1.transfer_pb2 import ListExternalsResponse


class Author(NamedTuple):
    name: str
    email: str


class Commit(NamedTuple):
    commit: str
    tree: str


class Commits(Protocol):
    """The durable home of every project's commits."""

    async def download(
        self, project_id: str, commit: str, haves: Sequence[str], bundle: Path, submodule: bool
    ) -> Sequence[str]:
        """Writes a bundle of what `haves` lack, and gives the commits whose parents are missing.

        The file is empty when they lack nothing.
        """

    async def upload(self, project_id: str, commit: str, keep_as: str, bundle: bytes) -> None:
        """Returns once the bundle is checked and durable under the private name `keep_as`."""

    async def externals(self, project_id: str, commit: str) -> ListExternalsResponse:
        """The commit's submodules and Git LFS files."""

    async def download_lfs(self, project_id: str, oid: str, file: Path) -> None: ...

    async def upload_lfs(self, project_id: str, oid: str, file: Path) -> None:
        """Returns once the object is checked and durable."""
