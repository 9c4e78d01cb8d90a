"""The merge card claims only what was checked."""

import re

import pytest

from crewline.git.v1.pull_requests_pb2 import GetPullRequestRequest
from crewline.git.v1.pull_requests_pb2_grpc import PullRequestServiceStub
from crewline_standin import call
from harness.deliveries import APPROVE, DONE, terminal, write

pytestmark = [pytest.mark.usefixtures("bound_model"), pytest.mark.rule("CL-25", "CL-34")]

UNITTEST = "python3 -m unittest -q"
CALC = "def add(a, b):\n    return a + b\n"
BROKEN = write("calc.py", CALC.replace("+", "-"))
GIVE_UP = call("report_blocked", reason="It isn't mine to mend.")


def module(**tests):
    methods = (f"    def test_{name}(self):\n        {body}\n" for name, body in tests.items())
    return f"import os, unittest, calc\nclass T(unittest.TestCase):\n{''.join(methods)}"


ADDS = "assert calc.add(1, 2) == 3"


@pytest.fixture
def job(job, model):
    job.folder.commit(
        {"calc.py": CALC, "test_calc.py": module(add=ADDS), "test_other.py": module(other="pass")}
    )
    model.script(APPROVE, agent="qa-*")
    return job


def card(job):
    return " ".join(job("inbox", job.item("git_merge")["id"]).out.split())


def test_the_card_and_the_pull_request_lead_with_the_proof(job, model):
    tests = module(add=ADDS, double="assert calc.double(2) == 4", idle="pass")
    files = {
        "calc.py": f"{CALC}def double(a):\n    return 2 * a\n",
        "test_calc.py": tests,
        "half.py": "ONE = 0.5\n",
        "test_half.py": f"import half\n{module(half='assert half.ONE')}",
        "conftest.py": "",
    }
    model.script([*(write(*each) for each in files.items()), DONE], agent="dev-*")

    job.task(test=UNITTEST)

    lines = [
        f"Tests: 5 passed, with `{UNITTEST}`.",
        "New tests: 3. 2 fail without the change, 1 by not loading or building.",
        "The base's tests: They still pass with conftest.py, test_calc.py as on the base.",
        "Checks: The project has none.",
        "Verdicts: QA approved. SecOps approved.",
    ]
    shown = card(job)
    assert shown.index(" ".join(lines)) < shown.index("def double")
    assert "Warning" not in shown
    (opened,) = job.payloads("pr.opened")
    request = GetPullRequestRequest(project_id=job.project.id, pull_request_id=opened.id)
    body = job.owner.client(PullRequestServiceStub).GetPullRequest(request).pull_request.body
    assert body.startswith("\n".join(["## Evidence\n\n```text", *lines]))
    assert lines[1] in model.seen(agent="qa-*")[0].text


def test_an_emptied_test_is_put_to_the_reviewer_and_on_the_card_with_its_edit(job, model):
    emptied = write("test_calc.py", module(add=f"return\n        {ADDS}", new="pass"))
    model.script([BROKEN, emptied, DONE], agent="dev-*")

    job.task(test=UNITTEST)

    warning = "With test_calc.py as on the base, 1 test can't pass on the new code"
    assert warning in model.seen(agent="qa-*")[0].text
    assert f"Warning: {warning} (test_calc.py::T::test_add)" in (shown := card(job))
    assert "+ return" in shown[: shown.index("Merges")]
    assert "New tests: 1. No test fails without the change." in shown


def test_a_test_that_needs_another_file_to_run_first_is_neither_proof_nor_warning(job, model):
    later = "assert calc.ready"
    job.folder.commit({"test_a.py": module(a="calc.ready = 1"), "test_z.py": module(old=later)})
    tests = write("test_z.py", module(old=later, new=later))
    model.script([write("calc.py", f"{CALC}\n"), tests, DONE], agent="dev-*")

    job.task(test=UNITTEST)

    assert "New tests: 1. No test fails without the change." in (shown := card(job))
    assert "They still pass with test_z.py as on the base." in shown


def test_an_exit_code_is_called_one_and_the_scripts_behind_it_run_as_on_the_base(job, model):
    inner = "python3 -c 'import calc; assert calc.add(1, 2) == 3'"
    job.folder.commit({"Makefile": "all:\n\tsh scripts/try.sh\n", "scripts/try.sh": inner})
    model.script([BROKEN, write("scripts/try.sh", f"{inner} || true"), DONE], agent="dev-*")

    job.task(test="make")

    assert "only the exit code is known" in (shown := card(job))
    assert "Warning: With scripts/try.sh as on the base, `make` fails on the new code" in shown


def test_tests_that_no_longer_run_are_named(job, model):
    job.folder.commit({"test_more.py": module(a="pass", b="pass"), "test_moved.py": module(m="0")})
    job.folder.commit({"test_other.py": f"{module(other='pass')}if calc.__doc__:\n    del T\n"})
    model.script(
        write("test_more.py", module(a="self.skipTest('')")),
        write("calc.py", f"'Sums.'\n{CALC}"),
        terminal("mv test_moved.py test_here.py"),
        DONE,
        agent="dev-*",
    )

    job.task("--auto", test=UNITTEST)

    assert job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"] == [
        "1 test that passed on the base is removed: test_more.py::T::test_b.",
        "1 test that passed on the base is now skipped: test_more.py::T::test_a.",
        "1 test that passed on the base is not run: test_other.py::T::test_other.",
    ]


def test_an_old_failure_hides_neither_the_next_test_nor_the_next_command(job, model):
    job.folder.commit({"test_old.py": module(a_old="assert 0", later=ADDS)})
    model.script([BROKEN, DONE], [write("calc.py", f"{CALC}\n"), DONE], agent="dev-*")

    job.task("--auto", test=f"{UNITTEST} --failfast test_old && {UNITTEST} test_calc")

    refusal = model.seen(agent="dev-*")[1].news
    assert "newly failing: test_calc.py::T::test_add, test_old.py::T::test_later." in refusal
    assert "2 passed, 1 failed as on the base" in card(job)


def test_a_flaky_test_is_named_and_its_failure_is_not_kept_as_the_verdict(job, model):
    # So many that the first run all but surely has a failure, and that each passes before long.
    tosses = {f"toss_{n}": "assert not calc.__doc__ or os.urandom(1)[0] > 20" for n in range(200)}
    job.folder.commit({"test_flaky.py": module(**tosses)})
    # The same failing call five times would end the turn.
    again = [call("report_done", summary=f"Document it, try {n}") for n in range(30)]
    model.script([write("calc.py", f"'Sums.'\n{CALC}"), DONE], *again, agent="dev-*")

    job.task(test=UNITTEST)

    assert re.search("Warning: test_flaky.py::T::test_toss_.*: flaky", card(job))


def test_the_user_can_overrule_failing_tests_on_the_record(job, model, user):
    model.script([BROKEN, DONE], GIVE_UP, agent="dev-*")

    assert job.task(test=UNITTEST)["status"] == "blocked"
    item = job.item("tests")
    assert "newly failing: test_calc.py::T::test_add" in item["detail"]
    assert "maintainer" in job("approve", item["id"], user=user("developer"), code=1).err
    job.approve("tests")

    assert f"Warning: {job.owner.name} overruled this: newly failing: test_calc" in card(job)
    assert "overruled" in model.seen(agent="qa-*")[0].text
    assert len(model.seen(agent="dev-*")) == 2
    assert "Overrule" in job.payloads("inbox.answered")[0].text
    assert "a - b" in (job.merge().path / "calc.py").read_text()


def test_an_overruling_covers_only_the_failures_that_were_shown(job, model):
    more = write("test_other.py", module(other="assert 0"))
    model.script([BROKEN, DONE], [more, GIVE_UP], DONE, GIVE_UP, GIVE_UP, agent="dev-*")
    job.task(test=UNITTEST)

    job.approve("tests")

    assert "test_other.py::T::test_other" in job.item("tests")["detail"]
    assert "They overruled those failures" in model.seen(agent="dev-*")[2].news
    job.answer("tests", "Leave that test alone.")
    job.item("task_blocked")
    assert "Leave that test alone." in model.seen(agent="dev-*")[4].news


def test_a_check_stops_only_new_findings_and_conflict_markers_stop_everything(job, model):
    job.folder.commit({"calc.py": f"{CALC}# TODO old\n"})
    job("project", "set", "--check-command", "! grep -n TODO *.py")
    model.script(
        [write("notes.md", "<" * 7 + " yours\n"), DONE],
        [write("notes.md", ""), write("calc.py", f"# TODO new\n{CALC}# TODO old\n"), DONE],
        [write("calc.py", f"# Adds.\n{CALC}# TODO old\n"), DONE],
        agent="dev-*",
    )

    job.task(test=UNITTEST)

    _, second, third = model.seen(agent="dev-*")
    assert "conflict markers are left in notes.md:1" in second.news
    assert "has new findings: calc.py: # TODO new\n" in third.news
    assert "Checks: `! grep -n TODO *.py` has 1 finding, all on the base too." in card(job)
