import pytest

from crewline_execution.sandbox import Commands, Environment
from crewline_execution.sandbox.manifests import propose, setup_inputs
from crewline_execution.sandbox.suites import failed_ids, ran_nothing

PIP = "python3 -m venv .venv && .venv/bin/pip install -q"
PYTEST = "python3 -m pytest"
PYPROJECT = """
[project]
scripts.shop = "shop:main"
optional-dependencies = {dev = [], docs = []}
[dependency-groups]
test = ["respx>=1", {include-group = "x"}]
"""


@pytest.mark.rule("CL-38")
@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"README.md": ""}, Commands()),
        ({"test_a.py": "", "app.py": ""}, Commands(f"{PIP} pytest", PYTEST, "python3 app.py")),
        (
            {"requirements.txt": "", "requirements-dev.txt": "", "requirements-docs.txt": ""},
            Commands(f"{PIP} -r requirements-dev.txt -r requirements.txt pytest", PYTEST),
        ),
        (
            {"pyproject.toml": PYPROJECT},
            Commands(f"{PIP} -e '.[dev]' 'respx>=1' pytest", PYTEST, "shop"),
        ),
        (
            {"package.json": '{"scripts": {"test": "jest", "dev": "vite"}}', "pnpm-lock.yaml": ""},
            Commands("pnpm install --frozen-lockfile", "pnpm test", "pnpm run dev"),
        ),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, Commands()),
        ({"package.json": "[" * 100_000, "pyproject.toml": "project = 1"}, Commands("npm install")),
        (
            {"pyproject.toml": "project.dependencies = ['flask']"},
            Commands(f"{PIP} flask pytest", PYTEST),
        ),
        (
            {"go.mod": "", "package.json": '{"scripts": {"test": "x"}}', "package-lock.json": ""},
            Commands(
                "npm ci && go mod download",
                "failed=0; npm test || failed=1; go test ./... || failed=1; exit $failed",
            ),
        ),
        (
            {"Makefile": "test: all\r\n", "Procfile": "web: ./serve\r\n"},
            Commands("", "make test", "./serve"),
        ),
    ],
)
def test_commands_are_proposed_from_the_manifests(files, commands):
    assert propose(files, files, installed=lambda program: False) == commands


@pytest.mark.rule("CL-38")
@pytest.mark.parametrize(
    ("command", "inputs"),
    [
        ("pip install -e '.[dev]' build-tools", ["web/package.json"]),
        ("sh ./tools/setup.sh", ["tools/setup.sh", "web/package.json"]),
        ("pip install .", ["a.py", "tools/setup.sh", "web/package.json"]),
        ("npm ci && npm run build", ["a.py", "tools/setup.sh", "web/package.json"]),
    ],
)
def test_a_setup_depends_on_what_it_reads(command, inputs):
    files = dict.fromkeys(["a.py", "tools/setup.sh", "web/package.json"], "blob")

    assert list(setup_inputs(command, files)) == inputs


@pytest.mark.rule("CL-34")
@pytest.mark.parametrize(
    ("output", "ids"),
    [
        ("FAILED t.py::A::test[a - b] - assert [1] == [2]", ["t.py::A::test[a - b]"]),
        ("FAILED t.py::a\n!!!!! stopping after 1 failures !!!!!", []),
        ("ERROR: test_a (t.A.test_a)\nERROR: could not connect", ["test_a (t.A.test_a)"]),
        ("    not ok 2 - adds\nnot ok 3 - later # TODO", ["adds"]),
        ("✖ adds (1.2ms)\n✖ failing tests:\n✖ adds (1.2ms)", ["adds"]),
        ("FAIL a.test.js\n  ● cart › adds\n  ● Console", ["a.test.js", "cart › adds"]),
        (" FAIL  a.test.ts > cart > adds", ["a.test.ts > cart > adds"]),
        ("--- FAIL: TestA (0.00s)\nFAIL\tshop/b [build failed]", ["TestA", "shop/b"]),
        ("test cart::adds ... FAILED\ntest b ... ok", ["cart::adds"]),
    ],
)
def test_failed_tests_are_named(output, ids):
    assert list(failed_ids(output)) == ids


@pytest.mark.parametrize(
    ("output", "nothing"),
    [
        ("== no tests ran in 0.01s ==", True),
        ("Ran 0 tests in 0.000s\n\nOK", True),
        ("# tests 0\n# pass 0", True),
        ("?   \tshop\t[no test files]", True),
        ("?   \tshop\t[no test files]\nok  \tshop/cart\t0.1s", False),
        ("running 2 tests\nrunning 0 tests", False),
        ("", False),
    ],
)
def test_a_suite_with_no_tests_is_told_from_one_that_passes(output, nothing):
    assert ran_nothing(output) == nothing


@pytest.mark.rule("CL-25")
async def test_a_run_that_tested_nothing_or_didnt_finish_doesnt_pass(workshop, origin):
    commit = origin.commit({})
    slow = Environment("p", "", "echo FAILED t.py::a; sleep 60", max_timeout_seconds=0.3)

    no_command = await workshop.run_tests(Environment("p"), commit)
    empty = await workshop.run_tests(Environment("p", "", "python3 -Sm unittest"), commit)
    unfinished = await workshop.run_tests(slow, commit)

    assert (no_command.passed, no_command.no_tests) == (False, True)
    assert (empty.passed, empty.no_tests) == (False, True)
    assert (unfinished.passed, unfinished.failed_ids) == (False, ())
