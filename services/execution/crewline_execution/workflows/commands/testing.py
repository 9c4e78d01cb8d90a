"""The platform's own runs of the tests and checks, kept by tree and command, whoever asks."""

import hashlib
from dataclasses import asdict, astuple

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.dialects.postgresql import insert

from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import WHOLE, TestReport, Trial
from crewline_execution.text import named
from crewline_execution.workflows.commands import hosts
from crewline_execution.workflows.tables import test_reports

_REPORT = TypeAdapter(TestReport)
# Part of the key, so that a report in an earlier form is never found.
_FORM = 4
_CHECKS = Trial(checks=True)
_STORED = (
    sa.select(test_reports.c.report)
    .filter_by(**{name: sa.bindparam(name) for name in ("project_id", "tree", "digest")})
    .order_by(test_reports.c.attempt)
)

Key = dict[str, str]


async def report_on(work: Work, commit: str) -> TestReport:
    return (await reports_on(work, commit))[-1]


async def reports_on(work: Work, commit: str, *, as_base: bool = False) -> list[TestReport]:
    """Every run on these files, oldest first, and at least one.

    Setup also depends on the network, so after its failure only a base isn't tried again.
    """
    key = await _key(work, commit)
    stored = await _stored(work, key)
    ran = [report for report in stored if not report.setup_failed]
    if found := ran or (stored if as_base else []):
        return found
    return [await _keep(work, key, await run(work, commit, WHOLE, "the tests"))]


async def known_report(work: Work, commit: str) -> TestReport | None:
    """Runs nothing."""
    stored = await _stored(work, await _key(work, commit))
    return next((each for each in reversed(stored) if not each.setup_failed), None)


async def run_again(work: Work, commit: str, last: TestReport) -> TestReport:
    """Runs the suites that didn't pass, and keeps the others' results."""
    failed = tuple(n for n, suite in enumerate(last.suites) if not suite.passed)
    report = await run(work, commit, Trial(failed), "the tests once more")
    if report.setup_failed:
        return last
    suites = dict(enumerate(last.suites)) | dict(zip(failed, report.suites, strict=True))
    return await _keep(work, await _key(work, commit), TestReport.of(list(suites.values())))


async def checks_on(work: Work, commit: str) -> TestReport:
    return await tried(work, commit, _CHECKS, "the repository's checks")


async def tried(work: Work, commit: str, trial: Trial, what: str) -> TestReport:
    """As `run`, once for the same files."""
    key = await _key(work, commit, trial)
    if stored := await _stored(work, key):
        return stored[-1]
    return await _keep(work, key, await run(work, commit, trial, what))


async def repeated(
    work: Work, commit: str, trial: Trial, what: str, times: int
) -> list[TestReport]:
    """The first so many runs on these files. It stops at one whose setup fails, and forgets it."""
    key = await _key(work, commit, trial)
    reports = [report for report in await _stored(work, key) if not report.setup_failed]
    while len(reports) < times:
        if (report := await run(work, commit, trial, what)).setup_failed:
            return [report]
        reports.append(await _keep(work, key, report))
    return reports[:times]


async def run(work: Work, commit: str, trial: Trial, what: str) -> TestReport:
    started = f"Running {what} on {commit[:8]}."
    await work.announce("tests.started", started, activity=f"running {what}")
    if (setup := await hosts.set_up(work, commit)).failure:
        report = TestReport(False, setup.exit_code, setup.failure, setup_failed=True)
    else:
        environment = await work.project.environment()
        async with showing_progress(work) as progress:
            report = await work.sandbox.run_tests(environment, commit, progress, trial)
    ended = f"On {commit[:8]}: {describe(report)}"
    if trial != WHOLE:
        passed, failed, _ = astuple(report.counts)
        figures = f"{passed} passed, {failed} failed" if passed or failed else ""
        result = figures if figures and not trial.checks else f"exit code {report.exit_code}"
        ended = f"Ran {what} on {commit[:8]}: {result}."
    await work.announce("tests.finished", ended)
    return report


async def forget(work: Work, commit: str) -> None:
    await work.db.run(test_reports.delete().filter_by(**await _key(work, commit)))


async def forget_failures(work: Work) -> None:
    """For when the user has mended something outside the repository."""
    failed = ~test_reports.c.report["passed"].as_boolean()
    await work.db.run(
        test_reports.delete().where(test_reports.c.project_id == work.project_id, failed)
    )


def describe(report: TestReport) -> str:
    if report.setup_failed:
        return "the setup command fails, so the tests can't run."
    if report.no_tests:
        return "there are no tests."
    if report.passed and not report.counts.passed:
        return "the test command ends with 0, and no test was seen to pass."
    if report.passed:
        return "the tests pass."
    if report.failed_ids:
        return f"the tests fail: {named(report.failed_ids)}."
    if not all(suite.finished for suite in report.suites):
        return f"the tests don't finish (exit code {report.exit_code})."
    return f"the test command fails with exit code {report.exit_code}."


async def _key(work: Work, commit: str, trial: Trial = WHOLE) -> Key:
    environment = await work.project.environment()
    facts = (
        _FORM,
        environment.image,
        environment.toolchains,
        environment.services,
        environment.setup,
        environment.checks if trial.checks else environment.suites,
        sorted(environment.variables.items()),
        environment.max_timeout_seconds,
        environment.frozen_at,
        (await work.sandbox.missing_externals(work.project_id, commit)).paths,
        asdict(trial) | {"other": trial.other and await _tree(work, trial.other)},
    )
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()
    return {"project_id": work.project_id, "tree": await _tree(work, commit), "digest": digest}


async def _tree(work: Work, commit: str) -> str:
    return await work.sandbox.tree(work.project_id, commit)


async def _stored(work: Work, key: Key) -> list[TestReport]:
    return [_REPORT.validate_python(report) for (report,) in await work.db.run(_STORED, key)]


async def _keep(work: Work, key: Key, report: TestReport) -> TestReport:
    last = sa.select(sa.func.coalesce(sa.func.max(test_reports.c.attempt), 0)).filter_by(**key)
    row = insert(test_reports).values(
        report=asdict(report), attempt=last.scalar_subquery() + 1, **key
    )
    await work.db.run(row.on_conflict_do_nothing())
    return report
