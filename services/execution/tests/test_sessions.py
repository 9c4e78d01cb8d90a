"""The conversation, its handoffs, and the life of a session."""

import pytest

from crewline.common.v1.errors_pb2 import ORIGIN_INFRA
from crewline.common.v1.identity_pb2 import ACTOR_KIND_SYSTEM, ACTOR_KIND_USER
from crewline.execution.v1 import sessions_pb2 as pb
from crewline.execution.v1.deliveries_pb2 import DELIVERY_STATUS_WORKING
from crewline.execution.v1.sessions_pb2_grpc import SessionServiceStub
from crewline_common.errors import CrewlineError
from crewline_standin import call
from harness import eventually
from harness.deliveries import APPROVE, DONE, write
from harness.planning import hand_off, plan, rules, script_planning, stories, story

pytestmark = pytest.mark.usefixtures("bound_model")
TEST_PLAN = call("emit_test_plan", plan="Look.", criteria=["It greets."], automation="None.")
GIVE_UP = call("report_blocked", reason="Not now.")


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    quick = {"CREWLINE_HEARTBEAT_TIMEOUT_SECONDS": "2"}
    return new_module_cluster(quick).start()


class Sessions:
    def __init__(self, job):
        self._stub = job.owner.client(SessionServiceStub)
        self._project_id = job.project.id

    def __call__(self, rpc, **fields):
        request = getattr(pb, f"{rpc}Request")(project_id=self._project_id, **fields)
        return getattr(self._stub, rpc)(request)

    def refusal(self, rpc, **fields):
        with pytest.raises(CrewlineError) as refused:
            self(rpc, **fields)
        return refused.value

    def states(self):
        """Oldest first."""
        return [session.state for session in reversed(self("ListSessions").sessions)]


@pytest.fixture
def sessions(job):
    return Sessions(job)


@pytest.mark.rule("CL-30", "RN-657", "HO-01", "HO-02", "RN-067", "RN-135", "RN-581", "RN-087")
def test_in_automatic_mode_an_idea_takes_three_decisions(job, model, sessions, owner):
    script_planning(model)
    model.script("Whom should it greet?", rules("It greets Ada"), "A greeter.", agent="creative")
    model.script(plan(ui=1), plan(core=1), agent="dev-lead")
    model.script([write("test.sh", "true\n"), DONE], agent="dev-core")
    model.script(APPROVE, agent="qa-*")
    model.script(TEST_PLAN, agent="qa-strategy")

    assert job.json("run", "A greeter", "--auto")["status"] == "awaiting_user"
    job.answer("message", "Ada.")
    assert "It greets Ada" in job.item("ready")["detail"]
    job.answer("ready", "Ready!")
    job.approve("execution_plan")
    assert job.status() == "awaiting_merge"
    chat = job.delivery().session_id
    assert sessions.states() == [pb.SESSION_STATE_CLOSED, pb.SESSION_STATE_ACTIVE]
    refusal = sessions.refusal("SendMessage", session_id=chat, agent="po", text="One more thing.")
    assert refusal.reason_name == "SESSION_CLOSED"
    job.merge()

    to_po, to_architect, to_lead = zip(
        job.events("handoff.accepted"), job.payloads("handoff.accepted"), strict=True
    )
    assert (to_po[0].actor.id, to_po[1].automatic) == (owner.id, False)
    assert (to_architect[0].actor.id, to_lead[0].actor.id) == (
        "handoff-auto-accept",
        "automatic-mode",
    )
    assert (
        to_architect[1].on_behalf_of.id == job.events("repository.created")[0].actor.id == owner.id
    )
    assert to_architect[1].criterion == pb.Handoff.Criterion(
        rules=1, covered=1, repository="absent"
    )
    assert [each.actor.id for each in job.events("readiness.confirmed", "necessity.validated")] == [
        owner.id
    ] * 2
    assert "'core'" in model.seen(agent="dev-lead")[1].news
    assert [action.type for action in job.payloads("proposed_action.approved")] == [
        "execution_plan",
        "git_merge",
    ]
    life = [
        event.type
        for event in job.events()
        if event.scope.session_id == chat and event.type.startswith("session.")
    ]
    assert life == ["session.created", "session.active", "session.closing", "session.closed"]
    assert sessions.states() == [pb.SESSION_STATE_CLOSED] * 2


@pytest.mark.rule("HO-01", "HO-03", "RN-087", "RN-116", "RN-064")
def test_without_automatic_mode_an_uncovered_rule_leaves_the_offer_to_the_user(
    job, model, sessions
):
    script_planning(model)
    model.script(rules("It greets", "It sings"), "A greeter.", "Noted.", agent="creative")
    model.script(
        [stories(story("Greet", "R-1")), hand_off(uncovered=["R-2"])],
        "Why not?",
        hand_off(uncovered=["R-2"]),
        agent="po",
    )
    job.json("run", "A greeter")
    job.approve("ready")
    chat = {"session_id": job.delivery().session_id, "summary": "Yours."}

    job.deny("handoff", "Not yet.")
    job.status()
    assert "covered by no story" in model.seen(agent="po")[1].text
    assert "Not yet." in model.seen(agent="po")[1].news
    assert "sub-agent" in sessions.refusal("OfferHandoff", to_agent="appsec", **chat).message
    assert "already active" in sessions.refusal("OfferHandoff", to_agent="po", **chat).message

    job("chat", "creative", "Nothing new.", code=None)
    job.approve("ready")
    eventually(lambda: job.events("agent.error"))
    assert "is saved, but the handoff isn't" in job.payloads("agent.error")[0].message
    assert len(job.events("artifact.product_brief")) == 1

    job.answer("message", "Go ahead after all.")
    job.approve("handoff")
    eventually(lambda: model.seen(agent="architect"))
    accepted = job.events("handoff.accepted")[1], job.payloads("handoff.accepted")[1]
    assert accepted[0].actor.kind == ACTOR_KIND_USER
    assert not (accepted[1].automatic or accepted[1].HasField("criterion"))
    assert sessions.states() == [pb.SESSION_STATE_ACTIVE]


@pytest.mark.rule("HO-03")
def test_an_acceptance_that_fails_leaves_the_offer_standing(job, model, cluster):
    script_planning(model)
    job.json("run", "A greeter")
    repositories = cluster.data_dir("git") / "repositories"
    aside = repositories.rename(repositories.with_name("aside"))
    repositories.touch()
    try:
        job.approve("ready")
        offer = job.item("handoff")
    finally:
        repositories.unlink()
        aside.rename(repositories)

    assert job.payloads("handoff.auto_accept_failed")[0].origin == ORIGIN_INFRA
    assert "accepting it failed" in job.payloads("tool.result")[-1].output
    job("approve", offer["id"], code=None)
    assert "dev-lead" in job.item("handoff")["summary"]


@pytest.mark.rule("CL-30", "RN-053")
def test_with_yes_nobody_is_asked_and_deliveries_share_the_execution_session(job, model, sessions):
    script_planning(model)
    model.script("Whom?", rules("It greets"), "A greeter.", agent="creative")
    model.script(GIVE_UP, agent="dev-*")

    assert job.json("run", "A greeter", "--repo", job.folder.path, "--yes")["status"] == "blocked"
    job.task()

    assert job.events("readiness.confirmed")[0].actor.kind == ACTOR_KIND_SYSTEM
    assert job.events("proposed_action.approved") == []
    (shared,) = {event.scope.session_id for event in job.events("execution.activated")}
    for _ in range(2):
        job("cancel", code=None)
        eventually(lambda: job.delivery().status != DELIVERY_STATUS_WORKING)
    eventually(lambda: set(sessions.states()) == {pb.SESSION_STATE_CLOSED})
    job.task()
    assert job.events("execution.activated")[-1].scope.session_id != shared


@pytest.mark.rule("RN-097", "RN-062", "RN-064", "RN-059")
def test_an_advisory_session_starts_no_work_and_lasts_while_it_is_wanted(
    job, model, sessions, cluster
):
    model.script(hand_off(), "I can't start work here.", "As I said.", agent="architect")
    talk = sessions("OpenSession").session.id
    asked = {"session_id": talk, "text": "Start the work."}
    assert "only in a run" in sessions.refusal("SendMessage", agent="dev-lead", **asked).message
    sessions("SendMessage", agent="architect", **asked)
    silent = sessions("OpenSession").session.id

    eventually(lambda: len(job.events("message.sent")) == 2)
    assert "advisory session" in model.requests[1].news
    eventually(lambda: sessions.states() == [pb.SESSION_STATE_ACTIVE, pb.SESSION_STATE_CLOSED])
    assert sessions("Heartbeat", session_id=silent).session.state == pb.SESSION_STATE_CLOSED

    cluster.restart("execution")
    job("chat", "architect", "Say it again.", code=None)
    eventually(lambda: len(model.requests) == 3)
    assert "Start the work." in model.requests[2].text

    cluster.restart("execution", env={"CREWLINE_CONVERSATION_IDLE_TIMEOUT_SECONDS": "1"})
    eventually(lambda: sessions.states()[0] == pb.SESSION_STATE_CLOSED_ABNORMALLY)
    cluster.restart("execution", env={"CREWLINE_CONVERSATION_IDLE_TIMEOUT_SECONDS": "28800"})
