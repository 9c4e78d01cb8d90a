"""What became of each test, from real runners however they are called."""

import json
import os
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from crewline.gates.v1.environment_pb2 import Command
from crewline_execution.sandbox import WHOLE, SandboxError, Trial
from crewline_execution.sandbox.jails.bubblewrap import Bubblewrap
from crewline_execution.sandbox.results import Counts
from crewline_execution.sandbox.suites import findings, printed, probing
from harness.environments import environment

pytestmark = pytest.mark.rule("CL-25", "CL-34")

PACKAGES = Path(sysconfig.get_path("purelib"))
VENV = (
    f"{Path(sys.executable).resolve()} -m venv --without-pip .venv"
    f" && echo {PACKAGES} >$(echo .venv/lib/*/site-packages)/packages.pth"
)
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
UNITTEST = """
import unittest
class Cart(unittest.TestCase):
    def test_adds(self): pass
    def test_fails(self):
        for n in (1, 2):
            with self.subTest(n): self.fail()
    @unittest.skip("")
    def test_later(self): pass
    def test_totals(self): pass
"""
NODE = """
const { describe, it } = require("node:test");
describe("cart", () => {
  it("adds", () => {});
  it("fails", () => { throw Error(); });
  it.skip("later", () => {});
  it("adds", () => {});
});
"""


@pytest.fixture
def run(new_sandbox, data_dir, machine_toolchains, origin):
    toolchains = replace(machine_toolchains, shared=(*machine_toolchains.shared, PACKAGES))
    sandbox = new_sandbox(Bubblewrap("bwrap", data_dir, toolchains))

    async def run(files, command, trial=WHOLE, setup=VENV, **settings):
        settings.setdefault("variables", NO_PLUGINS)
        env = environment(setup, command, **settings)
        return await sandbox.run_tests(env, origin.commit(files), trial=trial)

    return run


@pytest.mark.parametrize(
    "command",
    [
        "python -m unittest --failfast",
        "python -m pytest -qx",
        "env -i .venv/bin/python -m pytest -p no:cacheprovider >/dev/null",
        "python -m unittest; python -m pytest; true",
    ],
)
async def test_python_tests_count_once_each_however_they_are_run(run, command):
    report = await run({"test_cart.py": UNITTEST}, command)

    assert report.counts == Counts(passed=2, failed=1, skipped=1)
    assert (report.passed, report.failed_ids) == (False, ("test_cart.py::Cart::test_fails",))


@pytest.mark.parametrize(
    ("script", "failed"),
    [
        ("node --test", ("cart.test.js::cart > fails",)),
        ("node --test --test-reporter=dot", ("cart.test.js::cart > fails",)),
        ("node --test-reporter=tap cart.test.js", ("cart > fails",)),
    ],
)
async def test_node_tests_are_counted_through_npm(run, script, failed):
    manifest = json.dumps({"scripts": {"test": script}})

    report = await run({"cart.test.js": NODE, "package.json": manifest}, "npm test")

    assert (report.counts, report.failed_ids) == (Counts(2, 1, 1), failed)


async def test_a_runner_that_is_installed_outside_the_checkout_reports_too(
    new_sandbox, origin, monkeypatch
):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    sees = "import os\ndef test_path(): assert os.environ['PYTHONPATH'] == 'src'"
    commit = origin.commit({"test_cart.py": UNITTEST, "test_path.py": sees})
    env = environment("", "PYTHONPATH=src pytest", variables=NO_PLUGINS)

    report = await new_sandbox().run_tests(env, commit)

    assert (len(report.tests), report.counts) == (5, Counts(3, 1, 1)), report.output


async def test_each_suite_runs_in_its_folder_and_names_its_own_tests(run):
    suites = [Command(command="python -m pytest", folder=folder) for folder in ("api", "web")]

    report = await run({"api/test_cart.py": UNITTEST, "web/test_cart.py": UNITTEST}, suites)

    assert report.counts == Counts(4, 2, 2)
    assert [name.partition("/")[0] for name in report.failed_ids] == ["api", "web"]


async def test_a_runner_that_a_test_starts_is_neither_counted_nor_changed(run):
    tests = """
import os, subprocess, sys, pytest
pytest_plugins = "pytester"

@pytest.mark.parametrize("how", ["runpytest_inprocess", "runpytest_subprocess"])
def test_stops_at_the_first_failure(pytester, how):
    pytester.makepyfile("def test_a(): assert 0\\ndef test_b(): assert 0")
    getattr(pytester, how)("-x").assert_outcomes(failed=1)

def test_sees_no_probe():
    assert ".crewline-" not in str(os.environ)
    assert "SPEC_OPTS" not in os.environ
"""
    report = await run({"test_plugin.py": tests}, "python -m pytest -s")

    assert (report.passed, report.counts) == (True, Counts(passed=3)), report.output


async def test_a_run_that_tested_nothing_or_didnt_finish_doesnt_pass(run):
    quits = "import os\ndef test_a(): pass\ndef test_b(): os._exit(0)"

    no_command = await run({}, "")
    empty = await run({}, "python -m unittest")
    quit_early = await run({"test_a.py": quits}, "python -m pytest")
    slow = await run({}, "sleep 60", max_timeout_seconds=3)

    assert (no_command.passed, no_command.no_tests) == (False, True)
    assert (empty.passed, empty.no_tests) == (False, True)
    assert (quit_early.passed, quit_early.exit_code, quit_early.counts) == (False, 0, Counts(1))
    assert (slow.passed, slow.no_tests) == (False, False)


@pytest.mark.parametrize("runner", ["python -m unittest", "python -m pytest", "node --test"])
async def test_a_failure_doesnt_keep_the_next_command_from_running(run, runner):
    files = {"test_cart.py": UNITTEST, "cart.test.js": NODE}

    report = await run(files, f"{runner} && echo 1..1 && echo ok 1 && exit 7")

    assert (report.passed, report.exit_code) == (False, 7)


@pytest.mark.parametrize(
    ("runner", "name", "source"),
    [
        ("python -m unittest", "test_{}.py", UNITTEST),
        ("python -m pytest", "test_{}.py", UNITTEST),
        ("node --test", "{}.test.js", NODE),
    ],
    ids=["unittest", "pytest", "node"],
)
async def test_a_trial_runs_only_the_files_concerned(run, runner, name, source):
    noisy = source.replace("pass", "print('other' + 'ran')").replace(
        "{})", "console.log('other' + 'ran'))"
    )
    files = {
        name.format("a"): source,
        name.format("b"): noisy.replace("self.fail()", "print('other' + 'ran'); 1 / 0"),
    }

    report = await run(files, runner, trial=Trial(only=(name.format("a"),)))

    assert report.counts == Counts(2, 1, 1)
    assert "otherran" not in report.output


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a.py:1:1: F401 `os` unused", "a.py:9:1: F401 `os` unused\na.py:3:1: E711 new"),
        (
            "F401 `os`\n --> a.py:1:8",
            "E711 new\n --> a.py:1:1\n2 | 'a.py'\nF401 `os`\n --> a.py:4:8",
        ),
        ("a.py\n  1:1  error  old", "a.py\n  2:1  error  old\n  5:1  error  old\n2 problems"),
        ("a.py(1,1): error TS1: old", "a.py(7,2): error TS1: old\nWould reformat: ./b.py"),
    ],
)
def test_a_checks_finding_is_known_again_when_it_moves(before, after):
    old, new = (
        {each.id for each in findings.read(text, "", {"a.py", "b.py"})} for text in (before, after)
    )

    assert old < new
    assert len(new - old) == 1


async def test_reports_that_are_too_large_to_read_whole_are_refused(run, monkeypatch):
    monkeypatch.setattr(probing, "_REPORT_BYTES", 1000)
    with pytest.raises(SandboxError, match="reports are larger"):
        await run({}, "mkdir meson-logs; sleep 0.02; seq 1000 >meson-logs/testlog.json")


@pytest.mark.parametrize("heading", ["Running tests/a.rs (target/debug/deps/a-1f)", "Running `a`"])
async def test_a_failure_of_cargo_counts_wherever_its_output_goes(run, heading):
    said = f"   {heading}\nrunning 2 tests\ntest a ... ok\ntest b ... \x1b[31mFAILED\x1b[0m\n"
    said += "test result: FAILED. 1 passed; 1 failed; 0 ignored\n"
    cargo = "mkdir -p .venv/bin; printf '#!/bin/sh\\ncat said; exit 101' >.venv/bin/cargo"
    setup = f"{cargo}; chmod +x .venv/bin/cargo"

    report = await run({"said": said}, "cargo test -v >/dev/null", setup=setup)

    assert (report.passed, report.counts, len(report.failed_ids)) == (False, Counts(1, 1), 1)


async def test_a_runner_that_fails_before_its_first_test_is_no_empty_suite(run):
    go = "mkdir -p .venv/bin; printf '#!/bin/sh\\necho bad go.mod; exit 1' >.venv/bin/go"
    suites = [Command(command="true"), Command(command="go test ./...")]

    report = await run({}, suites, setup=f"{go}; chmod +x .venv/bin/go")

    assert (report.passed, report.suites[1].no_tests) == (False, False)


async def test_a_folder_that_does_not_load_fails_a_run_of_its_files(run):
    files = {f"t/{each}/test_{each}.py": "def test_it(): pass" for each in "ab"}
    files["t/b/conftest.py"] = "import gone"

    async def passes(*only):
        return (await run(files, "python -m pytest", Trial(only=only))).passed

    assert await passes("t/a/test_a.py")
    assert not await passes("t/a/test_a.py", "t/b/test_b.py")


async def test_a_failed_test_does_not_hide_a_coverage_threshold(run):
    said = "echo FAIL Required test coverage of 90% not reached."
    files = {"test_cart.py": UNITTEST}
    assert (await run(files, f"python -m unittest; {said}")).suites[0].exit_code == 1
    assert (await run(files, "python -m unittest")).suites[0].exit_code == 0


def test_every_batch_of_doctests_counts():
    batch = "running 1 test\n.\ntest result: {}; 0 ignored\n"
    output = "   Doc-tests a\n" + batch.format("FAILED. 0 passed; 1 failed")
    (run,) = printed.read(output + batch.format("ok. 1 passed; 0 failed"), ())
    assert run.unnamed == Counts(1, 1)


def test_automake_and_minitest_name_every_failure():
    automake = "XFAIL: x.sh\nXPASS: c++.sh\nPASS: t.tap 1 - adds up\nFAIL: t.tap 2 - divides\n"
    automake += "SKIP: t.tap 3 - later # SKIP no db\nERROR: u.tap - missing test plan\n# TOTAL: 6"
    minitest = "  1) Error:\nA#test_e:\nRuntimeError:\n\n  2) Failure:\n"
    minitest += (
        "A thing#test_0001_adds up [test/a_test.rb:9]:\nNo\n\nFailure:\nA#test_b [a.rb:4]:\n"
    )
    minitest += "\n6 runs, 4 assertions, 2 failures, 1 errors, 1 skips"

    def failures(output):
        runs = printed.read(output, ())
        return [test.id for run in runs for test in run.tests if test.status.is_failure]

    assert failures(automake) == ["c++.sh", "t.tap - divides", "u.tap - missing test plan"]
    assert failures(minitest) == ["A#test_e", "A thing#test_adds up", "A#test_b"]
    assert failures("ERROR: no such user") == []


async def test_an_exit_code_alone_counts_no_tests(run):
    report = await run({}, "echo all is well")

    assert (report.passed, report.counts, report.suites[0].exit_code_only) == (True, Counts(), True)


@pytest.mark.parametrize(
    "output",
    [
        "FAILED t.py::test[a - b] - assert 0\n1 failed, 2 passed, 1 xfailed, 9 warnings in 0.1s",
        "FAIL: test_a (t.A.test_a)\nRan 4 tests in 0.001s\n\nFAILED (failures=1, skipped=1)",
        "Test Suites: 1 failed, 1 total\nTests:       1 failed, 1 skipped, 2 passed, 4 total",
        " Test Files  1 failed (1)\n      Tests  1 failed | 2 passed | 1 skipped (4)",
        "  2 passing (3ms)\n  1 pending\n  1 failing",
        "4 examples, 1 failure, 1 pending",
        "4 runs, 9 assertions, 1 failures, 0 errors, 1 skips",
        "1..4\nok 1 - a\nnot ok 2 - b\nnot ok 3 - c # TODO\nok 4",
        "PASS: a\nFAIL: b\nSKIP: c\nPASS: d\n# PASS:  2",
        "--- PASS: TestA (0s)\n--- FAIL: TestB (0s)\n--- SKIP: TestC (0s)\n--- PASS: TestD (0s)",
        "     Running unittests src/lib.rs (target/debug/deps/shop-1f)\nrunning 4 tests\n"
        "test a ... ok\ntest b ... FAILED\ntest c ... ignored, slow\ntest d ... noise\nok\n"
        "test result: FAILED. 2 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out",
        "1/4 Test #1: a ....   Passed    0.00 sec\n2/4 Test #2: b ....***Failed    0.00 sec\n"
        "1..1\nnot ok 1\n3/4 Test #3: c ....***Skipped   0.00 sec\n"
        "4/4 Test #4: d ....   Passed    0.00 sec",
    ],
)
def test_with_no_report_the_output_is_counted(output):
    (run,) = printed.read(output, ())

    assert Counts.of(test.status for test in run.tests) + run.unnamed == Counts(2, 1, 1)
