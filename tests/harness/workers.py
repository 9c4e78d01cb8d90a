"""What every outside worker must get through: the scripted one, and the real ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from crewline_standin import Reply, Usage, call
from harness.deliveries import APPROVE, objection
from harness.waiting import eventually

AGAIN = "# What you have done so far"
REPORT = "I've finished.\n\nreport_done: Greet the reader\n\nThey had no greeting."


@dataclass(frozen=True)
class Worker:
    """Its name, and how a model calls its tools."""

    name: str
    run: Callable = lambda command: call("bash", command=command, description="A command")
    write: Callable = lambda path, text: call("write", filePath=f"/workspace/{path}", content=text)
    own_settings: tuple = ()
    """Files with which a repository would switch its questions off, or take it elsewhere."""


def scripted(job):
    """The project gets a worker of its own, which does as the model says."""
    job.folder.commit({"agent.py": Path(__file__).with_name("acp_agent.py").read_text()})
    job("project", "set", "--worker-command", "scripted=python3 agent.py")
    return Worker("scripted")


def start_unattended(job, worker, *options):
    where = ("--repo", job.folder.path, "--test-command", "sh test.sh", "-p", job.project.name)
    job.crewline.cluster.start()
    job.crewline.spawn("task", "Add a greeting", *where, "--worker", worker.name, *options)


@pytest.mark.usefixtures("bound_model")
class Scenarios:
    """A subclass has a `worker` fixture."""

    @pytest.mark.rule("CL-205", "CL-206", "CL-207", "CL-208", "CL-209")
    def test_a_task_goes_to_its_merge_under_our_policy_and_in_our_ledger(self, job, model, worker):
        job.folder.commit({"AGENTS.md": "Write in short sentences.\n", **dict(worker.own_settings)})
        look = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/net/dev >/tmp/seen"
        look += "; grep -aoE 'sk-stand-i[n]|gran[t][.]|^ *[a-z0-9]+: ' /tmp/seen; touch looked"
        model.script(
            worker.run(look),
            worker.run("touch unwanted"),
            worker.write("greeting.txt", "Hello.\n"),
            REPORT,
            agent="dev-*",
        )
        model.script(APPROVE, agent="qa-*")

        assert job.task("--worker", worker.name)["status"] == "awaiting_user", job.said
        job.approve("terminal")
        assert "touch unwanted" in job.item("terminal")["summary"]
        job.deny("terminal", "We have no use for that.")
        merged = job.merge()

        assert set(merged.git("diff", "--name-only", "HEAD^").split()) == {"greeting.txt", "looked"}
        assert merged.git("log", "-1", "--format=%s") == "Greet the reader"
        requests = model.seen(agent="dev-*")
        assert [each.turn for each in requests] == [0, 1, 2, 3]
        assert requests[0].text.count("Write in short sentences.") == 1
        assert {"task", "spawn_agent", "webfetch", "web_search"}.isdisjoint(requests[0].tools)
        assert "lo: " in requests[1].news
        assert not any(each in requests[1].news for each in ("sk-stand-in", "grant.", "eth0"))
        assert "We have no use for that." in requests[2].news
        assert "edit greeting.txt" in job("log").out
        executed = [each.type for each in job.payloads("proposed_action.executed")]
        assert executed[:2] == ["terminal", "write_file"]
        rows = job.json("usage")
        assert len(rows) == len(model.requests)
        assert {row["task_key"] for row in rows} == {"T-1"}
        assert sum(row["agent"] == "dev-main" for row in rows) == 4

    @pytest.mark.rule("CL-210", "CL-211")
    def test_it_answers_to_the_tests_and_then_to_qa(self, job, model, worker):
        model.script(
            worker.run(": >README.md; echo Hello. >greeting.txt"),
            REPORT,
            worker.run("echo Notes. >README.md"),
            REPORT,
            agent="dev-*",
        )
        model.script(worker.run("echo Ada >>greeting.txt"), REPORT, agent="dev-*", match=AGAIN)
        rulings = iter([objection("It doesn't greet by name."), APPROVE])
        model.script(lambda _: next(rulings), agent="qa-*")

        assert job.task("--worker", worker.name, "--auto")["status"] == "awaiting_merge", job.said

        assert (job.merge().path / "greeting.txt").read_text() == "Hello.\nAda\n"
        assert "test_readme" in model.seen(agent="dev-*", turn=2)[0].news
        told = model.seen(agent="dev-*", match=AGAIN)[0].text.partition(AGAIN)[2]
        assert told.index("echo Notes. >README.md") < told.index("It doesn't greet by name.")

    @pytest.mark.rule("CL-206", "CL-211")
    def test_its_budget_stops_it_and_a_raise_lets_it_go_on(self, job, model, worker):
        dear = Usage(input=1000, output=400)
        steps = (worker.run(f"echo {number} >>greeting.txt") for number in range(1, 100))
        model.script(*(Reply(calls=(each,), usage=dear) for each in steps), agent="dev-*")
        model.script(REPORT, agent="dev-*", match=AGAIN)
        model.script(APPROVE, agent="qa-*")

        stopped = job.task("--worker", worker.name, "--auto", "--budget", "0.10")

        assert stopped["status"] == "blocked", job.said
        assert 0 < stopped["cost_micros"] <= 100_000
        paid = len(model.seen(agent="dev-*"))
        assert "$0.10" in job.item("budget")["summary"]
        job.answer("budget", "5")
        written = (job.merge().path / "greeting.txt").read_text()
        assert written.split() == [str(number) for number in range(1, paid + 1)]
        (resumed,) = model.seen(agent="dev-*", match=AGAIN)
        assert f"echo {paid} >>greeting.txt" in resumed.text

    @pytest.mark.rule("CL-208", "CL-211")
    def test_after_a_kill_it_goes_on_from_its_files(self, job, model, worker, cluster):
        slow = "touch half-done; sleep 600"
        model.script(worker.write("greeting.txt", "Hello.\n"), worker.run(slow), agent="dev-*")
        model.script(worker.run("cat greeting.txt; ls"), REPORT, agent="dev-*", match=AGAIN)
        model.script(APPROVE, agent="qa-*")
        start_unattended(job, worker, "--auto")
        mark = f"sandbox/worktrees/*/{job.project.id}/files/half-done"
        eventually(lambda: list(cluster.data_dir("execution").glob(mark)), timeout=240)

        cluster.wipe("execution")
        cluster.start("execution")

        assert job.merge().git("diff", "--name-only", "HEAD^") == "greeting.txt"
        first, second = model.seen(agent="dev-*", match=AGAIN)
        assert "edit: greeting.txt" in first.text
        assert f"half made: execute {slow}" in first.text
        assert "Hello." in second.news
