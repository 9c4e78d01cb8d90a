"""Two runs that mix the base and the change: old tests on new code, and new tests on old code."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crewline_common.wording import counted
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import FileChange, Role, Status, TestReport, Trial, weakened_tests
from crewline_execution.text import named, one_line
from crewline_execution.workflows.commands import testing

from .comparison import Comparison, Results, command
from .judgement import Judgement

FILES_QUOTED = 3
LINES_QUOTED = 8


@dataclass
class OldTests:
    summary: str = ""
    warnings: list[str] = field(default_factory=list)


class Trials:
    def __init__(
        self, work: Work, judged: Judgement, tests: Comparison, roles: Mapping[str, Role]
    ) -> None:
        self._work, self._base, self._commit = work, judged.base, judged.commit
        self._changes, self._tests = judged.changes, tests
        self._old = {each.old_path for each in self._changes} - {""}
        self._paths = self._old | {each.path for each in self._changes}
        counted_files = self._paths & (tests.before.files | tests.after.files)
        self._roles = {**roles, **dict.fromkeys(counted_files, Role.TESTS)}

    async def old_tests(self) -> OldTests:
        """Do the tests still pass as the base has them, and as it runs them?"""
        before, found = self._tests.before, OldTests(warnings=list(self._edits_to_point_out()))
        # A new file of tests, or of their data, alters no old test. New settings can.
        edited = self._having(*set(Role) - {Role.CALLED}) & self._old
        sure, called = edited | self._having(Role.SETTINGS), self._having(Role.CALLED)
        if before.last.setup_failed or before.last.no_tests:
            return found
        passed: set[str] = set()
        # A script that the command reaches may be the very code under test, so the rest are tried
        # without it first.
        for paths in dict.fromkeys(filter(None, map(frozenset, (sure, sure | called)))):
            if self._is_whole_change(paths):
                continue
            trial = self._trial(before, paths, self._base)
            report = await self._mixed(self._commit, trial, before, "the base's tests")
            if failure := self._failure(report, trial):
                found.warnings.insert(0, self._with_the_edit(failure, paths, report))
                found.summary = "They don't pass on the new code."
                return found
            passed = set(paths)
        if passed:
            found.summary = f"They still pass with {named(sorted(passed))} as on the base."
        return found

    async def proof(self) -> str:
        """Do the change's tests fail without it?"""
        tests = self._tests
        count = len(tests.new) + max(tests.more_unnamed, 0)
        paths = self._having(*set(Role) - {Role.CALLED})
        counts_known = not any(each.exit_code_only for each in tests.after.last.suites)
        said = [f"{count or 'None'}." if count or counts_known else "They can't be counted."]
        if paths and self._is_whole_change(paths):
            said.append("The change is only to tests, so none fails without it.")
        elif self._having(Role.TESTS, Role.CODE_WITH_TESTS) or (paths and not counts_known):
            said.append(await self._without_the_change(paths, count))
        elif count:
            said.append("They can't be told from the code, so they weren't run without it.")
        if idle := [
            t for t in tests.after.having(Status.SKIPPED) if t.id not in tests.before.tests
        ]:
            said[0] = f"{count or 'None'} that ran, and {len(idle)} skipped."
        if tests.mended:
            said.append(f"It mends {counted(len(tests.mended), 'test')} that failed on the base.")
        return " ".join(said)

    async def _without_the_change(self, paths: Collection[str], count: int) -> str:
        before, after, new = self._tests.before, self._tests.after, self._tests.new
        if before.last.setup_failed:
            return "The base can't be set up, so they weren't run without the change."
        # A file that is gone holds none of the new tests.
        present = {each.path for each in self._changes if each.blob}
        if not present.intersection(paths):
            return ""
        trial = self._trial(after, paths, self._commit, after.files.intersection(paths))
        report = await self._mixed(self._base, trial, after, "the new tests without the change")
        if report.setup_failed:
            return "The base can't be set up, so they weren't run without the change."
        there = Results([report])
        failing = there.failing - before.failing - after.failing
        broken = {
            there.tests[each].file for each in failing if there.tests[each].status is Status.BROKEN
        }
        failed = {each for each in failing if there.tests[each].status is Status.FAILED}
        stopped = self._stopped(report, trial)
        unloaded = [
            test
            for test in new
            if test.id not in there.tests and (stopped or not broken.isdisjoint(("", test.file)))
        ]
        ids = {test.id for test in new}
        own = len(failed & ids) + min(len(failed - after.tests.keys()), count - len(new))
        changed, proven = len(failed) - own, own + len(unloaded)
        said = []
        if proven:
            some = "" if len(unloaded) == proven else f"{len(unloaded)} "
            how = f", {some}by not loading or building" if unloaded else ""
            said.append(f"{proven} fail{'s' * (proven == 1)} without the change{how}.")
        if changed:
            said.append(f"{counted(changed, 'edited test')} can't pass without the change.")
        if said:
            return " ".join(said)
        if stopped or broken:
            return "The changed tests fail without the change."
        if absent := ids - there.tests.keys():
            return f"None was seen to fail without the change, where {len(absent)} didn't run."
        return "No test fails without the change."

    async def _mixed(self, code: str, trial: Trial, usual: Results, what: str) -> TestReport:
        """`usual` is how the tests do on their own code, among all the others.

        One that needs another file's to run first fails without them on any code. Then all are run.
        """
        report = await testing.tried(self._work, code, trial, what)
        failing = set(report.failed_ids) - usual.failing
        if failing and trial.only and not usual.files <= set(trial.only):
            alone = Trial(trial.suites, trial.only)
            control = await testing.tried(
                self._work, trial.other, alone, "those tests by themselves"
            )
            if failing.intersection(control.failed_ids):
                return await testing.tried(self._work, code, replace(trial, only=()), what)
        return report

    def _having(self, *roles: Role) -> set[str]:
        return {path for path, role in self._roles.items() if role in roles}

    def _is_whole_change(self, paths: Collection[str]) -> bool:
        return set(paths) - self._having(Role.CODE_WITH_TESTS) >= self._paths

    def _trial(
        self, results: Results, paths: Collection[str], other: str, tests: Collection[str] = ()
    ) -> Trial:
        sections = self._having(Role.CODE_WITH_TESTS).intersection(paths)
        return replace(
            results.trial_of(tests or paths),
            other=other,
            paths=tuple(sorted(set(paths) - sections)),
            sections=tuple(sorted(sections)),
        )

    def _failure(self, report: TestReport, trial: Trial) -> str:
        if report.setup_failed:
            return "the tests couldn't be run"
        tests = self._tests
        known = tests.before.failing | tests.after.failing | {*tests.after.flaky}
        if failing := sorted(set(report.failed_ids) - known):
            return f"{counted(len(failing), 'test')} can't pass on the new code ({named(failing)})"
        stopped = self._stopped(report, trial)
        return f"{stopped} fails on the new code{_last_words(report)}" if stopped else ""

    def _stopped(self, report: TestReport, trial: Trial) -> str:
        """A command that fails with no test to name, and that didn't on the base."""
        before = self._tests.before.last.suites
        for n, suite in zip(trial.suites or range(len(before)), report.suites, strict=False):
            # Over part of the tests, a coverage threshold fails whatever they do.
            partial = trial.only and suite.tests and suite.finished
            more = suite.unnamed.failed > before[n].unnamed.failed
            ended = not suite.finished or (suite.exit_code and not suite.no_tests)
            was_fine = before[n].finished and (not before[n].exit_code or before[n].no_tests)
            if more or (ended and was_fine and not partial and not suite.counts.failed):
                return command(suite)
        return ""

    def _with_the_edit(self, failure: str, paths: Collection[str], report: TestReport) -> str:
        at_fault = {test.file for test in report.tests if test.status.is_failure}
        edits = [each for each in self._changes if each.path in paths or each.old_path in paths]
        edits.sort(key=lambda each: each.old_path not in at_fault)
        quoted = "\n".join(map(_edit, edits[:FILES_QUOTED]))
        return f"With {named(sorted(paths))} as on the base, {failure}. The edit:\n{quoted}"

    def _edits_to_point_out(self) -> Iterator[str]:
        """They may hide no failure today, and would hide the next."""
        yield from weakened_tests(self._changes, self._tests.before.files)
        for change in self._changes:
            role = self._roles.get(change.old_path)
            if role is Role.SCRIPT or (role is Role.SETTINGS and change.removed):
                yield f"{change.old_path} runs the tests, and was changed.\n{_edit(change)}"


def _last_words(report: TestReport) -> str:
    lines = report.output.strip().splitlines()
    return f" (“{one_line(lines[-1], 200)}”)" if lines else ""


def _edit(change: FileChange) -> str:
    if not change.blob:
        return f"{change.path} is deleted."

    def some(sign: str, lines: Sequence[str]) -> list[str]:
        more = [f"{sign} … and {len(lines) - LINES_QUOTED} more"] * (len(lines) > LINES_QUOTED)
        return [f"{sign}{line[:160]}" for line in lines[:LINES_QUOTED]] + more

    lines = [*some("-", change.removed), *some("+", list(change.added.values()))]
    return "\n".join([f"{change.path}:{next(iter(change.added), 1)}", *lines])
