"""The one agent loop. A step is one call to the model, or one call to a tool."""

from collections.abc import Callable
from typing import Any

from crewline.common.v1.errors_pb2 import ORIGIN_MODEL, REASON_BUDGET_EXHAUSTED, Reason
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_TASK
from crewline.execution.v1.runs_pb2 import AgentError, ToolResult
from crewline.execution.v1.sessions_pb2 import SessionMessage
from crewline.llm.v1 import chat_pb2 as pb
from crewline.llm.v1.limits_pb2 import LIMIT_KIND_TASK
from crewline_common.database import Transaction
from crewline_common.errors import CrewlineError
from crewline_common.tracing import tracer
from crewline_execution import roster
from crewline_execution.loop import attachments, circles, history, proficiency
from crewline_execution.loop.agent import Agent, render
from crewline_execution.loop.history import Line
from crewline_execution.loop.instructions import addition
from crewline_execution.loop.model import Model
from crewline_execution.loop.rescue import rescued_call
from crewline_execution.loop.rest import await_reply
from crewline_execution.loop.tools import Call, Result, Tool, ToolError
from crewline_execution.loop.turn import Turn
from crewline_execution.runs import mail, queue
from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.runs.endings import Capped, Ending, GaveUp, Said
from crewline_execution.runs.slots import give_back_slot, take_slot
from crewline_execution.runs.waits import Wait, refused_limit
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import FileToolError
from crewline_execution.states.agent import Trail
from crewline_execution.text import one_line

MAX_NUDGES = 3
WARN_AT_STEPS_LEFT = 5
EVENT_OUTPUT_CHARACTERS = 1000
CUT_OFF = (
    "The platform restarted, or a disk filled up, while this call was running, so its output is "
    "lost and it was not run again. Your files are as they were before it, but what it did "
    "elsewhere may stand. Run it again if you still need it."
)

# A refusal for one of these is about the call, and the model can mend it.
_NOT_THE_MODELS_DOING = (
    Reason.REASON_UNAVAILABLE,
    Reason.REASON_DISK_FULL,
    Reason.REASON_UNAUTHENTICATED,
    Reason.REASON_STALE_LEASE,
    Reason.REASON_BUDGET_EXHAUSTED,
)


class Loop:
    def __init__(self, work: Work, team: Callable[[Turn], Agent]) -> None:
        self._work = work
        self._turn = Turn(work)
        self._agent = team(self._turn)
        self._tools: dict[str, Tool] = {}
        self._needs_slot = bool(work.scope.area and work.scope.lead)
        alone = work.delivery.kind == DELIVERY_KIND_TASK and roster.is_dev(work.scope.agent)
        self._limit = roster.LONE_TASK_STEPS if alone else roster.step_limit(work.scope.agent)

    async def step(self) -> None:
        turn = self._turn
        conversational = turn.agent in roster.CONVERSATIONAL
        # A message starts a conversational agent's turn. The others read it in their next.
        if turn.ending and not (conversational and self._work.has_mail):
            if conversational:
                return await (self._agent.at_rest or await_reply)(turn)
            raise Wait("", recheck=None)
        if self._needs_slot:
            await take_slot(self._work)
            self._needs_slot = False
        if not self._tools or turn.tools_changed:
            await self._take_up()
        if not turn.lines:
            await self._open()
        elif calls := history.unanswered(turn.lines):
            await self._act(calls)
        elif self._work.has_mail:
            await self._read_mail()
        else:
            await self._ask()

    async def _take_up(self) -> None:
        await self._turn.load()
        self._turn.tools_changed = False
        found = [tool for toolset in self._agent.toolsets for tool in await toolset(self._turn)]
        self._tools = {tool.offer.name: tool for tool in found}
        self._offers = [tool.offer for tool in self._tools.values()]
        self._model = (self._agent.model or Model)(self._turn, self._offers)

    async def _open(self) -> None:
        turn, prompt = self._turn, self._agent.prompt
        facts: dict[str, Any] = {"agent": turn.agent, "delivery": turn.delivery}
        facts |= {"task_key": turn.scope.task_key, "steps": self._limit, **turn.state.assignment}
        in_image = (await turn.project.settings()).pinned_image.programs
        facts["toolchains"] = in_image or await self._work.sandbox.toolchains()
        facts |= await self._agent.facts(turn)
        system = pb.Message(role=pb.MESSAGE_ROLE_SYSTEM, content=render(prompt, "system", facts))
        system.content += await addition(self._work.db, turn.project_id, turn.agent)
        opening = [Line(system, pinned=True), _told(render(prompt, "opening", facts), pinned=True)]
        if turn.delivery.attachments:
            opening += await attachments.news(turn)
        if turn.agent == roster.READER:
            opening += await proficiency.note(turn)
        async with turn.saving(opening, activity="starting"):
            pass

    async def _read_mail(self) -> None:
        turn, letters = self._turn, await mail.letters(self._work)
        if turn.ending:
            turn.ending, turn.state.calls_this_turn, turn.state.step_limit = None, 0, None
        turn.state.trail = Trail()
        lines = [_told(letter.text, pinned=True) for letter in letters]
        lines += await attachments.news(turn)
        if turn.agent in roster.CONVERSATIONAL:
            lines += await proficiency.note(turn)
        async with turn.saving(lines, ask=None) as tx:
            await mail.take(tx, letters)
        self._work.has_mail = False

    async def _ask(self) -> None:
        state = self._turn.state
        limit = state.step_limit or self._limit
        if state.calls_this_turn >= limit:
            return await self._end(GaveUp(text=f"It used all {limit} steps of its turn."))
        try:
            async with unless_cancelled(self._work):
                reply = await self._model.reply()
        except CrewlineError as error:
            if error.reason != REASON_BUDGET_EXHAUSTED or not (
                self._agent.dispensable or refused_limit(error.metadata).kind == LIMIT_KIND_TASK
            ):
                raise
            return await self._end(Capped(text=error.message, refusal=error.metadata))
        if reply:
            await self._keep(reply)

    async def _keep(self, reply: pb.Reply) -> None:
        turn, state, message = self._turn, self._turn.state, reply.message
        said = message.content.strip()
        if not message.tool_calls and (call := rescued_call(said, self._offers)):
            message.tool_calls.append(call)
            message.content = said = ""
        cut_off = reply.finish_reason == pb.FINISH_REASON_LENGTH
        refused = reply.finish_reason == pb.FINISH_REASON_CONTENT_FILTER
        if refused or (cut_off and not _calls_are_whole(message)):
            message.ClearField("tool_calls")
        _give_ids(message, len(turn.lines))
        lines = [Line(message)]
        if refused:
            reason = one_line(reply.refusal or said or "It gave no reason.", 400)
            turn.ending = GaveUp(text=f"{reply.usage.model_name} refused. {reason}")
        elif message.tool_calls:
            state.nudges = 0
        elif said and not self._agent.must_call and not cut_off:
            turn.ending = Said(text=said)
        elif state.nudges < MAX_NUDGES:
            state.nudges += 1
            lines.append(_told(_nudge(self._agent, cut_off)))
        elif cut_off:
            turn.ending = GaveUp(text="Its replies keep passing its output limit.")
        else:
            turn.ending = GaveUp(text=f"It stopped using its tools. {said}".strip())
        async with turn.saving(lines, draft="", ask=None) as tx:
            if said and turn.agent in roster.CONVERSATIONAL:
                await self._work.record(tx, "message.sent", SessionMessage(text=said))
            await self._tell_of_ending(tx)

    async def _act(self, calls: list[pb.ToolCall]) -> None:
        turn, call, last = self._turn, calls[0], len(calls) == 1
        files = turn.state.snapshot and turn.snapshot.checkpoint
        with tracer.start_as_current_span(
            "execute_tool", record_exception=False, set_status_on_exception=False
        ) as span:
            gist, result = await self._use(call)
            span.set_attribute("gen_ai.tool.name", one_line(call.name, 64))
        turn.ending = result.ending
        changed = files != (turn.state.snapshot and turn.snapshot.checkpoint)
        note = self._mind_circles(call, result, changed, last) or self._mind_steps(last)
        results = [(call, gist, result, note)]
        if turn.ending:
            skipped = Result("Not run: your turn had ended.", failed=True)
            results += [(later, "", skipped, "") for later in calls[1:]]
        lines = [
            Line(
                pb.Message(
                    role=pb.MESSAGE_ROLE_TOOL,
                    tool_call_id=call.id,
                    content=(result.text or "(no output)") + note,
                    image_urls=result.images,
                )
            )
            for call, _, result, note in results
        ]
        async with turn.saving(lines, activity=one_line(f"{call.name} {gist}"), ask=None) as tx:
            for call, gist, result, _ in results:
                await self._work.record(tx, "tool.result", result_event(call.name, gist, result))
            await self._tell_of_ending(tx)

    async def _use(self, call: pb.ToolCall) -> tuple[str, Result]:
        gist = ""
        try:
            if not (tool := self._tools.get(call.name)):
                yours = ", ".join(self._tools)
                raise ToolError(f"There is no tool `{one_line(call.name)}`. Yours: {yours}.")
            parsed = tool.parse(call.arguments)
            gist = parsed.gist()
            result = await parsed.prepare(self._turn) or await self._carry_out(tool, parsed)
        except (ToolError, FileToolError, CrewlineError) as error:
            if isinstance(error, CrewlineError) and error.reason in _NOT_THE_MODELS_DOING:
                raise
            result = Result(f"Error: {error}", failed=True)
        return gist, Result(result) if isinstance(result, str) else result

    async def _carry_out(self, tool: Tool, call: Call) -> str | Result:
        turn = self._turn
        if tool.unsafe_to_repeat:
            if turn.call_was_cut_off:
                # Or the model would be paid to try again, for as long as git's disk is full.
                await turn.confirm_checkpoint()
                return Result(CUT_OFF, failed=True)
            turn.state.call_started = self._work.step
            async with turn.saving(ends_step=False, activity=f"{tool.offer.name} {call.gist()}"):
                pass
        return await call.use(turn)

    def _mind_circles(self, call: pb.ToolCall, result: Result, changed: bool, last: bool) -> str:
        turn, trail = self._turn, self._turn.state.trail
        output = [result.text, *result.images]
        circles.note_result(trail, call, output, failed=result.failed, changed_files=changed)
        if last:
            circles.note_reply(trail)
        if not turn.ending and (reason := circles.reason_to_end(trail, call.name)):
            turn.ending = GaveUp(text=reason, diagnosis=result.text)
        warning = circles.warning(trail)
        return warning and f"\n\n[{warning}]"

    def _mind_steps(self, last_call: bool) -> str:
        turn = self._turn
        left = self._limit - turn.state.calls_this_turn
        if (
            last_call
            and self._agent.must_call
            and left == WARN_AT_STEPS_LEFT
            and turn.state.calls_this_turn > left
        ):
            return (
                f"\n\n[You have {left} replies left. Finish now, and call {self._agent.must_call}.]"
            )
        return ""

    async def _end(self, ending: Ending) -> None:
        self._turn.ending = ending
        async with self._turn.saving(activity=one_line(ending.text)) as tx:
            await self._tell_of_ending(tx)

    async def _tell_of_ending(self, tx: Transaction) -> None:
        if not (ending := self._turn.ending):
            return
        if isinstance(ending, GaveUp):
            message = f"{self._turn.agent} stopped. {ending.text}"
            error = AgentError(origin=ORIGIN_MODEL, message=message, raw_reason=ending.text)
            await self._work.record(tx, "agent.error", error)
        await give_back_slot(tx, self._work)
        await queue.wake(tx, id=self._work.run.parent_id)


def _told(text: str, pinned: bool = False) -> Line:
    return Line(pb.Message(role=pb.MESSAGE_ROLE_USER, content=text), pinned)


def _nudge(agent: Agent, cut_off: bool) -> str:
    if cut_off:
        return "Your reply was cut off at the output limit. Go on, and send less at a time."
    if agent.must_call:
        return (
            f"Nobody reads plain text here. Go on with your tools, and end with {agent.must_call}."
        )
    return "Your reply was empty. Go on, or say what you need."


def _calls_are_whole(message: pb.Message) -> bool:
    return all(history.is_json_object(call.arguments) for call in message.tool_calls)


def _give_ids(message: pb.Message, position: int) -> None:
    """Some models leave a call's id out or use one twice, and providers refuse either."""
    ids = [call.id for call in message.tool_calls]
    if "" in ids or len(set(ids)) < len(ids):
        for index, call in enumerate(message.tool_calls):
            call.id = f"call_{position}_{index}"


def result_event(tool: str, gist: str, result: Result) -> ToolResult:
    start = result.text[:EVENT_OUTPUT_CHARACTERS]
    return ToolResult(
        tool=one_line(tool, 64),
        request=gist,
        output=start,
        error=one_line(start, 300) if result.failed else "",
        raw_bytes=result.raw_bytes or len(result.text.encode()),
    )
