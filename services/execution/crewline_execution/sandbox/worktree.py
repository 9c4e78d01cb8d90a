"""One agent's files, and everything that it can do to them."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from secrets import token_hex

from pydantic import ValidationError

from crewline_common import disk
from crewline_common.chromium import Chromium

from . import data, services
from .browser.page import Visit
from .browser.session import Browser, has_pages, ports
from .environment import Environment, Network
from .errors import FileToolError, SandboxError, ServiceError
from .files.paths import locate
from .files.reading import legible, store
from .git.checkout import PLATFORM, Checkout, split
from .git.commits import Author, Commit
from .git.products import Survey, doubtful_folders
from .hosting import Host
from .jails.output import Capture
from .jails.processes import remove
from .progress import Progress
from .results import Outcome, SetupReport, Sight
from .scratch import Scratch
from .setup.setups import Setup, Setups
from .shells.background import in_background
from .shells.shell import Shell
from .worktree_state import WorktreeState

_LEFT_OUT_SHOWN = 5
_OUTPUT_KEPT_BYTES = 8 * 1024 * 1024
_REBUILT = (
    "Your worktree had to be rebuilt since your last command. The files are those of your last "
    "checkpoint. Gone are your git stash, commits and branches, /tmp, ignored files, packages that "
    "you installed yourself, and whatever was running."
)
_STOPPED = "What earlier commands left running has been stopped."
_MOUNTED = "Setup's folders of dependencies are mounts. Install into one without removing it."


class LocalWorktree(Host):
    def __init__(
        self,
        checkout: Checkout,
        setups: Setups,
        scratch: Scratch,
        env: Environment,
        chromium: Chromium,
    ) -> None:
        super().__init__(checkout, scratch, env)
        self._setups = setups
        self._browser = Browser(chromium)
        self._service_ports: set[int] = set()
        self._state_file = checkout.root / "state.json"
        self._served: Shell | None = None
        """The shell in which the services were started."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._state = WorktreeState()
        self._last_commit = ""
        self._missing = set()
        self._touched = False
        self._unsaved: set[str] = set()
        """The paths that differ from the checkpoint."""
        self._setup = Setup()
        self._setup_in_doubt = True
        self._checkout.shared = []
        self._news: dict[str, str] = {}
        """What the model is told with its next command, by subject."""
        self._left_out: dict[str, str] = {}
        self._doubted: set[str] = set()

    def idle_seconds(self) -> float:
        return 0 if self._busy.locked() else time.monotonic() - self._used

    async def open(self, env: Environment, commit: str, base: str, rewind: bool = False) -> None:
        """Makes the folder hold `commit`, unless that is where it was left."""
        disk.require_room(self._checkout.root)
        async with self._busy:
            if env != self._env:
                await self._stop()
            more_hosts = self._setup.report.refused and env.hosts != self._env.hosts
            self._setup_in_doubt |= env != self._env or bool(more_hosts)
            self._env = env
            here = commit and commit in (self._state.checkpoint, self._last_commit)
            if not here or (rewind and (self._touched or self._unsaved)):
                if not await self._recover(commit, rewind):
                    await self._clear()
                    await self._checkout.create(commit, base)
                    self._remember(
                        confined=self._checkout.jail.confined, checkpoint=commit, base=base
                    )
                elif self._state.data_since and commit != self._state.checkpoint:
                    await self._upgrade(commit)
                if warnings := self._checkout.warnings:
                    self._news["externals"] = " ".join(warnings)
                await self._take_kept_setup()
            if base != self._state.base:
                await self._checkout.show_base(base)
            self._remember(checkpoint=commit, base=base)

    def tell_of_losses(self) -> None:
        if not self._state.ran_commands:
            self._news["rebuilt"] = _REBUILT

    async def changed(self) -> list[str]:
        async with self._busy:
            script = 'exec git diff-index -z --cached --name-only -M "$1"'
            listed = await self._checkout.script("list the changes", script, self._state.base)
        return list(map(legible, split(listed)))

    async def left_out(self) -> dict[str, str]:
        async with self._busy:
            found = dict.fromkeys(await self._checkout.uncommitted(), "it looks like a tool's")
            files = self._checkout.workspace.outside
            for path in sorted(self._state.written):
                if os.path.lexists(files / path) and not await self._checkout.paths(path):
                    found.setdefault(path, "it is ignored")
        return {legible(path): why for path, why in sorted((found | self._left_out).items())}

    def _wrote_ignored(self, path: str) -> None:
        self._remember(written=self._state.written | {path})

    async def stop(self) -> None:
        async with self._busy:
            await self._stop()
            await self._checkout.close()

    async def discard(self) -> None:
        async with self._busy:
            await self._clear()

    async def set_up(self, progress: Progress | None = None) -> SetupReport:
        async with self._busy:
            await self._set_up(progress)
            return self._setup.report

    async def run(
        self, command: str, timeout: float | None = None, network: Network = Network.NONE
    ) -> Outcome:
        network = Network.NONE if self._env.frozen_at else network
        timeout = timeout if timeout and timeout > 0 else self._env.command_timeout_seconds
        timeout = min(timeout, self._env.max_timeout_seconds or timeout)
        async with self._busy:
            await self._set_up()
            self._touched = True
            shell = await self._with_services()
            shell.env = self._env
            capture = Capture(_OUTPUT_KEPT_BYTES)
            async with self._given_back(shell):
                outcome = await shell.run(command, timeout, network=network, capture=capture)
            if self._checkout.shared and "Device or resource busy" in outcome.output:
                self._news["mounted"] = _MOUNTED
            if 0 < self._env.output_limit_bytes < capture.raw_bytes:
                outcome = replace(outcome, output=outcome.output + await self._keep(capture))
            self._used = time.monotonic()
            self._remember(
                ran_commands=True,
                running=shell.has_background_processes(),
                downloaded=self._state.downloaded or network is not Network.NONE,
            )
            return replace(outcome, output=self.take_news() + outcome.output)

    def take_news(self) -> str:
        news, self._news = self._news, {}
        return legible("".join(f"[{each}]\n" for each in news.values()))

    async def start(self, command: str) -> Outcome:
        return await self.run(in_background(command))

    async def has_pages(self) -> bool:
        async with self._busy:
            return has_pages(await self._checkout.paths())

    def is_serving(self) -> bool:
        shell = self._shell if self._state.running else None
        return bool(shell and shell.is_open and ports(shell) - self._service_ports)

    async def browse(self, visit: Visit, progress: Progress | None = None) -> Sight:
        async with self._busy:
            self._touched = True
            return await self._browser.visit(await self._running(), visit, progress)

    def _own_programs(self) -> Sequence[Path]:
        return self._browser.chromium.folders() if self._checkout.jail.confined else ()

    async def _keep(self, output: Capture) -> str:
        """Saves running the command again to see what was cut."""
        path = f"{self._checkout.jail.place(self._checkout.tmp)}/outputs/{token_hex(3)}.log"
        shell = await self._running()
        try:
            await asyncio.to_thread(store, locate(shell, path), output.text(_OUTPUT_KEPT_BYTES))
        except (OSError, FileToolError):
            return ""
        return f"\n[The output is kept in {path}.]"

    async def _with_services(self) -> Shell:
        """A command runs even if one fails, since it may be the command that mends it."""
        databases = self._service_ports & services.database_ports(self._env.services)
        if databases and self._served and self._served.is_open and databases - ports(self._served):
            await self._stop()
            self._news["services"] = "A database had ended, so the services were started again."
        if (shell := await self._running()) is not self._served:
            try:
                await services.start(shell, keeps_data=bool(self._state.data_since))
            except ServiceError as error:
                self._news["services"] = str(error)
            self._served = shell = await self._running()
            self._service_ports = ports(shell) if self._env.services else set()
        return shell

    async def _stop(self) -> None:
        if self._shell and self._shell.has_background_processes():
            self._news["stopped"] = _STOPPED
        elif self._shell and not self._shell.is_open and self._shell.breach:
            self._news["stopped"] = f"The sandbox was restarted: {self._shell.breach}."
        self._browser.close()
        await super()._stop()

    async def checkpoint(self, keep_as: str) -> str:
        async with self._busy:
            found = await self._survey()
            if self._unsaved:
                # Each descends from the last, so that one name keeps them all.
                parents = [self._state.checkpoint]
                made = await self._checkout.commit(
                    found, "Checkpoint", PLATFORM, time.time(), parents, keep_as
                )
                self._setup_in_doubt |= any(map(self._setup.inputs.touched_by, self._unsaved))
                self._unsaved, self._last_commit = set(), ""
                self._remember(previous=self._state.checkpoint, checkpoint=made.commit)
            self._note_room()
            self._touched, self._used = self.is_hosting(), time.monotonic()
            return self._state.checkpoint

    async def commit(
        self,
        message: str,
        author: Author,
        parents: Sequence[str],
        keep_as: str,
        when: datetime | None = None,
    ) -> Commit:
        async with self._busy:
            await self._checkout.fetch(*parents)
            date = when.timestamp() if when else await self._checkout.date(self._state.checkpoint)
            found = await self._survey()
            made = await self._checkout.commit(found, message, author, date, parents, keep_as)
            self._last_commit = made.commit
            return made

    async def merge(self, base: str, other: str) -> list[str]:
        async with self._busy:
            self._touched = True
            found = await self._survey()
            if await self._checkout.submodules_differ_in(other):
                # They are mounted when the sandbox starts.
                await self._stop()
            changed, conflicts = await self._checkout.merge(found, base, other)
            self._unsaved.update(changed)
            await self._checkout.show_base(other)
            self._remember(base=other)
            return list(map(legible, conflicts))

    async def keep_data(self) -> None:
        async with self._busy:
            await self._set_up()
            self._remember(data_since=self._state.data_since or time.time())

    async def _upgrade(self, commit: str) -> None:
        old = self._state.checkpoint
        await data.pack(await self._running(), self._state.data_since)
        await self._stop()
        await self._checkout.switch_to(commit)
        self._remember(checkpoint=commit, base=commit, running=False)
        self._setup_in_doubt = True
        await self._set_up()
        await data.unpack(await self._running(), self._checkout, old, commit)

    async def _survey(self) -> Survey:
        await self._put_back()
        if not self._touched:
            return Survey()
        found = await self._checkout.survey(self._state.base)
        self._unsaved.update(found.present, found.gone)
        for path in sorted(found.left_out.keys() - self._left_out.keys())[:_LEFT_OUT_SHOWN]:
            self._news[f"/{path}"] = f"{path} won't be committed: {found.left_out[path]}."
        self._left_out = found.left_out
        if folders := doubtful_folders(found.present) - self._doubted:
            self._doubted |= folders
            folders -= doubtful_folders(await self._checkout.store.listing(self._state.base))
            for folder in sorted(folders)[:_LEFT_OUT_SHOWN]:
                self._news[f"/{folder}"] = (
                    f"{folder} will be committed. If a tool made it, remove it or add it to "
                    ".gitignore."
                )
        return found

    async def _set_up(self, progress: Progress | None = None) -> None:
        if self._setup_in_doubt:
            await self._take(await self._make(Network.KNOWN_HOSTS, progress), progress)
        elif self._setup.report.failure:
            # Another run may have done since what failed here.
            await self._take_kept_setup()

    async def _take_kept_setup(self) -> None:
        if (setup := await self._make(Network.NONE)).whole:
            await self._take(setup)

    async def _make(self, network: Network, progress: Progress | None = None) -> Setup:
        commit = self._state.checkpoint
        return await self._setups.make(self._checkout.store, self._env, commit, network, progress)

    async def _take(self, setup: Setup, progress: Progress | None = None) -> None:
        """After a step has failed, the dependencies that it had are worth more than fewer."""
        name = setup.layer.folder.name if setup.layer else ""
        if not setup.whole and _steps(self._setup) > _steps(setup):
            setup = replace(setup, layer=self._setup.layer)
        elif setup.layer and name == self._state.layer:
            if not self._setup.layer:
                await self._stop()
                setup.layer.share_with(self._checkout)
        elif self._env.setup:
            await self._stop()
            if self._state.downloaded and self._checkout.jail.confined:
                self._news["packages"] = (
                    "Setup ran again, so packages that you installed yourself are gone, and so is "
                    "what you put in the home folder."
                )
            self._remember(layer="", downloaded=False)
            setup = await self._setups.give(
                setup, self._checkout, self._env, progress, for_agent=True
            )
            self._remember(layer=name)
        self._setup, self._setup_in_doubt = setup, False
        self._news.pop("setup", None)
        if failure := setup.report.failure:
            step, _, output = failure.partition("\n")
            self._news["setup"] = (
                "Dependencies may be missing, until a change to a file that setup reads lets it "
                f"pass. {step}\n{output[-2000:].strip()}"
            )

    async def _recover(self, commit: str, rewind: bool) -> bool:
        """Takes the folder back to `commit` from a step that failed, or from an earlier process.

        One that keeps data stays as it was left.
        """
        with suppress(OSError, ValidationError, SandboxError):
            left = WorktreeState.model_validate_json(self._state_file.read_bytes())
            commit = left.checkpoint if left.data_since else commit
            known = commit == left.checkpoint or (
                rewind and commit in (left.previous, self._last_commit)
            )
            if not (commit and known and left.confined == self._checkout.jail.confined):
                return False
            taken_over = left != self._state
            found = await self._checkout.survey(left.base)
            differs = found.present or found.gone or self._unsaved or commit != left.checkpoint
            if (differs or taken_over) and not left.data_since:
                await self._stop()
                await self._checkout.restore(found, commit)
                self._setup_in_doubt = True
            if taken_over and left.running:
                self._news["stopped"] = f"The platform restarted. {_STOPPED}"
            self._state, self._left_out = left, found.left_out
            self._touched, self._unsaved, self._last_commit = self.is_hosting(), set(), ""
            return True
        return False

    async def _clear(self) -> None:
        await self._stop()
        await self._checkout.close()
        self._start_afresh()
        self._state_file.unlink(missing_ok=True)
        await remove(self._checkout.root)

    def _remember(self, **changes: object) -> None:
        if (state := self._state.model_copy(update=changes)) != self._state:
            self._state = state
            self._state_file.write_text(state.model_dump_json())


def _steps(setup: Setup) -> int:
    return len(setup.layer.record.beneath) + 1 if setup.layer else 0
