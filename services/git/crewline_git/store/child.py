"""A child process with streams.

uvloop's own subprocesses start with a fork, which takes longer than most git commands do.
"""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

CHUNK_BYTES = 256 * 1024
MAX_COMPLAINT_BYTES = 4000

Input = bytes | AsyncIterable[bytes]


@dataclass
class Child:
    stdout: asyncio.StreamReader
    status: int | None = None
    """Set at the end of the block, unless the child was stopped with output left unread."""
    complaint: str = ""


@asynccontextmanager
async def started(
    command: Sequence[str], environment: Mapping[str, str], stdin: Input
) -> AsyncIterator[Child]:
    (feed, its_in), (output, its_out), (errors, its_err) = (socket.socketpair() for _ in range(3))
    with feed, errors, its_in, its_out, its_err:
        stdout, transport = await asyncio.open_connection(sock=output, limit=CHUNK_BYTES)
        with closing(transport):
            process = subprocess.Popen(
                command,
                env=environment,
                # Elsewhere git might take the files around it for the repository's own.
                cwd="/",
                stdin=its_in.fileno(),
                stdout=its_out.fileno(),
                stderr=its_err.fileno(),
                start_new_session=True,
            )
            for end in (its_in, its_out, its_err):
                end.close()
            feeding = asyncio.create_task(_feed(feed, stdin))
            complaint = asyncio.create_task(_last_words(errors))
            try:
                yield (child := Child(stdout))
                if stdout.at_eof():
                    child.complaint, child.status = await complaint, await _status(process)
                    if feeding.done():
                        feeding.result()
            finally:
                feeding.cancel()
                complaint.cancel()
                await _stop(process)
                await asyncio.gather(feeding, complaint, return_exceptions=True)


async def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        # SIGTERM, so that git removes its lock files.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        await _status(process)


async def _status(process: subprocess.Popen[bytes]) -> int:
    status = process.poll()
    return await asyncio.to_thread(process.wait) if status is None else status


async def _feed(end: socket.socket, data: Input) -> None:
    end.setblocking(False)
    send = asyncio.get_running_loop().sock_sendall
    # If the child stops reading, its status and its own words say why.
    with suppress(ConnectionError):
        try:
            if isinstance(data, bytes):
                await send(end, data)
            else:
                async for chunk in data:
                    await send(end, chunk)
        finally:
            with suppress(OSError):
                end.shutdown(socket.SHUT_WR)


async def _last_words(end: socket.socket) -> str:
    end.setblocking(False)
    tail = b""
    while chunk := await asyncio.get_running_loop().sock_recv(end, MAX_COMPLAINT_BYTES):
        tail = (tail + chunk)[-MAX_COMPLAINT_BYTES:]
    return tail.decode(errors="replace").strip()
