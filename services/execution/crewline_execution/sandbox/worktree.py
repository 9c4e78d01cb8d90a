"""One agent's files, and everything that it can do to them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, ValidationError

from . import manifests, terminal
from .checkout import PLATFORM, Checkout
from .commits import Author, Commit
from .environment import Environment
from .errors import SandboxError
from .filetools import FileTools
from .processes import remove
from .products import Survey
from .reading import legible
from .results import Outcome
from .setups import Setups

_LEFT_OUT_SHOWN = 5


class _State(BaseModel):
    """What the folder holds. It is on disk too, for the service's next start."""

    confined: bool = False
    checkpoint: str = ""
    base: str = ""
    setup: str = ""


class Worktree(FileTools):
    def __init__(self, checkout: Checkout, setups: Setups, env: Environment) -> None:
        super().__init__(checkout)
        self._setups = setups
        self._env = env
        self._state_file = checkout.root / "state.json"
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._state = _State()
        self._last_commit = ""
        self._touched = False
        self._unsaved: set[str] = set()
        """The paths that differ from the checkpoint."""
        self._setup_in_doubt = True
        self._failed_setup = ""
        self._news: dict[str, str] = {}
        """What the model is told with its next command, by subject."""
        self._left_out: set[str] = set()

    async def open(self, env: Environment, commit: str, base: str) -> None:
        """Makes the folder hold `commit`, unless that is where it was left."""
        async with self._busy:
            self._setup_in_doubt |= env != self._env
            self._env = env
            if not commit or commit not in (self._state.checkpoint, self._last_commit):
                if not await self._recover(commit):
                    await self._clear()
                    await self._checkout.create(commit, base)
                    self._remember(
                        confined=self._checkout.jail.confined, checkpoint=commit, base=base
                    )
                await self._set_up()
            if base != self._state.base:
                await self._checkout.show_base(base)
            self._remember(checkpoint=commit, base=base)

    async def discard(self) -> None:
        async with self._busy:
            await self._clear()

    async def run(
        self, command: str, timeout: float | None = None, network: bool = False
    ) -> Outcome:
        """Cancelling the call ends every process of the command."""
        timeout = timeout if timeout and timeout > 0 else self._env.command_timeout_seconds
        timeout = min(timeout, self._env.max_timeout_seconds or timeout)
        async with self._busy:
            await self._set_up()
            self._touched = True
            outcome = await terminal.run(self._checkout, self._env, command, timeout, network)
            news, self._news = "".join(f"[{each}]\n" for each in self._news.values()), {}
        return replace(outcome, output=legible(news) + outcome.output)

    async def checkpoint(self, keep_as: str) -> str:
        """The durable commit that holds the files now: the last one, if nothing changed."""
        async with self._busy:
            found = await self._survey()
            if self._unsaved:
                # Each descends from the last, so that one name keeps them all.
                parents = [self._state.checkpoint]
                made = await self._save(
                    found, "Checkpoint", PLATFORM, parents, keep_as, time.time()
                )
                self._setup_in_doubt |= any(
                    manifests.bears_on_setup(self._env.setup_command, self._unsaved)
                )
                self._unsaved, self._last_commit = set(), ""
                self._remember(checkpoint=made.commit)
            self._touched = False
            return self._state.checkpoint

    async def commit(
        self,
        message: str,
        author: Author,
        parents: Sequence[str],
        keep_as: str,
        when: datetime | None = None,
    ) -> Commit:
        """A durable commit of the files, dated like the last checkpoint unless `when` is given."""
        async with self._busy:
            await self._checkout.fetch(*parents)
            date = when.timestamp() if when else await self._checkout.date(self._state.checkpoint)
            made = await self._save(await self._survey(), message, author, parents, keep_as, date)
            self._last_commit = made.commit
            return made

    async def merge(self, base: str, other: str) -> list[str]:
        """Brings in what changed from `base` to `other`, and gives the paths in conflict.

        From then on, the agent's own `git diff` compares the files with `other`.
        """
        async with self._busy:
            found = await self._survey()
            self._touched = True
            changed, conflicts = await self._checkout.merge(found, base, other)
            self._unsaved.update(changed)
            await self._checkout.show_base(other)
            self._remember(base=other)
            return list(map(legible, conflicts))

    async def _save(
        self,
        found: Survey,
        message: str,
        author: Author,
        parents: Sequence[str],
        keep_as: str,
        when: float,
    ) -> Commit:
        made, bundle = await self._checkout.commit(found, message, author, when, parents)
        await self._checkout.store.upload(made.commit, keep_as, bundle)
        return made

    async def _survey(self) -> Survey:
        found = await self._checkout.survey() if self._touched else Survey()
        self._unsaved.update(found.present, found.gone)
        for path in sorted(found.left_out.keys() - self._left_out)[:_LEFT_OUT_SHOWN]:
            self._news[f"/{path}"] = f"{path} won't be committed: {found.left_out[path]}."
        self._left_out = set(found.left_out)
        return found

    async def _set_up(self) -> None:
        store, failed = self._checkout.store, self._failed_setup
        made_elsewhere = failed and self._setups.kept(store, failed).exists()
        if not (self._setup_in_doubt or made_elsewhere):
            return
        commit, env = self._state.checkpoint, self._env
        key = await self._setups.key(store, env, commit)
        if key != self._state.setup:
            self._news.pop("setup", None)
            if failure := await self._setups.install(self._checkout, env, commit):
                self._news["setup"] = (
                    f"The project's setup command, `{env.setup_command}`, failed, so dependencies "
                    f"may be missing. It runs again when a manifest changes. It ended with:\n"
                    f"{failure.output[-2000:].strip()}"
                )
            self._failed_setup = key if failure else ""
            self._remember(setup="" if failure else key)
        self._setup_in_doubt = False

    async def _recover(self, commit: str) -> bool:
        """Takes over a folder that an earlier process left at `commit`."""
        with suppress(OSError, ValidationError, SandboxError):
            left = _State.model_validate_json(self._state_file.read_bytes())
            if (left.checkpoint, left.confined) == (commit, self._checkout.jail.confined):
                await self._checkout.restore(commit)
                self._state = left
                return True
        return False

    async def _clear(self) -> None:
        self._start_afresh()
        self._state_file.unlink(missing_ok=True)
        await remove(self._checkout.root)

    def _remember(self, **changes: object) -> None:
        if (state := self._state.model_copy(update=changes)) != self._state:
            self._state = state
            self._state_file.write_text(state.model_dump_json())
