"""The platform's own runs of the tests: one for each tree and command, whoever asks."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects.postgresql import insert

from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_TASK
from crewline.git.v1.code_pb2 import GetCommitRequest
from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import TestReport
from crewline_execution.text import counted
from crewline_execution.workflows import hosts
from crewline_execution.workflows.tables import test_reports

IDS_NAMED = 10
_REPORT = TypeAdapter(TestReport)
# Part of the key, so that a report in an earlier form is never found.
_FORM = 2


@dataclass(frozen=True)
class Judgement:
    passed: bool
    summary: str
    output: str = ""
    warnings: list[str] = field(default_factory=list)
    """What the user should know before merging."""


async def _key(work: Work, commit: str, attempt: int) -> dict[str, str | int]:
    environment = await work.environment()
    found = await work.peers.code.GetCommit(
        GetCommitRequest(project_id=work.project_id, ref=commit)
    )
    commands = (
        _FORM,
        environment.toolchains,
        environment.services,
        environment.setup,
        environment.suites,
        sorted(environment.variables.items()),
        environment.max_timeout_seconds,
    )
    digest = hashlib.sha256(repr(commands).encode()).hexdigest()
    return {
        "project_id": work.project_id,
        "tree": found.commit.tree,
        "digest": digest,
        "attempt": attempt,
    }


async def _stored(work: Work, key: dict[str, str | int]) -> TestReport | None:
    for (stored,) in await work.platform.db.run(sa.select(test_reports.c.report).filter_by(**key)):
        return _REPORT.validate_python(stored)
    return None


async def known_report(work: Work, commit: str) -> TestReport | None:
    """Runs nothing."""
    return await _stored(work, await _key(work, commit, 1))


async def report_on(work: Work, commit: str, attempt: int = 1) -> TestReport:
    key = await _key(work, commit, attempt)
    if report := await _stored(work, key):
        return report
    started = f"Running the tests on {commit[:8]}."
    await work.announce("tests.started", started, activity="running the tests")
    if (setup := await hosts.set_up(work, commit)).failure:
        report = TestReport(False, setup.exit_code, setup.failure, setup_failed=True)
    else:
        environment = await work.environment()
        async with showing_progress(work) as progress:
            report = await work.platform.sandbox.run_tests(environment, commit, progress)
    # Setup also depends on the network, so its failure says little about next time.
    if not report.setup_failed:
        stored = insert(test_reports).values(report=asdict(report), **key)
        await work.platform.db.run(stored.on_conflict_do_nothing())
    await work.announce("tests.finished", f"On {commit[:8]}: {describe(report)}")
    return report


async def forget_failures(work: Work) -> None:
    """For when the user has mended something outside the repository."""
    failed = ~test_reports.c.report["passed"].as_boolean()
    await work.platform.db.run(
        test_reports.delete().where(test_reports.c.project_id == work.project_id, failed)
    )


def describe(report: TestReport) -> str:
    if report.setup_failed:
        return "the setup command fails, so the tests can't run."
    if report.no_tests:
        return "there are no tests."
    if report.passed:
        return "the tests pass."
    if report.failed_ids:
        return f"the tests fail: {_named(report.failed_ids)}."
    return f"the test command fails with exit code {report.exit_code}."


async def judge(work: Work, commit: str) -> Judgement:
    """Passing means that nothing fails which didn't fail when the delivery began."""
    command = "; ".join(suite.command for suite in (await work.environment()).suites)
    if not command:
        return Judgement(True, "No tests were run.", warnings=["The project has no test command."])
    report = await report_on(work, commit)
    summary = f"`{command}`: {describe(report)}"
    if report.passed or not (report.failed_ids or report.no_tests):
        return Judgement(report.passed, summary, report.output)

    before = await report_on(work, work.delivery.base_commit)
    if report.no_tests:
        excused = before.no_tests and work.delivery.kind == DELIVERY_KIND_TASK
        return Judgement(excused, summary, report.output, ["The project has no tests."])
    if not (old := set(before.failed_ids)):
        return Judgement(False, summary, report.output)
    if set(report.failed_ids) - old:
        report = await report_on(work, commit, attempt=2)
    if not report.passed and (new := set(report.failed_ids) - old or not report.failed_ids):
        newly = (
            f"newly failing: {_named(sorted(new))}." if isinstance(new, set) else describe(report)
        )
        return Judgement(False, f"`{command}`: {newly}", report.output)
    still = sorted(old.intersection(report.failed_ids))
    warnings = [
        f"{counted(len(still), 'test')} failed before this work, and still: {_named(still)}."
    ]
    return Judgement(
        True, f"`{command}`: nothing new fails.", report.output, warnings if still else []
    )


def _named(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - IDS_NAMED} more" if len(ids) > IDS_NAMED else ""
    return ", ".join(ids[:IDS_NAMED]) + more
