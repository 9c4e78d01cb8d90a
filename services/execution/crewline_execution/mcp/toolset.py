"""The tools of a project's servers, as one more toolset. No server is reached until a call."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from pydantic import TypeAdapter, ValidationError

from crewline.gates.v1.actions_pb2 import Action, McpCall, Proposal
from crewline_common.database import Row
from crewline_execution.loop.tools import Call, Result, Tool, ToolError, permission
from crewline_execution.loop.turn import Turn
from crewline_execution.mcp import catalogue
from crewline_execution.mcp.answers import Answer, ServerError
from crewline_execution.mcp.servers import Servers
from crewline_execution.runs import approvals
from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.sandbox import FileToolError
from crewline_execution.text import one_line

MAX_RESULT_CHARACTERS = 32_000
MAX_IMAGES = 4

_ARGUMENTS = TypeAdapter(dict[str, Any])


@dataclass
class McpToolset:
    servers: Servers

    async def __call__(self, turn: Turn) -> Sequence[Tool]:
        tools = [
            Tool(
                catalogue.offer(row.server, tool),
                partial(self._parse, row.name, tool.name),
                unsafe_to_repeat=True,
            )
            for row in (await self.servers.of_project(turn.project_id)).values()
            for tool in catalogue.tools_for(turn.agent, row.server)
        ]
        # A server may have gained tools since they were counted.
        return tools[: catalogue.MAX_OFFERED]

    def _parse(self, server: str, tool: str, written: str) -> Call:
        try:
            arguments = _ARGUMENTS.validate_json(written.strip() or "{}")
        except ValidationError as error:
            fault = error.errors()[0]["msg"]
            raise ToolError(
                f"The arguments must be a JSON object ({fault}). Nothing ran."
            ) from None
        call = CallServer(server=server, tool=tool, arguments=arguments)
        call._servers = self.servers
        return call


class CallServer(Call):
    server: str
    tool: str
    arguments: dict[str, Any]

    unsafe_to_repeat: ClassVar[bool] = True
    _servers: Servers
    _row: Row
    _action: Action
    _last_command: int

    def gist(self) -> str:
        return one_line(self._written())

    async def prepare(self, turn: Turn) -> None:
        row = (await self._servers.of_project(turn.project_id)).get(self.server)
        theirs = catalogue.tools_for(turn.agent, row.server) if row else []
        if not row or self.tool not in (tool.name for tool in theirs):
            raise ToolError("This tool is no longer yours. Go on without it.")
        asked = McpCall(server=self.server, tool=self.tool, arguments=self._written())
        self._row, self._action = row, await permission(turn, Proposal(mcp=asked))
        self._last_command = turn.state.call_started

    async def use(self, turn: Turn) -> Result:
        work = turn.work
        try:
            async with unless_cancelled(work):
                answer = await self._servers.call(work.id, self._row, self.tool, self.arguments)
        except ServerError as error:
            failed = f"The MCP server {self.server} failed. {error}"
            await work.announce("delivery.warning", f"{failed} {turn.agent} goes on without it.")
            await approvals.finish(work, self._action, failed)
            advice = "The call may or may not have taken effect. The user has been told."
            return Result(f"Error: {failed} {advice} Go on without it if you can.", failed=True)
        finally:
            # Else a worktree that has run nothing yet would take itself for a rebuilt one.
            turn.state.call_started = self._last_command
        await approvals.finish(work, self._action, one_line(answer.text, 300) * answer.failed)
        return await _shown(turn, answer)

    def _written(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)


async def _shown(turn: Turn, answer: Answer) -> Result:
    lines = [await _cut(turn, answer.text)]
    images: list[str] = []
    for number, content in enumerate(answer.images[:MAX_IMAGES], 1):
        try:
            sight = await turn.sandbox.show_image(f"Image {number}", content)
        except FileToolError as error:
            lines.append(f"[{error}]")
        else:
            lines.append(sight.text)
            images += sight.images
    if len(answer.images) > MAX_IMAGES:
        lines.append(f"[Only the first {MAX_IMAGES} of {len(answer.images)} images are shown.]")
    text = "Error: " * answer.failed + "\n".join(lines).strip()
    return Result(text, images, answer.failed, raw_bytes=len(answer.text.encode()))


async def _cut(turn: Turn, text: str) -> str:
    if len(text) <= MAX_RESULT_CHARACTERS:
        return text
    rest = "Ask for less."
    if turn.state.snapshot:
        path = f"/tmp/outputs/mcp-{turn.work.step}.log"
        with suppress(FileToolError):
            await (await turn.worktree()).write_file(path, text)
            rest = f"It is kept in {path}."
    return f"{text[:MAX_RESULT_CHARACTERS]}\n[Cut here, of {len(text):,} characters. {rest}]"
