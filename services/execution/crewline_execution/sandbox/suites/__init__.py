"""Runs a project's test suites, and learns what became of each test."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crewline.gates.v1.environment_pb2 import Command

from ..jails.jail import WORKSPACE
from ..jails.output import COLOUR, Capture, as_text
from ..results import Counts, SuiteReport, TestResult, each_once
from ..shells.shell import Shell
from . import printed, reports
from .probing import Probes
from .reports import Run

_OUTPUT_READ_BYTES = 16 * 1024 * 1024
# These report a test's phases and subtests under its name. Elsewhere, two tests can share one.
_NAMES_ARE_UNIQUE = ("pytest", "unittest", "go")


async def run(shell: Shell, suite: Command, only: Sequence[str] = ()) -> SuiteReport:
    """`only` these files are run, by a runner that can choose."""
    workspace = shell.checkout.jail.place(shell.checkout.workspace)
    probes, capture = Probes(shell), Capture(_OUTPUT_READ_BYTES)
    await probes.install(f"{workspace}/{file}" for file in only)
    outcome = await shell.run(
        probes.around(suite.command),
        shell.env.max_timeout_seconds,
        folder=suite.folder,
        capture=capture,
        doing=suite.command,
    )
    text = COLOUR.sub("", capture.text(_OUTPUT_READ_BYTES)).replace(workspace, WORKSPACE)
    runs = [run for name, report in await probes.reports() for run in _reported(name, report)]
    runs += printed.read(text, {run.runner for run in runs})
    tests = each_once(test for run in runs for test in _placed(run, workspace, suite.folder))
    unnamed = sum((run.unnamed for run in runs), Counts())
    more_failed = printed.says_more_failed(text)
    found_none = not tests and printed.says_none_ran(text) and not more_failed
    never_began = bool(runs) and not tests and unnamed == Counts() and outcome.exit_code == 1
    # A probe that ends with 0 for a failed test hides any other cause with it. Of a few files,
    # coverage is low anyway.
    hidden = more_failed and not only and any(test.status.is_failure for test in tests)
    ended = not never_began and all(run.finished for run in runs)
    return SuiteReport(
        command=suite.command,
        folder=suite.folder,
        exit_code=outcome.exit_code or int(hidden),
        output=outcome.output,
        tests=tuple(test for test in tests if _concerns(test, only)),
        unnamed=unnamed,
        exit_code_only=not (runs or found_none),
        finished=shell.is_open and (found_none or ended),
    )


def _concerns(test: TestResult, only: Sequence[str]) -> bool:
    """Its file may be a folder, as when a `conftest.py` doesn't load."""
    return not (only and test.file) or any(f"{each}/".startswith(f"{test.file}/") for each in only)


def _reported(name: str, report: str) -> list[Run]:
    return printed.read(report, ()) if name.endswith(".cargo") else reports.read(name, report)


def _placed(run: Run, workspace: str, folder: str) -> Iterator[TestResult]:
    """With ids that are the same in any checkout, and differ from every other suite's."""
    seen: Counter[str] = Counter()
    for test in run.tests:
        file = posixpath.normpath(test.file.removeprefix("file://")) if test.file else ""
        file = file.removeprefix(f"{workspace}/") if file.startswith(f"{workspace}/") else ""
        name = "::".join(filter(None, (file or folder, test.id.replace(f"{workspace}/", ""))))
        name = as_text((name or test.file).encode(errors="replace"))
        seen[name] += run.runner not in _NAMES_ARE_UNIQUE
        yield replace(test, id=f"{name} ({seen[name]})" if seen[name] > 1 else name, file=file)
