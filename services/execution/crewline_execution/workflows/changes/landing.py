"""Merges a pull request, once the tests have passed on exactly what the merge would give."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from crewline.common.v1.errors_pb2 import REASON_BRANCH_MOVED, REASON_NOT_APPROVED
from crewline.gates.v1.actions_pb2 import (
    ACTION_STATUS_APPROVED,
    ACTION_STATUS_DENIED,
    ACTION_STATUS_FAILED,
    ACTION_STATUS_PENDING,
    ACTION_STATUS_WITHDRAWN,
    Acceptance,
    Action,
    GetActionRequest,
    GitMerge,
    Proposal,
)
from crewline.git.v1 import pull_requests_pb2 as pulls
from crewline_common.acceptance import rules_line
from crewline_common.errors import CrewlineError
from crewline_execution.runs import approvals
from crewline_execution.runs.work import Work
from crewline_execution.states.feedback import Feedback
from crewline_execution.text import bullets
from crewline_execution.workflows import evidence, repository
from crewline_execution.workflows.changes import descriptions, forge, train
from crewline_execution.workflows.evidence import Judgement

MAX_RETURNS = 3

_CAME_BACK = (ACTION_STATUS_WITHDRAWN, ACTION_STATUS_FAILED)


@dataclass
class Asked:
    """It has been put to the user. The caller stores its id, and gives that from now on."""

    action: Action


@dataclass
class Merged:
    commit: str


@dataclass
class Unfit:
    """It conflicts with its target, or the tests fail on the two together."""

    target_commit: str
    problem: str
    detail: str
    keys: Sequence[str] = ()
    """What a person could overrule."""


@dataclass
class Denied:
    reason: str


@dataclass
class Closed:
    """Someone closed it on the forge."""


@dataclass
class Moved:
    """Nothing has merged, and it is to be looked at again: one of its branches may have moved."""

    source_commit: str


@dataclass
class Card:
    """What the user is shown beside the diff, when the merge is theirs to decide."""

    pull_request_ids: Sequence[str]
    warnings: Sequence[str]
    acceptance: Acceptance | None = None
    lines: Mapping[str, str] = field(default_factory=dict)
    """More evidence, by its label."""


Setback = forge.Returned | Unfit | Denied | Moved
Outcome = Asked | Merged | Closed | Setback
Judge = Callable[[Work, str, str], Awaitable[Judgement]]
Cards = Callable[[str], Awaitable[Card]]


async def land(
    work: Work,
    pull_request_id: str,
    commit: str,
    judge: Judge,
    card: Cards | None,
    asked: str,
    feedback: Feedback,
) -> Outcome:
    """With a `card`, which is given the merged result, it waits for the user's approval."""
    if await forge.reply_if_owed(work, feedback, commit):
        return Moved(commit)
    pull = await repository.pull_request(work, pull_request_id)
    try:
        if pull.state == pulls.PULL_REQUEST_STATE_OPEN:
            if returned := await forge.attend(work, pull, commit, feedback):
                return returned
            return await _Landing(work, pull, commit, judge).advance(card, asked)
    except CrewlineError as error:
        if error.reason == REASON_BRANCH_MOVED:
            return Moved(commit)
        # It may have ended on the forge this very moment.
        pull = await repository.pull_request(work, pull.id)
        if pull.state == pulls.PULL_REQUEST_STATE_OPEN:
            if "held" not in error.metadata:
                raise
            return await forge.attend(work, pull, commit, feedback, held=True) or Moved(commit)
    await repository.withdraw_unused(work, "It was decided on the forge.", run_id=work.id)
    return await _ended(work, pull)


@dataclass
class _Landing:
    work: Work
    pull: pulls.PullRequest
    commit: str
    judge: Judge

    async def advance(self, card: Cards | None, asked: str) -> Outcome:
        """A card stands while its target moves. Only an approval makes that worth a test run."""
        if not card:
            tested = await self._tested()
            return await self._merge(tested[0]) if isinstance(tested, tuple) else tested
        action = await self._action(asked) if asked else Action()
        merge = action.proposal.git_merge
        stands = (merge.pull_request_id, merge.source_commit) == (self.pull.id, self.commit)
        if stands and action.status == ACTION_STATUS_DENIED:
            return Denied(action.reason)
        if stands and action.status == ACTION_STATUS_APPROVED:
            async with train.turn(self.work, action):
                return await self._merge_approved(action)
        if stands and action.status == ACTION_STATUS_PENDING and not await self._has_new_commits():
            approvals.once_decided(action)
        return await self._ask(card, action)

    async def _has_new_commits(self) -> bool:
        """The branch is cheaper to ask, but the git service may have moved that itself."""
        source = await repository.branch(self.work, self.pull.source_branch)
        return source.commit != self.commit and (await self._preview()).source_commit != self.commit

    async def _preview(self) -> pulls.PreviewMergeResponse:
        request = pulls.PreviewMergeRequest(
            project_id=self.work.project_id, pull_request_id=self.pull.id
        )
        stub = self.work.peers.pull_requests
        return await stub.PreviewMerge(request, timeout=repository.FORGE_SECONDS)

    async def _tested(self) -> tuple[pulls.PreviewMergeResponse, Judgement] | Moved | Unfit:
        work, preview, tests = self.work, await self._preview(), None
        if preview.source_commit == self.commit and not preview.conflicts:
            tests = await self.judge(work, preview.target_commit, preview.result_commit)
        if tests and tests.passed:
            return preview, tests
        setback = _setback(self.pull, preview, self.commit, tests)
        await self._withdraw(
            setback.problem if isinstance(setback, Unfit) else "It has new commits."
        )
        return setback

    async def _ask(self, card: Cards, earlier: Action) -> Outcome:
        if not isinstance(tested := await self._tested(), tuple):
            return tested
        work, (preview, tests) = self.work, tested
        proposal = await _proposal(
            work, self.pull, preview, tests, await card(preview.result_commit)
        )
        if earlier.HasField("decider") and earlier.status in _CAME_BACK:
            why = f"{earlier.decider.name} approved it before. {earlier.reason}"
            proposal.git_merge.evidence.insert(0, GitMerge.Evidence(label="Asked again", text=why))
        action = await approvals.propose(work, proposal, f"/{self.commit}/{preview.target_commit}")
        await self._withdraw("A newer card has taken its place.", keep=action.id)
        if action.status == ACTION_STATUS_DENIED and not action.HasField("decider"):
            await repository.stop_for_denial(work, f"The merge wasn't allowed. {action.reason}")
        return Asked(action)

    async def _merge_approved(self, action: Action) -> Outcome:
        if not isinstance(tested := await self._tested(), tuple):
            return tested
        (preview, tests), shown = tested, action.proposal.git_merge
        if preview.target_commit != shown.target_commit and (
            news := await evidence.news(self.work, tests, shown)
        ):
            await self._withdraw(
                f"On {shown.target_branch} as it is now, there is a new warning: {news[0]}"
            )
            return Moved(self.commit)
        try:
            return await self._merge(preview, action.id)
        except CrewlineError as error:
            # The git service has found that it is no longer the change that was approved.
            refused = error.reason == REASON_NOT_APPROVED
            if refused and (await self._action(action.id)).status == ACTION_STATUS_FAILED:
                return Moved(self.commit)
            raise

    async def _merge(self, preview: pulls.PreviewMergeResponse, action_id: str = "") -> Outcome:
        request = pulls.MergeRequest(
            project_id=self.work.project_id,
            pull_request_id=self.pull.id,
            source_commit=self.commit,
            target_commit=preview.target_commit,
            action_id=action_id,
        )
        merged = await self.work.peers.pull_requests.Merge(
            request, timeout=repository.FORGE_SECONDS
        )
        return await _ended(self.work, merged.pull_request)

    async def _action(self, action_id: str) -> Action:
        request = GetActionRequest(project_id=self.work.project_id, action_id=action_id)
        return (await self.work.peers.actions.GetAction(request)).action

    async def _withdraw(self, reason: str, keep: str = "") -> None:
        await repository.withdraw_unused(self.work, reason, run_id=self.work.id, keep=keep)


def _setback(
    pull: pulls.PullRequest,
    preview: pulls.PreviewMergeResponse,
    commit: str,
    tests: Judgement | None,
) -> Moved | Unfit:
    if preview.source_commit != commit:
        return Moved(preview.source_commit)
    if tests:
        failing = "checks" if tests.checked.objections else "tests"
        problem = f"The {failing} fail once it is merged with {pull.target_branch}."
        detail = f"{tests.summary}\n\n{tests.output}"
        return Unfit(preview.target_commit, problem, detail, tests.keys)
    problem = f"It conflicts with {pull.target_branch}."
    return Unfit(preview.target_commit, problem, bullets(preview.conflicts))


async def _ended(work: Work, pull: pulls.PullRequest) -> Merged | Closed:
    if pull.state == pulls.PULL_REQUEST_STATE_CLOSED:
        return Closed()
    if pull.merged_untested:
        text = f"#{pull.number} was merged on the forge, in a form that the tests haven't run on."
        await work.announce("delivery.warning", text)
    return Merged(pull.merge_commit)


async def _proposal(
    work: Work,
    pull: pulls.PullRequest,
    preview: pulls.PreviewMergeResponse,
    tests: Judgement,
    card: Card,
) -> Proposal:
    home = await repository.repository_of(work)
    found = await evidence.gather(work, tests, card.pull_request_ids, card.warnings)
    found.lines |= card.lines
    if card.acceptance:
        found.lines["Rules"] = rules_line(card.acceptance)
    await repository.describe_pull_request(
        work, pull.id, descriptions.led_by(found, tests, pull.body)
    )
    merge = GitMerge(
        repository_id=home.id if home else "",
        pull_request_id=pull.id,
        target_branch=pull.target_branch,
        target_commit=preview.target_commit,
        source_commit=preview.source_commit,
        title=pull.title,
        result_commit=preview.result_commit,
        included_pull_request_ids=card.pull_request_ids,
        tests=tests.summary,
        evidence=[
            GitMerge.Evidence(label=label, text=text)
            for label, text in found.lines.items()
            if label != evidence.TESTS
        ],
        warnings=found.warnings,
        acceptance=card.acceptance,
        promotion=pull.promotion,
    )
    return Proposal(git_merge=merge)
