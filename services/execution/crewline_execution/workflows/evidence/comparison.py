"""What became of each test between a base and a change, and what follows. It does no I/O."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from crewline_common.wording import counted
from crewline_execution.sandbox import Status, SuiteReport, TestReport, TestResult, Trial
from crewline_execution.text import named, one_line


@dataclass(frozen=True)
class Objection:
    """A reason not to accept a change. A person can overrule it."""

    text: str
    keys: tuple[str, ...]
    """What it is about, in words that stay the same from one commit to the next."""


class Results:
    """All the runs on one tree. A test that both failed and passed is flaky, and has passed."""

    def __init__(self, runs: Sequence[TestReport]) -> None:
        self.last = runs[-1]
        seen = [test for run in runs for test in run.tests]
        passed = {test.id for test in seen if test.status is Status.PASSED}
        self.tests = {
            test.id: replace(test, status=Status.PASSED) if test.id in passed else test
            for test in self.last.tests
        }
        self.failing = {test.id for test in self.tests.values() if test.status.is_failure}
        self.flaky = sorted({test.id for test in seen if test.status.is_failure} - self.failing)
        self.flaky_commands = [
            suite
            for n, suite in enumerate(self.last.suites)
            if suite.passed and any(not (run.suites[n].passed or run.failed_ids) for run in runs)
        ]

    def having(self, status: Status) -> list[TestResult]:
        return [test for test in self.tests.values() if test.status is status]

    @property
    def passes(self) -> int:
        return len(self.having(Status.PASSED)) + self.unnamed_passes

    @property
    def unnamed_passes(self) -> int:
        return sum(suite.unnamed.passed for suite in self.last.suites)

    @property
    def files(self) -> set[str]:
        """Those in which the runners found tests."""
        return {test.file for test in self.tests.values()} - {""}

    def trial_of(self, paths: Collection[str]) -> Trial:
        """A run of the tests that these files concern: their own, or else their suites'."""
        own = self.files | {path for path in paths if path.endswith("_test.go")}
        concerned: set[int] = set()
        for path in paths:
            suites = list(enumerate(self.last.suites))
            holding = [n for n, each in suites if any(test.file == path for test in each.tests)]
            around = [n for n, each in suites if path.startswith(f"{each.folder}/".lstrip("/"))]
            concerned.update(holding or around or range(len(suites)))
        return Trial(tuple(sorted(concerned)), tuple(sorted(paths)) if own >= set(paths) else ())


class Comparison:
    def __init__(self, before: Results, after: Results, changed: Collection[str]) -> None:
        self.before, self.after = before, after
        self.newly_failing = sorted(after.failing - before.failing)
        self.still_failing = sorted(after.failing & before.failing)
        passing = after.having(Status.PASSED)
        self.mended = [test.id for test in passing if test.id in before.failing]
        passed = before.having(Status.PASSED)
        skipped = {test.id for test in after.having(Status.SKIPPED)}
        self.skipped = [test.id for test in passed if test.id in skipped]

        gone = [test for test in passed if test.id not in after.tests]
        self.new = [test for test in passing if test.id not in before.tests]
        # A test that moved keeps its title. One that another has replaced was named after something
        # that varies, if they differ only in a parameter or their file is as it was.
        gone, self.new = _unpaired(gone, self.new, _title)
        gone, self.new = _unpaired(gone, self.new, lambda test: test.id.partition("[")[0])
        gone, self.new = _unpaired(
            gone, self.new, lambda test: test.id if test.file in ("", *changed) else test.file
        )
        self.removed = [test.id for test in gone if test.file in changed]
        self.not_run = [test.id for test in gone if test.file not in changed]
        # A runner that names only failures moves a test between the named and the unnamed.
        unnamed = after.unnamed_passes - before.unnamed_passes
        unnamed += len(after.failing) - len(before.failing) if after.unnamed_passes else 0
        self.more_unnamed = unnamed if before.unnamed_passes or after.unnamed_passes else 0

    @property
    def suites(self) -> Iterable[tuple[SuiteReport | None, SuiteReport]]:
        return zip_longest(self.before.last.suites, self.after.last.suites)

    def objections(self, may_have_none: bool) -> list[Objection]:
        """`may_have_none` lets a project that had no tests go on without."""
        before, after = self.before, self.after
        if after.last.setup_failed:
            return [Objection("the setup command fails, so the tests can't run.", ("setup",))]
        found = []
        if self.newly_failing:
            keys = tuple(self.newly_failing)
            found.append(Objection(f"newly failing: {named(keys)}.", keys))
        for old, new in self.suites:
            # A failure that is named says more than the exit code which it causes.
            explained = any(test.id in self.newly_failing for test in new.tests)
            if not explained and (worse := _worse(old, new)):
                found.append(Objection(f"{command(new)} {worse}.", (f"suite {new.command}",)))
        had_none = may_have_none and not _some_pass(before) and _harmless(before.last)
        if not (found or _some_pass(after) or (had_none and _harmless(after.last))):
            why = f" These fail: {named(self.still_failing)}." if self.still_failing else ""
            found.append(Objection(f"no test was seen to pass.{why}", ("no test passes",)))
        return found

    def summary(self) -> str:
        after, suites = self.after, self.after.last.suites
        skipped = len(after.having(Status.SKIPPED)) + sum(each.unnamed.skipped for each in suites)
        failed = len(after.failing) + sum(each.unnamed.failed for each in suites)
        absent = len(self.removed) + len(self.not_run) + max(-self.more_unnamed, 0)
        failure = "failed" if self.newly_failing else "failed as on the base"
        numbers = {failure: failed, "skipped": skipped, "of the base's didn't run": absent}
        figures = [f"{after.passes} passed", *(f"{n} {word}" for word, n in numbers.items() if n)]
        counting = ", ".join(command(each) for each in suites if not each.exit_code_only)
        said = [f"{', '.join(figures)}, with {counting}."] if counting else []
        said += (
            f"{command(each)} ends with exit code {each.exit_code}. It tells of no single test, so"
            " only the exit code is known."
            for each in suites
            if each.exit_code_only
        )
        return " ".join(said) or "None ran."

    def losses(self) -> Iterator[str]:
        """What the change did to the tests that passed."""
        lists = {"removed": self.removed, "now skipped": self.skipped, "not run": self.not_run}
        for what, ids in lists.items():
            if ids:
                are = "is" if len(ids) == 1 else "are"
                yield f"{_tests(ids)} that passed on the base {are} {what}: {named(ids)}."
        if self.more_unnamed < 0:
            fewer = counted(-self.more_unnamed, "test")
            yield f"{fewer} fewer passed than on the base. The runner doesn't name them."

    def flakiness(self) -> Iterator[str]:
        flaky = [*self.after.flaky, *map(command, self.after.flaky_commands)]
        if flaky:
            yield f"{named(flaky)}: flaky, with both a failure and a pass on the same files."

    def doubts(self) -> Iterator[str]:
        """What was already wrong, and so couldn't be checked."""
        tests = self.after.tests
        if failed := [each for each in self.still_failing if tests[each].status is Status.FAILED]:
            yield f"{_tests(failed)} failed before this work, and still: {named(failed)}."
        if broken := [each for each in self.still_failing if tests[each].status is Status.BROKEN]:
            yield f"As before, these don't load, so their tests didn't run: {named(broken)}."
        for old, new in self.suites:
            if old and not _worse(old, new):
                yield from (f"{command(new)} {doubt}." for doubt in _doubts(new))
        if not _some_pass(self.after) and _harmless(self.after.last):
            yield "The project has no tests that run, so none checked this change."


def command(suite: SuiteReport) -> str:
    return f"`{one_line(suite.command, 100)}`" + (f" in {suite.folder}" if suite.folder else "")


def _tests(ids: Sequence[str]) -> str:
    return counted(len(ids), "test")


def _worse(old: SuiteReport | None, new: SuiteReport) -> str:
    if not new.finished and not (old and not old.finished):
        return f"doesn't finish its tests (exit code {new.exit_code})"
    if new.unnamed.failed > (old.unnamed.failed if old else 0):
        return f"has {counted(new.unnamed.failed, 'failing test')}, more than before"
    if new.exit_code and not new.no_tests and not (old and old.exit_code and not old.no_tests):
        return f"fails with exit code {new.exit_code}"
    if old and old.counts.passed and not new.counts.passed:
        return f"passes no test, where it passed {old.counts.passed}"
    return ""


def _doubts(suite: SuiteReport) -> Iterator[str]:
    if suite.unnamed.failed:
        failing = counted(suite.unnamed.failed, "failing test")
        yield f"has {failing} that it doesn't name, so they may not be those that failed before"
    if not suite.finished:
        yield "doesn't finish, as before, so its later tests didn't run"
    elif suite.exit_code and not suite.no_tests:
        yield (
            f"ends with exit code {suite.exit_code}, and failed before too. Whatever it would run "
            "after the failure wasn't checked"
        )


def _some_pass(results: Results) -> bool:
    """An exit code of 0 is taken at its word, where there is nothing else."""
    suites = results.last.suites
    return results.passes > 0 or any(each.exit_code_only and each.passed for each in suites)


def _harmless(report: TestReport) -> bool:
    return report.passed or report.no_tests


def _title(test: TestResult) -> str:
    return re.split("::| › ", test.id)[-1]


def _unpaired(
    gone: Sequence[TestResult], new: Sequence[TestResult], key: Callable[[TestResult], str]
) -> tuple[list[TestResult], list[TestResult]]:
    pairs = Counter(map(key, gone)) & Counter(map(key, new))

    def rest(tests: Sequence[TestResult]) -> Iterator[TestResult]:
        left = pairs.copy()
        for test in tests:
            left[key(test)] -= 1
            if left[key(test)] < 0:
                yield test

    return list(rest(gone)), list(rest(new))
