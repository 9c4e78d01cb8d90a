"""One agent's files, and everything that it can do to them."""

from collections.abc import Sequence
from datetime import datetime

from .commits import Author, Commit
from .results import Outcome


class Worktree:
    async def run(
        self, command: str, timeout: float | None = None, network: bool = False
    ) -> Outcome:
        """Cancelling the call ends every process of the command."""
        raise NotImplementedError

    async def read_file(
        self, path: str, offset: int | None = None, limit: int | None = None
    ) -> str:
        raise NotImplementedError

    async def search(self, pattern: str, path: str | None = None) -> str:
        raise NotImplementedError

    async def write_file(self, path: str, content: str) -> str:
        raise NotImplementedError

    async def edit_file(self, path: str, old: str, new: str) -> str:
        raise NotImplementedError

    async def outline(self) -> str:
        raise NotImplementedError

    async def instructions(self) -> str:
        """The repository's `AGENTS.md`, or nothing."""
        raise NotImplementedError

    async def checkpoint(self, keep_as: str) -> str:
        """The durable commit that holds the files now: the last one, if nothing changed."""
        raise NotImplementedError

    async def commit(
        self,
        message: str,
        author: Author,
        parents: Sequence[str],
        keep_as: str,
        when: datetime | None = None,
    ) -> Commit:
        """A durable commit of the files, dated like the last checkpoint unless `when` is given."""
        raise NotImplementedError

    async def merge(self, base: str, other: str) -> list[str]:
        """Brings in what changed from `base` to `other`, and gives the paths in conflict."""
        raise NotImplementedError
