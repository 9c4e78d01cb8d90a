"""`crewline ask`, and a task that needs no change."""

import pytest

from crewline.execution.v1.deliveries_pb2 import AskQuestionRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline_common.errors import CrewlineError
from crewline_standin import call
from harness.deliveries import APPROVE, DONE, objection, write

pytestmark = pytest.mark.usefixtures("bound_model")

RETRY = "import time\n\x0c\ndef retry_upload(file):\n    time.sleep(3)\n"


@pytest.fixture
def ask(job):
    job.folder.commit({"src/sync.py": RETRY, "my docs/a (b).md": "One\n"})

    def asked(*options, code=0):
        question = "How are uploads retried?"
        return job("ask", question, "--repo", job.folder.path, *options, code=code)

    return asked


@pytest.mark.rule("CL-42")
def test_a_question_warns_of_a_submodule_that_the_answer_could_not_read(job, ask, model):
    job.folder.link("lib", "1" * 40, "../lib")
    model.script("It waits (src/sync.py:4).", agent="reader")
    assert "Submodule lib can't be had" in ask().err


@pytest.mark.rule("CL-121", "CL-120")
def test_a_question_is_answered_from_the_code_with_nothing_changed_or_run(job, ask, model):
    before = job.folder.snapshot()
    model.script(
        [
            call("read_file", path="src/sync.py", offset=3, limit=1),
            write(),
            call("search", query="sleep"),
        ],
        "It waits (sync.py:3-4, `my docs/a (b).md:1`), on localhost:8080 with python:3.11.",
        agent="reader",
    )

    ran = ask()

    assert ran.out == (
        "It waits (src/sync.py:3-4, `my docs/a (b).md:1`), on localhost:8080 with python:3.11.\n"
    )
    assert "budget $2" in ran.err and "Answered, for $" in ran.err and "Warning" not in ran.err
    first, second = model.seen(agent="reader")
    assert "src/sync.py:3-4 retry_upload" in first.news
    read, written, found = second.results
    assert read == "3: def retry_upload(file):\n[Lines 3 to 3 of 4.]"
    assert "no tool `write_file`" in written and "4: time.sleep(3)" in found
    document = job.json("watch", code=0)
    assert (document["status"], document["answer"]) == ("answered", ran.out.strip())
    assert document["cost_micros"] == sum(row["cost_micros"] for row in job.json("usage")) > 0
    assert job.folder.snapshot() == before
    assert not job.events("tests.started", "environment.tried", "backlog.task_created")


@pytest.mark.rule("CL-121")
def test_a_wrong_citation_goes_back_once_and_is_then_marked(ask, model):
    model.script(
        "See src/sync.py:5 and src/retry.py:1.",
        "See src/sync.py:4 and src/retry.py:1.",
        agent="reader",
    )

    document = ask("--json").json

    told = model.seen(agent="reader")[1].news
    assert "src/sync.py:5 (no such line), src/retry.py:1 (no such file)" in told
    assert document["answer"] == "See src/sync.py:4 and src/retry.py:1 [no such file]."
    assert document["citations"] == [{"path": "src/sync.py", "first_line": 4, "last_line": 4}]
    assert "1 citation led nowhere" in document["reason"]


@pytest.mark.rule("CL-121")
def test_its_cap_holds_and_an_agent_that_stops_is_told_to_answer(job, ask, model):
    model.script(*[call("read_file", path="nothing")] * 5, "I found nothing.", agent="reader")

    stopped = ask("--budget", "0.0001", "--json", code=4).json
    assert (stopped["answer"], stopped["cost_micros"]) == (None, 0)

    job.answer("budget", "1")
    document = job.json("watch", code=0)
    assert document["answer"] == "I found nothing."
    assert "cites no line" in document["reason"]


@pytest.mark.rule("CL-121")
def test_a_developer_may_ask_and_the_task_stays_the_newest_work(job, model, user):
    model.script(write(), DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    task = job.task()["delivery_id"]
    model.hold(agent="reader")
    deliveries = user("developer").client(DeliveryServiceStub)
    request = AskQuestionRequest(project_id=job.project.id, text="Why?", budget_micros=6_000_000)
    with pytest.raises(CrewlineError, match="maintainer"):
        deliveries.AskQuestion(request)
    request.budget_micros = 0

    question = deliveries.AskQuestion(request).delivery

    assert job.delivery().id == task
    job("cancel", "--delivery", question.id, code=None)
    assert job.json("watch", "--delivery", question.id)["status"] == "cancelled"


def no_change(summary):
    return call("report_done", summary=summary, no_change=True)


@pytest.mark.rule("CL-122")
def test_a_task_that_needs_no_change_ends_with_its_evidence(job, model):
    model.script(
        *(DONE, DONE),
        no_change("It is there."),
        no_change("It is at README.md:7."),
        no_change("The notes are at README.md:1."),
        agent="dev-*",
    )

    document = job.json(
        "task", "Add notes", "--repo", job.folder.path, "--test-command", "true", code=0
    )

    assert (document["status"], document["inbox"]) == ("unchanged", [])
    assert document["answer"] == "The notes are at README.md:1."
    assert "Nothing was changed" in job.said and "The notes are at" in job.said
    _, *told = (request.news for request in model.seen(agent="dev-*"))
    assert "changed no file" in told[0] and "changed no file" in told[1]
    assert "path:line" in told[2] and "README.md:7 (no such line)" in told[3]
    assert not model.seen(agent="qa-*") and not job.events("pr.opened")


@pytest.mark.rule("CL-122")
def test_no_change_is_refused_beside_changed_files_and_after_failed_work(job, model):
    claim = no_change("See README.md:1.")
    model.script(
        [write("README.md", ""), claim, DONE],
        [write("README.md", "Notes.\n"), claim],
        call("report_blocked", reason="I can't."),
        agent="dev-*",
    )

    assert job.task()["status"] == "blocked"

    _, second, third = model.seen(agent="dev-*")
    assert "You have changed README.md" in second.results[1]
    assert "report_blocked" in third.results[-1]


@pytest.mark.rule("CL-122")
def test_no_change_after_a_fresh_start_closes_the_earlier_pull_request(job, model):
    model.script([write(), DONE], call("report_blocked", reason="I can't."), agent="dev-*")
    model.script(no_change("See README.md:1."), agent="dev-*", match="Look again.")
    model.script(objection(), agent="qa-*")
    assert job.task()["status"] == "blocked"

    job("unblock", "T-1", "--hint", "Look again.", "--from-scratch", code=None)

    assert job.status() == "unchanged"
    assert len(job.events("pr.opened")) == len(job.events("pr.closed")) == 1
    assert not job.delivery().head_commit


@pytest.mark.rule("CL-122")
def test_in_a_list_the_other_tasks_merge(job, model):
    model.script(no_change("They are at README.md:1."), agent="dev-*", task="T-1")
    model.script([write(), DONE], agent="dev-*", task="T-2")
    model.script(APPROVE, agent="qa-*")

    assert job.each("- Add notes\n- Add a greeting\n")["status"] == "awaiting_merge", job.said

    assert "T-1 needs no change" in job.said
    assert (job.merge().path / "greeting.txt").exists()
