"""Runs a project's tests, and reads from the runner's output which of them failed."""

import re
from collections.abc import Sequence

from crewline.gates.v1.environment_pb2 import Command

from .jail import WORKSPACE
from .output import COLOUR, Capture
from .results import TestReport
from .shell import TIMED_OUT, Shell

_OUTPUT_READ_BYTES = 8 * 1024 * 1024

_FAILURES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - .*)?$",  # pytest
        r"^(?:FAIL|ERROR): (\w+ \([\w.]+\).*)$",  # unittest
        r"^ *not ok \d+ - (?!.*# TODO)(.+)$",  # TAP
        r"^ *✖ (.+) \([\d.]+ms\)$",  # node --test
        r"^ {2}● (?!Console$|Test suite failed)(.+)$",  # Jest
        r"^ ?FAIL +(\S+\.[cm]?[jt]sx?(?: > .+)?)",  # Vitest, and Jest's files
        r"^ *--- FAIL: (\S+)",  # Go
        r"^FAIL\t(\S+) \[(?:build|setup) failed\]",
        r"^test (.+) \.\.\. FAILED$",  # Cargo
        r"^rspec \S+ # (.+)$",
    )
]
# After one of these, a test that isn't named may have failed or never run.
_CUT_SHORT = re.compile(r"!!! (stopping after|Interrupted)|^Bail out!|^panic: ", re.MULTILINE)
_NONE_RAN = re.compile(
    r"\bno tests ran\b|^Ran 0 tests|^[#ℹ] tests 0$|^No tests? (files )?found|no test specified"
    r"|\[no test files\]|^running 0 tests|Missing script: \"?test",
    re.MULTILINE,
)
_SOME_RAN = re.compile(
    r"\b[1-9]\d* (passed|passing|failed|errors?)\b|^(Ran|running|[#ℹ] tests) [1-9]|^(ok|FAIL)\s",
    re.MULTILINE,
)


async def run(shell: Shell, suite: Command) -> TestReport:
    env, checkout = shell.env, shell.checkout
    # Otherwise one file that has never imported would hide every other test's result.
    extra = {"PYTEST_ADDOPTS": "--continue-on-collection-errors", **env.variables}
    capture = Capture(_OUTPUT_READ_BYTES)
    outcome = await shell.run(
        suite.command, env.max_timeout_seconds, folder=suite.folder, extra=extra, capture=capture
    )
    text = capture.text(_OUTPUT_READ_BYTES)
    text = COLOUR.sub("", text).replace(checkout.jail.place(checkout.workspace), WORKSPACE)
    whole = outcome.exit_code < TIMED_OUT and capture.raw_bytes <= _OUTPUT_READ_BYTES
    no_tests = ran_nothing(text)
    return TestReport(
        passed=outcome.exit_code == 0 and not no_tests,
        exit_code=outcome.exit_code,
        output=outcome.output,
        failed_ids=failed_ids(text) if outcome.exit_code and whole else (),
        no_tests=no_tests,
    )


def together(reports: Sequence[TestReport]) -> TestReport:
    ran = [report for report in reports if not report.no_tests] or reports
    failing = [report for report in ran if not report.passed]
    named = all(report.failed_ids for report in failing)
    return TestReport(
        passed=not failing,
        exit_code=max(report.exit_code for report in ran),
        output="\n".join(report.output for report in failing or ran),
        failed_ids=tuple(name for report in failing for name in report.failed_ids if named),
        no_tests=all(report.no_tests for report in ran),
    )


def failed_ids(output: str) -> tuple[str, ...]:
    if _CUT_SHORT.search(output):
        return ()
    return tuple(sorted({name.strip() for each in _FAILURES for name in each.findall(output)}))


def ran_nothing(output: str) -> bool:
    return bool(_NONE_RAN.search(output)) and not _SOME_RAN.search(output)
