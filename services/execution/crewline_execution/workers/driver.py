"""A worker in the place of a dev agent's model.

It takes its own steps, and they are stored as they end. The loop hears from it only at each call
that it wants to make to the model, and when it reports.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from crewline.common.v1.errors_pb2 import REASON_BUDGET_EXHAUSTED
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1.actions_pb2 import Action, GetActionRequest
from crewline.llm.v1 import chat_pb2 as pb
from crewline_common.errors import CrewlineError
from crewline_common.workers import outside_worker
from crewline_execution.agents import dev
from crewline_execution.agents.worktree_tools import set_up_worktree
from crewline_execution.loop.agent import Agent, render
from crewline_execution.loop.history import Line
from crewline_execution.loop.steps import result_event
from crewline_execution.loop.tools import Result, toolset
from crewline_execution.loop.turn import Turn, kept_name
from crewline_execution.runs import approvals
from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.waits import Wait
from crewline_execution.sandbox import Guest, SandboxError
from crewline_execution.text import one_line
from crewline_execution.workers import briefing, launches, metrics
from crewline_execution.workers.events import Asking, Calling, Ended, Lost, settle
from crewline_execution.workers.forwarder import Gateway
from crewline_execution.workers.tool_calls import ToolCall

if TYPE_CHECKING:
    from crewline_execution.workers.session import Session

# A worker may mend a refusal by itself, as by compacting its history or waiting.
MOST_REFUSALS = 3
MOST_RESTARTS = 2
_CUT_SHORT = {"max_tokens": pb.FINISH_REASON_LENGTH, "refusal": pb.FINISH_REASON_CONTENT_FILTER}


@dataclass
class Workers:
    """Those that run on this replica."""

    gateway: Gateway
    folders: Sequence[Path]
    """What the operator lets a project's own worker see."""
    sessions: dict[str, "Session"] = field(default_factory=dict)
    """By run."""

    def agent(self) -> Agent:
        """The dev agent, with a worker for its model and for all tools but those that report."""
        reports = toolset(dev.ReportDone, dev.ReportBlocked)
        return replace(
            dev.DEV,
            toolsets=[reports],
            must_call=briefing.MUST_REPORT,
            model=lambda turn, _: Driver(self, turn),
        )

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self.sessions.values()))


class Driver:
    def __init__(self, workers: Workers, turn: Turn) -> None:
        self._workers = workers
        self._turn, self._work = turn, turn.work
        self._name = turn.state.worker
        self._restarts = 0
        self._current = workers.sessions.get(turn.work.id)

    async def reply(self) -> pb.Reply | None:
        try:
            reply = await self._advance()
        except Wait as wait:
            if not wait.awaits:
                await self._close("interrupted")
            raise
        except asyncio.CancelledError:
            await self._close("interrupted")
            raise
        except Exception as error:
            capped = isinstance(error, CrewlineError) and error.reason == REASON_BUDGET_EXHAUSTED
            await self._close("capped" if capped else "failed")
            raise
        if self._work.held:
            await self._close("interrupted")
        return reply

    async def _advance(self) -> pb.Reply | None:
        asked = [approvals.once_decided(action) for action in await self._asked()]
        session = await self._session(asked)
        if isinstance(calling := session.waiting, Calling):
            session.waiting, session.model_calls = None, session.model_calls + 1
            self._turn.count_model_call()
            settle(calling.grant, self._work.grant)
        while True:
            match event := session.waiting or await session.events.get():
                case ToolCall():
                    await self._keep(session, event)
                case Asking():
                    if not await self._permit(session, event):
                        return None
                case Calling(metered=False):
                    settle(event.grant, self._work.grant)
                case Calling():
                    # It goes out in the next step, so a pause, a message or a limit comes first.
                    session.waiting = event
                    await self._save(session)
                    return None
                case CrewlineError():
                    spent = event.reason == REASON_BUDGET_EXHAUSTED
                    if spent or len(session.refusals) >= MOST_REFUSALS:
                        raise event
                case Ended() | Lost() if session.refusals:
                    raise session.refusals[-1]
                case Ended():
                    return await self._report(session, event)
                case Lost():
                    await self._restart(session, event.why)
                    return None

    async def _session(self, asked: Sequence[Action]) -> "Session":
        """The one that runs here, told what is new, or else a new one."""
        turn, session = self._turn, self._current
        if session and session.id == turn.state.worker_session:
            news = briefing.news_in(turn.lines[session.heard :])
            if not news and (session.is_busy or not session.events.empty()):
                return session
            if session.is_busy:
                metrics.count_turn(self._name, "interrupted")
            if news and await session.interrupt():
                await self._checkpoint(session)
                # Setup that runs again ends the sandbox.
                if (await set_up_worktree(turn)).is_hosting():
                    self._prompt(session, news)
                    return session
        await self._close("interrupted")
        return await self._start(asked)

    async def _start(self, asked: Sequence[Action]) -> "Session":
        turn, work, sessions = self._turn, self._work, self._workers.sessions
        settings = await turn.project.settings(anew=True)
        name = outside_worker(settings, self._name)
        launch = launches.FETCHED.get(name) or launches.of_command(settings.workers[name])
        model = await turn.peers.chat.CheckModel(pb.CheckModelRequest(tools=True))
        needs = replace(await turn.project.environment(), toolchains=launch.toolchains)
        async with showing_progress(work) as progress:
            fetched = await turn.sandbox.fetch(needs, launch.packages, progress)
        worktree, text = await set_up_worktree(turn), await self._briefing(asked, launch.hidden)
        # The protocol's SDK is large, and most installs never need it.
        module = await asyncio.to_thread(import_module, "crewline_execution.workers.session")
        guest = Guest(
            lambda port: launch.command(
                launches.Site(f"http://127.0.0.1:{port}", model, fetched.folders)
            ),
            fetched.visible if name in launches.FETCHED else self._workers.folders,
            launch.hidden,
        )
        session: Session = module.Session(worktree, guest, self._workers.gateway)
        self._current = sessions[work.id] = session
        session.life.add_done_callback(partial(_forget, sessions, work.id, session))
        again, turn.state.worker_session = turn.state.worker_session, session.id
        told = f"{name} goes on from its files." if again else f"{name} develops this task."
        async with turn.saving(activity=f"starting {name}") as tx:
            await work.record(tx, "worker.started", Notice(text=told))
        self._prompt(session, text)
        return session

    def _prompt(self, session: "Session", text: str) -> None:
        session.heard = len(self._turn.lines)
        session.prompt(f"{text}\n\n{session.worktree.take_news()}".strip())

    async def _briefing(self, asked: Sequence[Action], hidden: Sequence[str]) -> str:
        lines = self._turn.lines
        opening = list(takewhile(lambda line: line.pinned, lines))
        facts = {
            "opening": briefing.news_in(opening),
            "modules": await self._turn.project.modules(),
            "past": briefing.past_in(lines[len(opening) :]),
            "hidden": hidden,
            "cut_off": self._turn.state.worker_doing,
            "actions": [(action.summary, approvals.denial(action)) for action in asked],
        }
        return render("worker", "briefing", facts)

    async def _asked(self) -> list[Action]:
        """Actions of which no worker has had the answer. A later one that asks alike gets it."""
        project_id, stub = self._turn.project_id, self._turn.peers.actions
        return [
            (await stub.GetAction(GetActionRequest(project_id=project_id, action_id=each))).action
            for each in self._turn.state.worker_asked
        ]

    async def _permit(self, session: "Session", asking: Asking) -> bool:
        turn, state, call = self._turn, self._turn.state, asking.call
        session.waiting, asked, actions = asking, await self._asked(), []
        for number, proposal in enumerate(call.proposals(self._name)):
            action = next((each for each in asked if each.proposal == proposal), None)
            action = action or await approvals.propose(self._work, proposal, str(number))
            actions.append(action)
            if not approvals.allowed(action):
                break
        ids = [action.id for action in actions]
        state.worker_asked = [each for each in state.worker_asked if each not in ids]
        try:
            denial = "".join(approvals.denial(approvals.once_decided(each)) for each in actions)
        except Wait:
            state.worker_asked += ids
            await self._save(session)
            raise
        state.worker_doing = "" if denial else call.line
        told = pb.Message(role=pb.MESSAGE_ROLE_USER, content=f"{call.line}\n{denial}")
        # The protocol's answer has no place for a reason, so that starts the worker's next turn.
        lines = [Line(told)] if denial else []
        async with turn.saving(lines, activity=call.line):
            pass
        session.waiting, call.actions = None, [] if denial else actions
        settle(asking.allowed, not denial)
        return not denial

    async def _keep(self, session: "Session", call: ToolCall) -> None:
        turn = self._turn
        await self._checkpoint(session)
        for action in call.actions:
            await approvals.finish(self._work, action)
        result = Result(call.output or "It failed." * call.failed, failed=call.failed)
        lines = briefing.as_lines(call, len(turn.lines))
        if turn.state.worker_doing == call.line:
            turn.state.worker_doing = ""
        async with turn.saving(lines, activity=call.line) as tx:
            await self._work.record(tx, "tool.result", result_event(call.kind, call.gist, result))
        session.heard = len(turn.lines)
        metrics.count_tool_call(self._name, failed=call.failed)

    async def _report(self, session: "Session", ended: Ended) -> pb.Reply:
        await self._checkpoint(session)
        self._turn.state.worker_doing = ""
        metrics.count_turn(self._name, "ended")
        message = pb.Message(role=pb.MESSAGE_ROLE_ASSISTANT, content=ended.said)
        finish = _CUT_SHORT.get(ended.reason, pb.FINISH_REASON_STOP)
        if ended.reason not in _CUT_SHORT and (report := briefing.report_in(ended.said)):
            message = pb.Message(role=message.role, tool_calls=[report])
        return pb.Reply(message=message, finish_reason=finish)

    async def _restart(self, session: "Session", why: str) -> None:
        await self._close("failed")
        self._restarts += 1
        if not session.model_calls or self._restarts > MOST_RESTARTS:
            raise SandboxError(f"The worker {self._name} stopped. {why}".strip())
        await self._checkpoint(session)
        async with self._turn.saving() as tx:
            told = one_line(f"{self._name} stopped, and is started again. {why}", 400)
            await self._work.record(tx, "delivery.warning", Notice(text=told))

    async def _save(self, session: "Session") -> None:
        await self._checkpoint(session)
        async with self._turn.saving(ask=None):
            pass

    async def _checkpoint(self, session: "Session") -> None:
        name = kept_name(self._work, self._work.id)
        self._turn.snapshot.checkpoint = await session.worktree.checkpoint(name)

    async def _close(self, outcome: metrics.Outcome) -> None:
        session, self._current = self._current, None
        if session:
            if session.is_busy or outcome != "interrupted":
                metrics.count_turn(self._name, outcome)
            await session.close()


def _forget(sessions: dict[str, "Session"], run_id: str, session: "Session", _: object) -> None:
    if sessions.get(run_id) is session:
        del sessions[run_id]
