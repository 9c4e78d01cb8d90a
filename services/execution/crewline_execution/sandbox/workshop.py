"""One machine's worktrees, and the platform's own runs on clean checkouts."""

import time
import uuid
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

from . import diffs, manifests, scanners, smoke, suites, toolchains
from .checkout import Checkout
from .commits import Commits
from .diffs import FileChange
from .environment import Environment
from .errors import SandboxUnavailableError
from .jail import Jail
from .processes import remove
from .results import Commands, Finding, SmokeReport, TestReport
from .setups import Setups
from .store import Store
from .worktree import Worktree

MODES = ("bubblewrap", "none")
IDLE_SECONDS = 14 * 24 * 3600

USUAL_TOOLCHAINS = (
    *("python3", "uv", "node", "npm", "pnpm", "yarn", "bun", "deno", "go", "cargo", "java"),
    *("mvn", "gradle", "dotnet", "ruby", "php", "gcc", "g++", "make", "cmake"),
)


class Workshop:
    """Commits are named by their full ids. A `mode` of "none" opts out of the sandbox."""

    def __init__(
        self, data_dir: Path, commits: Commits, bwrap: str = "bwrap", mode: str = "bubblewrap"
    ) -> None:
        if mode not in MODES:
            raise SandboxUnavailableError(
                f"CREWLINE_SANDBOX is {mode!r}. Set it to {' or '.join(MODES)}."
            )
        self.confined = mode != "none"
        self._folder = data_dir.resolve()
        self._commits = commits
        self._jail = Jail(bwrap if self.confined else None, self._folder, toolchains.discover())
        self._scratch = self._folder / "scratch" / uuid.uuid4().hex
        self._scratch.mkdir(parents=True)
        self._setups = Setups(self._folder / "setups", self._scratch, self._jail)
        self._stores: dict[str, Store] = {}
        self._worktrees: dict[Path, Worktree] = {}

    async def probe(self) -> None:
        """Raises `SandboxUnavailableError`, with the user's choices, if commands can't run."""
        await self._jail.probe()

    async def worktree(self, name: str, env: Environment, commit: str, base: str) -> Worktree:
        """The files of `commit`, set up. The agent's own `git diff` compares them with `base`."""
        root = self._folder / "worktrees" / _file_name(name) / _file_name(env.project_id)
        if root not in self._worktrees:
            checkout = Checkout(root, self._jail, self._store(env.project_id))
            self._worktrees[root] = Worktree(checkout, self._setups, env)
        worktree = self._worktrees[root]
        await worktree.open(env, commit, base)
        return worktree

    async def discard(self, name: str) -> None:
        await self._discard(self._folder / "worktrees" / _file_name(name))

    async def prune(self, keep: Collection[str]) -> None:
        """Frees the disk of every worktree but those named, of old setups and of idle projects."""
        kept = set(map(_file_name, keep))
        for folder in list(self._folder.glob("worktrees/*")):
            if folder.name not in kept:
                await self._discard(folder)
        for folder in set(self._scratch.parent.iterdir()) - {self._scratch}:
            await remove(folder)
        await self._setups.prune()
        in_use = {folder.name for folder in self._folder.glob("worktrees/*/*")}
        for store in list(self._folder.glob("commits/*")):
            if store.name not in in_use and store.stat().st_mtime < time.time() - IDLE_SECONDS:
                await self._throw_away(store, self._folder / "setups" / store.name)

    async def propose_commands(self, project_id: str, commit: str) -> Commands:
        store = self._store(project_id)
        files = await store.listing(commit)
        names = [name for name in manifests.READ if name in files]
        contents = await store.read([files[name] for name in names])
        texts = [content.decode("utf-8-sig", errors="replace") for content in contents]
        return manifests.propose(
            files, dict(zip(names, texts, strict=True)), self._jail.toolchains.find
        )

    async def check_toolchain(self, env: Environment) -> list[str]:
        """The programs that the project's commands need and the sandbox lacks."""
        path = env.variables.get("PATH")
        needed = [] if path else manifests.programs_needed(env.setup_command, env.test_command)
        return [program for program in needed if not self._jail.toolchains.find(program)]

    async def toolchains(self) -> list[str]:
        """Those of the usual compilers, interpreters and build tools that commands can use."""
        return [program for program in USUAL_TOOLCHAINS if self._jail.toolchains.find(program)]

    async def run_tests(self, env: Environment, commit: str) -> TestReport:
        if not env.test_command.strip():
            return TestReport(False, 0, "The project has no test command.", no_tests=True)
        async with self._setups.clean_checkout(self._store(env.project_id), commit) as checkout:
            if failure := await self._setups.install(checkout, env, commit):
                output = f"The setup command, `{env.setup_command}`, failed:\n{failure.output}"
                return TestReport(False, failure.exit_code, output, setup_failed=True)
            return await suites.run(checkout, env)

    async def smoke_test(self, env: Environment, commit: str, start_command: str) -> SmokeReport:
        async with self._setups.clean_checkout(self._store(env.project_id), commit) as checkout:
            if failure := await self._setups.install(checkout, env, commit):
                return SmokeReport(False, "The setup command failed.", failure.output)
            return await smoke.run(checkout, env, start_command)

    async def changes(self, project_id: str, base: str, commit: str) -> list[FileChange]:
        return await diffs.between(self._store(project_id), base, commit)

    async def scan(
        self, env: Environment, base: str, commit: str, secrets_only: bool = False
    ) -> list[Finding]:
        """Raises `SandboxError` if a scanner can't run.

        `secrets_only` is for a push, so it also reads the commits between the two.
        """
        store = self._store(env.project_id)
        changes = await diffs.between(store, base, commit)
        if secrets_only:
            return await scanners.secrets([*changes, *await diffs.on_the_way(store, base, commit)])
        unsafe = await scanners.unsafe_code(changes, store, self._jail, self._scratch)
        return sorted([*await scanners.secrets(changes), *unsafe])

    def _store(self, project_id: str) -> Store:
        folder = self._folder / "commits" / _file_name(project_id)
        return self._stores.setdefault(project_id, Store(folder, project_id, self._commits))

    async def _discard(self, folder: Path) -> None:
        for root in [root for root in self._worktrees if root.parent == folder]:
            await self._worktrees[root].discard()
            self._worktrees.pop(root, None)
        await self._throw_away(folder)

    async def _throw_away(self, *folders: Path) -> None:
        """Their names are free at once, however long removing them takes."""
        moved = [each.rename(self._scratch / uuid.uuid4().hex) for each in folders if each.exists()]
        for folder in moved:
            await remove(folder)


def _file_name(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E") or "%"
