import pytest

from crewline_execution.sandbox.suites import failed_ids, ran_nothing
from harness.environments import environment

PIP = "python3 -m venv .venv && .venv/bin/pip install -q"
PYTEST = "python3 -m pytest"
PYPROJECT = """
[project]
scripts.shop = "shop:main"
optional-dependencies = {dev = [], docs = []}
[dependency-groups]
test = ["respx>=1", {include-group = "x"}]
"""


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
async def test_a_run_that_tested_nothing_or_didnt_finish_doesnt_pass(sandbox, origin):
    commit = origin.commit({})
    slow = environment("", "echo FAILED t.py::a; sleep 60", max_timeout_seconds=0.3)

    no_command = await sandbox.run_tests(environment(), commit)
    empty = await sandbox.run_tests(environment("", "python3 -Sm unittest"), commit)
    unfinished = await sandbox.run_tests(slow, commit)

    assert (no_command.passed, no_command.no_tests) == (False, True)
    assert (empty.passed, empty.no_tests) == (False, True)
    assert (unfinished.passed, unfinished.failed_ids) == (False, ())
