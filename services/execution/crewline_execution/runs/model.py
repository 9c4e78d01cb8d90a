"""An agent's call to its model, with its history made to fit."""

import time
from collections.abc import Awaitable, Callable, Sequence

from crewline.common.v1.errors_pb2 import REASON_PROVIDER_CONTEXT_LENGTH, REASON_UNAVAILABLE
from crewline.execution.v1.runs_pb2 import Notice
from crewline.llm.v1 import chat_pb2 as pb
from crewline_common.database import ring
from crewline_common.errors import CrewlineError
from crewline_execution import roster
from crewline_execution.runs import history
from crewline_execution.runs.agent import render
from crewline_execution.runs.turn import Turn
from crewline_execution.timeline import journal

OUTPUT_TOKENS = 8192
SUMMARY_TOKENS = 2048
ASSUMED_WINDOW = 128_000
DRAFT_SECONDS = 0.25
SUMMARISER = "context-manager"


class Model:
    def __init__(self, turn: Turn, tools: Sequence[pb.Tool]) -> None:
        self._turn = turn
        self._tools = tools
        self._room = self._output_tokens = 0

    async def reply(self) -> pb.Reply | None:
        """None when this step went to compacting the history instead."""
        if not self._room:
            await self._measure()
        turn = self._turn
        shown = history.view(turn.lines, turn.state.compaction)
        if history.tokens(shown) > self._room * history.FULL and await self._compact(self._room):
            return None
        request = pb.ChatRequest(
            messages=shown, tools=self._tools, max_output_tokens=self._output_tokens
        )
        try:
            return await self._call(
                request, self._draft if turn.agent in roster.CONVERSATIONAL else None
            )
        except CrewlineError as error:
            # The provider has counted more than was estimated here.
            too_long = error.reason == REASON_PROVIDER_CONTEXT_LENGTH
            if too_long and await self._compact(history.tokens(shown)):
                return None
            raise

    async def _measure(self) -> None:
        model = await self._turn.peers.chat.CheckModel(pb.CheckModelRequest(tools=True))
        window = model.context_window or ASSUMED_WINDOW
        self._output_tokens = min(OUTPUT_TOKENS, model.max_output_tokens or window, window // 4)
        offered = sum(tool.ByteSize() for tool in self._tools) // history.BYTES_PER_TOKEN
        self._room = max(window - self._output_tokens - offered, 1)

    async def _compact(self, room: int) -> bool:
        """Hides old output, and summarises if that isn't enough. False if nothing is old enough."""
        turn = self._turn
        before, cut = turn.state.compaction, history.recent_start(turn.lines, room)
        after = before.model_copy(
            update={"hidden_before": max(cut, before.hidden_before), "made_at": len(turn.lines)}
        )
        told = "Hid old tool output to make room."
        old = [line for line in turn.lines[before.summarised_before : cut] if not line.pinned]
        if old and history.tokens(history.view(turn.lines, after)) > room * history.ROOMY:
            fitting = history.clipped_to_fit(turn.lines[:cut], after, room)
            after.summary = await self._summarise(history.view(turn.lines[:cut], fitting))
            after.summarised_before = cut
            told = "Summarised old history to make room."
        after = history.clipped_to_fit(turn.lines, after, room)
        if after.clip != before.clip:
            told = "Cut the middle out of messages that are too long for the model."
        if history.view(turn.lines, after) == history.view(turn.lines, before):
            return False
        turn.state.compaction = after
        async with turn.saving(activity=told) as tx:
            await turn.work.record(tx, "history.compacted", Notice(text=told))
        return True

    async def _summarise(self, old: Sequence[pb.Message]) -> str:
        facts = {"agent": self._turn.agent, "messages": old[1:], "role": pb.MessageRole.Name}
        request = pb.ChatRequest(
            messages=[
                pb.Message(
                    role=pb.MESSAGE_ROLE_SYSTEM, content=render(SUMMARISER, "system", facts)
                ),
                pb.Message(role=pb.MESSAGE_ROLE_USER, content=render(SUMMARISER, "opening", facts)),
            ],
            max_output_tokens=min(SUMMARY_TOKENS, self._output_tokens),
        )
        async with self._turn.work.acting_as(roster.agent_actor(SUMMARISER), SUMMARISER):
            return (await self._call(request)).message.content

    async def _call(
        self, request: pb.ChatRequest, show: Callable[[str], Awaitable[None]] | None = None
    ) -> pb.Reply:
        text, shown_at, reply = "", 0.0, None
        async for frame in self._turn.peers.chat.Chat(request):
            if frame.HasField("reply"):
                reply = frame.reply
            elif show:
                text += frame.text
                if time.monotonic() - shown_at > DRAFT_SECONDS:
                    await show(text)
                    shown_at = time.monotonic()
        if reply is None:
            raise CrewlineError(REASON_UNAVAILABLE, "The gateway's reply was cut short.")
        return reply

    async def _draft(self, text: str) -> None:
        async with self._turn.work.saving(ends_step=False, draft=text.replace("\0", "")) as tx:
            await ring(tx, journal.bell(self._turn.project_id))
