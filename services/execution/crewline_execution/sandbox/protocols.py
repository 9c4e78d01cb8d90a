"""All that the rest of the service knows of where work runs. Commits are named by full ids."""

import socket
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Protocol

from crewline_common.tunnel import Stream

from .browser.page import Visit
from .discovery import Discovery
from .environment import Environment, Network
from .git.commits import Author, Commit
from .git.diffs import FileChange
from .hosting import Guest, Hosted
from .progress import Progress
from .results import Finding, Missing, Outcome, SetupReport, Sight, SmokeReport, TestReport
from .scanning.roles import Role
from .suites.trial import WHOLE, Trial
from .toolchains.toolbox import Fetched


class Worktree(Protocol):
    """One agent's files. A file tool gives the text that the model sees, or a `FileToolError`."""

    async def set_up(self, progress: Progress | None = None) -> SetupReport:
        """Brings its dependencies up to date, as `run` would."""

    async def run(
        self, command: str, timeout: float | None = None, network: Network = Network.NONE
    ) -> Outcome:
        """What the command leaves running lives on. Cancelling the call ends all of that."""

    async def start(self, command: str) -> Outcome:
        """Leaves the command running, and says how it began, and how to read and stop it."""

    def take_news(self) -> str:
        """What has befallen it and hasn't been told, such as a full disk. `run` starts with it."""

    def hosting(self, guest: Guest) -> AbstractAsyncContextManager[Hosted]:
        """Runs a program that changes the files by itself. Leaving ends all that runs here."""

    def is_hosting(self) -> bool: ...

    async def read_file(
        self, path: str, offset: int | None = None, limit: int | None = None
    ) -> str: ...

    async def read_image(self, path: str) -> Sight | None:
        """None if it is something else."""

    @property
    def attachments_folder(self) -> str: ...

    async def attach(self, names: Sequence[str], load: Callable[[str], Awaitable[bytes]]) -> None:
        """Puts the user's files where no commit takes them. `load` gives one, gzipped."""

    async def has_pages(self) -> bool:
        """Whether its files are a web application's."""

    def is_serving(self) -> bool:
        """Whether something that a command started listens on a port."""

    async def browse(self, visit: Visit, progress: Progress | None = None) -> Sight:
        """The page stays open for as long as what commands leave running does."""

    async def search(self, pattern: str, path: str | None = None, context: int = 0) -> str:
        """`path` is a file, a folder or a glob. With no pattern, gives the files' names."""

    async def write_file(self, path: str, content: str) -> str: ...

    async def edit_file(self, path: str, old: str, new: str, every: bool = False) -> str: ...

    async def outline(self) -> str: ...

    async def instructions(self, folder: str = "") -> str:
        """The folder's own `AGENTS.md` or `CLAUDE.md` with its imports, or nothing."""

    async def skills(self) -> list[str]:
        """Where each of the repository's skills is, and what it is for."""

    def tell_of_losses(self) -> None:
        """For an agent that has run commands. If not here, its next one says what is gone."""

    async def changed(self) -> list[str]:
        """The paths in which the last checkpoint differs from the base."""

    async def left_out(self) -> dict[str, str]:
        """What the commit just made lacks, with the reason for each. Caches aren't listed."""

    async def checkpoint(self, keep_as: str) -> str:
        """The durable commit that holds the files now: the last one, if nothing changed."""

    async def commit(
        self,
        message: str,
        author: Author,
        parents: Sequence[str],
        keep_as: str,
        when: datetime | None = None,
    ) -> Commit:
        """A durable commit of the files, dated like the last checkpoint unless `when` is given."""

    async def keep_data(self) -> None:
        """From now on, what commands write and the services store outlasts a restart.

        To open it at another commit is then an upgrade: that goes in place under the data.
        """

    async def merge(self, base: str, other: str) -> list[str]:
        """Brings in what changed from `base` to `other`, and gives the paths in conflict.

        From then on, the agent's own `git diff` compares the files with `other`.
        """


class Application(Protocol):
    """A clean checkout that is set up, with its services running, for a person to try."""

    async def run(self, command: str, prompt: bool, terminal: socket.socket) -> Outcome:
        """`terminal` is its input and output. With `prompt`, each later line is run too."""

    async def ports(self) -> set[int]:
        """Those on which it listens, without the services'."""

    async def connect(self, port: int) -> Stream:
        """Raises `OSError` if nothing answers there."""


class Sandbox(Protocol):
    """Agents' worktrees, and the platform's own runs on clean checkouts."""

    @property
    def confined(self) -> bool:
        """False if commands have the user's own rights."""

    def apart(self, name: str) -> "Sandbox":
        """One whose commands see no commit and no setup but those asked for under this name."""

    def lacks_browser(self) -> str:
        """Why its worktrees can't browse, for the user. Empty if they can."""

    async def show_image(self, name: str, content: bytes) -> Sight:
        """Raises `FileToolError` for one that can't be decoded."""

    async def probe(self) -> None:
        """Raises `SandboxUnavailableError`, with the user's choices, if commands can't run."""

    async def worktree(
        self, name: str, env: Environment, commit: str, base: str, rewind: bool = False
    ) -> Worktree:
        """The files of `commit`. The agent's own `git diff` compares them with `base`.

        `rewind` undoes what a step that was never stored did to the files. All else stays.
        """

    async def stop(self, name: str) -> None:
        """Ends all that runs in a worktree, and leaves its files."""

    async def stop_idle(self) -> None:
        """Stops the worktrees that nobody has used for a while."""

    async def discard(self, name: str) -> None: ...

    async def prune(self, keep: Collection[str]) -> None:
        """Frees the disk of every worktree but those named, of old setups and of idle projects."""

    async def discover(self, project_id: str, commit: str) -> Discovery:
        """What the repository says of how it is built and tested. Nothing is run."""

    async def missing_externals(self, project_id: str, commit: str) -> Missing:
        """Which of the commit's submodules and Git LFS files can't be had."""

    async def provide(self, env: Environment, progress: Progress | None = None) -> Sequence[str]:
        """Fetches toolchains and servers ahead of need, and says which aren't quite as declared.

        Raises `ToolchainError` or `ServiceError` for one that can't be had.
        """

    async def pin_image(self, env: Environment, progress: Progress) -> tuple[str, list[str]]:
        """Pulls the image, which needs no digest here. Gives that, and its usual toolchains.

        Raises `ImageError`.
        """

    async def fetch(
        self, env: Environment, packages: Mapping[str, str], progress: Progress
    ) -> Fetched:
        """For a guest: the toolchains of `env`, and packages of npm at these versions."""

    async def check_toolchain(self, env: Environment) -> list[str]:
        """The programs that the project's commands need and the sandbox lacks."""

    async def toolchains(self) -> list[str]:
        """Those of the usual compilers, interpreters and build tools that commands can use."""

    async def set_up(
        self, env: Environment, commit: str, network: Network, progress: Progress | None = None
    ) -> SetupReport:
        """Runs setup ahead of need. Where it runs unasked, it reaches only the known hosts."""

    async def run_tests(
        self, env: Environment, commit: str, progress: Progress | None = None, trial: Trial = WHOLE
    ) -> TestReport: ...

    async def smoke_test(
        self, env: Environment, commit: str, start_command: str
    ) -> SmokeReport: ...

    def application(
        self, env: Environment, commit: str, progress: Progress
    ) -> AbstractAsyncContextManager[Application]:
        """Raises `SandboxError` if setup or a service fails. Leaving it ends and removes all."""

    async def tree(self, project_id: str, commit: str) -> str:
        """The id of the commit's files."""

    async def changes(self, project_id: str, base: str, commit: str) -> list[FileChange]: ...

    async def roles(
        self, env: Environment, base: str, commit: str, changes: Sequence[FileChange]
    ) -> dict[str, Role]:
        """Those of the changed paths that are tests, or run them."""

    async def scan(
        self, env: Environment, base: str, commit: str, secrets_only: bool = False
    ) -> list[Finding]:
        """Raises `SandboxError` if a scanner can't run.

        `secrets_only` is for a push, so it also reads the commits between the two.
        """
