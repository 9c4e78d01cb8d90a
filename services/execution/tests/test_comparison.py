"""What follows from the results on a base and on a change."""

import pytest

from crewline_execution.sandbox import Status, SuiteReport, TestReport, TestResult
from crewline_execution.sandbox.results import Counts
from crewline_execution.workflows.evidence.comparison import Comparison, Results

pytestmark = pytest.mark.rule("CL-34")


def suite(exit_code=0, *, finished=True, unnamed=(), **by_status):
    tests = tuple(
        TestResult(f"t.py::{name}", Status(status), "t.py")
        for status, names in by_status.items()
        for name in names.split()
    )
    only = not (tests or unnamed)
    return SuiteReport("check", "", exit_code, "", tests, Counts(*unnamed), only, finished)


def compare(before, *after):
    runs = [TestReport.of([each]) for each in after]
    return Comparison(Results([TestReport.of([before])]), Results(runs), {"t.py"})


@pytest.mark.parametrize(
    ("before", "after", "objection"),
    [
        (suite(skipped="a", passed="b"), suite(failed="a", passed="b"), "newly failing: t.py::a"),
        (suite(passed="a b"), suite(passed="a", finished=False), "doesn't finish"),
        (suite(passed="a"), suite(), "passes no test, where it passed 1"),
        (suite(passed="a"), suite(skipped="a"), "passes no test"),
        (suite(broken="a"), suite(broken="a"), "no test was seen to pass"),
        (suite(1), suite(1), "no test was seen to pass"),
        (suite(passed="a", failed="b"), suite(2, passed="a", failed="b"), "exit code 2"),
        (suite(1, unnamed=(5, 1)), suite(1, unnamed=(4, 2)), "2 failing tests, more than before"),
    ],
)
def test_the_absence_of_a_new_named_failure_is_not_a_pass(before, after, objection):
    (found,) = compare(before, after).objections(may_have_none=True)

    assert objection in found.text


@pytest.mark.parametrize(
    ("before", "after", "warning"),
    [
        (suite(unnamed=(5,)), [suite(unnamed=(3,))], "2 tests fewer passed"),
        (suite(1, unnamed=(5, 1)), [suite(1, unnamed=(5, 1))], "may not be those"),
        (suite(1, passed="a", failed="b"), [suite(1, passed="a", failed="b")], "wasn't checked"),
        (suite(passed="a", broken="b"), [suite(passed="a", broken="b")], "their tests didn't run"),
        (suite(), [suite(1), suite()], "`check`: flaky"),
        (
            suite(passed="a b"),
            [suite(passed="a", failed="b"), suite(passed="b", failed="a")],
            "t.py::a, t.py::b: flaky",
        ),
    ],
)
def test_what_doesnt_stop_a_change_and_isnt_a_pass_is_a_warning(before, after, warning):
    tests = compare(before, *after)

    assert tests.objections(may_have_none=True) == []
    assert warning in " ".join([*tests.losses(), *tests.flakiness(), *tests.doubts()])


def test_a_parameter_that_varies_makes_a_test_neither_new_nor_removed():
    tests = compare(suite(passed="a[17:23] b[1]"), suite(passed="a[17:24] b[1] b[2]"))

    assert ([test.id for test in tests.new], list(tests.losses())) == (["t.py::b[2]"], [])
