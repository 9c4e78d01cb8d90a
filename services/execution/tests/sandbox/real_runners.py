"""The runners that `make test-runners` installs or needs. Each has the same five tests."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from crewline_execution.sandbox import Trial
from crewline_execution.sandbox.jails.bubblewrap import Bubblewrap
from crewline_execution.sandbox.results import Counts
from harness.environments import environment

pytestmark = pytest.mark.rule("CL-25", "CL-34")

RUNNERS = (Path(__file__).parents[4] / ".tools/runners").resolve()
PYTHON = f"PYTHONPATH={RUNNERS}/python python3"

UNITTEST = """import unittest
class A(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): self.fail()
    def test_c(self): self.skipTest("")
    def test_d(self): pass
"""
PYTHON_FILES = {"test_a.py": UNITTEST, "test_z.py": UNITTEST.partition("    def test_b")[0]}
GO = """package a
import "testing"
func TestA(t *testing.T) {}
func TestB(t *testing.T) { t.Fail() }
func TestC(t *testing.T) { t.Skip() }
func TestD(t *testing.T) {}
"""
EXITS = {"a": 0, "b": 1, "c": 77, "d": 0, "z": 0}


def javascript(script, head="", ok="() => {}", folder="test"):
    passes = f"{head};it('a', {ok});"
    others = f"it('b', () => {{ throw Error() }}); it.skip('c', {ok}); it('d', {ok});"
    files = {
        f"{folder}/a.test.js": passes + others,
        f"{folder}/z.test.js": passes,
        "package.json": json.dumps({"scripts": {"test": script}}),
    }
    link = f"mkdir node_modules; ln -s {RUNNERS}/node_modules/{{*,.bin}} node_modules"
    return files, f"{link}; npm test", f"{folder}/a.test.js"


# The files, the command, and the file with the first four tests if the runner can choose it.
CRATE = {
    "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n',
    "src/lib.rs": "#[test] fn a() {} #[test] fn b() { panic!() }"
    "#[test] #[ignore] fn c() {} #[test] fn d() {}",
    "tests/z.rs": "#[test] fn z() {}",
}
CASES = {
    "jest": javascript("NODE_OPTIONS=--no-warnings jest --bail"),
    "react-scripts": javascript("react-scripts test", folder="src"),
    "vitest": javascript("vitest --bail 1", "import { it } from 'vitest'"),
    "mocha": javascript("mocha --bail"),
    "mocha in parallel": javascript("mocha --parallel --jobs 2"),
    "xdist": (PYTHON_FILES, f"{PYTHON} -m pytest -x -n2", "test_a.py"),
    "django": (
        PYTHON_FILES | {"settings.py": ""},
        f"{PYTHON} -m django test --settings settings --failfast --parallel 2",
        "test_a.py",
    ),
    "go": (
        {"go.mod": "module m\n", "a/a_test.go": GO, "z/z_test.go": GO.partition("func TestB")[0]},
        "CGO_ENABLED=0 go test -failfast ./...",
        "a/a_test.go",
    ),
    "rspec": (
        {
            "spec/a_spec.rb": "describe('a') { it('a') {}; it('b') { raise }; xit('c') {}; it {} }",
            "spec/z_spec.rb": "describe('z') { it {} }",
        },
        "rspec --fail-fast",
        "spec/a_spec.rb",
    ),
    "cargo": (CRATE, "cargo test -q", None),
    "cargo, verbose": (CRATE, "cargo test --verbose --color=always -- --color=always", None),
    "cargo, to a file": (CRATE, "CARGO_TERM_VERBOSE=true cargo test >log", None),
    "ctest": (
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(a NONE)\n"
            "enable_testing()\n"
            + "".join(f'add_test({name} sh -c "exit {code}")\n' for name, code in EXITS.items())
            + "set_tests_properties(c PROPERTIES SKIP_RETURN_CODE 77)"
        },
        "cmake -B build . && ctest --test-dir build --stop-on-failure",
        None,
    ),
}
# These keep their exit code.
OTHERS = {
    "ava": javascript("ava --fail-fast", "const it = require('ava')", "(t) => t.pass()"),
    "tox": (
        PYTHON_FILES | {"tox.ini": "[testenv]\nskip_install = 1\ncommands = python -m unittest"},
        f"{PYTHON} -m tox -e py",
        None,
    ),
    "meson": (
        {
            "meson.build": "project('a')\n"
            + "".join(
                f"test('{name}', find_program('sh'), args: ['-c', 'exit {code}'])\n"
                for name, code in EXITS.items()
            )
        },
        "meson setup ~/build && meson test -C ~/build",
        None,
    ),
}


@pytest.fixture
def sandbox(new_sandbox, data_dir, machine_toolchains):
    meson = Path(shutil.which("meson")).parent
    toolchains = replace(
        machine_toolchains,
        path=f"{machine_toolchains.path}:{meson}",
        shared=(*machine_toolchains.shared, RUNNERS, meson.parent),
    )
    return new_sandbox(Bubblewrap("bwrap", data_dir, toolchains))


@pytest.mark.parametrize("runner", CASES | OTHERS)
async def test_every_test_is_counted_whatever_fails_first(sandbox, origin, runner):
    files, command, first = (CASES | OTHERS)[runner]
    env, commit = environment("", f"{command} && exit 7"), origin.commit(files)

    report = await sandbox.run_tests(env, commit)

    assert (report.counts, len(report.failed_ids)) == (Counts(3, 1, 1), 1), report.output
    assert (report.exit_code == 7) == (runner in CASES), report.output
    if first and runner in CASES:
        narrow = await sandbox.run_tests(env, commit, trial=Trial(only=(first,)))
        assert narrow.counts == Counts(2, 1, 1), narrow.output


VITEST = "import { it } from 'vitest'; it('old', () => { throw Error() });"
# Each fails for something besides its tests.
BESIDES = {
    "vitest's setup": (
        "vitest",
        {
            "vitest.config.mjs": "export default { test: { globalSetup: './setup.mjs' } }",
            "setup.mjs": "export default () => { throw Error() }",
        },
    ),
    "a rejection": (
        "vitest",
        {"test/a.test.js": VITEST + "it('b', () => { Promise.reject(Error()) })"},
    ),
    "jest's coverage": (
        "jest",
        {
            "jest.config.json": '{"collectCoverage": true, "collectCoverageFrom": ["unused.js"], '
            '"coverageThreshold": {"global": {"lines": 90}}}',
            "unused.js": "module.exports = 1",
        },
    ),
    "a harness": (
        "cargo",
        {
            "Cargo.toml": CRATE["Cargo.toml"] + '[[test]]\nname = "z"\nharness = false\n',
            "tests/z.rs": "fn main() { panic!() }",
        },
    ),
    "go.mod": ("go", {"go.mod": "bogus"}),
}


@pytest.mark.parametrize("cause", BESIDES)
async def test_a_failure_that_is_no_test_keeps_its_exit_code(sandbox, origin, cause):
    runner, changes = BESIDES[cause]
    files, command, _ = CASES[runner]

    (suite,) = (
        await sandbox.run_tests(environment("", command), origin.commit(files | changes))
    ).suites

    assert suite.exit_code and not suite.no_tests, suite.output
