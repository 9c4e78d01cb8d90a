"""The sandbox on this machine: folders on its disk, and a jail around each."""

import asyncio
import copy
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from crewline_common.chromium import Chromium
from crewline_common.image_names import ImageName

from . import discovery, pruning, services, smoke, suites
from .application import LocalApplication
from .containers.pulling import Registries
from .discovery import Discovery
from .environment import Environment, Network
from .errors import SandboxError, ServiceError
from .files import images
from .git import diffs
from .git.checkout import Checkout
from .git.commits import Commits
from .git.diffs import FileChange
from .git.store import Store
from .jails.jail import Jail
from .programs import Programs
from .progress import Progress
from .results import Finding, Missing, SetupReport, Sight, SmokeReport, TestReport
from .scanning import scanners
from .scanning.roles import Role, roles_in
from .scanning.workers import Workers
from .scratch import Scratch
from .setup import programs
from .setup.setups import KeptSetups, Setups, SetupsInPlace
from .suites import findings
from .suites.trial import WHOLE, Trial
from .toolchains import Toolbox
from .toolchains.toolbox import Fetched
from .worktree import LocalWorktree

IDLE_WORKTREE_SECONDS = 30 * 60
_READ_BYTES = 1024 * 1024

USUAL_TOOLCHAINS = (
    *("python3", "uv", "node", "npm", "pnpm", "yarn", "bun", "deno", "go", "cargo", "java"),
    *("mvn", "gradle", "dotnet", "ruby", "php", "gcc", "g++", "make", "cmake"),
)


class LocalSandbox:
    def __init__(
        self, data_dir: Path, commits: Commits, jail: Jail, tools_dir: Path, registries: Registries
    ) -> None:
        self.confined = jail.confined
        self._folder = data_dir.resolve()
        self._commits = commits
        self._jail = jail
        self._scratch = Scratch(self._folder, jail, Toolbox(tools_dir, jail.toolchains), registries)
        self._setups: Setups = (
            KeptSetups(self._folder / "setups", self._scratch)
            if jail.confined
            else SetupsInPlace(self._scratch)
        )
        self.programs = Programs(self._folder / "programs", jail, self._scratch)
        self._chromium = Chromium(tools_dir)
        self._scanning = Workers()
        self._stores: dict[str, Store] = {}
        self._worktrees: dict[Path, LocalWorktree] = {}
        self._suffix = ""

    def apart(self, name: str) -> "LocalSandbox":
        other = copy.copy(self)
        other._suffix = f".{_file_name(name)}"
        return other

    def lacks_browser(self) -> str:
        if not self.confined:
            return "With no sandbox, a browser would reach all that you can."
        return self._chromium.lack()

    async def show_image(self, name: str, content: bytes) -> Sight:
        return await images.show(self._jail, name, content)

    async def probe(self) -> None:
        await self._jail.probe()

    async def worktree(
        self, name: str, env: Environment, commit: str, base: str, rewind: bool = False
    ) -> LocalWorktree:
        store = self._store(env.project_id)
        root = self._folder_of(name) / store.folder.name
        if root not in self._worktrees:
            checkout = Checkout(root, self._jail, store)
            self._worktrees[root] = LocalWorktree(
                checkout, self._setups, self._scratch, env, self._chromium
            )
        worktree = self._worktrees[root]
        await worktree.open(env, commit, base, rewind)
        return worktree

    async def stop(self, name: str) -> None:
        for worktree in self._under(self._folder_of(name)).values():
            await worktree.stop()

    async def stop_idle(self) -> None:
        await self._scanning.stop_idle()
        for worktree in list(self._worktrees.values()):
            if worktree.idle_seconds() > IDLE_WORKTREE_SECONDS:
                await worktree.stop()

    async def close(self) -> None:
        await self._scanning.close()
        for worktree in list(self._worktrees.values()):
            await worktree.stop()

    async def discard(self, name: str) -> None:
        await self._discard(self._folder_of(name))

    async def prune(self, keep: Collection[str]) -> None:
        kept = set(map(self._folder_of, keep))
        for folder in set(self._folder.glob("worktrees/*")) - kept:
            await self._discard(folder)
        await pruning.prune(self._folder, self._scratch, self._setups)

    async def discover(self, project_id: str, commit: str) -> Discovery:
        store = self._store(project_id)
        files = await store.listing(commit)
        names = await asyncio.to_thread(discovery.wanted, files)
        contents = await store.read([files[name] for name in names])
        texts = (each[:_READ_BYTES].decode("utf-8-sig", errors="replace") for each in contents)
        return await asyncio.to_thread(
            discovery.discover, files, dict(zip(names, texts, strict=True))
        )

    async def missing_externals(self, project_id: str, commit: str) -> Missing:
        return await self._store(project_id).externals.missing(commit)

    async def provide(self, env: Environment, progress: Progress | None = None) -> Sequence[str]:
        return (await self._scratch.toolchains(env, progress)).notes

    async def pin_image(self, env: Environment, progress: Progress) -> tuple[str, list[str]]:
        env = replace(env, image=await self._scratch.images.pin(env, progress))
        inside = await self._scratch.images.toolchains(env, progress)
        programs = filter(inside.find, ("bash", "git", *USUAL_TOOLCHAINS))
        return ImageName.parse(env.image).digest, list(programs)

    async def fetch(
        self, env: Environment, packages: Mapping[str, str], progress: Progress
    ) -> Fetched:
        return await self._scratch.fetch(env, packages, progress)

    async def check_toolchain(self, env: Environment) -> list[str]:
        toolchains = await self._scratch.toolchains(env)
        commands = [each.command for each in (*env.setup, *env.suites)]
        needed = [] if "PATH" in env.variables else programs.needed(commands)
        return [program for program in needed if not toolchains.find(program)]

    async def toolchains(self) -> list[str]:
        return [program for program in USUAL_TOOLCHAINS if self._jail.toolchains.find(program)]

    async def set_up(
        self, env: Environment, commit: str, network: Network, progress: Progress | None = None
    ) -> SetupReport:
        store = self._store(env.project_id)
        return (await self._setups.make(store, env, commit, network, progress)).report

    async def run_tests(
        self, env: Environment, commit: str, progress: Progress | None = None, trial: Trial = WHOLE
    ) -> TestReport:
        commands = env.checks if trial.checks else env.suites
        if not (commands := [commands[n] for n in trial.suites] or commands):
            return TestReport(False, 0, "The project has no test command.", no_tests=True)
        async with self._clean(env, commit, progress) as (checkout, setup):
            if setup.failure:
                return TestReport(False, setup.exit_code, setup.failure, setup_failed=True)
            await trial.lay_over(checkout, commit)
            reports = []
            for command in commands:
                async with await self._scratch.shell(checkout, env, progress) as shell:
                    if trial.checks:
                        files = await checkout.store.listing(commit)
                        reports.append(await findings.run(shell, command, files))
                        continue
                    try:
                        await services.start(shell)
                    except ServiceError as error:
                        return TestReport(False, 1, str(error), setup_failed=True)
                    reports.append(await suites.run(shell, command, trial.only))
        return TestReport.of(reports)

    async def smoke_test(self, env: Environment, commit: str, start_command: str) -> SmokeReport:
        async with self._clean(env, commit) as (checkout, setup):
            if setup.failure:
                return SmokeReport(False, "The setup command failed.", setup.failure)
            async with await self._scratch.shell(checkout, env) as shell:
                try:
                    await services.start(shell)
                except ServiceError as error:
                    return SmokeReport(False, "A service didn't start.", str(error))
                return await smoke.run(shell, start_command)

    @asynccontextmanager
    async def application(
        self, env: Environment, commit: str, progress: Progress
    ) -> AsyncIterator[LocalApplication]:
        async with self._clean(env, commit, progress) as (checkout, setup):
            if setup.failure:
                raise SandboxError(setup.failure)
            async with await self._scratch.shell(checkout, env, progress) as shell:
                await services.start(shell)
                yield LocalApplication(shell)

    async def tree(self, project_id: str, commit: str) -> str:
        return await self._store(project_id).tree(commit)

    async def changes(self, project_id: str, base: str, commit: str) -> list[FileChange]:
        return await diffs.between(self._store(project_id), base, commit)

    async def roles(
        self, env: Environment, base: str, commit: str, changes: Sequence[FileChange]
    ) -> dict[str, Role]:
        return await roles_in(self._store(env.project_id), env.suites, base, commit, changes)

    async def scan(
        self, env: Environment, base: str, commit: str, secrets_only: bool = False
    ) -> list[Finding]:
        store, workers = self._store(env.project_id), self._scanning
        changes = await diffs.between(store, base, commit)
        if secrets_only:
            changes += await diffs.on_the_way(store, base, commit)
            return await scanners.secrets(changes, store, workers)
        folder = self._scratch.folder
        unsafe = await scanners.unsafe_code(changes, store, workers, self._jail, folder)
        return sorted([*await scanners.secrets(changes, store, workers), *unsafe])

    @asynccontextmanager
    async def _clean(
        self, env: Environment, commit: str, progress: Progress | None = None
    ) -> AsyncIterator[tuple[Checkout, SetupReport]]:
        """What a fresh clone would be after setup."""
        store = self._store(env.project_id)
        setup = await self._setups.make(store, env, commit, Network.KNOWN_HOSTS, progress)
        async with self._scratch.checkout(store, commit) as checkout:
            yield checkout, (await self._setups.give(setup, checkout, env, progress)).report

    def _store(self, project_id: str) -> Store:
        folder = self._folder / "commits" / (_file_name(project_id) + self._suffix)
        return self._stores.setdefault(folder.name, Store(folder, project_id, self._commits))

    def _folder_of(self, name: str) -> Path:
        return self._folder / "worktrees" / _file_name(name)

    def _under(self, folder: Path) -> dict[Path, LocalWorktree]:
        return {root: each for root, each in self._worktrees.items() if root.parent == folder}

    async def _discard(self, folder: Path) -> None:
        for root, worktree in self._under(folder).items():
            await worktree.discard()
            self._worktrees.pop(root, None)
        await self._scratch.throw_away(folder)


def _file_name(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E") or "%"
