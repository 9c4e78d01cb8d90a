"""Starting, following, deciding and fetching work, with a terminal and without."""

import json
import re
import signal
import subprocess

import pytest

from crewline_standin import Reply, Usage, call
from forges.folders import Folder
from harness.terminal import Terminal

GREET = call("write_file", path="greeting.txt", content="Hello.\n\tIndented.\n")
DONE = call("report_done", summary="Added the greeting.")
HOSTILE = "\x1b]0;owned\x07\x1b[2J[bold red]loud[/] \u202eexe.txt"
ASKING = f"touch made.txt # {HOSTILE}\n{'echo a long line; ' * 40}echo THE-END"


@pytest.fixture
def team(cluster, bound_model):
    """The model, with a reviewer that approves."""
    cluster.start()
    suggestion = {"message": "Say who is greeted.", "blocking": False, "path": "greeting.txt"}
    verdict = call("emit_qa_verdict", verdict="approved", summary="It greets.", items=[suggestion])
    bound_model.script(verdict, agent="qa*", repeat=True)
    return bound_model


@pytest.fixture
def task(folder):
    return ["task", "Add a greeting", "--repo", folder.path, "--test-command", "test -s README.md"]


def only_item(crewline):
    (item,) = crewline("inbox", "--json").json
    return item


@pytest.mark.rule("RN-666", "CL-40")
def test_a_task_goes_from_a_checkout_to_a_pull_with_no_terminal(
    crewline, team, task, folder, tmp_path
):
    team.script(
        Reply("", (GREET,), usage=Usage(1000, 100, cached=250)),
        Reply("", (DONE,), usage=Usage(2000, 100)),
        call("write_file", path="greeting.txt", content="Hello, world.\n"),
        DONE,
        agent="dev*",
    )
    folder.write({"draft.txt": "Not committed."})
    before = folder.head

    waiting = crewline(*task, "--auto", "--json", code=3)
    assert (waiting.json["status"], waiting.json["project"]) == ("awaiting_merge", "checkout")
    assert waiting.json["cost_micros"] == sum(
        r["cost_micros"] for r in crewline("usage", "--json").json
    )
    for shown in ("budget $5.00", "draft.txt", "write_file greeting.txt", "25% (1 of 2 calls)"):
        assert shown in waiting.err
    assert "\x1b" not in waiting.err
    assert re.search(r"\d:\d\d +\$\S+", waiting.err)
    past = crewline("watch", code=3).out
    assert re.search(r"\d:\d\d .*Started", past) and not re.search(r"\d:\d\d +\$", past)

    card = crewline("inbox").out
    for needed in (
        "+Hello.",
        "QA: approved",
        "It greets.",
        "SecOps: approved",
        "Say who is greeted",
    ):
        assert needed in card
    patch = crewline("diff").out
    subprocess.run(["git", "apply", "--check"], input=patch, text=True, cwd=folder.path, check=True)
    crewline("clone", tmp_path / "trial", "--pending")
    assert (tmp_path / "trial/greeting.txt").read_text() == "Hello.\n\tIndented.\n"

    overtaken = only_item(crewline)["id"]
    crewline("revise", "Greet the world.", code=3)
    assert "Nothing with the id" in crewline("approve", overtaken, code=1).err
    merge = only_item(crewline)
    assert merge["type"] == "git_merge"
    assert "can't be answered" in crewline("answer", merge["id"], "yes", code=2).err

    merged = crewline("approve", merge["id"], "--json").json
    assert (merged["status"], merged["report"]["total"]["decisions"]) == ("merged", 1)
    assert folder.head == before
    crewline("pull", cwd=folder.path)
    assert (folder.path / "greeting.txt").read_text() == "Hello, world.\n"
    crewline("clone", tmp_path / "fresh")
    assert Folder(tmp_path / "fresh").head == folder.head == merged["merge_commit"]

    transcript = crewline("log", "T-1").out
    assert all(text in transcript for text in ("Greet the world.", "Indented.", "emit_qa_verdict"))
    numbers = [entry["number"] for entry in crewline("log", "--all", "--json").json]
    assert numbers == list(range(1, len(numbers) + 1))
    assert "No merge awaits" in crewline("clone", "late", "--pending", code=1).err


@pytest.mark.rule("CL-52")
def test_in_a_terminal_progress_is_live_and_decisions_are_inline(crewline, team, task):
    team.script(
        call("terminal", command=ASKING),
        call("terminal", command="touch b"),
        GREET,
        DONE,
        agent="dev*",
    )
    thinking = team.hold(agent="dev*", turn=0)
    terminal = Terminal(crewline, *task)

    terminal.expect(r"dev-\w+ +working +T-1")
    terminal.expect(r"\$0\.00 of \$5\.00")
    terminal.type("y\n")  # Typed before the card is shown, so it decides nothing.
    thinking.release()
    card = terminal.expect("Decide later\n> ")
    assert "THE-END" in "".join(card.replace("│", "").split())
    assert r"\x1b[2J[bold red]loud[/] \u202eexe.txt" in card
    terminal.type("n\n")
    terminal.expect("Why not")
    terminal.type("Write no such file.\n")

    terminal.expect("touch b[^>]*Decide later\n> ")
    crewline("approve", only_item(crewline)["id"], "--always")
    terminal.expect("decided elsewhere")
    assert crewline("policy", "check", "touch b", "--json").json["decision"] == "auto_approve"

    assert "+Hello." in terminal.expect("Show the whole diff")
    terminal.expect("> ")
    terminal.type("y\n")
    terminal.expect(r"total .* 3\n")
    terminal.expect("Merged into trunk")
    assert terminal.wait() == 0
    assert "Write no such file." in team.seen(agent="dev*")[1].text
    assert b"\x1b]0;owned" not in terminal.raw and b"\x1b[2J" not in terminal.raw


def test_ctrl_c_detaches_and_watch_rides_out_a_restart(cluster, crewline, team, task):
    team.script(GREET, DONE, agent="dev*")
    thinking = team.hold(agent="dev*", turn=1)
    terminal = Terminal(crewline, *task, "--auto")
    terminal.expect("Ctrl-C detaches")
    thinking.wait()
    terminal.process.send_signal(signal.SIGINT)
    terminal.expect("crewline watch -p checkout")
    assert terminal.wait() == 130
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l"), (
        "The cursor is hidden."
    )

    watching = crewline.spawn("watch", "--json")
    shown = watching.stderr.readline() + watching.stderr.readline()
    cluster.kill("execution")
    thinking.release()
    cluster.start("execution")
    shown += watching.stderr.read()

    assert (watching.wait(), json.load(watching.stdout)["status"]) == (3, "awaiting_merge")
    for step in ("write_file greeting.txt", "report_done", "T-1 claimed"):
        assert shown.count(step) == 1, shown


@pytest.mark.rule("CL-35", "CL-37")
def test_blocked_work_says_why_and_is_steered_on(crewline, team, task):
    give_up = Reply("", (call("report_blocked", reason="Which language?"),), usage=Usage(10, 10))
    team.script(give_up, GREET, DONE, agent="dev*")

    poor = crewline(*task, "--auto", "--budget", "0.001", "--json", code=4).json
    assert (poor["status"], poor["origin"], poor["cost_micros"]) == ("blocked", "policy", 0)
    assert "isn't an amount" in crewline("answer", poor["inbox"][0]["id"], "more", code=2).err
    crewline("answer", poor["inbox"][0]["id"], "$2")

    stuck = crewline("watch", "--json", code=4)
    assert stuck.json["origin"] == "model"
    assert "Which language?" in stuck.err and "budget $2.00" in stuck.err

    assert "tripped" in crewline("rearm", "dev-main", code=1).err
    crewline("pause")
    crewline("unblock", "t-1", "--hint", "In English.")
    assert crewline("watch", "--json", code=3).json["paused"]
    crewline("resume")
    assert crewline("watch", "--json", code=3).json["status"] == "awaiting_merge"
    assert "In English." in team.seen(agent="dev*")[-1].text

    crewline("cancel")
    assert crewline("watch", "--json", code=1).json["status"] == "cancelled"
    assert crewline("inbox").out == "Nothing waits for you.\n"
    assert "+Hello." in crewline("diff").out


def test_a_run_is_a_conversation_that_streams(crewline, team, tmp_path):
    question = "Who will use it? " + "Tell me all. " * 20 + "And for how long?"
    team.script(question, "Understood.", "Anything else?", agent="creative")
    (tmp_path / "idea.md").write_bytes("A recipe box\r\nwith tags".encode("utf-8-sig"))
    writing = team.hold(agent="creative", turn=0, after_frames=8)
    terminal = Terminal(crewline, "run", "@idea.md")

    assert "Project recipe-box · budget $25.00" in terminal.expect("│ Who")
    assert "how long" not in terminal.text
    writing.release()
    terminal.expect("type it\\)\n> ")
    terminal.type("My family.\nFor ever.\n")
    terminal.expect("Understood[^>]*> ")
    terminal.type("l\n")
    assert terminal.wait() == 3
    first, second = team.seen(agent="creative")
    assert "A recipe box\nwith tags" in first.text and "\ufeff" not in first.text
    assert "My family.\nFor ever." in second.text

    assert crewline("chat", "creative", "No pictures.", "--json").json["replies"] == [
        "Anything else?"
    ]


def test_chat_with_an_agent_that_is_not_at_work_opens_an_advisory_session(crewline, team, project):
    team.script("Use SQLite.", "Yes, in WAL mode.", agent="architect")
    terminal = Terminal(crewline, "chat", "architect")
    for typed, answer in [("Which database?", "Use SQLite."), ("Really?", "WAL mode.")]:
        terminal.expect("> ")
        terminal.type(f"{typed}\n")
        terminal.expect(answer)
    terminal.expect("> ")
    terminal.type("\x04")
    assert terminal.wait() == 0
    assert terminal.text.count("Opened an advisory session") == 1


def test_with_no_key_one_sentence_is_said_and_no_project_is_left(crewline, task):
    for arguments in (["run", "A recipe box"], task):
        assert crewline(*arguments, "--json", code=1).err.startswith("There is no provider key")
    assert crewline("project", "list", "--json").json == []


@pytest.mark.rule("CL-261")
def test_a_refused_start_takes_back_the_project_that_it_made(crewline, team, task):
    assert "no-such" in crewline(*task, "--model", "no-such", code=1).err
    assert "no worker" in crewline(*task, "--worker", "codx", code=1).err
    missing = ("--repo", f"{team.origin}/acme/missing.git", "--test-command", "make test")
    crewline("task", "Add a greeting", *missing, code=1)
    crewline("project", "create", "shop", *missing, code=1)
    assert crewline("project", "list", "--json").json == []

    crewline("project", "create", "mine")
    crewline("task", "Add it", "--repo", f"{team.origin}/acme/missing.git", "-p", "mine", code=1)
    assert [each["name"] for each in crewline("project", "list", "--json").json] == ["mine"]
