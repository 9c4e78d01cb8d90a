"""`crewline chat`: handoffs, sessions, suggested tasks, profiles and the plain chat."""

import json
import re

import pytest

from crewline_standin import call
from harness import eventually
from harness.deliveries import APPROVE, DONE, write
from harness.model import bind
from harness.people import unique
from harness.planning import hand_off
from harness.terminal import Terminal


def dockerfile(base):
    files = [{"path": "Dockerfile", "content": f"FROM {base}\n"}]
    return [call("propose_infra_files", summary="An image.", files=files), hand_off()]


@pytest.mark.rule("CL-191", "RN-097")
def test_the_dockerfile_that_infra_writes_in_a_chat_can_be_merged(job, bound_model, user):
    tries = [
        dockerfile("scratch"),
        "No repository.",
        *map(dockerfile, ("debian", "slim", "alpine")),
    ]
    bound_model.script(*tries, agent="infra")
    bound_model.script(write("Dockerfile", "FROM alpine\n"), DONE, agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    job("chat", "infra", "Write a Dockerfile")
    assert "`crewline export deployment`" in bound_model.requests[1].news
    job("repo", "adopt", job.folder.path)
    job("project", "set", "--test-command", "sh test.sh")

    shown = job("chat", "infra", "Write a Dockerfile").out
    assert "Add Dockerfile as a task, for up to $5.00?" in shown and "FROM debian" in shown
    assert "FROM slim" in job("chat", "infra", "Smaller").out
    (card,) = job.json("inbox")
    job("deny", card["id"], "--reason", "On Alpine, please")
    (card,) = eventually(lambda: job.json("inbox"))
    assert len(bound_model.requests) == 5
    assert "maintainer" in job("approve", card["id"], user=user("developer"), code=1).err
    job("approve", card["id"])

    assert (job.merge().path / "Dockerfile").read_text() == "FROM alpine\n"
    assert "==> Dockerfile <==\nFROM alpine" in bound_model.seen(agent="dev-*")[0].text
    assert "On Alpine, please" in job("log", "infra").out
    assert "FROM alpine" in job("export", "deployment").out


@pytest.mark.rule("CL-190")
def test_a_handoff_in_a_chat_makes_no_repository_on_a_forge(job, bound_model, github, crewline):
    bound_model.script("Tell me more.", agent="architect")
    github.account.connect(crewline)
    job("forge", "use", github.account.unused_url())

    handed = job.json("chat", "architect", "Think about it", "--handoff", code=0)

    assert handed["replies"] == ["Tell me more."]
    assert "no repository" in job("repo", "branches", code=1).err


@pytest.mark.rule("CL-190", "RN-087")
def test_a_handoff_goes_to_the_run_that_is_being_planned_and_sessions_are_closed(job, bound_model):
    bound_model.script("Whom for?", agent="creative")
    bound_model.script("Which stories?", agent="po")
    bound_model.script("Fine.", agent="staff")
    for handoff in ([], ["--handoff"]):
        assert "`crewline run`" in job("chat", "dev-lead", "Go", *handoff, code=1).err
    assert "sub-agent" in job("chat", "appsec", "Go", "--handoff", code=1).err
    assert "no session" in job("chat", "po", "Go", "--session", "ses_typo", code=1).err
    assert job.json("chat", "--sessions") == bound_model.requests == []

    job.json("run", "A greeter")
    handed = job.json("chat", "po", "Skip the talk", "--handoff", code=0)
    assert handed["replies"] == ["Which stories?"]
    (accepted,) = job.events("handoff.accepted")
    assert accepted.actor.id == job.owner.id
    assert "already active" in job("chat", "po", "Again", "--handoff", code=1).err

    job("chat", "staff", "Hello")
    advice, planning = job.json("chat", "--sessions")
    assert (planning["id"], planning["agents"]) == (handed["session_id"], ["creative", "po"])
    assert "`crewline cancel`" in job("chat", "--close", planning["id"], code=1).err
    job("chat", "--close", advice["id"])
    listed = job("chat", "--sessions").out
    assert re.search(r"closed +Advice +staff\n.*active +A greeter +creative, po", listed)
    job("cancel")


@pytest.mark.rule("CL-195", "RN-892")
def test_a_profile_follows_its_persons_message_and_leaves_the_cached_prefix_alone(
    job, model, owner, workspace, user
):
    def profile(request):
        evidence = [int(re.search(r"^(\d+)\. message\.sent", request.text, re.MULTILINE)[1])]
        found = {"user": owner.name, "subject": "SQL", "level": "expert", "evidence": evidence}
        return call("emit_proficiency", profiles=[found])

    bind(model, owner, workspace, "openrouter", name=f"anthropic/{unique('claude')}")
    model.script("Understood.", repeat=True, agent="staff")
    model.script(profile, agent="anamnesis")
    job("project", "set", "--anamnesis")
    job("chat", "staff", "Use a covering index")
    job("analysis", "anamnesis")
    eventually(lambda: job.events("anamnesis.run_completed"))

    job("chat", "staff", "And then?")
    job("chat", "staff", "What is an index?", user=user("developer"))
    model.script("In `test.sh:1`.", agent="reader")
    job("ask", "Where are the tests?", "--repo", job.folder.path)
    job("project", "set", "--no-anamnesis")
    job("chat", "staff", "Thanks")

    before, known, colleague, off = model.seen(agent="staff")
    *_, said, note = known.body["messages"]
    assert note.keys() == {"role", "content"} and note["content"].endswith("- SQL: expert")
    assert "cache_control" in json.dumps(said)
    assert known.text.startswith(before.text) and colleague.text.startswith(known.text)
    assert "SQL" not in colleague.news + off.news
    assert model.seen(agent="reader")[0].text.endswith("- SQL: expert")


@pytest.mark.rule("CL-194", "RN-040", "RN-101")
def test_a_plain_chat_needs_no_tools_and_is_the_persons_own_spend(
    crewline, project, bound_model, user, cluster
):
    bound_model.script("A list of \x1b[2J costs.", "Yes.")
    chat_only, member = f"openai-compatible/{unique('chat-only')}", user("developer")
    crewline("model", "add", chat_only, "--input-price", "1", "--output-price", "2")

    ran = crewline("chat", "model", "What is a ledger?", "--model", chat_only, user=member)
    assert ran.out == "A list of \\x1b[2J costs.\n" and f"{chat_only} · $0.0" in ran.err
    assert "no session" in crewline("chat", "model", "Hi", "--budget", "1", code=2).err
    crewline("chat", "model", "Hi", user=user("viewer"), code=1)

    terminal = Terminal(crewline, "chat", "model")
    for typed, answer in [("What is a ledger?", "costs."), ("Really?", "│ Yes.")]:
        terminal.expect("> ")
        terminal.type(f"{typed}\n")
        terminal.expect(answer)
    terminal.expect("> ")
    terminal.type("\x04")
    assert terminal.wait() == 0
    assert bound_model.requests[-1].turn == 1
    assert crewline("spend", "--mine", "--json", user=member).json["total"]["calls"] == 1
