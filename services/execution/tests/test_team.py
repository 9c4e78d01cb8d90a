"""A plan's dev agents: in parallel, under their caps, and through the landing queue."""

import re

import pytest

from crewline.execution.v1.runs_pb2 import DEV_AGENT_STATE_IDLE_TRIPPED, ListDevAgentsRequest
from crewline.execution.v1.runs_pb2_grpc import RunServiceStub
from crewline_common.payloads import unpack
from crewline_standin import Reply, Usage, call
from harness.deliveries import DONE, terminal, write
from harness.model import bind
from harness.planning import ADR, assign, hand_off, module_map, task
from harness.team import DEV, run, script_team

pytestmark = pytest.mark.usefixtures("bound_model")


def most_at_once(job):
    """How many tasks were between their claim and their report, at the most."""
    reports = [e for e in job.events("tool.result") if unpack(e.payload).tool == "report_done"]
    busy, most = set(), 0
    for event in sorted(
        job.events("backlog.task_claimed") + reports, key=lambda e: e.time.ToNanoseconds()
    ):
        (busy.add if event.type.endswith("claimed") else busy.discard)(event.scope.task_key)
        most = max(most, len(busy))
    return most


@pytest.mark.rule("CL-41", "CL-11", "RN-083", "RN-910", "RN-674", "CL-24", "CL-35")
def test_twelve_tasks_with_a_conflict_land_with_one_approval(job, model):
    def four(module):
        a, b, c, d = (f"{module} {part}" for part in "abcd")
        return [task(a), task(b), task(c, a), task(d, b, c)]

    script_team(model, {name: four(name) for name in ("api", "db", "ui")}, api=2, db=2, ui=2)
    resolve = terminal("sed -i '/^By /!d' README.md")
    for key in ("T-1", "T-2"):
        model.script(
            [write("README.md", f"By {key}.\n"), DONE], [resolve, DONE], agent=DEV, task=key
        )
    model.script(
        [write("T-12.txt"), DONE],
        [write("T-12.txt", "Revised.\n"), DONE],
        agent=DEV,
        task="T-12",
    )
    job.crewline("area", "limit", "dev", "3", "-p", job.project.name)

    assert run(job) == "awaiting_merge", job.said
    job("revise", "T-12 should say more.", code=None)
    merged = job.merge()

    assert sorted((merged.path / "README.md").read_text().splitlines()) == ["By T-1.", "By T-2."]
    assert len(list(merged.path.glob("T-*.txt"))) == 10
    assert (merged.path / "T-12.txt").read_text() == "Revised.\n"
    assert [action.type for action in job.payloads("proposed_action.approved")] == ["git_merge"]
    (conflict,) = job.payloads("task.returned")
    assert "conflicts" in conflict.text
    assert 2 <= most_at_once(job) <= 3
    assert "T-3.txt" in model.seen(agent=DEV, task="T-4")[0].text
    assert len({each.task for each in model.seen(agent="qa-automation")}) == 12


@pytest.mark.rule("CL-41")
def test_in_per_task_mode_each_merge_is_the_users_and_an_adr_holds_up_none(job, model):
    script_team(model, {"a": [task("First")], "b": [task("Second")]})
    design = [module_map("a", "b"), assign(a=["T-1"], b=["T-2"]), call("propose_adr", **ADR)]
    model.script([*design, hand_off()], agent="architect", match="Work")
    resolve = terminal("sed -i '/^By /!d' README.md")
    model.script(
        lambda request: [write("README.md", f"By {request.task}.\n"), DONE],
        [resolve, DONE],
        agent=DEV,
        match="T-",
    )
    job("project", "set", "--landing", "per_task")

    def merge(of):
        job.status()
        item = next(each for each in job.json("inbox") if each["scope"]["agent"].startswith(of))
        job("approve", item["id"], code=None)

    assert run(job) == "awaiting_merge"
    merge("dev-")
    assert (job.clone().path / "README.md").read_text() in ("By T-1.\n", "By T-2.\n")
    merge("dev-")
    while job.status() != "merged":
        merge("architect")

    merged = job.clone()
    assert sorted((merged.path / "README.md").read_text().splitlines()) == ["By T-1.", "By T-2."]
    assert list(merged.path.glob("docs/adr/*.md"))
    assert job.delivery().merge_commit == merged.head


@pytest.mark.rule("CL-41")
def test_a_red_result_goes_back_to_the_agent_with_the_other_work(job, model):
    script_team(model, {"a": [task("One")], "b": [task("Two")]})
    for key, other in (("T-1", "T-2"), ("T-2", "T-1")):
        alone = write(f"checks/test_{key}", f"test ! -e checks/test_{other} -o -e peace\n")
        model.script([alone, DONE], [terminal("ls checks; touch peace"), DONE], agent=DEV, task=key)

    assert run(job) == "awaiting_merge"

    (returned,) = job.payloads("task.returned")
    assert "The tests fail once it is merged" in returned.text
    assert (job.clone("--pending").path / "peace").exists()


@pytest.mark.rule("RN-774", "RN-802", "CL-37")
def test_a_modules_first_task_has_twice_the_cap_and_its_cap_blocks_it(job, model, owner, workspace):
    bind(model, owner, workspace, prices=(0, 60))
    script_team(model, {"core": [task("First"), task("Second", "First")]})
    dear = [Reply(calls=(each,), usage=Usage(10, 8000)) for each in (write("a"), write("b"), DONE)]
    model.script(*dear, agent=DEV, task="T-1")
    model.script(*dear, agent=DEV, task="T-2")
    job("project", "set", "--task-cap", "0.50")

    assert run(job) == "blocked"

    proposal = job.payloads("proposed_action.created")[0].proposal.execution_plan
    assert (proposal.dev_ceiling_micros, proposal.qa_ceiling_micros) == (1_500_000, 2_000_000)
    (blocked,) = job.payloads("task.gate_resolved")
    assert "cap of $1.00" in blocked.block.reason
    job("budget", "set", "3", "--task", "T-1")
    assert job.status() == "blocked"
    assert [each.turn for each in model.seen(agent=DEV, task="T-1")] == [0, 1, 2]
    limits = {
        limit["subject_id"]: limit
        for limit in job.json("budget", "list")
        if limit["kind"] == "task"
    }
    assert limits["T-2"]["limit_micros"] == 500_000
    caps = [item.id for item in job.payloads("inbox.asked") if item.type == "budget"]
    assert caps == ["cap_task_T-1", "cap_task_T-2"]
    job.deny("budget")
    assert "T-2" in job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"][0]


@pytest.mark.rule("CL-265")
def test_a_runs_card_warns_only_of_what_becomes_of_the_users_own_tests(job, model):
    twice = "true # assert\ntrue # assert\n"
    job.folder.commit({"tests/theirs.sh": twice})
    script_team(model, {"core": [task("First"), task("Second", "First")]})
    model.script([write("tests/ours.sh", twice), DONE], agent=DEV, task="T-1")
    edits = [write(f"tests/{name}.sh", "true # assert\n") for name in ("ours", "theirs")]
    model.script([*edits, DONE], agent=DEV, task="T-2")

    assert run(job) == "awaiting_merge", job.said

    card = job.item("git_merge")["action"]["proposal"]["git_merge"]
    assert [each for each in card["warnings"] if "tests/" in each] == [
        "tests/theirs.sh removes assertions."
    ]
    lines = {each["label"]: each["text"] for each in card["evidence"]}
    assert lines["On the way"].startswith("Tests were changed or removed by T-2.")
    assert "tests/ours.sh removes assertions." in model.seen(agent="qa-automation")[-1].text


@pytest.mark.rule("RN-047")
def test_blocked_tasks_in_a_row_trip_an_agent_until_it_is_rearmed(job, model, owner, user):
    script_team(model, {"core": [task("One"), task("Two"), task("Three")]})
    for key in ("T-1", "T-2"):
        model.script(call("report_blocked", reason="Too hard."), agent=DEV, task=key)
    job("project", "set", "--breaker", "2")

    assert run(job) == "blocked"

    listing = ListDevAgentsRequest(project_id=job.project.id)
    (agent,) = owner.client(RunServiceStub).ListDevAgents(listing).agents
    assert (agent.state, agent.blocked_in_a_row) == (DEV_AGENT_STATE_IDLE_TRIPPED, 2)
    assert not model.seen(task="T-3", agent="dev-core")
    assert "developer" in job("rearm", "dev-core", user=user("viewer"), code=1).err
    job("rearm", "dev-core", code=None)
    assert "tripped" in job("rearm", "dev-core", code=1).err
    job.deny("task_blocked")
    job.deny("task_blocked")

    warnings = job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"]
    assert [re.match(r"T-\d", warning)[0] for warning in warnings] == ["T-1", "T-2"]
    assert [path.name for path in job.merge().path.glob("T-*")] == ["T-3.txt"]
    assert len(job.events("dev.rearmed")) == 1
    asked = [item.type for item in job.payloads("inbox.asked")]
    assert (asked.count("agent_tripped"), asked.count("task_blocked")) == (1, 2)


@pytest.mark.rule("RN-047")
def test_an_approved_task_starts_the_breakers_count_again(job, model, owner):
    script_team(model, {"core": [task("One"), task("Two"), task("Three", "Two")]})
    for key in ("T-1", "T-3"):
        model.script(call("report_blocked", reason="Too hard."), agent=DEV, task=key)
    job("project", "set", "--breaker", "2")

    assert run(job) == "blocked"

    listing = ListDevAgentsRequest(project_id=job.project.id)
    (agent,) = owner.client(RunServiceStub).ListDevAgents(listing).agents
    assert model.seen(task="T-3", agent="dev-core")
    assert agent.blocked_in_a_row == 1
    assert not job.events("dev.tripped")


@pytest.mark.rule("RN-083", "RN-086", "CL-30", "CL-38")
def test_more_agents_than_the_limit_need_a_person_and_the_application_must_start(job, model):
    script_team(model, {"a": [task("One")], "b": [task("Two")]})
    proposal = {
        "summary": "Both at once.",
        "test_command": "sh test.sh",
        "start_command": "sh run.sh",
    }
    modules = [{"name": name, "agents": 1, "reason": "One task."} for name in "ab"]
    wish = call("request_parallelism", agents=2, reason="They are independent.")
    model.script([wish, call("propose_plan", modules=modules, **proposal)], agent="dev-lead")
    model.script(
        lambda request: [write(f"{request.task}.txt"), DONE],
        [write("run.sh", "echo up\n"), DONE],
        agent=DEV,
    )
    job.crewline("area", "limit", "dev", "1", "-p", job.project.name)

    assert run(job) == "awaiting_user"
    job.approve("parallelize")

    assert job.status() == "awaiting_merge"
    assert most_at_once(job) == 2
    assert "doesn't start" in model.seen(agent=DEV)[-1].news
    assert job.delivery().start_command == "sh run.sh"


@pytest.mark.rule("CL-41", "CL-35")
def test_a_target_that_moved_into_conflict_comes_back_and_a_failed_revision_undoes_nothing(
    job, model
):
    script_team(model, {"core": [task("One")]})
    model.script(
        [write("README.md", "By the team.\n"), DONE],
        [terminal("sed -i '/^By /!d' README.md"), DONE],
        call("report_blocked", reason="I can't."),
        agent=DEV,
    )
    unsafe = "import subprocess\nsubprocess.call(input(), shell=True)\n"
    assert run(job) == "awaiting_merge"
    stale = job.item("git_merge")["id"]
    job.folder.commit({"README.md": "By the user.\n", "run.py": unsafe})
    job("repo", "import")

    job("approve", stale, code=None)
    job.deny("git_merge", "Make it rhyme.")
    job.deny("task_blocked")

    card = job.item("git_merge")["action"]["proposal"]["git_merge"]
    assert len(card["included_pull_request_ids"]) == 2
    assert any("its revision was left out" in warning for warning in card["warnings"])
    job.approve("git_merge")
    lines = (job.clone().path / "README.md").read_text().splitlines()
    assert sorted(lines) == ["By the team.", "By the user."]
