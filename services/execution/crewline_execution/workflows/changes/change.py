"""The path that every change takes: commit, push, pull request, QA, SecOps, landing."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from crewline.common.v1.errors_pb2 import (
    ORIGIN_INFRA,
    ORIGIN_MODEL,
    ORIGIN_POLICY,
    REASON_BRANCH_MOVED,
    Origin,
)
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1 import verdicts_pb2 as pb
from crewline.gates.v1.actions_pb2 import GitCommit, Proposal
from crewline_common.database import Transaction
from crewline_common.errors import CrewlineError
from crewline_execution.deliveries import records
from crewline_execution.runs import approvals, inbox, queue
from crewline_execution.runs.flow import Flow, Step
from crewline_execution.runs.run import Kind
from crewline_execution.runs.waits import RECHECK_SECONDS, Wait
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Finding, SandboxError
from crewline_execution.states.change import Change, ChangeStage
from crewline_execution.workflows import asks, evidence, repository
from crewline_execution.workflows.changes import breaker, descriptions, forge, landing
from crewline_execution.workflows.evidence import verdicts
from crewline_execution.workflows.repository import DeniedError

ChangeT = TypeVar("ChangeT", bound=Change)
Scan = Callable[[str, str], Awaitable[list[Finding]]]


class ChangeFlow(Flow[ChangeStage, ChangeT]):
    _ruled: pb.Pipeline | None = None
    """As the verdict of the step before left it."""

    def steps(self) -> dict[ChangeStage, Step]:
        return {
            ChangeStage.PUBLISH: self.publish,
            ChangeStage.GATES: self.gates,
            ChangeStage.LAND: self.land,
            ChangeStage.LANDED: self.landed,
            ChangeStage.DONE: self.done,
        }

    @property
    def infra(self) -> bool:
        return False

    @abstractmethod
    async def review(self) -> pb.Verdict:
        """QA's verdict on the commit."""

    async def judge(self, work: Work, base: str, commit: str) -> evidence.Judgement:
        return await evidence.judge(work, base, commit, self.state.taken_in)

    @abstractmethod
    async def description(self, pipeline: pb.Pipeline | None) -> str:
        """The pull request's text."""

    async def issue_url(self) -> str:
        """The issue that its merge closes."""
        return ""

    async def on_published(self) -> None:
        """The pull request is open, with the commit."""

    async def card(self, result: str) -> landing.Card:
        return landing.Card([self.state.pull_request_id], self.state.warnings)

    @abstractmethod
    async def send_back(self, problem: str, detail: str, bring_in: str = "") -> None:
        """Returns the change to its author, who first takes in the commit `bring_in`, if any."""

    @abstractmethod
    async def give_up(
        self,
        reason: str,
        diagnosis: str,
        origin: Origin.ValueType,
        retry: ChangeStage | None = None,
    ) -> None:
        """Stops until a person steps in. If they have nothing to add, it goes on at `retry`."""

    @abstractmethod
    async def landed(self) -> None:
        """The pull request has merged."""

    @property
    def merge_is_the_users(self) -> bool:
        return self.state.target != records.branch_of(self.work.delivery)

    async def publish(self) -> None:
        work, change = self.work, self.state
        try:
            if await self._held_back_for_secrets():
                return None
            committed = await repository.approval(
                work, Proposal(git_commit=GitCommit(message=change.title))
            )
            await approvals.finish(work, committed)
            await repository.push(work, change.branch, change.commit, change.base, change.theirs)
            change.published = change.commit
            if not await repository.is_open(work, change.pull_request_id):
                # A squash makes this a subject in the history, where a task's key means nothing.
                title = change.title.removeprefix(f"{work.scope.task_key}: ")
                change.pull_request_id = await repository.open_pull_request(
                    work,
                    change.branch,
                    change.target,
                    title,
                    await self.description(None),
                    await self.issue_url(),
                )
        except (DeniedError, SandboxError, CrewlineError) as error:
            if isinstance(error, CrewlineError) and error.reason != REASON_BRANCH_MOVED:
                raise
            pushed = error.metadata.get("commit") if isinstance(error, CrewlineError) else None
            if pushed and change.published and pushed != change.theirs:
                change.pushed_onto, change.commit = change.published, pushed
                return await self.send_back("Its branch has moved in the meantime.", "")
            await work.announce("task.pr_settled", f"It has no pull request. {error}")
            origin = ORIGIN_POLICY if isinstance(error, DeniedError) else ORIGIN_INFRA
            return await self.give_up(
                "Its work couldn't be published.", str(error), origin, ChangeStage.PUBLISH
            )
        await self.on_published()
        async with self.moving_to(ChangeStage.GATES) as tx:
            await work.record(
                tx, "task.pr_settled", Notice(text=f"{change.branch} is ready for review.")
            )
            if self.merge_is_the_users:
                async with records.editing(tx, work.delivery.id) as delivery:
                    delivery.head_commit = change.commit

    async def _held_back_for_secrets(self) -> bool:
        """Nothing that looks like a secret reaches a forge unless the user says so."""
        work, change = self.work, self.state
        found = await self._own_findings(partial(repository.secrets_bound_for_a_forge, work))
        if not (found := [each for each in found if each.fingerprint not in change.accepted]):
            return False
        listed = verdicts.listed(map(verdicts.from_scanner, found))
        problem = "It seems to hold a secret, so it wasn't pushed."
        if not change.returned_for_secrets:
            change.returned_for_secrets = True
            await self.send_back(problem, listed)
            return True
        if (
            answer := inbox.ask(work, asks.secret(f"{change.title}: {problem}", listed))
        ).decision != "approved":
            await self.send_back(problem, f"{listed}\n\nThe user says: {answer.text}")
            return True
        change.accepted += [each.fingerprint for each in found]
        change.warnings.append(f"{answer.user_name} let a possible secret through:\n{listed}")
        await self.go(ChangeStage.PUBLISH)
        return True

    async def gates(self) -> None:
        change = self.state
        opening = pb.OpenGatesRequest(
            project_id=self.project_id,
            pull_request_id=change.pull_request_id,
            commit=change.commit,
            target_protected=self.merge_is_the_users,
            infra=self.infra,
            attempt=change.attempt,
        )
        pipeline, self._ruled = self._ruled, None
        if not (pipeline and pipeline.commit == change.commit):
            pipeline = (await self.peers.verdicts.OpenGates(opening)).pipeline
        match pipeline.state:
            case pb.PIPELINE_STATE_CHANGES_REQUESTED:
                await self.send_back(*verdicts.objection(pipeline))
            case pb.PIPELINE_STATE_NEEDS_USER_DECISION:
                await self._ask_for_decision(pipeline)
            case pb.PIPELINE_STATE_BLOCKED:
                problem, detail = verdicts.objection(pipeline)
                await self.give_up(f"{problem} That was the fourth time.", detail, ORIGIN_MODEL)
            case pb.PIPELINE_STATE_AWAITING_USER | pb.PIPELINE_STATE_LANDING:
                change.warnings += verdicts.overrulings(pipeline, change.title)
                await self._describe(pipeline)
                await self.go(ChangeStage.LAND)
            case _:
                await self._check(pipeline)

    async def _check(self, pipeline: pb.Pipeline) -> None:
        """The registry says whose turn it is. A check that gives no verdict has moved the flow."""
        checks = {pb.GATE_QA: self.review, pb.GATE_SECOPS: self._scan}
        if verdict := await checks[pipeline.awaited]():
            self._ruled = await verdicts.record_verdict(self.work, pipeline, verdict)
            async with self.moving_to(ChangeStage.GATES) as tx:
                await queue.finish(tx, parent_id=self.work.id, area="qa")

    async def _describe(self, pipeline: pb.Pipeline) -> None:
        """A merge that is the user's gets its evidence with its card, from the merged result."""
        work, change = self.work, self.state
        text = await self.description(pipeline)
        if not self.merge_is_the_users:
            judged = await self.judge(work, change.base, change.commit)
            found = await evidence.gather(work, judged, [change.pull_request_id], change.warnings)
            text = descriptions.led_by(found, judged, text)
            flaky = judged.tests.flakiness() if judged.tests else ()
            change.test_warnings = [*flaky, *judged.overrulings]
            change.edits_tests[change.pull_request_id] = bool(found.on_the_tests)
        await repository.describe_pull_request(work, change.pull_request_id, text)

    async def pipeline(self, commit: str) -> pb.Pipeline:
        request = pb.GetPipelineRequest(
            project_id=self.project_id, pull_request_id=self.state.pull_request_id, commit=commit
        )
        return (await self.peers.verdicts.GetPipeline(request)).pipeline

    async def _scan(self) -> pb.Verdict | None:
        work, change = self.work, self.state
        for earlier, prints in change.scanned.items():
            rulings = (await self.pipeline(earlier)).verdicts
            if any(
                each.gate == pb.GATE_SECOPS and each.author.kind == ACTOR_KIND_USER
                for each in rulings
            ):
                change.accepted = sorted({*change.accepted, *prints})
        try:
            scan = partial(work.sandbox.scan, await work.project.environment())
            found = await self._own_findings(scan)
        except SandboxError as error:
            await self.give_up(
                "A scanner couldn't run.", str(error), ORIGIN_INFRA, ChangeStage.GATES
            )
            return None
        found = [each for each in found if each.fingerprint not in change.accepted]
        if blocking := [each.fingerprint for each in found if each.blocking]:
            change.scanned[change.commit] = blocking
        return verdicts.of_scan(found)

    async def _own_findings(self, scan: Scan) -> list[Finding]:
        """Those that the change adds, and didn't merely take in from the user's branch."""
        change = self.state
        found = await scan(change.base, change.commit)
        if not (found and change.taken_in):
            return found
        own = {each.fingerprint for each in await scan(change.taken_in, change.commit)}
        return [each for each in found if each.fingerprint in own]

    async def _ask_for_decision(self, pipeline: pb.Pipeline) -> None:
        problem, detail = verdicts.objection(pipeline)
        # Letting it pass is an overruling, which gates records and this stage then finds.
        answer = inbox.ask(
            self.work,
            asks.verdict(f"{self.state.title}: {problem}", detail),
            recheck=RECHECK_SECONDS,
        )
        self.state.attempt += 1
        await self.send_back(problem, f"{detail}\n\nThe user decided: {answer.text}")

    async def land(self) -> None:
        work, change = self.work, self.state
        queued = await queue.find(work.db, **self._landing_queue)
        if min(queued, key=lambda run: run.stage_time).id != work.id:
            raise Wait("in the landing queue", recheck=None)
        card = self.card if self.merge_is_the_users else None
        match await landing.land(
            work,
            change.pull_request_id,
            change.commit,
            self.judge,
            card,
            change.merge_action,
            change.feedback,
        ):
            case landing.Asked(action):
                change.merge_action = action.id
                async with self.moving_to(ChangeStage.LAND) as tx:
                    await breaker.count_approval(tx, work)
                    if work.delivery.listed_tasks:
                        # Items that edit the same lines land one to a train, through no fault.
                        change.returns = 0
                        await queue.wake(tx, id=work.run.parent_id)
                approvals.once_decided(action)
            case landing.Merged(commit):
                change.merge_commit = commit
                change.landed.append(change.pull_request_id)
                change.warnings += change.test_warnings
                async with self.moving_to(ChangeStage.LANDED) as tx:
                    await work.record(
                        tx, "task.landed", Notice(text=f"{change.title} landed on {change.target}.")
                    )
                    async with records.editing(tx, work.delivery.id) as delivery:
                        delivery.head_commit = commit
            case landing.Moved(source):
                stage = ChangeStage.LAND if source == change.commit else ChangeStage.GATES
                if source != change.commit:
                    change.pushed_onto, change.commit = change.pushed_onto or change.commit, source
                await self.go(stage)
            case landing.Unfit(target, problem, detail) if change.returns < landing.MAX_RETURNS:
                change.returns += 1
                await self.send_back(problem, detail, bring_in=target)
            case landing.Unfit(_, problem, detail, keys):
                change.objections = list(keys)
                await self.give_up(
                    f"{problem} That was its fourth return.", detail, ORIGIN_MODEL, ChangeStage.LAND
                )
            case landing.Denied(reason):
                change.attempt, change.merge_action = change.attempt + 1, ""
                await self.send_back("The user wants changes before it merges.", reason)
            case forge.Returned(problem, detail):
                change.attempt, change.merge_action = change.attempt + 1, ""
                await self.send_back(problem, detail)
            case landing.Closed():
                change.pull_request_id = ""
                reason = "Someone closed its pull request."
                await self.give_up(reason, reason, ORIGIN_POLICY, ChangeStage.PUBLISH)

    @property
    def _landing_queue(self) -> queue.Which:
        if self.work.delivery.listed_tasks:
            # They are all put to the user at once, and take turns when they are approved.
            return queue.Which(id=self.work.id)
        # An ADR that waits for the user mustn't keep the tasks from being put to them.
        kinds = self.run_type.kind if self.merge_is_the_users else (Kind.TASK, Kind.DOCUMENTS)
        return queue.Which(
            delivery_id=self.work.delivery.id, kind=kinds, stage=ChangeStage.LAND, finished=False
        )

    async def on_leaving(self, tx: Transaction) -> None:
        await super().on_leaving(tx)
        if self.stage is ChangeStage.LAND:
            await queue.wake(tx, **self._landing_queue)
