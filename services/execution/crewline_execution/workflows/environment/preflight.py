"""What is checked before any dev work is paid for: the toolchains, the tests and the base."""

from crewline.common.v1.errors_pb2 import REASON_SANDBOX_UNAVAILABLE
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_RUN
from crewline_common.errors import CrewlineError
from crewline_common.wording import MEND_EXTERNALS
from crewline_execution.runs import inbox
from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Environment, ServiceError, Status, TestReport, ToolchainError
from crewline_execution.workflows import asks, other_runs
from crewline_execution.workflows.commands import testing

OUTPUT_SHOWN_CHARACTERS = 4000


async def missing_toolchain(work: Work, environment: Environment | None = None) -> str:
    """Fetches those that the project lacks, and says what can't be had."""
    environment = environment or await work.project.environment()
    try:
        async with showing_progress(work) as progress:
            await work.sandbox.provide(environment, progress)
    except (ToolchainError, ServiceError) as error:
        return str(error)
    missing = await work.sandbox.check_toolchain(environment)
    install = "Use an image that has it" if environment.image else "Install it where Crewline runs"
    return (
        f"The project's commands need {', '.join(missing)}, which the sandbox doesn't have. "
        f"{install}, add it as a toolchain, or change the commands."
        if missing
        else ""
    )


async def check_toolchain(work: Work, environment: Environment | None = None) -> None:
    if missing := await missing_toolchain(work, environment):
        raise CrewlineError(REASON_SANDBOX_UNAVAILABLE, missing)


def tests_ran(report: TestReport) -> bool:
    """An exit code of 0 is taken at its word. Any other says nothing of whether a test ran."""
    failed = any(test.status is Status.FAILED for test in report.tests)
    counted = any(suite.unnamed.failed for suite in report.suites)
    return report.passed or report.counts.passed > 0 or failed or counted


async def tell_of_stand_ins(work: Work) -> None:
    """Says which toolchains and services aren't quite those that the project asks for."""
    for note in await work.sandbox.provide(await work.project.environment()):
        await work.announce("delivery.warning", note)


async def tell_of_missing_externals(work: Work) -> None:
    missing = await work.sandbox.missing_externals(work.project_id, work.delivery.base_commit)
    if missing.warnings:
        await work.announce("delivery.warning", "\n".join([*missing.warnings, MEND_EXTERNALS]))


def cause(report: TestReport, note: str) -> str:
    return f"{note}\n\n{report.output[-OUTPUT_SHOWN_CHARACTERS:]}".strip()


async def check_baseline(work: Work, note: str) -> bool:
    """Tells the user of tests that already fail or can't run. False if they stop."""
    await check_toolchain(work)
    await tell_of_stand_ins(work)
    report = await testing.report_on(work, work.delivery.base_commit)
    # A plan brings a test command, and its tasks bring tests.
    if report.passed or (report.no_tests and work.delivery.kind == DELIVERY_KIND_RUN and not note):
        return True
    if report.no_tests:
        outlook = "Nothing will check the change but its review."
    elif tests_ran(report):
        outlook = "The work will pass if nothing new fails."
    else:
        outlook = "No test was seen to run. The agent will have to mend that, or be blocked."
    summary = f"Before any change, {testing.describe(report)} {outlook}"
    settings = await work.project.settings()
    said_to_have_none = settings.HasField("test_command") and not settings.test_command.strip()
    if work.delivery.automatic and (tests_ran(report) or said_to_have_none):
        await work.announce("delivery.warning", summary)
        return True
    if inbox.ask(work, asks.baseline(summary, cause(report, note))).decision == "approved":
        return True
    await testing.forget_failures(work)
    return False


async def warn_of_unmerged_runs(work: Work) -> None:
    for other in await other_runs.unmerged(work):
        await work.announce(
            "delivery.warning",
            f"“{other.title}” hasn't merged, so this run can't build on it. If it should, "
            "`crewline cancel` this run and decide that merge first.",
        )
