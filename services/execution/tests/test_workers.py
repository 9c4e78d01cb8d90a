"""Outside workers, with a scripted one. `real_workers.py` has Codex and opencode."""

import json

import pytest

from crewline.execution.v1.deliveries_pb2 import DELIVERY_STATUS_PAUSED
from crewline_execution.workers.briefing import report_in
from crewline_execution.workers.tool_calls import ToolCall
from crewline_standin import Reply, Usage
from harness.deliveries import APPROVE
from harness.planning import task
from harness.team import DEV, run, script_team
from harness.waiting import eventually
from harness.workers import AGAIN, REPORT, Scenarios, scripted, start_unattended


@pytest.fixture
def worker(job):
    return scripted(job)


class TestAScriptedWorker(Scenarios):
    pass


@pytest.mark.rule("CL-207", "CL-210", "CL-211")
def test_a_revision_a_restart_and_a_pause_each_reach_it(job, bound_model, worker, cluster):
    model, touch = bound_model, worker.run("touch approved")
    model.script(worker.write("one.txt", "1"), touch, agent="dev-*")
    model.script(touch, agent="dev-*", match=AGAIN)
    model.script(REPORT, agent="dev-*", match="- execute: touch approved")
    model.script(APPROVE, agent="qa-*")
    first, again = model.hold(agent="dev-*", turn=0), model.hold(agent="dev-*", match=AGAIN)
    start_unattended(job, worker)

    first.wait()
    job.crewline.spawn("revise", "Greet in French.", "-p", job.project.name)
    sql = "SELECT 1 FROM mail, runs WHERE runs.id = run_id AND kind = 'agent' AND project_id = %s"
    eventually(lambda: cluster.sql("execution", sql, [job.project.id]))
    first.release()
    asked = job.item("terminal")
    assert "Greet in French." in model.seen(agent="dev-*", turn=1)[0].news

    cluster.restart("execution")
    job.crewline.spawn("approve", asked["id"], "-p", job.project.name)
    assert "It is allowed now." in again.wait().text
    job("pause")
    again.release()
    eventually(lambda: len(job.events("tool.result")) == 2)
    assert job.delivery().status == DELIVERY_STATUS_PAUSED
    assert len(model.requests) == 3
    job("resume", code=None)

    assert (job.merge().path / "approved").exists()
    assert len(job.events("proposed_action.approved")) == 2
    assert len(job.events("worker.started")) == 3


@pytest.mark.rule("CL-205", "CL-211")
def test_in_a_run_a_tasks_own_cap_stops_it_as_it_stops_ours(job, bound_model, worker):
    model, dear = bound_model, Usage(input=3000, output=1000)
    script_team(model, {"core": [task("One")]})
    model.script(Reply(calls=(worker.write("one.txt", "1"),), usage=dear), agent=DEV)
    resumed = model.hold(match=AGAIN)
    job("project", "set", "--task-cap", "0.02")

    assert run(job, "--worker", worker.name) == "blocked", job.said

    (blocked,) = job.payloads("task.gate_resolved")
    assert "cap of $0.04" in blocked.block.reason
    job("budget", "set", "3", "--task", "T-1")
    assert "edit: one.txt" in resumed.wait().text
    job("cancel", code=None)
    assert job.status() == "cancelled"


@pytest.mark.rule("CL-205", "CL-212")
def test_a_wrong_name_a_wrong_command_a_crash_and_a_refusal_are_each_told(job, bound_model, worker):
    model, where = bound_model, ("--repo", job.folder.path)
    refused = job("task", "Greet", *where, "--worker", "claude", code=None)
    assert "Choose among crewline, codex, opencode, scripted" in refused.err
    assert "built in" in job("project", "set", "--worker-command", "codex=x", code=None).err
    job("project", "set", "--worker", "Scripted", "--worker-command", "scripted=no-such-agent")
    assert "no worker" in job("project", "set", "--worker-command", "scripted=", code=None).err

    assert job.task("--auto")["status"] == "blocked"
    assert "no-such-agent: command not found" in job.item("failure")["summary"]

    model.script(worker.run("echo Hello. >greeting.txt; kill -9 $PPID"), agent="dev-*")
    model.script(
        "Which language?", "**report_blocked:** In which language?", agent="dev-*", match="kill -9"
    )
    model.fail(401, agent="dev-*", match="kill -9")
    job("project", "set", "--worker-command", "scripted=python3 agent.py")
    job.approve("failure")
    assert "answered 401" in job.item("failure")["summary"]
    assert "is started again" in job.payloads("delivery.warning")[-1].text

    job.approve("failure")
    assert job.status() == "blocked"
    assert "In which language?" in job("inbox").out


@pytest.mark.rule("CL-207")
@pytest.mark.parametrize(
    ("fields", "proposed"),
    [
        ({"kind": "read", "locations": [{"path": "/etc/os-release"}]}, []),
        ({"kind": "read", "rawInput": {"command": "cat a"}}, ["cat a"]),
        ({"rawInput": {"command": ["sh", "-c", "a; b"]}}, ["sh -c 'a; b'"]),
        ({"rawInput": {"command": "rm x", "cwd": "/workspace/../etc"}}, ["cd /etc && rm x"]),
        (
            {"kind": "move", "locations": [{"path": "/workspace/a"}], "content": [{"path": "/b"}]},
            ["a", "/b"],
        ),
        ({"kind": "edit", "title": "Some files"}, ["edit"]),
        ({"kind": "execute", "title": "ls", "rawInput": "ls"}, ["execute"]),
    ],
)
def test_a_permission_request_is_the_actions_that_it_amounts_to(fields, proposed):
    proposals = ToolCall("id", "", fields).proposals("mine")
    assert [p.terminal.command or p.write_file.path or p.mcp.tool for p in proposals] == proposed


@pytest.mark.rule("CL-210")
@pytest.mark.parametrize(
    ("said", "arguments"),
    [
        ("Shall I call report_done: yes or no?", None),
        ("All done.\n`report_done:` Add a flag", {"summary": "Add a flag", "no_change": False}),
        ("NO_CHANGE: See a.py:3.", {"summary": "See a.py:3.", "no_change": True}),
        ("report_blocked:\nNo database.", {"reason": "No database."}),
    ],
)
def test_its_last_message_is_its_report(said, arguments):
    assert ((report := report_in(said)) and json.loads(report.arguments)) == arguments
