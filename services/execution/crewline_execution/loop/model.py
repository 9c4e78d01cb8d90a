"""An agent's call to its model, made to fit the model's window and the money that is left."""

import time
from collections.abc import Awaitable, Callable, Sequence

from crewline.common.v1.errors_pb2 import (
    REASON_BUDGET_EXHAUSTED,
    REASON_PROVIDER_CONTEXT_LENGTH,
    REASON_PROVIDER_UPSTREAM,
    REASON_UNAVAILABLE,
)
from crewline.execution.v1.runs_pb2 import Notice
from crewline.llm.v1 import chat_pb2 as pb
from crewline_common.errors import CrewlineError
from crewline_execution import roster
from crewline_execution.loop import history
from crewline_execution.loop.agent import render
from crewline_execution.loop.sizing import OUTPUT_TOKENS, Sizing
from crewline_execution.loop.turn import Turn
from crewline_execution.runs.waits import refused_limit
from crewline_execution.states.compaction import Compaction, Lessons

DRAFT_SECONDS = 0.25
SUMMARISER = "context-manager"
# A smaller history is worth losing the provider's cache for, at this share of its size or less.
SMALLER = 0.9
# A summary is worth paying for to save money, while this share of a limit is unspent.
UNSPENT = 0.2


class Model:
    def __init__(self, turn: Turn, tools: Sequence[pb.Tool]) -> None:
        self._turn = turn
        self._tools = tools
        self._measured = False

    async def reply(self) -> pb.Reply | None:
        """None when this step went to making the next call fit instead."""
        if not self._measured:
            await self._measure()
        state = self._turn.state
        state.compaction = history.with_few_images(self._turn.lines, state.compaction)
        room, size = self._sizing.room, self._size()
        if size > room * history.FULL and await self._compact(room):
            return None
        if size > history.WHOLE_TOKENS:
            await self._hide_if_cheaper()
        try:
            reply = await self._ask(self._turn.state.compaction)
        except CrewlineError as error:
            if not (recovered := await self._recover(error)):
                return None
            reply = recovered
        if reply.finish_reason == pb.FINISH_REASON_LENGTH and self._sizing.grow(reply):
            told = f"A reply was cut at {reply.output_limit:,} tokens. Asking again, with more."
            await self._save("model.output_resized", told)
            return None
        self._sizing.note(reply)
        self._turn.count_model_call()
        return reply

    async def _measure(self) -> None:
        model = await self._turn.peers.chat.CheckModel(pb.CheckModelRequest(tools=True))
        state = self._turn.state
        if state.lessons.model != model.model:
            state.lessons = Lessons(model=model.model)
        state.compaction.blind = state.lessons.blind or not model.takes_images
        offered = sum(tool.ByteSize() for tool in self._tools) // history.BYTES_PER_TOKEN
        self._sizing, self._measured = Sizing(model, offered, state.lessons), True

    async def _hide_if_cheaper(self) -> None:
        turn = self._turn
        if hidden := history.cheaper(turn.lines, turn.state.compaction, self._sizing.hiding_pays):
            self._adopt(hidden)
            told = "Hid old tool output, which cost more to carry."
            await self._save("history.compacted", told, ends_step=False)

    def _adopt(self, compaction: Compaction) -> None:
        state = self._turn.state
        # Reading again what has been hidden isn't going in circles.
        state.compaction, state.trail.seen = compaction, []

    async def _recover(self, error: CrewlineError) -> pb.Reply | None:
        """Tries for a call that is accepted, or prepares one. Raises if there is none to try."""
        if error.reason == REASON_BUDGET_EXHAUSTED:
            return await self._economise(error)
        size, lessons = self._size(), self._sizing.lessons
        # The provider has counted more than was estimated here, or has a smaller window. Some
        # count the output limit against it, and that may be the larger part.
        full = error.reason == REASON_PROVIDER_CONTEXT_LENGTH
        if full and self._sizing.output <= max(size, OUTPUT_TOKENS):
            known, lessons.room = lessons.room, size
            if await self._compact(size):
                return None
            lessons.room = known
        if (full or error.metadata.get("param") == "max_output_tokens") and self._sizing.lower():
            told = f"The provider refused the output limit. Trying {self._sizing.output:,} tokens."
            await self._save("model.output_resized", told)
            return None
        # No list of wordings is complete, so any refusal of the request may be about its length.
        blamed = error.reason == REASON_PROVIDER_UPSTREAM and error.metadata["transient"] == "false"
        for room in (size, 0) if blamed else ():
            if reply := await self._ask_with_less(room, error, "to make room"):
                lessons.room = size
                return reply
        if blamed and (reply := await self._ask_without_images(error)):
            return reply
        raise error

    async def _ask_without_images(self, refusal: CrewlineError) -> pb.Reply | None:
        state = self._turn.state
        blind = state.compaction.model_copy(update={"blind": True})
        if self._size(blind) == self._size():
            return None
        reply = await self._ask(blind)
        state.compaction, state.lessons.blind = blind, True
        told = f"{self._turn.agent} goes on without images, which were refused. {refusal.message}"
        await self._save("delivery.warning", told, ends_step=False)
        return reply

    async def _economise(self, refusal: CrewlineError) -> pb.Reply | None:
        """Less history, then a summary, and then a shorter reply, before stopping for money."""
        if self._turn.delivery.HasField("replay"):
            # An answer that was made with less would be scored as the model's best.
            return await self._ask(self._turn.state.compaction, last=True)
        size, why = self._size(), "to stay within the budget"
        if reply := await self._ask_with_less(size, refusal, why):
            return reply
        limit = refused_limit(refusal.metadata)
        plenty = limit.spent_micros < limit.limit_micros * (1 - UNSPENT)
        if plenty and await self._summarise_to_save(size, why):
            return None
        if reply := await self._ask_with_less(0, refusal, why, pinched=True):
            return reply
        return await self._ask(self._turn.state.compaction, pinched=True, last=True)

    async def _ask_with_less(
        self, room: int, refusal: CrewlineError, why: str, *, pinched: bool = False
    ) -> pb.Reply | None:
        """With old output hidden. It stays so only if that is what gets the call accepted."""
        hidden = self._hiding(room)
        if self._size(hidden) > self._size() * SMALLER:
            return None
        try:
            reply = await self._ask(hidden, pinched=pinched)
        except CrewlineError as error:
            if error.reason != refusal.reason:
                raise
            return None
        self._adopt(hidden)
        await self._save("history.compacted", f"Hid old tool output {why}.", ends_step=False)
        return reply

    async def _summarise_to_save(self, size: int, why: str) -> bool:
        hidden = self._hiding(size)
        without = hidden.model_copy(update={"summarised_before": hidden.hidden_before})
        if self._size(without) > self._size(hidden) * history.ROOMY:
            return False
        if summarised := await self._summarised(hidden, self._sizing.room, optional=True):
            self._adopt(summarised)
            await self._save("history.compacted", f"Summarised old history {why}.")
        return bool(summarised)

    async def _compact(self, room: int) -> bool:
        """Hides old output, and summarises if that isn't enough. False if nothing is old enough."""
        turn = self._turn
        before, after = turn.state.compaction, self._hiding(room)
        told = "Hid old tool output to make room."
        crowded = self._size(after) > room * history.ROOMY
        if crowded and (less := await self._summarised(after, room)):
            after, told = less, "Summarised old history to make room."
        after = history.clipped_to_fit(turn.lines, after, room)
        if after.clip != before.clip:
            told = "Cut the middle out of messages that are too long for the model."
        if history.view(turn.lines, after) == history.view(turn.lines, before):
            return False
        self._adopt(after)
        await self._save("history.compacted", told)
        return True

    def _size(self, compaction: Compaction | None = None) -> int:
        turn = self._turn
        return history.tokens(history.view(turn.lines, compaction or turn.state.compaction))

    def _hiding(self, room: int) -> Compaction:
        return history.hiding(self._turn.lines, self._turn.state.compaction, room)

    async def _summarised(
        self, hidden: Compaction, room: int, *, optional: bool = False
    ) -> Compaction | None:
        """None if there is nothing to summarise, or no whole summary could be had."""
        lines = self._turn.lines[: hidden.hidden_before]
        if all(line.pinned for line in lines[hidden.summarised_before :]):
            return None
        old = history.view(lines, history.clipped_to_fit(lines, hidden, room))
        facts = {"agent": self._turn.agent, "messages": old[1:], "role": pb.MessageRole.Name}
        roles = {"system": pb.MESSAGE_ROLE_SYSTEM, "opening": pb.MESSAGE_ROLE_USER}
        request = pb.ChatRequest(
            messages=[
                pb.Message(role=role, content=render(SUMMARISER, block, facts))
                for block, role in roles.items()
            ],
            max_output_tokens=self._sizing.output,
            min_output_tokens=self._sizing.least_output(pinched=False),
            tentative=optional,
        )
        async with self._turn.work.acting_as(SUMMARISER):
            try:
                reply = await self._call(request)
            except CrewlineError as error:
                too_dear = optional and error.reason == REASON_BUDGET_EXHAUSTED
                if not (too_dear or error.reason == REASON_PROVIDER_CONTEXT_LENGTH):
                    raise
                return None
        summary = reply.message.content.strip()
        if reply.finish_reason != pb.FINISH_REASON_STOP or not summary:
            told = "A summary came back empty or cut, so the history stays."
            await self._save("history.summary_failed", told, ends_step=False)
            return None
        return hidden.model_copy(update={"summary": summary, "summarised_before": len(lines)})

    async def _save(self, event_type: str, told: str, *, ends_step: bool = True) -> None:
        async with self._turn.saving(ends_step=ends_step, activity=told, draft="") as tx:
            await self._turn.work.record(tx, event_type, Notice(text=told))

    async def _ask(
        self, compaction: Compaction, *, pinched: bool = False, last: bool = False
    ) -> pb.Reply:
        request = pb.ChatRequest(
            messages=history.view(self._turn.lines, compaction),
            tools=self._tools,
            max_output_tokens=self._sizing.output,
            min_output_tokens=self._sizing.least_output(pinched=pinched),
            tentative=not last,
        )
        conversational = self._turn.agent in roster.CONVERSATIONAL
        return await self._call(request, self._draft if conversational else None)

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
        async with self._turn.work.saving(ends_step=False, draft=text.replace("\0", "")):
            pass
