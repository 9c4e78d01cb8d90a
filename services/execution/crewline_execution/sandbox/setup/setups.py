"""Runs each step of a project's setup once for each state of the files that it reads."""

import asyncio
import hashlib
import os
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from prometheus_client import Counter, Histogram

from crewline.gates.v1.environment_pb2 import Command

from ..environment import Environment, Network
from ..git import products
from ..git.checkout import Checkout, split
from ..git.store import Store
from ..progress import Progress
from ..results import Outcome, SetupReport
from ..scratch import Scratch
from . import layers
from .inputs import Inputs, Trace
from .layers import Layer

KEPT_FOR_EACH_PROJECT = 10
_UNUSED_SECONDS = 30 * 24 * 3600
_IN_USE_SECONDS = 3600

_STEPS = Counter("crewline_setup_steps", "Steps of projects' setups, by outcome.", ["outcome"])
_REUSED, _SUCCEEDED, _FAILED = map(_STEPS.labels, ("reused", "succeeded", "failed"))
_STEP_SECONDS = Histogram(
    "crewline_setup_step_duration_seconds",
    "How long a step of setup ran.",
    buckets=(1, 5, 15, 30, 60, 120, 300, 600, 1800),
)

# Else a step that asks git for a version has it read every file, to see whether any has changed.
_TRUST_THE_INDEX = """
    printf '[core]\\ncheckStat = minimal\\n' >>.git/config
    touch -d '+2 seconds' .git/index
"""
_DIFFERING = "git ls-files -zt --modified --others --directory --exclude-standard"


@dataclass(frozen=True)
class Setup:
    """How far setup got in one commit."""

    report: SetupReport = field(default_factory=SetupReport)
    inputs: Inputs = field(default_factory=Inputs)
    layer: Layer | None = None
    whole: bool = True


class Setups(Protocol):
    async def make(
        self,
        store: Store,
        env: Environment,
        commit: str,
        network: Network,
        progress: Progress | None = None,
    ) -> Setup:
        """Does what can be done ahead of a checkout. With no network, only finds what is kept."""

    async def give(
        self,
        setup: Setup,
        checkout: Checkout,
        env: Environment,
        progress: Progress | None = None,
        *,
        for_agent: bool = False,
    ) -> Setup:
        """Sets up a checkout in which nothing runs."""

    async def prune(self, in_use: Collection[Path]) -> None: ...


class KeptSetups:
    """A step runs in a checkout of its own, so that nobody else can alter what is kept."""

    def __init__(self, folder: Path, scratch: Scratch) -> None:
        self._folder = folder
        self._scratch = scratch
        self._building: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def make(
        self,
        store: Store,
        env: Environment,
        commit: str,
        network: Network,
        progress: Progress | None = None,
    ) -> Setup:
        setup = Setup()
        if _is_offline(env, commit):
            frozen = await self.make(store, env, env.frozen_at, network, progress)
            if not (frozen.whole and frozen.layer):
                return frozen
            if online := frozen.layer.record.last_online:
                setup = _ending_in(Layer.load(frozen.layer.folder.with_name(online)))
        done = len(setup.layer.record.beneath) + 1 if setup.layer else 0
        toolchains = env.setup and await self._scratch.toolchains(env, progress)
        missing = env.setup and (await store.externals.missing(commit)).paths
        for step in env.setup[done:]:
            beneath = setup.layer.folder.name if setup.layer else ""
            facts = (beneath, step.folder, step.command, sorted(env.variables.items()), toolchains)
            key = hashlib.sha256(ascii((*facts, *missing)).encode()).hexdigest()[:20]
            name = self._folder / store.folder.name / key
            layer = await _find(name, store, commit)
            if not layer and network is Network.NONE:
                return replace(setup, whole=False)
            if not layer:
                async with self._building[name]:
                    layer = await _find(name, store, commit)
                    if not layer:
                        setup = await self._run(
                            step, setup, name, store, env, commit, network, progress
                        )
            setup = _ending_in(layer) if layer else setup
            if not setup.whole:
                break
        return setup

    async def give(
        self,
        setup: Setup,
        checkout: Checkout,
        env: Environment,
        progress: Progress | None = None,
        *,
        for_agent: bool = False,
    ) -> Setup:
        if setup.layer:
            await setup.layer.apply(checkout, with_changes=not for_agent)
        return setup

    async def prune(self, in_use: Collection[Path]) -> None:
        for project in list(self._folder.glob("*")):
            by_age = sorted((folder.stat().st_mtime, folder) for folder in project.glob("*"))
            latest = by_age[-KEPT_FOR_EACH_PROJECT:]
            kept = {folder for used, folder in latest if used > time.time() - _UNUSED_SECONDS}
            kept |= {
                folder
                for used, folder in by_age
                if folder in in_use or used > time.time() - _IN_USE_SECONDS
            }
            # A folder with no record is of an older format.
            whole = [Layer.load(folder) for folder in kept if (folder / "layer.json").exists()]
            names = {name for each in whole for name in (each.folder.name, *each.record.beneath)}
            await self._scratch.throw_away(*(each for _, each in by_age if each.name not in names))

    async def _run(
        self,
        step: Command,
        before: Setup,
        name: Path,
        store: Store,
        env: Environment,
        commit: str,
        network: Network,
        progress: Progress | None,
    ) -> Setup:
        async with self._scratch.checkout(store, commit) as checkout:
            await self.give(before, checkout, env)
            await checkout.script("prepare the checkout", _TRUST_THE_INDEX)
            files = await store.listing(commit)
            trace = await asyncio.to_thread(Trace, checkout.workspace.outside, files)
            network = Network.NONE if _is_offline(env, commit) else network
            outcome = await _run_step(self._scratch, checkout, env, step, network, progress)
            inputs = await asyncio.to_thread(trace.add_to, before.inputs, commit, step.command)
            reached = sorted({*before.report.reached, *outcome.reached})
            if outcome.exit_code:
                report = replace(_failure(step, outcome), reached=tuple(reached))
                return Setup(report, inputs, before.layer, whole=False)
            folder = name.with_suffix(f".{uuid.uuid4().hex[:8]}")
            kept = layers.keep(checkout, before.layer, folder, inputs, reached, outcome.online)
            return _ending_in(await kept)


class SetupsInPlace:
    """Installed programs name their own folder, which only a jail makes the same for all."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch

    async def make(
        self,
        store: Store,
        env: Environment,
        commit: str,
        network: Network,
        progress: Progress | None = None,
    ) -> Setup:
        inputs = Inputs(commands="\n".join(step.command for step in env.setup))
        return Setup(inputs=inputs, whole=network is not Network.NONE or not env.setup)

    async def give(
        self,
        setup: Setup,
        checkout: Checkout,
        env: Environment,
        progress: Progress | None = None,
        *,
        for_agent: bool = False,
    ) -> Setup:
        async with _never_committed(checkout) if for_agent else nullcontext():
            for step in env.setup if setup.whole else ():
                ran = await _run_step(
                    self._scratch, checkout, env, step, Network.ANY_HOST, progress
                )
                if ran.exit_code:
                    return replace(setup, report=_failure(step, ran), whole=False)
        return setup

    async def prune(self, in_use: Collection[Path]) -> None:
        pass


@asynccontextmanager
async def _never_committed(checkout: Checkout) -> AsyncIterator[None]:
    """What is created inside is ignored from then on, and changes to tracked files are undone."""
    before = set(split(await checkout.script("list the files", _DIFFERING)))
    yield
    done = set(split(await checkout.script("list what setup made", _DIFFERING))) - before
    checkout.ignore(products.exactly(entry[2:]) for entry in done if entry[0] == "?")
    checkout.hand_in("undone", (entry[2:] for entry in done if entry[0] != "?"))
    await checkout.script(
        "undo setup's changes", 'git checkout-index -fuz --stdin <"$GIT_DIR/undone"'
    )


def _is_offline(env: Environment, commit: str) -> bool:
    return env.frozen_at not in ("", commit)


async def _find(name: Path, store: Store, commit: str) -> Layer | None:
    """Of the layers that a step has left, one that it would leave in this commit too."""
    for folder in sorted(name.parent.glob(f"{name.name}.*"), key=os.path.getmtime, reverse=True):
        layer = Layer.load(folder)
        if await layer.record.inputs.same_in(store, commit, layer.record.made):
            os.utime(folder)
            _REUSED.inc()
            return layer
    return None


def _ending_in(layer: Layer) -> Setup:
    record = layer.record
    report = SetupReport(reached=tuple(record.reached), changed=tuple(record.changed))
    return Setup(report, record.inputs, layer)


async def _run_step(
    scratch: Scratch,
    checkout: Checkout,
    env: Environment,
    step: Command,
    network: Network,
    progress: Progress | None,
) -> Outcome:
    async with await scratch.shell(checkout, env, progress) as shell:
        timeout = env.max_timeout_seconds
        with _STEP_SECONDS.time():
            outcome = await shell.run(step.command, timeout, folder=step.folder, network=network)
    (_FAILED if outcome.exit_code else _SUCCEEDED).inc()
    return outcome


def _failure(step: Command, outcome: Outcome) -> SetupReport:
    where = f" in {step.folder}" if step.folder else ""
    failure = f"The setup command, `{step.command}`, failed{where}:\n{outcome.output}"
    return SetupReport(failure, outcome.exit_code, refused=outcome.refused)
