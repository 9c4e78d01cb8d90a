"""`crewline try`: the application runs in the sandbox, and is used from here."""

import asyncio
import os
import shlex
import signal
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Annotated

import typer

from crewline.execution.v1.previews_pb2 import RunPreviewRequest, RunPreviewResponse
from crewline.execution.v1.previews_pb2_grpc import PreviewServiceStub
from crewline_cli.commands.steer import DeliveryOption
from crewline_cli.commands.work import TaskOption, pending_merge
from crewline_cli.delivery.client import ProjectClient
from crewline_cli.delivery.text import GUTTER
from crewline_cli.errors import UsageError
from crewline_cli.install import Install
from crewline_cli.output import Json, emit, interactive, note, one_line, safe
from crewline_cli.projects import ProjectOption
from crewline_common.previews import Address, Preview
from crewline_common.tunnel import CHUNK_BYTES
from crewline_common.wording import counted

app = typer.Typer()


@app.command("try", context_settings={"allow_interspersed_args": False})
def try_command(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMMAND]...", help="In place of the project's start command."),
    ] = None,
    ref: Annotated[
        str, typer.Option("--ref", metavar="REF", help="A branch or a commit to try instead.")
    ] = "",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Its port here. Default: any free one.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Don't open a browser.")] = False,
    task: TaskOption = "",
    project: ProjectOption = None,
    delivery_id: DeliveryOption = "",
    as_json: Json = False,
) -> None:
    """Run the application that awaits approval, or else the one that has merged, in the sandbox.

    A server gets an address on this machine. Any other program gets your input, and in a terminal
    leaves a prompt for more commands. It calls no model, has no network, and keeps nothing.
    It ends with Ctrl-C, or after an hour. The exit code is the program's.
    """
    if ref and (task or delivery_id):
        raise UsageError("Give --ref, or else --task or --delivery.")
    client = ProjectClient.of(project)
    if not ref and (merge := pending_merge(client, delivery_id, task)):
        ref = merge.result_commit or merge.source_commit
        note(f"This awaits approval: {one_line(merge.title)}")
    elif delivery_id:
        raise UsageError("No merge of that delivery waits. --ref takes any branch or commit.")
    elif not ref:
        note("No merge awaits approval, so this is the work that has merged.")
    words = command or []
    request = RunPreviewRequest(
        project_id=client.project.id,
        ref=ref,
        command=shlex.join(words) if words[1:] else "".join(words),
        prompt=interactive() and not (words or as_json),
    )
    screen = _Screen(Preview(request, port or 0), as_json, interactive() and not no_open)
    # In the background, reading the terminal would suspend it.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with suppress(KeyboardInterrupt):
        asyncio.run(screen.attend(client.install))
    screen.end_line()
    screen.tell_once()
    raise typer.Exit(screen.exit_code or 0)


@dataclass
class _Screen:
    preview: Preview
    as_json: bool
    opens_browser: bool
    commit: str = ""
    exit_code: int | None = None
    _in_line: bool = False
    _doing: str = ""

    async def attend(self, install: Install) -> None:
        channel = install.async_channel("execution")
        loop = asyncio.get_running_loop()
        threading.Thread(target=_pass_input, args=(self.preview, loop), daemon=True).start()
        try:
            async with aclosing(self.preview.run(PreviewServiceStub(channel))) as stream:
                async for news in stream:
                    self._show(news)
        finally:
            await channel.close()

    def _show(self, news: RunPreviewResponse) -> None:
        match news.WhichOneof("news"):
            case "progress" if (doing := news.progress.partition(" · ")[0]) != self._doing:
                self._doing = doing
                note(f"  …  {one_line(doing)}")
            case "started":
                self.commit = news.started.commit
                what = f"`{one_line(news.started.command)}`" if news.started.command else "A prompt"
                longest = counted(news.started.most_minutes, "minute")
                note(f"{what} on {self.commit[:10]}, in the sandbox, with no network.")
                note(f"It ends with Ctrl-C, or after {longest}. Nothing of it is kept.")
                if news.started.warning:
                    note(f"Warning: {news.started.warning}")
            case "output":
                self._print(safe(news.output))
            case "listening":
                self.end_line()
                self._announce(self.preview.addresses[-1])
            case "ended":
                self.exit_code = news.ended.exit_code
                if news.ended.reason:
                    self.end_line()
                    note(news.ended.reason)

    def _announce(self, address: Address) -> None:
        found = address.listening
        if not found.status:
            note(f"Its port {found.port} hasn't answered HTTP. If it does later: {address.url}")
        elif found.page:
            note(f"Open {address.url}")
        else:
            note(f"It answers GET / with {found.status}. Call it: curl -i {address.plain_url}")
            note(f"Or in a browser: {address.url}")
        if found.warning:
            note(f"Warning: {found.warning}")
        if found.page and self.opens_browser and not self.as_json:
            self.opens_browser = False
            typer.launch(address.url)
        self.tell_once()

    def _print(self, text: str) -> None:
        """In a terminal it stands behind a bar, so that it can't pose as a line of ours."""
        for line in text.splitlines(keepends=True):
            bar = GUTTER if sys.stdout.isatty() and not self._in_line else ""
            sys.stdout.write(bar + line)
            self._in_line = not line.endswith("\n")
        sys.stdout.flush()

    def end_line(self) -> None:
        if self._in_line and sys.stdout.isatty():
            self._print("\n")

    def tell_once(self) -> None:
        """The document comes as soon as there is an address, so that a script can use that."""
        if self.as_json:
            self.as_json = self.opens_browser = False
            first = next(iter(self.preview.addresses), None)
            urls = {"url": first and first.url, "plain_url": first and first.plain_url}
            emit({"commit": self.commit or None, **urls, "exit_code": self.exit_code})


def _pass_input(preview: Preview, loop: asyncio.AbstractEventLoop) -> None:
    """In a thread, since an event loop can't wait for a file."""
    with suppress(RuntimeError, CancelledError):
        typed = b"."
        while typed:
            try:
                typed = os.read(sys.stdin.fileno(), CHUNK_BYTES)
            except (OSError, AttributeError):
                typed = b""
            asyncio.run_coroutine_threadsafe(preview.type(typed), loop).result()
