"""PreviewService. A preview is stored nowhere: it lives with its stream, on that replica."""

import asyncio
import codecs
import re
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial

from crewline.common.v1.errors_pb2 import REASON_SANDBOX_UNAVAILABLE
from crewline.common.v1.identity_pb2 import Caller
from crewline.execution.v1.previews_pb2 import RunPreviewRequest, Segment
from crewline.execution.v1.previews_pb2 import RunPreviewResponse as News
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline.git.v1.code_pb2 import GetCommitRequest
from crewline_common import environments
from crewline_common.errors import CrewlineError, invalid, wrong_state
from crewline_common.rpcs import admit_again
from crewline_common.tunnel import CHUNK_BYTES, Tunnel
from crewline_execution.platform import Platform
from crewline_execution.runs.project import Project
from crewline_execution.sandbox import Application, Environment, Progress, SandboxError
from crewline_execution.sandbox.jails.output import COLOUR
from crewline_execution.text import one_line
from crewline_execution.timeline.journal import record

MAX_PREVIEWS = 10
MAX_PORTS = 8
MAX_COMMAND_BYTES = 20_000
QUEUED = 16
LOOK_SECONDS = 1
ANSWER_SECONDS = 20
# Between reads of its output, so that a flood of that can't take the service's time.
REST_SECONDS = 0.02

_WRONG_HOST = (400, 403, 421)
_STATUS = re.compile(rb"HTTP/1\.\d (\d{3})")
_PAGE = re.compile(rb"\r\n(content-type: *text/html|location:)", re.IGNORECASE)


@dataclass
class Previews:
    platform: Platform
    stopping: asyncio.Event
    most_seconds: float
    running: int = 0

    async def run_preview(
        self, requests: AsyncIterator[RunPreviewRequest], caller: Caller
    ) -> AsyncIterator[News]:
        session = await self._prepare(await anext(requests), requests, caller)
        if self.running >= MAX_PREVIEWS:
            raise wrong_state(f"{MAX_PREVIEWS} applications are being tried already. Stop one.")
        self.running += 1
        try:
            async with _alongside(self._within_limits(session)):
                while not isinstance(news := await session.news.get(), Exception):
                    yield news
                    if news.HasField("ended"):
                        return
                raise news
        finally:
            self.running -= 1

    async def _prepare(
        self, first: RunPreviewRequest, rest: AsyncIterator[RunPreviewRequest], caller: Caller
    ) -> "_Session":
        platform, scope = self.platform, caller.scope
        if not platform.sandbox.confined:
            raise CrewlineError(
                REASON_SANDBOX_UNAVAILABLE,
                "There is no sandbox, so it would run with the service's own rights. "
                "`crewline clone DIR --pending` gets you the code.",
            )
        if len(first.command.encode()) > MAX_COMMAND_BYTES:
            raise invalid(f"A command has at most {MAX_COMMAND_BYTES:,} bytes.")
        asked = GetCommitRequest(project_id=scope.project_id, ref=first.ref)
        commit = (await platform.peers.code.GetCommit(asked)).commit.id
        project = Project(platform.peers, scope, {})
        settings = await project.settings()
        command = first.command.strip() or settings.start_command
        if not (command or first.prompt):
            raise wrong_state(
                "The project has no start command. Give one, as in `crewline try -- COMMAND`, or "
                "store it with `crewline project set --start-command COMMAND`."
            )
        async with platform.changing(scope.project_id) as tx:
            notice = Notice(text=f"Trying {commit[:10]} in the sandbox.")
            await record(tx, "preview.started", notice, caller.actor, scope)
        minutes = round(self.most_seconds / 60)
        started = News.Started(commit=commit, command=command, most_minutes=minutes)
        started.warning = _unprepared(settings)
        return _Session(platform, await project.environment(), started, first.prompt, rest)

    async def _within_limits(self, session: "_Session") -> None:
        """The sandbox ends at a limit even if the caller has stopped reading."""
        reason = "The service is restarting. Try it again."
        try:
            async with _alongside(session.live()), asyncio.timeout(self.most_seconds):
                while not self.stopping.is_set():
                    await asyncio.sleep(LOOK_SECONDS)
                    await admit_again(fresh=False)
        except TimeoutError:
            reason = "Its time is up. Try it again for more."
        except CrewlineError as error:
            reason = error.message
        await session.news.put(News(ended=News.Ended(exit_code=1, reason=reason)))


class _Session:
    def __init__(
        self,
        platform: Platform,
        env: Environment,
        started: News.Started,
        prompt: bool,
        requests: AsyncIterator[RunPreviewRequest],
    ) -> None:
        self.news = asyncio.Queue[News | Exception](QUEUED)
        self._started, self._prompt, self._requests = started, prompt, requests
        self._progress = Progress()
        self._opening = partial(platform.sandbox.application, env, started.commit, self._progress)
        self._tunnel = Tunnel(lambda segment: self.news.put(News(segment=segment)))

    async def live(self) -> None:
        """Always ends with news that ends the stream."""
        try:
            await self.news.put(News(ended=await self._run()))
        except SandboxError as error:
            reason = f"It couldn't be started. {error}"
            await self.news.put(News(ended=News.Ended(exit_code=1, reason=reason)))
        except Exception as failure:
            await self.news.put(failure)

    async def _run(self) -> News.Ended:
        ours, theirs = socket.socketpair()
        output, keyboard = await asyncio.open_connection(sock=ours)
        with theirs, closing(keyboard):
            async with _alongside(self._show_setup(), self._show(output)) as (setup, showing):
                async with self._opening() as application:
                    setup.cancel()
                    await self.news.put(News(started=self._started))
                    attending = self._watch(application), self._serve(application, keyboard)
                    async with _alongside(*attending):
                        outcome = await application.run(self._started.command, self._prompt, theirs)
                # Closing it with input unread would throw away the output too.
                theirs.shutdown(socket.SHUT_WR)
                await showing
        return News.Ended(exit_code=outcome.exit_code, reason=outcome.output.strip().strip("[]"))

    async def _show_setup(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if line := one_line(self._progress.line(), 200):
                await self.news.put(News(progress=line))

    async def _show(self, output: asyncio.StreamReader) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await output.read(CHUNK_BYTES):
            await self.news.put(News(output=COLOUR.sub("", decoder.decode(chunk))))
            await asyncio.sleep(REST_SECONDS)

    async def _watch(self, application: Application) -> None:
        known: set[int] = set()
        while len(known) < MAX_PORTS:
            await asyncio.sleep(3 * LOOK_SECONDS if known else LOOK_SECONDS / 4)
            new = sorted(await application.ports() - known)[: MAX_PORTS - len(known)]
            known.update(new)
            found = await asyncio.gather(*(_front_page(application, port) for port in new))
            for listening in sorted(found, key=lambda each: (not each.page, not each.status)):
                await self.news.put(News(listening=listening))

    async def _serve(self, application: Application, keyboard: asyncio.StreamWriter) -> None:
        try:
            async for request in self._requests:
                if request.HasField("segment"):
                    await self._receive(application, request.segment)
                    continue
                with suppress(OSError, RuntimeError):
                    if request.input:
                        keyboard.write(request.input)
                    else:
                        keyboard.write_eof()
                    await keyboard.drain()
        finally:
            await self._tunnel.close()

    async def _receive(self, application: Application, segment: Segment) -> None:
        number, port = segment.connection, segment.port
        if not segment.HasField("port") and len(segment.data) <= 2 * CHUNK_BYTES:
            self._tunnel.receive(segment)
        elif 0 < port < 1 << 16 and self._tunnel.has_room_for(number):
            self._tunnel.carry(number, partial(application.connect, port))
        else:
            self._tunnel.receive(refusal := Segment(connection=number, reset=True))
            await self.news.put(News(segment=refusal))


def _unprepared(settings: ProjectSettings) -> str:
    if settings.image not in ("", settings.pinned_image.name):
        return f"It doesn't run in {settings.image} until `crewline prepare` has pinned that image."
    if not (environments.is_known(settings) or settings.HasField("setup_command")):
        return "Nothing was set up. `crewline prepare` works out what it needs."
    return ""


async def _front_page(application: Application, port: int) -> News.Listening:
    named = await _get(application, port, "try.localhost")
    if named.status not in _WRONG_HOST:
        return named
    plain = await _get(application, port, "localhost")
    if plain.status not in (0, *_WRONG_HOST):
        plain.warning = (
            f"It answers {named.status} under that name. Add `.localhost` to the hosts that it "
            "allows. If they are in a variable: `crewline project set --variable NAME=VALUE`."
        )
    return plain


async def _get(application: Application, port: int, host: str) -> News.Listening:
    head, request = b"", f"GET / HTTP/1.1\r\nHost: {host}\r\nAccept: text/html, */*\r\n\r\n"
    with suppress(OSError, EOFError, asyncio.LimitOverrunError):
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await application.connect(port)
            with closing(writer):
                writer.write(request.encode())
                head = await reader.readuntil(b"\r\n\r\n")
    status = int(found[1]) if (found := _STATUS.match(head)) else 0
    return News.Listening(port=port, status=status, page=bool(_PAGE.search(head)) and status != 404)


@asynccontextmanager
async def _alongside(*jobs: Coroutine[None, None, None]) -> AsyncIterator[list[asyncio.Task[None]]]:
    """They run while the block does. Unlike a task group, it may be left by way of a generator."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
