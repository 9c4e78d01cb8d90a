"""Work that can't go on says why, and the user has a way forward."""

import pytest

from crewline_standin import Reply, Usage, call
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.planning import ADR, assign, hand_off, module_map, task
from harness.team import run, script_team

pytestmark = pytest.mark.usefixtures("bound_model")
KEY = "AKIA" + "Q7ZJ4T2MXW5BN3RD"


@pytest.mark.rule("CL-25")
def test_a_change_that_cant_be_scanned_is_blocked_until_it_can(job, model):
    huge = terminal("yes 'a line of generated data' | head -n 500001 > data.txt")
    model.script([write(), huge, DONE], [terminal("rm data.txt"), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    outcome = job.task("--auto")

    assert (outcome["status"], outcome["origin"]) == ("blocked", "infra")
    assert "too many to scan" in job.item("task_blocked")["detail"]
    job.answer("task_blocked", "Leave the data out.")
    assert [path.name for path in job.merge().path.glob("*.txt")] == ["greeting.txt"]


@pytest.mark.rule("CL-37")
def test_qa_waits_at_its_cap_and_goes_on_from_there_when_it_is_raised(job, model):
    script_team(model, {"core": [task("One")]})
    dear = Reply(calls=(call("read_file", path="T-1.txt"),), usage=Usage(0, 33_000))
    model.script(dear, APPROVE, agent="qa-automation", task="T-1")
    job("project", "set", "--task-cap", "0.50")

    run(job)

    assert "QA" in job.item("budget")["summary"]
    assert not job.events("task.gate_resolved")
    job.answer("budget", "2")
    assert job.status() == "awaiting_merge"
    assert [each.turn for each in model.seen(agent="qa-automation")] == [0, 1]


@pytest.mark.rule("CL-25")
def test_a_document_with_a_key_goes_back_to_its_author(job, model):
    script_team(model, {"core": [task("One")]})
    leaky = call("propose_adr", **ADR | {"context": f"We sign in with {KEY}."})
    design = [module_map("core"), assign(core=["T-1"]), leaky, hand_off()]
    model.script(design, call("propose_adr", **ADR), "Done.", agent="architect", match="Work")

    run(job)

    (adr,) = job.merge().path.glob("docs/adr/*.md")
    assert ADR["context"] in adr.read_text()
    assert "came back" in model.seen(agent="architect")[1].news
