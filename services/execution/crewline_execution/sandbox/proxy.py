"""A sandbox's only way out: an HTTP proxy that lives as long as one command."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from .destinations import RefusedError, Stream, connect

PORT = 3128
MAX_CONNECTIONS = 256

# Runs inside the sandbox, and hands out a socket that listens on the sandbox's own loopback.
LISTEN_INSIDE = f"""
import socket, sys
server = socket.create_server(("127.0.0.1", {PORT}), backlog={MAX_CONNECTIONS})
socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [server.fileno()])
"""


class Proxy:
    def __init__(self, mirrors: Sequence[str]) -> None:
        self.refusals: set[str] = set()
        self._mirrors = mirrors

    async def serve(self, channel: socket.socket) -> None:
        """Serves the socket that arrives on `channel`, until cancelled."""
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONNECTIONS)
        with await _receive(channel) as listener:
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
        try:
            server = await connect(url.hostname or "", url.port or 80, self._mirrors)
        except RefusedError as refusal:
            if len(self.refusals) < 5:
                self.refusals.add(str(refusal))
            writer.write(f"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n{refusal}\n".encode())
            return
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


async def _receive(channel: socket.socket) -> socket.socket:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel.fileno(), arrived.set)
    try:
        await arrived.wait()
    finally:
        loop.remove_reader(channel.fileno())
    _, (descriptor,), _, _ = socket.recv_fds(channel, 1, 1)
    listener = socket.socket(fileno=descriptor)
    listener.setblocking(False)
    listener.set_inheritable(False)
    return listener
