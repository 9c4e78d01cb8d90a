"""One task of a delivery: claimed, developed, taken through the gates, and landed or blocked."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import Field

from crewline.backlog.v1 import tasks_pb2 as tasks
from crewline.common.v1.errors_pb2 import (
    ORIGIN_MODEL,
    ORIGIN_POLICY,
    Origin,
)
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_RUN
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1 import verdicts_pb2 as verdicts
from crewline_common.database import Transaction
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.runs import delegation, queue
from crewline_execution.runs.tables import runs
from crewline_execution.runs.turn import AgentState, Refused, Snapshot
from crewline_execution.runs.waits import (
    RECHECK_SECONDS,
    Wait,
    for_budget,
    limit_changed,
    refused_limit,
)
from crewline_execution.text import one_line
from crewline_execution.workflows import asks, caps, repository
from crewline_execution.workflows.changes import breaker, descriptions, landing, snapshots
from crewline_execution.workflows.changes.change import Change, ChangeFlow
from crewline_execution.workflows.delivering import smoke
from crewline_execution.workflows.flow import Stage
from crewline_execution.workflows.gating import testing
from crewline_execution.workflows.gating.review import review

KIND = "task"
DONE, CAPPED = "done", "capped"
MAX_DIAGNOSIS_CHARACTERS = 20_000


class TaskState(Change):
    plain_cap_micros: int = 0
    """Zero where the delivery's cap is the task's."""
    story_key: str = ""
    dev_run: str = ""
    claims: int = 0
    unblocks: int = 0
    last_return: str = ""
    reopened: bool = False
    """It has landed, and is to be revised."""
    # While it is blocked:
    reason: str = ""
    diagnosis: str = ""
    origin: int = 0
    blocked_at: str = ""
    retry: str = ""
    hint: str = ""
    refused: Refused | None = None
    refusal: dict[str, str] = Field(default_factory=dict)
    """The gateway's, if it was its cap that blocked it."""


class TaskFlow(ChangeFlow[TaskState]):
    state_type = TaskState
    first_stage = "queued"

    @property
    def key(self) -> str:
        return self.work.scope.task_key

    async def step(self) -> None:
        """Mail is a request to revise the work."""
        if self.work.has_mail and self.stage in ("develop", "publish", "gates", "land"):
            return await self._revise()
        await super().step()

    async def queued(self) -> None:
        work, state, task = self.work, self.state, await self._task()
        if task.status != tasks.TASK_STATUS_IN_PROGRESS or task.claims <= state.claims:
            raise Wait("waiting for an agent", recheck=None)
        if task.assignee != work.scope.agent:
            theirs = queue.placed(roster.as_agent(work.scope, task.assignee), work.id)
            async with work.saving(ends_step=False, **theirs):
                pass
            raise Wait("", recheck=0)
        await caps.register(work, task, state.plain_cap_micros)
        unblocked = task.unblocks > state.unblocks
        hint = task.hint if unblocked else ""
        if unblocked:
            await testing.forget_failures(work)
        state.claims, state.unblocks = task.claims, task.unblocks
        state.hint, state.refused, state.objections = "", None, []
        state.title, state.story_key = f"{task.key}: {task.title}", task.story_key
        if not state.dev_run or (unblocked and task.from_scratch):
            await self._start_afresh(hint)
        else:
            await self._resume(hint)

    async def _start_afresh(self, hint: str) -> None:
        work, state = self.work, self.state
        if old := state.dev_run:
            await snapshots.keep_attempt(work, old, state.attempt + 1)
        state.base = (await repository.branch(work, state.target)).commit
        state.attempt, state.returns, state.commit = state.attempt + bool(old), 0, ""
        state.reopened, state.retry, state.refusal, state.overruled = False, "", {}, {}
        snapshot = Snapshot(base=state.base, checkpoint=state.base)
        async with self.moving_to(self.develop) as tx:
            await queue.finish(tx, runs.c.id == old)
            agent = AgentState(assignment={"hint": hint}, snapshot=snapshot)
            state.dev_run = await delegation.start_agent(
                tx, work.request_id("dev"), work.scope, work.scope.agent, agent, work.id
            )

    async def _resume(self, hint: str) -> None:
        work, state = self.work, self.state
        if state.retry and not (hint or work.has_mail):
            retry, state.retry, state.returns = state.retry, "", 0
            return await self.go(getattr(self, retry))
        snapshot, told = None, ""
        if state.reopened:
            state.reopened = False
            state.base = (await repository.branch(work, state.target)).commit
            state.merge_commit = state.pull_request_id = state.commit = ""
            snapshot = Snapshot(base=state.base, checkpoint=state.base)
            told = "Your task has landed. Your files now hold all of the delivery's work."
        elif not state.refusal:
            told = f"You were stopped: {state.reason}\n{state.diagnosis}"
            told += f"\n\nThe user has unblocked the task. {hint}"
        elif hint:
            told = f"The user says: {hint}"
        state.attempt, state.returns, state.retry, state.refusal = state.attempt + 1, 0, "", {}
        if work.has_mail:
            return await self._revise(told, snapshot)
        async with self.moving_to(self.develop) as tx:
            await delegation.next_turn(tx, state.dev_run, work.scope, told.strip(), snapshot)

    async def develop(self) -> None:
        state = self.state
        (ending,) = await delegation.endings(self.work, state.dev_run)
        if ending.kind != CAPPED and await queue.has_mail(self.work.platform.db, state.dev_run):
            # It was sent something during its last step, and hasn't read it.
            async with self.moving_to(self.develop) as tx:
                await delegation.next_turn(tx, state.dev_run, self.work.scope)
        elif ending.kind == DONE:
            data = ending.data
            await self._take(data["commit"], data["subject"], ending.text, data.get("left_out", {}))
            await self.go(self.publish)
        elif ending.kind == CAPPED:
            state.refusal = ending.data
            await self.give_up(ending.text, ending.text, ORIGIN_POLICY)
        else:
            diagnosis = ending.data.get("diagnosis", ending.text)
            (dev,) = await queue.find(self.work.platform.db, runs.c.id == state.dev_run)
            if refused := AgentState(**dev.state).refused:
                state.refused, state.objections = refused, refused.keys
                diagnosis += f"\n\nIts work was last refused for this: {refused.why}"
            await self.give_up(ending.text, diagnosis, ORIGIN_MODEL)

    async def _take(
        self, commit: str, subject: str, summary: str, left_out: dict[str, str]
    ) -> None:
        state, snapshot = self.state, await delegation.snapshot_of(self.work, self.state.dev_run)
        state.commit, state.summary, state.title = commit, summary, f"{self.key}: {subject}"
        state.base, state.taken_in = snapshot.base, snapshot.merged
        state.warnings = snapshots.with_left_out(state.warnings, self.key, left_out)

    async def on_published(self) -> None:
        await self._move(tasks.TASK_STATUS_IN_REVIEW, self.state.commit)

    async def review(self) -> verdicts.Verdict:
        state = self.state
        known = {"summary": state.summary, "last_return": state.last_return}
        tests = await self.judge(self.work, state.base, state.commit)
        return await review(self.work, state.base, tests, state.story_key, known)

    async def description(self, pipeline: verdicts.Pipeline | None) -> str:
        return await descriptions.of_task(
            self.work, await self._task(), self.state.summary, pipeline
        )

    async def card(self, result: str) -> landing.Card:
        card = await super().card(result)
        listing = tasks.ListTasksRequest(
            project_id=self.project_id, delivery_id=self.work.delivery.id
        )
        left = [
            task
            for task in (await self.peers.tasks.ListTasks(listing)).tasks
            if task.status != tasks.TASK_STATUS_DONE
        ]
        if self.work.delivery.kind == DELIVERY_KIND_RUN and len(left) == 1:
            failure = await smoke.failure_to_start(self.work, result)
            card.warnings = [*card.warnings, *([failure.summary] if failure else [])]
        return card

    async def _revise(self, preface: str = "", snapshot: Snapshot | None = None) -> None:
        work, state, letters = self.work, self.state, await self.work.letters()
        text = "\n\n".join([preface, *(letter.text for letter in letters)]).strip()
        outside = next((letter.bring_in for letter in letters if letter.bring_in), "")
        (dev,) = await queue.find(work.platform.db, runs.c.id == state.dev_run)
        if not dev.ending:
            async with self.moving_to(self.develop) as tx:
                await queue.post(tx, state.dev_run, text)
                await work.take(tx, letters)
        else:
            await repository.withdraw_unused(work, "The work is being revised.", run_id=work.id)
            snapshot = snapshot or await delegation.snapshot_of(work, state.dev_run)
            if outside:
                text += await snapshots.merge_into(
                    work, state.dev_run, snapshot, work.delivery.base_commit, outside
                )
                snapshot.merged = outside
            state.attempt, state.returns = state.attempt + 1, 0
            await self._move(tasks.TASK_STATUS_IN_PROGRESS)
            async with self._returning(text, snapshot) as tx:
                await work.take(tx, letters)
        work.has_mail = False

    async def send_back(self, problem: str, detail: str, bring_in: str = "") -> None:
        snapshot = await delegation.snapshot_of(self.work, self.state.dev_run)
        text = f"Your change came back. {problem}\n\n{detail}".strip()
        if bring_in:
            text += await snapshots.merge_into(
                self.work, self.state.dev_run, snapshot, snapshot.base, bring_in
            )
            snapshot.base = bring_in
        await self._move(tasks.TASK_STATUS_IN_PROGRESS)
        async with self._returning(text, snapshot) as tx:
            await self.work.record(
                tx, "task.returned", Notice(text=one_line(f"{problem} {detail}", 300))
            )

    @asynccontextmanager
    async def _returning(self, text: str, snapshot: Snapshot) -> AsyncIterator[Transaction]:
        self.state.last_return = text
        async with self.moving_to(self.develop) as tx:
            await queue.finish(tx, runs.c.parent_id == self.work.id, runs.c.area == "qa")
            told = f"{text}\n\nWhen that is dealt with, call report_done again."
            await delegation.next_turn(tx, self.state.dev_run, self.work.scope, told, snapshot)
            yield tx

    async def give_up(
        self, reason: str, diagnosis: str, origin: Origin.ValueType, retry: Stage | None = None
    ) -> None:
        state = self.state
        state.reason, state.origin = one_line(reason, 1000) or "It gave no reason.", origin
        state.blocked_at = self.stage
        state.diagnosis = diagnosis[-MAX_DIAGNOSIS_CHARACTERS:].replace("\0", "")
        state.retry = retry.__name__ if retry else ""
        threshold = (await self.work.settings()).breaker_threshold
        async with self.moving_to(self.block, answer=None) as tx:
            # Counted before the block frees the agent to claim. Only its own failures count.
            if origin == ORIGIN_MODEL:
                await breaker.count_block(tx, self.work, threshold)

    async def block(self) -> None:
        work, state = self.work, self.state
        origin = Origin.ValueType(state.origin)
        block = tasks.Block(reason=state.reason, diagnosis=state.diagnosis, origin=origin)
        branch = records.branch_of(work.delivery, f"{self.key}-blocked-{state.claims}")
        # Work whose push was denied isn't pushed under another name.
        if state.blocked_at != self.publish.__name__ and await snapshots.keep_on_branch(
            work, state.dev_run, work.scope.agent, branch, state.title
        ):
            block.branch = branch
        elif name := await snapshots.keep_attempt(work, state.dev_run, state.attempt + 1):
            block.diagnosis += f"\n\nThe work so far is kept: `crewline code diff {name}`"
        request = tasks.BlockTaskRequest(
            project_id=self.project_id,
            key=self.key,
            block=block,
            request_id=work.request_id("block"),
        )
        await self.peers.tasks.BlockTask(request)
        await self.go(self.blocked)

    async def blocked(self) -> None:
        work, state = self.work, self.state
        if not (task := await self._task()).HasField("block"):
            return await self.go(self.queued)
        if state.refusal:
            limit = refused_limit(state.refusal)
            if not await limit_changed(self.peers, self.project_id, limit):
                wait = for_budget(limit, state.reason, deny_label=asks.LEAVE_OUT)
                if not work.answer_to(wait.ask):
                    raise wait
                return await self.go(self.leave_out)
        elif await self._overruled():
            return await self._reopen(at=self.gates)
        elif not work.has_mail:
            item = asks.blocked_by_tests(task) if state.objections else asks.blocked(task)
            answer = work.ask(item, recheck=RECHECK_SECONDS)
            if answer.decision == "denied":
                return await self.go(self.leave_out)
            state.hint = answer.text
            if answer.decision == "approved":
                await self._overrule_tests(answer.user_name)
        await self.go(self.unblock)

    async def _overrule_tests(self, user: str) -> None:
        """The work goes on from where it was refused, unless its agent has changed it since."""
        state, sandbox = self.state, self.work.platform.sandbox
        state.overruled |= dict.fromkeys(state.objections, user)
        if refused := state.refused:
            snapshot = await delegation.snapshot_of(self.work, state.dev_run)
            if await sandbox.changes(self.project_id, refused.commit, snapshot.checkpoint):
                state.hint = "They overruled those failures, so call report_done again."
            else:
                await self._take(refused.commit, refused.subject, refused.summary, refused.left_out)
                state.retry = self.publish.__name__

    async def _reopen(self, at: Stage) -> None:
        self.state.retry = at.__name__
        await self.go(self.unblock)

    async def unblock(self) -> None:
        request = tasks.UnblockTaskRequest(
            project_id=self.project_id, key=self.key, hint=self.state.hint
        )
        await self.peers.tasks.UnblockTask(request)
        await self.go(self.queued)

    async def _overruled(self) -> bool:
        """Whether a person has passed the gate that blocked it."""
        state = self.state
        if state.blocked_at != self.gates.__name__:
            return False
        given = (await self.pipeline(state.commit)).verdicts
        return bool(given) and given[-1].author.kind == ACTOR_KIND_USER and not state.retry

    async def leave_out(self) -> None:
        """A stage of its own: `blocked`, if repeated, would take the release for an unblock."""
        state = self.state
        await repository.close_pull_request(self.work, state.pull_request_id)
        state.pull_request_id, state.refusal = "", {}
        if state.landed:
            state.warnings.append(f"{state.title} is as it was: its revision was left out.")
            return await self._reopen(at=self.landed)
        request = tasks.ReleaseTasksRequest(
            project_id=self.project_id, keys=[self.key], request_id=self.work.request_id("release")
        )
        await self.peers.tasks.ReleaseTasks(request)
        state.warnings = [f"{state.title} was left out, with whatever depends on it."]
        async with self.moving_to(self.done) as tx:
            await queue.finish(tx, runs.c.parent_id == self.work.id)

    async def landed(self) -> None:
        await self._move(tasks.TASK_STATUS_DONE, *filter(None, [self.state.merge_commit]))
        await self.work.platform.sandbox.discard(self.state.dev_run)
        async with self.moving_to(self.settled) as tx:
            await breaker.count_approval(tx, self.work)

    async def settled(self) -> None:
        if not self.work.has_mail:
            raise Wait("landed", recheck=None)
        await self._move(tasks.TASK_STATUS_TODO)
        self.state.reopened = True
        await self.go(self.queued)

    async def _task(self) -> tasks.Task:
        return (
            await self.peers.tasks.GetTask(
                tasks.GetTaskRequest(project_id=self.project_id, key=self.key)
            )
        ).task

    async def _move(self, status: tasks.TaskStatus.ValueType, *commits: str) -> None:
        request = tasks.MoveTaskRequest(
            project_id=self.project_id,
            key=self.key,
            status=status,
            pull_request_id=self.state.pull_request_id,
            commits=commits,
            request_id=self.work.request_id(f"move {status}"),
        )
        await self.peers.tasks.MoveTask(request)
