"""A promotion: the merge of one protected branch into the next, tested and put to the user."""

from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_PROMOTION
from crewline.git.v1.code_pb2 import GetDiffRequest, ListCommitsRequest
from crewline_common.branches import DEV
from crewline_execution.deliveries import records
from crewline_execution.runs import inbox
from crewline_execution.runs.flow import Step
from crewline_execution.runs.work import Work
from crewline_execution.states.delivery import DELIVERY, DeliveryStage
from crewline_execution.text import bullets, named, one_line
from crewline_execution.workflows import asks, repository
from crewline_execution.workflows.changes import descriptions, forge, landing
from crewline_execution.workflows.commands import smoke, testing
from crewline_execution.workflows.delivering.delivery import DeliveryFlow

OUTPUT_SHOWN_CHARACTERS = 4000


def flow_of(work: Work) -> DeliveryFlow:
    return (PromotionFlow if work.delivery.kind == DELIVERY_KIND_PROMOTION else DeliveryFlow)(work)


class PromotionFlow(DeliveryFlow):
    """It has no agent to go back to, so whatever stops its merge, and isn't overruled, ends it."""

    def steps(self) -> dict[DeliveryStage, Step]:
        return {
            DELIVERY.first_stage: self.propose,
            DeliveryStage.MERGE: self.merge,
            DeliveryStage.FINISH: self.finish,
            DeliveryStage.CANCEL: self.cancel,
        }

    async def propose(self) -> None:
        """From a branch of its own: work goes on merging into the source meanwhile, and a forge
        may update or delete a pull request's branch."""
        work, state, delivery = self.work, self.state, self.delivery
        branch = records.branch_of(delivery, delivery.source_branch)
        state.commit = delivery.head_commit
        body = f"## What it brings\n\n{descriptions.quoted(bullets(await self._subjects()))}"
        try:
            await repository.push(work, branch, state.commit, state.commit)
            state.pull_request_id = await repository.open_pull_request(
                work, branch, delivery.target_branch, delivery.title, body
            )
        except repository.DeniedError as denial:
            return await self._stop(str(denial))
        await self.go(DeliveryStage.MERGE)

    async def _come_back(self, setback: landing.Setback) -> None:
        match setback:
            case landing.Moved():
                await self._stop("Someone pushed to its pull request's branch. Promote again.")
            case landing.Unfit() as unfit if unfit.keys and self._overrule(unfit):
                await self.go(DeliveryStage.MERGE)
            case landing.Unfit() as unfit:
                await testing.forget_failures(self.work)
                await self._stop(self._what_to_mend(unfit))
            case landing.Denied(reason) | forge.Returned(_, reason):
                await self._stop(f"It was denied: {one_line(reason, 1000)}")

    def _overrule(self, unfit: landing.Unfit) -> bool:
        """Asks. The target may never have had the failures that were accepted into the source."""
        item = asks.promotion_fails(unfit.problem, _ends_of(unfit.detail))
        answer = inbox.ask(self.work, item, about=" ".join(sorted(unfit.keys)))
        if approved := answer.decision == "approved":
            self.state.overruled |= dict.fromkeys(unfit.keys, answer.user_name)
        return approved

    def _what_to_mend(self, unfit: landing.Unfit) -> str:
        target = self.delivery.target_branch
        cure = (
            f"Mend that on {DEV}"
            if unfit.keys
            else f"Merge {target} into {DEV}, resolve that there"
        )
        return f"{unfit.problem} {cure}, and promote again.\n\n{_ends_of(unfit.detail)}"

    async def _card(self, result: str) -> landing.Card:
        source, target = self.delivery.source_branch, self.delivery.target_branch
        warnings = []
        if not (started := await smoke.try_starting(self.work, result)).passed:
            warnings.append(f"The application doesn't start. {started.summary}")
        request = GetDiffRequest(project_id=self.project_id, base=self.state.commit, head=target)
        if files := (await self.peers.code.GetDiff(request)).files:
            warnings.append(
                f"{target} has changes that {source} lacks, in {named([f.path for f in files])}. "
                f"They stay and were tested with it, but a promotion doesn't take them to {DEV}."
            )
        brings = f"{named([f'“{each}”' for each in await self._subjects()])}."
        return landing.Card([], warnings, lines={f"From {source}": brings})

    async def _subjects(self) -> list[str]:
        """Of the commits that it brings, newest first."""
        delivery = self.delivery
        request = ListCommitsRequest(
            project_id=self.project_id, ref=delivery.head_commit, base=delivery.base_commit
        )
        commits = (await self.peers.code.ListCommits(request)).commits
        return [one_line(each.message.partition("\n")[0], 100) for each in commits]


def _ends_of(detail: str) -> str:
    """What failed comes first, and why last."""
    summary, _, output = detail.partition("\n\n")
    return f"{summary[:OUTPUT_SHOWN_CHARACTERS]}\n\n{output[-OUTPUT_SHOWN_CHARACTERS:]}".strip()
