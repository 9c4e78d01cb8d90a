"""What was checked about a change, put into words once for reviewers, cards and pull requests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_TASK
from crewline.gates.v1.actions_pb2 import GitMerge
from crewline.gates.v1.verdicts_pb2 import GetPipelineRequest, Verdict
from crewline_common.wording import ruling
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import unseen_content, weakened_tests
from crewline_execution.workflows.commands import testing

from . import verdicts
from .judgement import Judgement, judge
from .trials import Trials

__all__ = ["Evidence", "Judgement", "gather", "judge", "news", "verdicts"]

TESTS = "Tests"


@dataclass
class Evidence:
    lines: dict[str, str]
    """By label, in the order in which they are shown."""
    on_the_tests: list[str] = field(default_factory=list)
    """Warnings of what the change does to the tests."""
    other_warnings: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.on_the_tests, *self.other_warnings]))

    @property
    def text(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.lines.items())


async def gather(
    work: Work,
    judged: Judgement,
    pull_request_ids: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Evidence:
    """With the verdicts on those pull requests, and the `warnings` that the caller knows of."""
    found = Evidence({TESTS: judged.summary})
    if tests := judged.tests:
        sandbox, environment = work.sandbox, await work.project.environment()
        roles = await sandbox.roles(environment, judged.base, judged.commit, judged.changes)
        trials = Trials(work, judged, tests, roles)
        found.lines["New tests"] = (await trials.proof()).strip()
        old = await trials.old_tests()
        found.lines |= {"The base's tests": old.summary} if old.summary else {}
        found.on_the_tests += *old.warnings, *tests.losses()
        found.other_warnings += *tests.flakiness(), *tests.doubts()
        if tests.before.last.setup_failed and work.delivery.kind == DELIVERY_KIND_TASK:
            found.other_warnings.append(
                "The base can't be set up, so nothing was compared with it."
            )
    else:
        found.on_the_tests += weakened_tests(judged.changes)
        found.other_warnings.append("The project has no test command.")
    found.lines["Checks"] = judged.checked.summary
    if pull_request_ids:
        found.lines["Verdicts"] = await _verdicts(work, pull_request_ids)
    found.other_warnings += *judged.overrulings, *judged.checked.warnings
    found.other_warnings += *unseen_content(judged.changes), *warnings
    return found


async def news(work: Work, judged: Judgement, card: GitMerge) -> list[str]:
    """The warnings that a run on a newer base gives, and the card didn't. Nothing more is run."""
    found = [*judged.overrulings, *judged.checked.warnings]
    if tests := judged.tests:
        found += *tests.losses(), *tests.flakiness()
        # Old failures are no news if they are only fewer, since other work has mended some.
        shown = await testing.known_report(work, card.result_commit)
        if not shown or shown.passed or not tests.after.failing <= set(shown.failed_ids):
            found += tests.doubts()
    return [warning for warning in found if warning not in card.warnings]


async def _verdicts(work: Work, pull_request_ids: Sequence[str]) -> str:
    last: defaultdict[int, list[Verdict]] = defaultdict(list)
    # An infra pull request's stages have labels of their own, and are counted with the others.
    labels: dict[int, str] = {}
    for each in pull_request_ids:
        request = GetPipelineRequest(project_id=work.project_id, pull_request_id=each)
        pipeline = (await work.peers.verdicts.GetPipeline(request)).pipeline
        if not (labels and pipeline.infra):
            labels = {stage.gate: stage.label for stage in pipeline.stages if stage.gate}
        for gate, verdict in {verdict.gate: verdict for verdict in pipeline.verdicts}.items():
            last[gate].append(verdict)
    return " ".join(
        f"{label} {_rulings(last[gate], len(pull_request_ids))}." for gate, label in labels.items()
    )


def _rulings(given: Sequence[Verdict], pull_requests: int) -> str:
    words = ["was " * (each.author.kind == ACTOR_KIND_USER) + ruling(each) for each in given]
    if pull_requests == 1:
        return "".join(words) or "gave no verdict"
    counts = (f"{word} in {words.count(word)}" for word in dict.fromkeys(words))
    return f"{' and '.join(counts) or 'gave a verdict in none'} of {pull_requests} pull requests"
