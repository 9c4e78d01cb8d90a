"""A delivery from start to end: checks, planning, the tasks, and the user's merge."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa

from crewline.backlog.v1 import tasks_pb2 as tasks
from crewline.backlog.v1.stories_pb2 import ListStoriesRequest
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1.projects_pb2 import LANDING_MODE_PER_TASK, STORY_PROMOTION_MANUAL
from crewline.git.v1.repositories_pb2 import Branch
from crewline_common.database import Transaction
from crewline_execution import roster
from crewline_execution.deliveries import records
from crewline_execution.deliveries.tables import Phase
from crewline_execution.runs import approvals, inbox, mail, queue
from crewline_execution.runs.flow import Flow, Step
from crewline_execution.runs.run import AnyRun, Kind
from crewline_execution.runs.waits import RECHECK_SECONDS, Wait
from crewline_execution.sandbox import ImageError
from crewline_execution.sessions import conversation, lifecycle
from crewline_execution.states.change import ChangeRun, ChangeStage, changes_of
from crewline_execution.states.delivery import DELIVERY, DeliveryStage, DeliveryState
from crewline_execution.text import named
from crewline_execution.workflows import acceptance, asks, evidence, repository
from crewline_execution.workflows.changes import breaker, descriptions, forge, landing
from crewline_execution.workflows.commands import smoke, testing
from crewline_execution.workflows.delivering import closing, questions, staffing
from crewline_execution.workflows.delivering.revisions import (
    PREFACE,
    send_failures_back,
    task_to_revise,
)
from crewline_execution.workflows.environment import images, preflight, preparing


class DeliveryFlow(Flow[DeliveryStage, DeliveryState]):
    run_type = DELIVERY

    def steps(self) -> dict[DeliveryStage, Step]:
        return {
            DeliveryStage.CHECK_COMMANDS: self.check_commands,
            DeliveryStage.AWAIT_SETUP: self.await_setup,
            DeliveryStage.CONFIRM_COMMANDS: self.confirm_commands,
            DeliveryStage.CHECK_BASELINE: self.check_baseline,
            DeliveryStage.BEGIN: self.begin,
            DeliveryStage.AWAIT_PLAN: self.await_plan,
            DeliveryStage.ACTIVATE: self.activate,
            DeliveryStage.BUILD: self.build,
            DeliveryStage.SEAL: self.seal,
            DeliveryStage.ACCEPT: self.accept,
            DeliveryStage.MERGE: self.merge,
            DeliveryStage.AWAIT_ANSWER: self.await_answer,
            DeliveryStage.FINISH: self.finish,
            DeliveryStage.CANCEL: self.cancel,
        }

    async def step(self) -> None:
        self.row = await records.find(self.work.db, self.project_id, self.work.delivery.id)
        self.delivery: pb.Delivery = self.row.delivery
        self.work.delivery = self.delivery
        if self.stage not in (DeliveryStage.CANCEL, DeliveryStage.FINISH):
            if self.row.phase == Phase.CANCELLING:
                return await self._stop(self.delivery.reason)
            if self.work.has_mail:
                return await self._pass_on_revisions()
        await super().step()

    async def check_commands(self) -> None:
        if self.delivery.kind == pb.DELIVERY_KIND_QUESTION:
            if self.delivery.base_commit:
                await preflight.tell_of_missing_externals(self.work)
            async with self.moving_to(DeliveryStage.AWAIT_ANSWER) as tx:
                return await questions.start(self.work, tx, self.state.question)
        if not self.delivery.base_commit:
            await images.settle(self.work)
            return await self.go(DeliveryStage.BEGIN)
        try:
            self.state.preparation = preparation = await preparing.read(self.work)
        except ImageError as error:
            if self.delivery.kind != pb.DELIVERY_KIND_PREPARE:
                raise
            return await self._stop(str(error))
        if not (preparation.needs_agent and await preparing.cap_agent(self.work, preparation)):
            return await self.go(DeliveryStage.CONFIRM_COMMANDS)
        async with self.moving_to(DeliveryStage.AWAIT_SETUP) as tx:
            await preparing.start(self.work, tx, preparation)

    async def await_answer(self) -> None:
        problem = await questions.take_answer(self.work, question := self.state.question)
        if question.sent_back:
            return await self._stop(problem)
        async with self.moving_to(DeliveryStage.AWAIT_ANSWER) as tx:
            await questions.send_back(self.work, tx, question, problem)

    async def await_setup(self) -> None:
        await preparing.take_result(self.work, self.state.preparation)
        await self.go(DeliveryStage.CONFIRM_COMMANDS)

    async def confirm_commands(self) -> None:
        if await preparing.confirm(self.work, self.state.preparation):
            await self.go(DeliveryStage.CHECK_BASELINE)
        else:
            await self._stop("Its commands weren't confirmed.")

    async def check_baseline(self) -> None:
        note = self.state.preparation.note
        if self.delivery.kind == pb.DELIVERY_KIND_PREPARE:
            reason, tests = await preparing.conclude(self.work, note)
            if tests:
                await closing.end(self.work, Phase.PREPARED, reason=reason, tests=tests)
            await self._stop(reason)
        elif await preflight.check_baseline(self.work, note):
            await self.go(DeliveryStage.BEGIN)
        else:
            await self._stop("Its tests didn't pass to begin with.")

    async def begin(self) -> None:
        work, delivery = self.work, self.delivery
        if delivery.kind == pb.DELIVERY_KIND_RUN:
            await preflight.warn_of_unmerged_runs(work)
            async with self.moving_to(DeliveryStage.AWAIT_PLAN) as tx:
                creative = await conversation.summon(tx, work.scope, "creative")
                await conversation.say(tx, creative, delivery.text, delivery.starter)
            return
        if await staffing.adopt_tasks(work):
            await self.go(DeliveryStage.ACTIVATE)
        else:
            await self._stop("Every task of its list was left out.")

    async def await_plan(self) -> None:
        if self.row.plan:
            return await self.go(DeliveryStage.ACTIVATE)
        async with self.work.saving(ends_step=False) as tx:
            session = await lifecycle.get(tx, self.project_id, self.delivery.session_id)
            hold = await lifecycle.hold_on(tx, session.id)
        if not session.open:
            return await self._stop(f"Its conversation closed. {session.session.reason}")
        if hold is lifecycle.Hold.NOTHING:
            await self._nudge_planners()
        raise Wait("planning", recheck=None)

    async def _nudge_planners(self) -> None:
        """Every planning agent has done its part, and yet there is no plan."""
        item = asks.stuck("Planning stopped before there was a plan.", "Ask the dev lead for one")
        if inbox.ask(self.work, item).decision == "denied":
            return await self._stop("It was never planned.")
        async with self.moving_to(DeliveryStage.AWAIT_PLAN) as tx:
            lead = await conversation.summon(tx, self.work.scope, "dev-lead")
            await mail.post(tx, lead.run_id, "The user asks you to propose the plan now.")

    async def activate(self) -> None:
        work, delivery = self.work, self.delivery
        settings = await work.project.settings()
        target = Branch(name=delivery.target_branch, commit=delivery.base_commit)
        if not (target.name and target.commit):
            target = await repository.branch(work, delivery.target_branch)
        self.state.lands_on, base = target.name, delivery.base_commit or target.commit
        if delivery.kind == pb.DELIVERY_KIND_RUN and settings.landing_mode != LANDING_MODE_PER_TASK:
            self.state.lands_on = records.branch_of(delivery)
            async with self._as_the_crew():
                await repository.push(work, self.state.lands_on, base, base)
        async with self.moving_to(DeliveryStage.BUILD) as tx:
            async with records.editing(tx, delivery.id) as stored:
                stored.target_branch, stored.base_commit = target.name, base
            chat = work.scope.session_id
            work.scope.session_id = await lifecycle.execution_session(
                tx, work.scope, delivery.starter
            )
            await work.move_to(tx, work.scope)
            agents = ", ".join(staffing.agents_of(self.row.plan))
            await work.record(
                tx, "execution.activated", Notice(text=f"Dev work starts, with {agents}.")
            )
            await queue.wake(tx, parent_id=work.id, kind=Kind.DOCUMENTS)
        # With manual promotion the product owner may yet be sent a story back.
        if chat != work.scope.session_id and settings.story_promotion != STORY_PROMOTION_MANUAL:
            with suppress(sa.exc.SQLAlchemyError):
                async with work.saving(ends_step=False) as tx:
                    await lifecycle.close_if_idle(
                        tx, self.project_id, chat, "Dev work has started."
                    )
        if chat != work.scope.session_id:
            raise Wait("", recheck=0)

    async def build(self) -> None:
        busy = any(
            map(
                _at_work,
                await queue.find(self.work.db, delivery_id=self.delivery.id, finished=False),
            )
        )
        all_tasks = await staffing.dispatch(self.work, self.row.plan, self.state.lands_on)
        left = [each for each in all_tasks if each.status != tasks.TASK_STATUS_DONE]
        if busy or any(each.status in staffing.CLAIMED or each.HasField("block") for each in left):
            raise Wait("building")
        if left:
            return await self._explain_stall(left)
        landed = [run for run in await self._changes() if run.state.landed]
        if not any(run.kind is Kind.TASK for run in landed):
            await closing.end_unchanged(self.work, await self._changes())
            return await self._stop("None of its tasks landed.")
        if self.state.lands_on == self.delivery.target_branch:
            last = max(landed, key=lambda run: run.stage_time)
            self.state.merge_commit = last.state.merge_commit or self.delivery.head_commit
            async with (
                self.moving_to(DeliveryStage.FINISH) as tx,
                records.editing(tx, self.delivery.id) as stored,
            ):
                stored.head_commit = self.state.merge_commit
            return None
        await self.go(DeliveryStage.SEAL)

    async def _explain_stall(self, left: Sequence[tasks.Task]) -> None:
        """Tasks wait, and no agent can take one. Something in the inbox must say why."""
        work, agents = self.work, staffing.agents_of(self.row.plan)
        listing = ListStoriesRequest(
            project_id=self.project_id, delivery_id=self.delivery.id, proposed_ready=True
        )
        tripped = (
            each.tripped and each.name in agents
            for each in await breaker.crew_of(work.db, self.project_id)
        )
        if any(tripped) or (await self.peers.stories.ListStories(listing)).stories:
            raise Wait("waiting for you")
        inbox.ask(work, asks.unclaimable(left), recheck=RECHECK_SECONDS)
        await self.peers.tasks.ReleaseTasks(tasks.ReleaseTasksRequest(project_id=self.project_id))
        await self.go(DeliveryStage.BUILD)

    async def seal(self) -> None:
        work, state = self.work, self.state
        state.commit = (await repository.branch(work, state.lands_on)).commit
        started = await smoke.try_starting(work, state.commit)
        known, state.start_failure = state.start_failure, "" if started.passed else started.summary
        if state.start_failure and not known:
            return await self._return(
                f"The application doesn't start. {started.summary}\n\n{started.output}"
            )
        cap = self.row.plan.task_cap_micros
        await acceptance.begin(work, state.acceptance, state.commit, started, cap)
        await self.go(DeliveryStage.ACCEPT)

    async def accept(self) -> None:
        work, state, delivery = self.work, self.state, self.delivery
        if failures := await acceptance.conclude(work, state.acceptance):
            async with self.moving_to(DeliveryStage.BUILD) as tx:
                return await send_failures_back(work, tx, failures, state.acceptance.on_old_data)
        landed = [run.state for run in await self._changes() if run.state.landed]
        body = await descriptions.of_delivery(work, [(each.title, each.summary) for each in landed])
        if await repository.is_open(work, state.pull_request_id):
            await repository.describe_pull_request(work, state.pull_request_id, body)
            # A branch that the git service has brought up to date still stands for this commit.
            state.commit = (
                await repository.pull_request(work, state.pull_request_id)
            ).source_commit
        else:
            async with self._as_the_crew():
                state.pull_request_id = await repository.open_pull_request(
                    work, state.lands_on, delivery.target_branch, delivery.title, body
                )
        await self.go(DeliveryStage.MERGE)

    async def merge(self) -> None:
        state = self.state
        match await landing.land(
            self.work,
            state.pull_request_id,
            state.commit,
            evidence.judge,
            self._card,
            state.merge_action,
            state.feedback,
        ):
            case landing.Asked(action):
                state.merge_action = action.id
                await self.go(DeliveryStage.MERGE)
                approvals.once_decided(action)
            case landing.Merged(commit):
                state.merge_commit = commit
                await self.go(DeliveryStage.FINISH)
            case landing.Moved(state.commit):
                await self.go(DeliveryStage.MERGE)
            case landing.Closed():
                state.pull_request_id = ""
                await self._stop("Someone closed its pull request.")
            case setback:
                await self._come_back(setback)

    async def _come_back(self, setback: landing.Setback) -> None:
        state = self.state
        match setback:
            case landing.Moved():
                await self.go(DeliveryStage.SEAL)
            case landing.Unfit(target, problem, detail):
                if state.returns >= landing.MAX_RETURNS:
                    item = asks.stuck(f"{problem} That was the fourth time.", "Try again", detail)
                    if inbox.ask(self.work, item).decision == "denied":
                        return await self._stop(problem)
                    await testing.forget_failures(self.work)
                state.returns = state.returns % landing.MAX_RETURNS + 1
                await self._return(
                    f"The delivery as a whole came back. {problem}\n\n{detail}", bring_in=target
                )
            case landing.Denied(reason):
                state.merge_action = ""
                await self._return(f"{PREFACE}\n{reason}", naming=reason)
            case forge.Returned(problem, detail):
                state.merge_action = ""
                text = f"The delivery as a whole came back. {problem}\n\n{detail}"
                await self._return(text, naming=detail)

    async def _card(self, result: str) -> landing.Card:
        runs = await self._changes()
        changes = [run.state for run in runs]
        warnings = [warning for change in changes for warning in change.warnings]
        if self.state.start_failure:
            warnings.insert(0, f"The application doesn't start. {self.state.start_failure}")
        tried = await acceptance.shown(self.work, self.state.acceptance, result)
        landed = [each for change in changes for each in change.landed]
        return landing.Card(
            landed, [*warnings, *tried.warnings], tried.acceptance, _edits_on_the_way(runs)
        )

    async def on_leaving(self, tx: Transaction) -> None:
        if self.stage is DeliveryStage.ACCEPT:
            await queue.finish(tx, id=self.state.acceptance.agent_run)

    async def _changes(self) -> list[ChangeRun]:
        return await changes_of(self.work.db, self.delivery.id)

    async def _return(self, text: str, *, naming: str = "", bring_in: str = "") -> None:
        async with self.moving_to(DeliveryStage.BUILD) as tx:
            if chosen := await task_to_revise(tx, self.delivery.id, naming):
                await mail.post(tx, chosen.id, text, bring_in=bring_in)

    async def _pass_on_revisions(self) -> None:
        work, letters = self.work, await mail.letters(self.work)
        await repository.withdraw_unused(work, "The work is being revised.", run_id=work.id)
        async with self.moving_to(DeliveryStage.BUILD) as tx:
            for letter in letters:
                if chosen := await task_to_revise(tx, self.delivery.id, letter.task_key):
                    await mail.post(tx, chosen.id, letter.text)
            await mail.take(tx, letters)
        work.has_mail = False

    async def finish(self) -> None:
        await closing.release_checkpoints(self.work)
        await closing.end(self.work, Phase.MERGED, merge_commit=self.state.merge_commit)

    async def _stop(self, reason: str) -> None:
        self.state.reason = reason
        async with (
            self.moving_to(DeliveryStage.CANCEL) as tx,
            records.editing(tx, self.delivery.id, phase=Phase.CANCELLING),
        ):
            pass

    async def cancel(self) -> None:
        own_branch = self.state.lands_on != self.delivery.target_branch
        await closing.wind_down(self.work, unmerged_branch=own_branch)
        await repository.close_pull_request(self.work, self.state.pull_request_id)
        await closing.end(self.work, Phase.CANCELLED, reason=self.state.reason)

    @asynccontextmanager
    async def _as_the_crew(self) -> AsyncIterator[None]:
        """The delivery's branch is the dev agents', so they push it and open its pull request."""
        agent = next(iter(staffing.agents_of(self.row.plan)))
        try:
            async with self.work.acting_as(agent):
                yield
        except repository.DeniedError as denial:
            await repository.stop_for_denial(self.work, str(denial))


def _edits_on_the_way(runs: Sequence[ChangeRun]) -> dict[str, str]:
    """No warning: the user's own tests are compared with the result, and they have no others."""
    keys = [
        run.scope.task_key
        for run in runs
        if run.kind is Kind.TASK and any(map(run.state.edits_tests.get, run.state.landed))
    ]
    said = f"Tests were changed or removed by {named(keys)}. Each task's pull request says how."
    return {"On the way": said} if keys else {}


def _at_work(run: AnyRun) -> bool:
    """Whether a delivery must wait for it: it is working, or has been sent something to work on."""
    match run.kind:
        case Kind.TASK if run.stage == ChangeStage.SETTLED:
            return run.has_mail
        case Kind.TASK:
            return run.stage != ChangeStage.QUEUED
        case Kind.AGENT if run.scope.agent in roster.CONVERSATIONAL:
            return run.has_mail or not run.ending
    return run.kind is Kind.DOCUMENTS
