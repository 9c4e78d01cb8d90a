"""Runs a project's setup command once for each state of its manifests, and keeps the result."""

import asyncio
import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from . import manifests, products, terminal
from .checkout import Checkout, split
from .environment import Environment
from .jail import Jail, Mount
from .processes import remove
from .results import Outcome
from .store import Store

KEPT_FOR_EACH_PROJECT = 5
_IN_USE_SECONDS = 3600

_PACK = """
    git ls-files -z --others --directory >/crewline/setup/paths
    tar -cf /crewline/setup/files.tar --null --verbatim-files-from -T /crewline/setup/paths
    tar -cf /crewline/setup/home.tar -C /tmp --exclude=home/{.cache/pip,.cache/uv,.npm} home
"""
_UNPACK = """
    xargs -0r git clean -ffdxq -- </crewline/setup/paths
    tar -xf /crewline/setup/files.tar --skip-old-files --no-same-owner
    chmod -R u+rwx /tmp/home 2>/dev/null || true
    rm -rf /tmp/home
    tar -xf /crewline/setup/home.tar --no-same-owner -C /tmp
"""


class Setups:
    """Setup runs in a checkout of its own. Others get copies, so none can alter what is kept."""

    def __init__(self, folder: Path, scratch: Path, jail: Jail) -> None:
        self._folder = folder
        self._scratch = scratch
        self._jail = jail
        self._building: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def clean_checkout(self, store: Store, commit: str) -> AsyncIterator[Checkout]:
        checkout = Checkout(self._scratch / uuid.uuid4().hex, self._jail, store)
        try:
            await checkout.create(commit, commit)
            yield checkout
        finally:
            await remove(checkout.root)

    async def install(self, checkout: Checkout, env: Environment, commit: str) -> Outcome | None:
        """Gives the checkout the dependencies of `commit`. An outcome means that setup failed."""
        if not env.setup_command.strip():
            return None
        if not self._jail.confined:
            # Installed programs name their own folder, which only a sandbox makes the same for all.
            return await _set_up(checkout, env)
        kept = self.kept(checkout.store, await self.key(checkout.store, env, commit))
        async with self._building[kept]:
            if not kept.exists() and (
                failure := await self._build(checkout.store, env, commit, kept)
            ):
                return failure
            os.utime(kept)
        await checkout.script(
            "copy the dependencies", _UNPACK, mounts=[Mount(kept, "/crewline/setup")]
        )
        checkout.ignore(map(products.exactly, split((kept / "paths").read_bytes())))
        return None

    def kept(self, store: Store, key: str) -> Path:
        return self._folder / store.folder.name / key

    async def prune(self) -> None:
        for project in list(self._folder.glob("*")):
            by_age = sorted((kept.stat().st_mtime, kept) for kept in project.glob("*"))
            for used, kept in by_age[:-KEPT_FOR_EACH_PROJECT]:
                if used < time.time() - _IN_USE_SECONDS:
                    async with self._building[kept]:
                        await remove(kept.rename(self._scratch / uuid.uuid4().hex))

    async def key(self, store: Store, env: Environment, commit: str) -> str:
        """Commits with the same key have the same dependencies."""
        if not env.setup_command.strip():
            return ""
        inputs = manifests.setup_inputs(env.setup_command, await store.listing(commit))
        settings = (env.setup_command, sorted(env.variables.items()), self._jail.toolchains)
        return hashlib.sha256(ascii((settings, sorted(inputs.items()))).encode()).hexdigest()

    async def _build(
        self, store: Store, env: Environment, commit: str, kept: Path
    ) -> Outcome | None:
        async with self.clean_checkout(store, commit) as checkout:
            if failure := await _set_up(checkout, env):
                return failure
            draft = Mount(checkout.root / "setup", "/crewline/setup", writable=True)
            draft.outside.mkdir()
            await checkout.script("keep the dependencies", _PACK, mounts=[draft])
            kept.parent.mkdir(parents=True, exist_ok=True)
            draft.outside.rename(kept)
        return None


async def _set_up(checkout: Checkout, env: Environment) -> Outcome | None:
    timeout = env.max_timeout_seconds
    outcome = await terminal.run(checkout, env, env.setup_command, timeout, network=True)
    return outcome if outcome.exit_code else None
