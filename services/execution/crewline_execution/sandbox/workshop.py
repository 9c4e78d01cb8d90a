"""One machine's worktrees, and the platform's own runs on clean checkouts."""

from collections.abc import Collection
from pathlib import Path

from .commits import Commits
from .diffs import FileChange
from .environment import Environment
from .results import Commands, Finding, SmokeReport, TestReport
from .worktree import Worktree


class Workshop:
    """Commits are named by their full ids. A `mode` of "none" opts out of the sandbox."""

    def __init__(
        self, data_dir: Path, commits: Commits, bwrap: str = "bwrap", mode: str = "bubblewrap"
    ) -> None:
        self.confined = mode != "none"

    async def probe(self) -> None:
        """Raises `SandboxUnavailableError`, with the user's choices, if commands can't run."""
        raise NotImplementedError

    async def worktree(self, name: str, env: Environment, commit: str, base: str) -> Worktree:
        """The files of `commit`, set up. The agent's own `git diff` compares them with `base`."""
        raise NotImplementedError

    async def discard(self, name: str) -> None:
        raise NotImplementedError

    async def prune(self, keep: Collection[str]) -> None:
        """Frees the disk of every worktree but those named, and of setups long unused."""
        raise NotImplementedError

    async def propose_commands(self, project_id: str, commit: str) -> Commands:
        raise NotImplementedError

    async def check_toolchain(self, env: Environment) -> list[str]:
        """The programs that the project's commands need and the sandbox lacks."""
        raise NotImplementedError

    async def run_tests(self, env: Environment, commit: str) -> TestReport:
        raise NotImplementedError

    async def smoke_test(self, env: Environment, commit: str, start_command: str) -> SmokeReport:
        raise NotImplementedError

    async def changes(self, project_id: str, base: str, commit: str) -> list[FileChange]:
        raise NotImplementedError

    async def scan(
        self, env: Environment, base: str, commit: str, secrets_only: bool = False
    ) -> list[Finding]:
        """Raises `SandboxError` if a scanner can't run."""
        raise NotImplementedError
