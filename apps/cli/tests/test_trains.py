"""A list of tasks under one budget, and their merges approved together."""

import pytest

from crewline_standin import call
from harness.deliveries import APPROVE, write

TASKS = 4


@pytest.fixture
def job(job, cluster, bound_model):
    cluster.start()
    bound_model.script(APPROVE, agent="qa-*", repeat=True)
    return job


def script(model, key, subject, *rounds):
    """Each round is the files that the agent writes before it reports."""
    done = call("report_done", summary=subject)
    steps = [step for files in rounds for step in (*(write(*each) for each in files.items()), done)]
    model.script(*steps, agent="dev-*", task=key)


def subjects(job):
    clone = job.clone()
    assert not clone.git("rev-list", "--merges", "HEAD")
    return clone.git("log", "--reverse", "--format=%s").splitlines()[1:]


@pytest.mark.rule("CL-150", "CL-151", "CL-262")
def test_a_list_lands_on_one_approval_each_and_one_test_run_each(job, model):
    for n in range(1, TASKS + 1):
        script(model, f"T-{n}", f"Add note {n}", {f"checks/test_{n}": "true\n"})
    items = "".join(f"- [ ] Write note {n}\n" for n in range(1, TASKS + 1))

    waiting = job.each(f"# Notes\n\n- [x] Write the README\n{items}", "--auto")

    assert (waiting["status"], len(waiting["inbox"])) == ("awaiting_merge", TASKS)
    assert f"budget $5.00 for {TASKS} tasks" in job.said
    assert "#1" not in (said := job.said)
    assert "checks/test_3" in job("diff", "--task", "t3", "--stat").out
    assert "Write note 3" in job("log", "t3").out
    assert "--task" in job("revise", "Make it shorter", code=1).err
    first, *others = reversed(job.merges().values())
    assert all(f"`crewline inbox {each}` shows" in said for each in others)
    before, calls = len(job.events("tests.started")), len(model.requests)

    job("approve", first)
    assert set(job.merges().values()) == set(others)
    assert "act_unknown" in job("approve", *others, "act_unknown", code=1).err
    assert len(job.events("tests.started")) == before
    landed = job.json("approve", *others, code=0)

    assert landed["status"] == "merged"
    assert [(each["id"], each["merged"]) for each in landed["merges"]] == [
        (each, True) for each in others
    ]
    assert subjects(job) == [f"Add note {n}" for n in range(TASKS, 0, -1)]
    assert len(job.events("tests.started")) - before == TASKS - 1
    assert len(model.requests) == calls
    *earlier, last = (line for line in job("trace", "T-1").out.splitlines() if "commit" in line)
    assert job.clone().head[:10] in last and "earlier" not in last
    assert earlier and all("earlier" in line for line in earlier)


@pytest.mark.rule("CL-151")
def test_what_conflicts_or_fails_on_the_train_comes_back_and_the_rest_land(job, model):
    check = "checks/test_notes"
    script(model, "T-1", "Reword the README", {"README.md": "Words.\n"})
    script(model, "T-2", "Shorten it", {"README.md": "N.\n"}, {"README.md": "W.\n"})
    script(model, "T-3", "Check it", {check: "grep -q Notes README.md\n"}, {check: "true\n"})
    script(model, "T-4", "Add a file", {"a.txt": "a\n"})
    job.each("1. Reword\n2. Shorten\n3. Check\n4. Add\n", "--auto")

    first = job.json("approve", *job.merges().values(), code=3)

    assert [each["reason"] for each in first["merges"]] == [
        None,
        "It conflicts with main.",
        "The tests fail once it is merged with main.",
        None,
    ]
    assert subjects(job) == ["Reword the README", "Add a file"]
    again = job.merges()
    assert "approved it before. It conflicts with main." in job("inbox", again["T-2"]).out
    job("approve", *again.values())
    assert subjects(job)[2:] == ["Shorten it", "Check it"]


@pytest.mark.rule("CL-151")
def test_a_train_crosses_deliveries_passes_a_paused_one_and_stops_for_a_new_warning(job, model):
    script(model, "T-1", "Add a file", {"a.txt": "a\n"})
    script(model, "T-2", "Add another", {"b.txt": "b\n"})
    paused = job.task("--auto")["delivery_id"]
    job.task("--auto")
    job("pause", "--delivery", paused)
    job.folder.commit({"checks/test_mine": "false\n"}, "Add a failing test")

    held, warned = job.json("approve", *job.merges().values(), code=3)["merges"]

    assert held["reason"].startswith("Your approval stands")
    assert "new warning: 1 test failed before this work" in warned["reason"]
    job("approve", job.merges()["T-2"])
    assert subjects(job) == ["Add a failing test", "Add another"]


@pytest.mark.rule("CL-150")
def test_one_budget_holds_for_the_whole_list(job, model):
    for n in (1, 2, 3):
        model.script(write(f"{n}.txt", "word " * 2000), agent="dev-*", task=f"T-{n}", repeat=True)

    stopped = job.each("- One\n- Two\n- Three\n", "--auto", "--budget", "0.20")

    assert (stopped["status"], [each["type"] for each in stopped["inbox"]]) == (
        "blocked",
        ["budget"],
    )
    assert {each.task for each in model.requests} == {"T-1", "T-2"}
    assert 0 < sum(row["cost_micros"] for row in job.json("usage")) <= 200_000


def test_what_isnt_a_list_is_refused_before_a_project_is_made(crewline, tmp_path, folder):
    (path := tmp_path / "tasks.md").write_text("Fix this\nFix that\n")
    assert "no list" in crewline("task", "--each", path, "--repo", folder.path, code=2).err
    assert "either" in crewline("task", "Fix it", "--each", path, code=2).err
    assert "gone.md" in crewline("task", "--each", tmp_path / "gone.md", code=None).err
    assert crewline("project", "list", "--json").json == []
