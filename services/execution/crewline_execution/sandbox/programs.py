"""Someone else's program, such as an MCP server, in a sandbox that no agent shares."""

import asyncio
import shlex
import socket
import time
import uuid
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from crewline.gates.v1.environment_pb2 import Toolchain

from .environment import Environment, Network
from .errors import SandboxError, ToolchainError
from .jails.jail import HOME, Folders, Jail, Mount
from .pruning import UNUSED_SECONDS
from .results import Outcome
from .scratch import Scratch
from .shells.shell import Shell

MAX_LINE_BYTES = 16 * 1024 * 1024

# The `fetch` of an older Node ignores the proxy, which is the only way out.
_NODE = Toolchain(name="node", version="^22.21 || >=24")
_TOOLCHAINS = {"node": _NODE, "npx": _NODE, "uvx": Toolchain(name="uv")}
# Where the launchers keep every version that they have fetched, each with a part that is written
# only at first. Other folders may hold a program's own data, even `.cache` and `.npm/_npx`.
_DOWNLOADS = {".npm/_cacache": ".", ".cache/uv": "CACHEDIR.TAG"}


@dataclass(frozen=True)
class Program:
    stdout: asyncio.StreamReader
    stdin: asyncio.StreamWriter
    ended: asyncio.Task[Outcome]
    """Its output is what the program wrote to standard error."""


@asynccontextmanager
async def talking_to(shell: Shell, line: str, network: Network) -> AsyncIterator[Program]:
    async with AsyncExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        stdout, stdin = await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES)
        stack.callback(stdin.transport.abort)
        ended = asyncio.create_task(shell.run(line, 0, network=network, talking=theirs))
        ended.add_done_callback(lambda _: _hang_up(theirs))
        stack.push_async_callback(asyncio.wait, [ended])
        stack.callback(ended.cancel)
        yield Program(stdout, stdin, ended)


def _hang_up(theirs: socket.socket) -> None:
    """Also for the children that a program has left with its output."""
    with theirs, suppress(OSError):
        theirs.shutdown(socket.SHUT_RDWR)


class Programs:
    def __init__(self, homes: Path, jail: Jail, scratch: Scratch) -> None:
        self._homes = homes
        self._jail = jail
        self._scratch = scratch
        self._running: list[str] = []

    @asynccontextmanager
    async def running(
        self, name: str, command: Sequence[str], env: Environment, visible: Sequence[Path]
    ) -> AsyncIterator[Program]:
        """It sees the toolchains, the `visible` folders, and a home that is kept under `name`."""
        if not self._jail.confined:
            raise SandboxError("There is no sandbox for it. Run it yourself, and add its URL.")
        folders = Folders(self._scratch.folder / uuid.uuid4().hex, self._jail)
        folders.shared = [Mount(self._homes / name, HOME, writable=True)]
        async with AsyncExitStack() as stack:
            self._running.append(name)
            stack.callback(self._running.remove, name)
            stack.push_async_callback(self._scratch.throw_away, folders.root)
            for mount in folders.mounts():
                mount.outside.mkdir(mode=0o700, parents=True, exist_ok=True)
            folders.shared += [Mount(folder, str(folder)) for folder in visible]
            shell = await stack.enter_async_context(await self._shell(folders, env, command))
            line = f"exec {shlex.join(command)}"
            yield await stack.enter_async_context(talking_to(shell, line, Network.ANY_HOST))

    async def _shell(self, folders: Folders, env: Environment, command: Sequence[str]) -> Shell:
        """With what the usual launchers need, or else with the machine's own."""
        needed = [_TOOLCHAINS[word] for word in dict.fromkeys(command) if word in _TOOLCHAINS]
        try:
            return await self._scratch.shell(folders, replace(env, toolchains=needed))
        except ToolchainError:
            if not self._jail.toolchains.find(command[0]):
                raise
            return await self._scratch.shell(folders, env)

    def names(self) -> list[str]:
        """Of those that have a home here."""
        return [home.name for home in self._homes.glob("*")]

    async def forget(self, names: Collection[str]) -> None:
        await self._scratch.throw_away(*(self._homes / name for name in names))

    async def prune_downloads(self) -> None:
        for name in self.names():
            for place, first in _DOWNLOADS.items():
                folder = self._homes / name / place
                with suppress(OSError):
                    old = (folder / first).stat().st_mtime < time.time() - UNUSED_SECONDS
                    # The program may have left a link on the way.
                    if old and folder.resolve() == folder and name not in self._running:
                        await self._scratch.throw_away(folder)
