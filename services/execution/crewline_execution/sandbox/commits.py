"""How commits reach the sandbox and leave it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Author(NamedTuple):
    name: str
    email: str


class Commit(NamedTuple):
    commit: str
    tree: str


class Commits(Protocol):
    """The durable home of every project's commits."""

    async def download(
        self, project_id: str, commit: str, haves: Sequence[str], bundle: Path
    ) -> Sequence[str]:
        """Writes a bundle of what `haves` lack, and gives the commits whose parents are missing.

        The file is empty when they lack nothing.
        """

    async def upload(self, project_id: str, commit: str, keep_as: str, bundle: bytes) -> None:
        """Returns once the bundle is checked and durable under the private name `keep_as`."""
