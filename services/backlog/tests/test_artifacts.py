from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from google.protobuf.json_format import MessageToDict

from crewline.backlog.v1.artifacts_pb2 import OpenQuestion
from crewline_backlog.artifacts.registry import KINDS
from crewline_common.errors import CrewlineError
from crewline_common.payloads import payload
from harness.backlog import Planner, artifact, rule

VERDICT = {"verdict": "approved", "summary": "Fine", "items": [], "task_id": "T-1"}
EXAMPLES = {
    "note": {"title": "Tone", "body": "Plain"},
    "business_rule": {"title": "Links are short", "description": "Six letters", "origin": [1, 4]},
    "decision_record": {
        "context": "Storage",
        "options": ["SQLite", "Files"],
        "choice": "A single database file",
        "consequences": "One writer",
    },
    "open_question": {"question": "Who may delete?", "affects": {"rules": ["R-1"]}},
    "product_brief": {"title": "Shortener", "summary": "Shortens", "rules": ["R-1"]},
    "task_blocked": {"task_id": "T-1", "agent_id": "dev-api", "reason": "x", "diagnosis": "y"},
    "qa_verdict": VERDICT | {"coverage": [{"rule": "R-1"}]},
    "secops_verdict": VERDICT,
    "infra_delegation_files": {"files": ["Dockerfile"], "summary": "An image"},
    "prototype": {
        "personas": ["Ana"],
        "journeys": ["Shorten"],
        "prototype": {"screens": ["Home"]},
        "summary": "One page",
    },
    "test_plan": {
        "story_id": "S-1",
        "task_id": "T-1",
        "plan": "Call it",
        "criteria": ["It answers"],
        "automation": "pytest",
    },
    "threat_model": {"story_id": "S-1", "threat_model": "Spoofing", "security_requirements": []},
    "module_map": {"modules": [{"name": "api"}]},
    "module_contracts": {"contracts": [{"module": "api", "exposes": "POST /links"}]},
    "module_routing": {"routing": [{"module": "api", "image": "python:3.12"}]},
    "project_image": {"image": "python:3.12"},
    "c4_diagram": {"diagram": "C4Container"},
    "insight": {"title": "Reads dominate", "body": "Cache them"},
}


@pytest.fixture
def seeded(po):
    po.rules("Links expire")
    po.task(story_key=po.story("Expire links").key)
    return po


@pytest.mark.rule("ART-01", "ART-03")
def test_every_type_is_an_event_that_reads_back_as_it_was_written(seeded, events):
    assert EXAMPLES.keys() == KINDS.keys()
    for kind, example in EXAMPLES.items():
        seeded.emit(kind, example)
        (stored,) = seeded.ListArtifacts(types=[kind], newest=True).artifacts
        assert example.keys() <= set(stored.payload.keys())
        assert (stored.author.id, stored.scope.session_id) == ("po", "ses_1")
        if kind != "open_question":
            assert MessageToDict(stored.payload) == example
    assert {event.type for event in events("artifact.")} == {f"artifact.{k}" for k in KINDS}


@pytest.mark.rule("ART-01", "ART-03")
def test_each_required_key_is_named_when_it_is_missing(po, refused):
    for kind, example in EXAMPLES.items():
        required = [key for key in example if key != "coverage"]
        if kind.endswith("_verdict"):
            required.remove("task_id")
        with refused("ARTIFACT_MISSING_KEYS") as error:
            po.emit(kind, {"titulo": "Um"})
        assert error.value.metadata["missing"] == ", ".join(required)


@pytest.mark.rule("ART-01", "ART-03")
def test_a_bad_artifact_gets_a_typed_error_and_nothing_is_written(seeded, events, refused):
    before = len(events())
    cases = [
        ("business_rule", {"origin": []}, "ARTIFACT_INVALID_ORIGIN", "such as"),
        ("business_rule", {"origin": "the user"}, "ARTIFACT_INVALID_ORIGIN", "numbers"),
        ("business_rule", {"origin": [1.5]}, "ARTIFACT_INVALID_ORIGIN", "numbers"),
        ("business_rule", {"origin": [True]}, "ARTIFACT_INVALID_ORIGIN", "numbers"),
        ("business_rule", {"title": "x" * 201}, "TOO_LARGE", "200"),
        ("business_rule", {"title": " "}, "INVALID_ARGUMENT", "title"),
        ("decision_record", {"options": "A or B"}, "INVALID_ARGUMENT", "`options` must be a list"),
        ("open_question", {"question": "?" * 501}, "TOO_LARGE", "500"),
        ("open_question", {"suggestion": "x" * 301}, "TOO_LARGE", "300"),
        ("open_question", {"affects": {"epics": []}}, "INVALID_ARGUMENT", "rules, stories"),
        ("open_question", {"affects": {"rules": ["R-9"]}}, "NOT_FOUND", "The rules are"),
        ("qa_verdict", {"verdict": "ok"}, "ARTIFACT_INVALID_VERDICT", "needs_user_decision"),
        ("qa_verdict", {"pr_action_id": "act_1"}, "ARTIFACT_INVALID_SUBJECT", "exactly one"),
        ("secops_verdict", {"task_id": None}, "ARTIFACT_INVALID_SUBJECT", "exactly one"),
        ("secops_verdict", {"coverage": ["R-1"]}, "INVALID_ARGUMENT", "Only a qa_verdict"),
        ("infra_delegation_files", {"files": []}, "INVALID_ARGUMENT", "files"),
        ("prototype", {"personas": []}, "INVALID_ARGUMENT", "personas"),
        ("prototype", {"journeys": []}, "INVALID_ARGUMENT", "journeys"),
        ("prototype", {"prototype": {"screens": []}}, "INVALID_ARGUMENT", "screens"),
        ("test_plan", {"criteria": []}, "INVALID_ARGUMENT", "criteria"),
        ("threat_model", {"story_id": "S-2"}, "NOT_FOUND", "only story is S-1"),
        ("note", {"body": "x" * 1_000_001}, "TOO_LARGE", "1,000,000"),
    ]
    bad = [(artifact(kind, EXAMPLES[kind] | change), *rest) for kind, change, *rest in cases]
    bad += [
        (artifact("poem", {}), "ARTIFACT_UNKNOWN_TYPE", "note, business_rule"),
        (artifact("note", "Plain"), "ARTIFACT_NOT_A_MAP", "title, body"),
        ({"type": "note", "payload": {"number_value": float("nan")}}, "INVALID_ARGUMENT", "finite"),
    ]
    for new, reason, text in bad:
        with refused(reason, text):
            seeded.EmitArtifacts(artifacts=[rule("A good one"), new])
    assert len(events()) == before
    assert seeded.rules("A good one")[0].key == "R-2"


@pytest.mark.rule("ART-01")
def test_the_log_cannot_be_rewritten(po, cluster):
    po.rules("Links expire")
    for statement in ("DELETE FROM events", "UPDATE events SET event = ''"):
        with pytest.raises(psycopg.Error, match="append-only"):
            cluster.sql("backlog", statement)


def test_the_good_items_of_a_list_can_be_kept(po):
    items = [rule("One"), rule("ONE"), artifact("note", {}), rule("Two")]
    outcomes = po.EmitArtifacts(artifacts=items, skip_refused=True).outcomes
    assert [each.key for each in outcomes] == ["R-1", "", "", "R-2"]
    assert "R-1 already has the title" in outcomes[1].refusal
    assert "title, body" in outcomes[2].refusal


def test_a_repeated_request_writes_once(po, events):
    first, again = (po.EmitArtifacts(artifacts=[rule("One")], request_id="a") for _ in range(2))
    assert first == again
    assert len(events()) == 1


@pytest.mark.rule("ART-02")
def test_a_person_records_notes_but_no_verdicts(person, user, project, refused):
    assert person.emit("note", EXAMPLES["note"]).version == 1
    with refused("PERMISSION_DENIED", "note, business_rule, decision_record"):
        person.emit("qa_verdict", VERDICT)
    with refused("PERMISSION_DENIED", "developer"):
        Planner(user("viewer"), project).emit("note", EXAMPLES["note"])


def test_artifacts_are_found_by_what_they_are_about(seeded, agent):
    seeded.CreateTasks(tasks=[{"title": "More"}] * 10)
    for task in ("T-1", "t1", "T-11"):
        seeded.emit("test_plan", EXAMPLES["test_plan"] | {"task_id": task})
    agent("qa", delivery_id="dlv_2").emit("qa_verdict", VERDICT)

    def found(**filters):
        return [(each.type, each.version) for each in seeded.ListArtifacts(**filters).artifacts]

    assert found(task_key="T-1", newest=True) == [("test_plan", 2), ("qa_verdict", 1)]
    assert found(task_key="T-11") == [("test_plan", 3)]
    assert len(found(story_key="S-1")) == 3
    assert found(delivery_id="dlv_2") == [("qa_verdict", 1)]


@pytest.mark.rule("RN-080")
def test_a_rule_is_refused_if_its_title_exists_anywhere_in_the_project(
    po, agent, owner, new_project, refused
):
    po.rules("Código é único")
    with refused("DUPLICATE_TITLE", "R-1 already has the title “Código é único”"):
        agent("creative", "dlv_2", "ses_2").rules("  CODIGO  e\tunico ")
    assert po.rules("Código é único!")[0].key == "R-2"
    assert Planner(owner, new_project()).rules("Código é único")[0].key == "R-1"


@pytest.mark.rule("RN-080")
def test_one_of_eight_simultaneous_rules_with_one_title_is_written(po):
    def attempt(_):
        try:
            return po.rules("Links expire")[0].key
        except CrewlineError as error:
            return error.reason_name

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(attempt, range(8))) == ["DUPLICATE_TITLE"] * 7 + ["R-1"]


@pytest.mark.rule("ART-03")
def test_an_answer_closes_a_question_and_goes_to_whoever_asked(seeded, person, events, refused):
    seeded.emit("open_question", EXAMPLES["open_question"] | {"suggestion": "The owner"})
    (stored,) = person.ListArtifacts(types=["open_question"]).artifacts
    added = [stored.payload[key] for key in ("question_id", "author", "session_id")]
    assert added == ["Q-1", "po", "ses_1"]
    (question,) = person.ListOpenQuestions(delivery_id="dlv_1").questions
    assert (question.suggestion, question.affects) == ("The owner", ["R-1"])
    assert not person.ListOpenQuestions(delivery_id="dlv_2").questions

    for _ in range(2):
        person.AnswerQuestion(key="q1", answer="Anyone")
    with refused("WRONG_STATE", "Anyone"):
        person.AnswerQuestion(key="Q-1", answer="Nobody")

    (event,) = events("open_question.answered")
    assert (event.actor.id, event.scope.agent) == (person.identity.id, "po")
    assert payload(event, OpenQuestion).answer == "Anyone"
    assert not person.ListOpenQuestions().questions
    assert person.ListOpenQuestions(include_answered=True).questions[0].answer == "Anyone"
