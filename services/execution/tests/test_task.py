"""`crewline task`, from its text to its merge."""

import secrets

import psutil
import pytest

from crewline.common.v1.errors_pb2 import ORIGIN_MODEL
from crewline.execution.v1.deliveries_pb2 import ReviseDeliveryRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline_standin import call
from harness.deliveries import APPROVE, DONE, objection, terminal, write
from harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("bound_model")


@pytest.mark.rule("CL-24", "CL-25", "CL-34", "CL-37", "CL-40", "CL-41", "RN-050", "RN-061")
def test_a_task_merges_with_one_decision_and_leaves_the_checkout_alone(job, model):
    job.folder.commit({"AGENTS.md": "Write in short sentences.\n"})
    before = job.folder.snapshot()
    done = call("report_done", summary="Greet the reader\n\nThey had no greeting.")
    model.script(terminal("ls"), write(), done, agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task()["status"] == "awaiting_merge", job.said
    assert (job.clone("--pending").path / "greeting.txt").exists()
    assert not (job.clone().path / "greeting.txt").exists()
    merged = job.merge()

    assert (merged.path / "greeting.txt").read_text() == "Hello.\n"
    assert merged.git("log", "-1", "--format=%s") == "Greet the reader"
    assert job.folder.snapshot() == before
    job("pull")
    assert job.folder.head == merged.head
    assert "Write in short sentences." in model.seen(agent="dev-*")[0].text
    assert len(model.seen(agent="qa-*")) == 1
    assert [each.tool for each in job.payloads("tool.result")] == [
        *("terminal", "write_file", "report_done", "emit_qa_verdict")
    ]
    # Once on the base and once on the change, which also serves QA and the landing.
    assert len(job.events("tests.started")) == 2
    assert len(job.events("proposed_action.approved")) == 1
    delivery = job.delivery()
    assert {row["delivery_id"] for row in job.json("usage")} == {delivery.id}
    entries = job.entries()
    assert [entry.number for entry in entries] == list(range(1, len(entries) + 1))
    in_session = [entry.session_number for entry in entries if entry.session_number]
    assert in_session == list(range(1, len(in_session) + 1))


@pytest.mark.rule("CL-34")
def test_done_is_refused_until_the_platforms_own_tests_pass(job, model):
    broken, mended = write("README.md", ""), write("README.md", "Better notes.\n")
    model.script(DONE, broken, DONE, mended, DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task()["status"] == "awaiting_merge", job.said

    requests = model.seen(agent="dev-*")
    assert "changed no file" in requests[1].news
    assert "test_readme" in requests[3].news


@pytest.mark.rule("CL-34")
def test_old_failures_are_told_first_then_excused_but_new_ones_are_not(job, model):
    job.folder.commit({"checks/test_old": "false\n"})
    model.script(
        [write("checks/test_new", "false\n"), DONE],
        [write("checks/test_new", "true\n"), DONE],
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")

    assert job.task()["status"] == "awaiting_user"
    assert "test_old" in job.item("baseline")["summary"]
    assert model.requests == []
    job.approve("baseline")

    warnings = job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"]
    assert any("test_old" in warning for warning in warnings)
    assert "newly failing: test_new" in model.seen(agent="dev-*")[1].news


@pytest.mark.rule("CL-38")
def test_commands_are_proposed_from_the_manifests_and_confirmed_once(job, model):
    job.folder.commit({"Makefile": "test:\n\tsh test.sh\n"})
    model.script([write(), DONE], agent="dev-*", task="T-1")
    model.script([write("other.txt"), DONE], agent="dev-*", task="T-2")
    model.script(APPROVE, agent="qa-*")

    assert job.task(test=None)["status"] == "awaiting_user"
    assert "make test" in job.item("commands")["detail"]
    job.approve("commands")
    job.merge()

    assert job.task(test=None)["status"] == "awaiting_merge"


@pytest.mark.rule("CL-37")
def test_a_missing_toolchain_is_found_before_any_money_is_spent(job, model):
    assert job.task(test="no-such-runner --all")["status"] == "blocked"
    assert "no-such-runner" in job.item("failure")["summary"]
    assert model.requests == []


@pytest.mark.rule("CL-24", "RN-077")
def test_qa_sends_a_change_back_three_times_and_the_fourth_blocks_it(job, model):
    model.script([write(), DONE], DONE, DONE, DONE, DONE, agent="dev-*")
    rulings = iter([*[objection("It doesn't greet by name.")] * 4, APPROVE])
    model.script(lambda _: next(rulings), agent="qa-*")

    outcome = job.task()

    assert (outcome["status"], outcome["origin"]) == ("blocked", "model")
    assert len(model.seen(agent="dev-*")) == 4
    assert "greet by name" in model.seen(agent="dev-*")[1].news
    assert job.payloads("task.gate_resolved")[0].block.origin == ORIGIN_MODEL

    job.answer("task_blocked", "No name is needed.")
    job.merge()
    assert "No name is needed." in model.seen(agent="dev-*")[4].news
    assert len(job.events("pr.opened")) == 1


@pytest.mark.rule("CL-24")
def test_minor_points_reject_nothing(job, model):
    model.script([write(), DONE], agent="dev-*")
    model.script(objection("Could be shorter.", blocking=False, verdict="approved"), agent="qa-*")

    assert job.task()["status"] == "awaiting_merge"
    assert len(model.seen(agent="dev-*")) == 1


@pytest.mark.rule("CL-24")
def test_a_reviewer_can_leave_the_decision_to_the_user(job, model):
    model.script([write(), DONE], agent="dev-*")
    model.script(objection("Which language?", verdict="needs_user_decision"), agent="qa-*")

    assert job.task()["status"] == "awaiting_user"
    assert "Which language?" in job.item("verdict")["detail"]
    job.approve("verdict")

    warnings = job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"]
    assert any("overruled QA" in warning for warning in warnings)


@pytest.mark.rule("CL-25")
def test_a_planted_key_is_sent_back_and_is_in_no_commit_that_merges(job, model):
    key = "AKIA" + "Q3XK7ZP2M5VB4RTN"
    job.folder.commit({"old.py": "import subprocess\nsubprocess.call(input(), shell=True)\n"})
    model.script(
        [write("settings.py", f'KEY = "{key}"\n'), DONE],
        [write("settings.py", "import os\n\nKEY = os.environ['KEY']\n"), DONE],
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")

    job.task()
    merged = job.merge()

    assert "settings.py:1" in model.seen(agent="dev-*")[1].news
    assert key not in merged.git("log", "--patch")


@pytest.mark.rule("CL-25")
def test_a_deleted_test_is_pointed_out_to_qa_and_on_the_merge_card(job, model):
    job.folder.commit({"tests/test_sum.py": "def test_sum():\n    assert 1 + 1 == 2\n"})
    model.script([terminal("rm tests/test_sum.py"), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    job.task("--auto")

    assert "It changes the tests themselves" in model.seen(agent="qa-*")[0].text
    warnings = job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"]
    assert any("tests/test_sum.py" in warning for warning in warnings)


@pytest.mark.rule("CL-35")
def test_revising_and_denying_the_merge_resume_the_same_transcript_and_pull_request(job, model):
    model.script(
        [write(), DONE],
        [write(content="Hi.\n"), DONE],
        [write("farewell.txt", "Bye.\n"), DONE],
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")
    job.task()

    job("revise", "Make it shorter.", code=None)
    job.deny("git_merge", "Say goodbye too.")
    merged = job.merge()

    first, second, third = model.seen(agent="dev-*")
    assert "Make it shorter." in second.news
    assert "Say goodbye too." in third.news
    assert third.messages[: len(first.messages)] == first.messages
    assert (merged.path / "greeting.txt").read_text() == "Hi.\n"
    assert (merged.path / "farewell.txt").exists()
    assert len(job.events("pr.opened")) == 1


@pytest.mark.rule("CL-34", "RN-069", "CL-35")
def test_an_agent_that_gives_up_leaves_its_work_and_can_start_from_scratch(job, model):
    model.script(write("half.txt"), call("report_blocked", reason="Which name?"), agent="dev-*")
    model.script([write(), DONE], agent="dev-*", match="Call them Ada.")
    model.script(APPROVE, agent="qa-*")

    assert job.task()["status"] == "blocked"
    (blocked,) = job.payloads("artifact.task_blocked")
    assert blocked.payload["reason"] == "Which name?"
    branch = job.payloads("task.gate_resolved")[0].block.branch
    assert "half.txt" in job("code", "tree", "--ref", branch).out

    job("unblock", "T-1", "--hint", "Call them Ada.", "--from-scratch", code=None)
    merged = job.merge()

    assert not (merged.path / "half.txt").exists()
    assert "half.txt" in job("code", "tree", "--ref", branch).out


@pytest.mark.rule("CL-35")
def test_pause_message_resume_and_cancel_take_effect_at_the_next_step(job, model, cluster):
    model.script(write(), write("second.txt"), DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    cluster.start()
    hold = model.hold(agent="dev-*", turn=0)
    options = ("--repo", job.folder.path, "--test-command", "sh test.sh", "-p", job.project.name)
    follower = job.crewline.spawn("task", "Add a greeting", *options)
    hold.wait(1)

    job("pause")
    hold.release()
    follower.wait()
    job("chat", "dev-main", "Mind the tone.", code=None)
    assert len(model.requests) == 1
    job("resume", code=None)

    assert job.status() == "awaiting_merge"
    assert "Mind the tone." in model.requests[1].news
    job("cancel", code=None)
    job.status()
    assert job.json("inbox") == []
    assert "second.txt" in job("diff").out


@pytest.mark.rule("CL-35")
def test_a_revision_that_comes_during_the_agents_last_step_is_read(job, model, cluster):
    model.script([write(), DONE], [write(content="Hi.\n"), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    cluster.start()
    hold = model.hold(agent="dev-*", turn=0)
    options = ("--repo", job.folder.path, "--test-command", "sh test.sh", "-p", job.project.name)
    job.crewline.spawn("task", "Add a greeting", *options)
    hold.wait(1)

    revision = ReviseDeliveryRequest(project_id=job.project.id, text="Make it shorter.")
    job.owner.client(DeliveryServiceStub).ReviseDelivery(revision)
    hold.release()

    assert job.status() == "awaiting_merge"
    assert (job.clone("--pending").path / "greeting.txt").read_text() == "Hi.\n"
    assert "crewline revise" in job("chat", "dev-main", "And sign it.", code=1).err


@pytest.mark.rule("CL-21", "RN-077")
def test_a_merge_that_policy_denies_stops_the_work_and_spends_no_more(job, model):
    model.script([write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    job("policy", "deny", "GitMerge")

    outcome = job.task()

    assert (outcome["status"], outcome["origin"]) == ("blocked", "policy")
    assert len(model.requests) == 2


@pytest.mark.rule("CL-35")
def test_cancelling_keeps_unfinished_work_on_a_branch(job, model):
    model.script([write("half.txt"), terminal("touch unasked")], agent="dev-*")
    job.task()

    job("cancel", code=None)

    assert job.status() == "cancelled" and job.json("inbox") == []
    branch = job.payloads("delivery.warning")[-1].text.split()[-1].rstrip(".")
    assert "half.txt" in job("code", "tree", "--ref", branch).out
    assert "half.txt" in job("diff", "--stat").out


@pytest.mark.rule("CL-25", "CL-22")
def test_neither_a_secret_nor_changed_ci_reaches_a_forge_unasked(job, model, github):
    github.account.connect(job.crewline)
    url = github.account.publish(job.folder)
    key = "AKIA" + "Q3XK7ZP2M5VB4RTN"
    files = [write("fixture.txt", f"{key}\n"), write(".github/workflows/ci.yml", "on: push\n")]
    model.script([*files, DONE], DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    job.json("task", "Add a fixture", "--repo", url, "--test-command", "sh test.sh", "--auto")

    assert "seems to hold a secret" in model.seen(agent="dev-*")[1].news
    assert "git_push" not in [action.type for action in job.payloads("proposed_action.created")]
    job.approve("secret")
    job.approve("git_push")
    warnings = job.item("git_merge")["action"]["proposal"]["git_merge"]["warnings"]
    assert any("possible secret" in warning for warning in warnings)


@pytest.mark.rule("CL-34", "CL-35", "RN-050")
def test_work_whose_push_was_denied_outlasts_the_delivery(job, model):
    model.script([write("half.txt"), DONE], agent="dev-*")
    job("policy", "deny", "GitPush")

    assert job.task()["status"] == "blocked"
    command = job.item("task_blocked")["detail"].split("`")[-2].split()
    job("cancel", code=None)

    assert job.status() == "cancelled"
    assert "half.txt" in job(*command[1:]).out
    assert not job.events("pr.gate_changed")


@pytest.mark.rule("CL-25", "CL-24")
def test_a_finding_that_the_user_overruled_doesnt_come_back_with_the_next_commit(job, model):
    unsafe = write("run.py", "import subprocess\nsubprocess.call(input(), shell=True)\n")
    model.script([unsafe, DONE], terminal("touch wait"), [write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    job.task()
    assert "run.py:2" in model.seen(agent="dev-*")[1].news

    job("gates", "overrule", "T-1", "--reason", "It is a shell.")
    job.approve("terminal")

    assert job.status() == "awaiting_merge"
    assert len(model.seen(agent="dev-*")) == 3


@pytest.mark.rule("CL-52")
def test_a_card_shows_the_carriage_return_that_makes_two_commands_of_one(job, model):
    model.script(terminal("echo a \\\r\ntouch x"), agent="dev-*")
    job.task()
    assert "echo a \\\\r\n" in job("inbox").out


@pytest.mark.rule("CL-35")
def test_cancelling_ends_a_model_call_that_is_under_way(job, model, cluster):
    model.script(write(), DONE, agent="dev-*")
    cluster.start()
    never_released = model.hold(agent="dev-*", turn=1)
    options = ("--repo", job.folder.path, "--test-command", "sh test.sh", "-p", job.project.name)
    job.crewline.spawn("task", "Add a greeting", *options)
    never_released.wait()

    assert job.json("cancel")["cancelling"] or job.delivery().end_time.seconds

    assert job.status() == "cancelled"
    eventually(lambda: len(job.json("usage")) == 2)
    assert job.json("usage")[-1]["outcome"] == "cancelled"
    assert job.events("delivery.cancelling")[0].actor.name == job.owner.name


@pytest.mark.rule("CL-260")
@pytest.mark.parametrize("running", ["setup", "tests", "a command"])
def test_cancelling_ends_what_runs_in_the_sandbox(job, model, cluster, running):
    def is_running():
        return any(each.info["cmdline"] == wait for each in psutil.process_iter(["cmdline"]))

    wait = ["sleep", f"3600.{secrets.randbits(40)}"]
    commands = {"setup": "", "tests": "sh test.sh", running: " ".join(wait)}
    model.script(write("half.txt"), terminal(" ".join(wait)), agent="dev-*")
    cluster.start()
    options = ("--setup-command", commands["setup"], "--test-command", commands["tests"])
    job.crewline.spawn(
        "task", "Add it", "--repo", job.folder.path, *options, "--auto", "-p", job.project.name
    )
    eventually(is_running)

    job("cancel")

    eventually(lambda: not is_running())
    assert job.status() == "cancelled" and not job.events("agent.error")
    if running == "a command":
        assert "half.txt" in job("diff", "--stat").out
