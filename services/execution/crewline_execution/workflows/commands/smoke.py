"""Whether the application starts."""

from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import SmokeReport


async def try_starting(work: Work, commit: str) -> SmokeReport:
    if not (command := (await work.project.settings()).start_command):
        return SmokeReport(True, "", "")
    async with unless_cancelled(work):
        report = await work.sandbox.smoke_test(await work.project.environment(), commit, command)
    await work.announce("tests.finished", f"`{command}`: {report.summary}")
    return report
