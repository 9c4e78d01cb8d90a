"""Records what pytest and unittest run. The project's own Python loads it, from 3.7 on.

A `.pth` file brings it in, since tox and Makefiles drop or replace variables.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_UNITTEST_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def install(folder: str) -> None:
    installed = any(isinstance(each, Probe) for each in sys.meta_path)
    if not (installed or _started_by_a_test(folder)):
        sys.meta_path.insert(0, Probe(folder))


def _started_by_a_test(folder: str) -> bool:
    pid = os.getppid()
    while pid > 1 and not os.path.exists(f"{folder}/running/{pid}"):
        try:
            with open(f"/proc/{pid}/stat", "rb") as status:
                pid = int(status.read().rpartition(b")")[2].split()[1])
        except OSError:
            return False
    return pid > 1


class Run:
    """From its start to its end, tests see nothing of the probes."""

    def __init__(self, probe: Probe, runner: str) -> None:
        import json

        self._probe, folder = probe, probe.folder
        self.failed = False
        with open(f"{folder}/only", "rb") as listed:
            self.only = set(os.fsdecode(listed.read()).split("\n")) - {""}
        # Tests replace both.
        self._encode, self._write = json.JSONEncoder().encode, os.write
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._report = os.open(f"{folder}/reports/{os.getpid()}", flags)
        self._marker = f"{folder}/running/{os.getpid()}"
        os.close(os.open(self._marker, flags))
        self._hidden = {name: os.environ.get(name) for name in ("PATH", "SPEC_OPTS")}
        for name, own in (("PATH", f"{folder}/bin:"), ("SPEC_OPTS", f' -r "{folder}/rspec.rb"')):
            rest = os.environ.pop(name, "").replace(own, "")
            if rest:
                os.environ[name] = rest
        probe.busy = True
        if probe in sys.meta_path:
            sys.meta_path.remove(probe)
        self.record(runner=runner)

    def record(self, **event: object) -> None:
        self.failed |= event.get("outcome") in ("failed", "broken")
        try:
            self._write(self._report, self._encode(event).encode() + b"\n")
        except OSError:
            return

    def end(self) -> None:
        self.record(end=True)
        os.environ.update({name: value for name, value in self._hidden.items() if value})
        if os.path.exists(self._marker):
            os.unlink(self._marker)
        self._probe.busy = False
        sys.meta_path.insert(0, self._probe)


class Probe:
    """An import hook, so that a program which runs no tests imports nothing more."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.busy = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        watch = {"_pytest.config": self._watch_pytest, "unittest.runner": self._watch_unittest}
        if name not in watch or not os.path.isdir(self.folder):
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                watch[name](module)

            spec.loader.exec_module = execute_and_watch
        return spec

    def _watch_pytest(self, module: Any) -> None:
        prepare = module._prepareconfig

        def prepare_and_watch(*arguments: Any, **options: Any) -> Any:
            if self.busy:
                return prepare(*arguments, **options)
            run = Run(self, "pytest")
            try:
                config = prepare(*arguments, **options)
            except BaseException:
                run.end()
                raise
            config.add_cleanup(run.end)
            config.pluginmanager.register(PytestPlugin(run, config))
            return config

        module._prepareconfig = prepare_and_watch

    def _watch_unittest(self, module: Any) -> None:
        run_tests = module.TextTestRunner.run

        def run_and_watch(runner: Any, tests: Any) -> Any:
            if self.busy:
                return run_tests(runner, tests)
            run, make_result = Run(self, "unittest"), runner._makeResult
            runner._makeResult = lambda: _watched(make_result(), run)
            runner.failfast = False
            if hasattr(tests, "failfast"):  # Django's parallel suite passes its own to its workers.
                tests.failfast = False
            try:
                result = run_tests(runner, _narrowed(tests, run.only) if run.only else tests)
            finally:
                del runner._makeResult
                run.end()
            if run.failed:
                result.failures, result.errors, result.unexpectedSuccesses = [], [], []
            return result

        module.TextTestRunner.run = run_and_watch


class PytestPlugin:
    def __init__(self, run: Run, config: Any) -> None:
        self._run = run
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        if run.only and hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        elif getattr(config.option, "numprocesses", 0) and hasattr(config, "invocation_params"):
            # xdist's workers read the arguments for themselves.
            given = list(config.invocation_params.args)
            given.insert(given.index("--") if "--" in given else len(given), "--maxfail=0")
            object.__setattr__(config.invocation_params, "args", tuple(given))

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self._run.only:
            items[:] = [each for each in items if self._place(each.nodeid)[0] in self._run.only]

    def pytest_sessionfinish(self, session: Any) -> None:
        if self._run.failed and session.exitstatus == 1:
            session.exitstatus = 0

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._record(report, "broken" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            self._record(report, report.outcome)

    def _record(self, report: Any, outcome: str) -> None:
        file, name = self._place(report.nodeid)
        _, line, title = report.location if name else ("", 0, "")
        # A doctest, or a linter's item, is in a file of the code under test.
        in_code = line is None or line < 0 or title.startswith("[doctest]")
        self._run.record(file=file, name=name, outcome=outcome, in_code=in_code)

    def _place(self, node: str) -> tuple[str, str]:
        path, _, name = node.partition("::")
        return os.path.normpath(f"{self._root}/{path}"), name


def _narrowed(suite: Any, only: set[str]) -> Any:
    # Django's parallel suite keeps its tests in the second.
    for members in filter(None, (getattr(suite, name, []) for name in ("_tests", "subsuites"))):
        members[:] = [
            _narrowed(each, only)
            for each in members
            if not hasattr(each, "id") or _described(each, "").get("file", "") in {"", *only}
        ]
    return suite


def _watched(result: Any, run: Run) -> Any:
    def recording(method: str, add: Callable[..., None]) -> Callable[..., None]:
        def add_and_record(test: Any, *details: Any, **options: Any) -> None:
            add(test, *details, **options)
            if method != "addSubTest" or details[-1] is not None:
                run.record(**_described(test, _UNITTEST_OUTCOMES[method]))

        return add_and_record

    for method in _UNITTEST_OUTCOMES:
        setattr(result, method, recording(method, getattr(result, method)))
    return result


def _described(test: Any, outcome: str) -> dict[str, str]:
    if type(test).__name__ == "_SubTest":
        test = test.test_case
    module, name = type(test).__module__, test.id()
    if module in ("unittest.loader", "unittest.suite"):
        # It stands in for a module that didn't import, or a class that wasn't set up.
        name = getattr(test, "_testMethodName", name)
        return {"name": name, "outcome": "broken" if outcome == "failed" else outcome}
    if not name.startswith(f"{module}."):
        return {"name": name, "outcome": outcome}
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    file = file and os.path.abspath(file)
    return {"file": file, "name": name[len(module) + 1 :].replace(".", "::", 1), "outcome": outcome}
