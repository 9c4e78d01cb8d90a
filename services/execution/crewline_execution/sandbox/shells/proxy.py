"""A sandbox's only way out: an HTTP proxy that lives as long as one command."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from ..environment import Environment, Network
from .destinations import RefusedError, Stream, UnknownHostError, connect, is_listed, spelt

MAX_CONNECTIONS = 256
_NOTED = 5
_HOSTS_NOTED = 50


class Proxy:
    def __init__(self, env: Environment, network: Network) -> None:
        self.refusals: set[str] = set()
        self.reached: set[str] = set()
        self.unknown: set[str] = set()
        """The hosts that were refused only because the project doesn't know them."""
        self._mirrors = env.mirrors
        self._known = None if network is Network.ANY_HOST else env.hosts

    async def serve(self, listener: socket.socket) -> None:
        """Serves a socket that listens on the sandbox's own loopback, until cancelled."""
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONNECTIONS)
        listener.setblocking(False)
        async with asyncio.TaskGroup() as clients:
            while await room.acquire():
                client, _ = await loop.sock_accept(listener)
                task = clients.create_task(self._answer(client))
                task.add_done_callback(lambda _: room.release())

    async def _answer(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                await self._forward((reader, writer))
        finally:
            writer.close()

    async def _forward(self, client: Stream) -> None:
        reader, writer = client
        request, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
        method, target, _ = request.decode().split(" ")
        tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if tunnel else target)
        host, port = url.hostname or "", url.port or 80
        try:
            server = await connect(host, port, self._mirrors, self._known)
        except RefusedError as refusal:
            if len(self.refusals) < _NOTED:
                self.refusals.add(str(refusal))
            if isinstance(refusal, UnknownHostError) and len(self.unknown) < _NOTED:
                self.unknown.add(spelt(host, port))
            writer.write(f"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n{refusal}\n".encode())
            return
        if len(self.reached) < _HOSTS_NOTED and not is_listed(host, port, self._mirrors):
            self.reached.add(spelt(host, port))
        try:
            if tunnel:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                server[1].write(_for_origin(method, url, headers))
            async with asyncio.TaskGroup() as both:
                sending = both.create_task(_copy(reader, server[1]))
                await _copy(server[0], writer)
                sending.cancel()
        finally:
            server[1].close()


def _for_origin(method: str, url: SplitResult, headers: list[bytes]) -> bytes:
    """One request to a connection, since the client's next may be for another host."""
    path = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
    kept = [line for line in headers if not line.lower().startswith((b"proxy-", b"connection:"))]
    return b"\r\n".join([f"{method} {path} HTTP/1.1".encode(), *kept, b"Connection: close\r\n\r\n"])


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, RuntimeError):
        while chunk := await reader.read(256 * 1024):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
