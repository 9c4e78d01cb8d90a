import pytest

from crewline.backlog.v1.artifacts_pb2 import DuplicateNotice
from crewline.llm.v1.reports_pb2 import ListUsageRequest
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_backlog.duplicates.titles import folded
from crewline_common.payloads import payload
from harness.model import bind


@pytest.mark.rule("RN-080")
@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Ação rápida", "ACAO  rapida", True),
        ("Cafe\u0301", "Café", True),
        ("Straße", "STRASSE", True),
        ("İptal", "iptal", True),
        ("Σύνδεσμος", "ΣΥΝΔΕΣΜΟΣ", True),
        ("ＡＰＩ　制限", "API 制限", True),
        ("Links expire", "Links expire.", False),
        ("a = b", "a ≠ b", False),
        ("мой", "мои", False),
        ("かき", "かぎ", False),
        ("कल", "कुल", False),
    ],
)
def test_titles_compare_without_case_accents_or_extra_spaces(one, other, same):
    assert (folded(one) == folded(other)) == same


@pytest.fixture
def embedder(model, owner, workspace):
    """The stand-in's vectors are close when the texts share words."""
    bind(model, owner, workspace, prices=(1, 0), embeddings=True)
    return model


@pytest.mark.rule("RN-681")
def test_a_similar_title_is_written_with_a_warning_at_the_systems_cost(
    embedder, po, events, owner, workspace
):
    po.rules("Links expire after thirty days")
    similar, distinct = po.rules("After thirty days all links expire", "Links are short")

    assert (similar.key, distinct.warnings) == ("R-2", [])
    assert similar.warnings == [
        "R-2 may repeat R-1 “Links expire after thirty days” (similarity 0.91)."
    ]
    (event,) = events("backlog.semantic")
    notice = payload(event, DuplicateNotice)
    assert event.type == "backlog.semantic_duplicate_warned"
    assert (notice.key, notice.other_key, round(notice.score, 2)) == ("R-2", "R-1", 0.91)
    pages = owner.client(ReportServiceStub).ListUsage(ListUsageRequest(workspace_id=workspace.id))
    (row,) = [row for page in pages for row in page.rows]
    assert (row.actor.id, row.scope.delivery_id) == ("semantic-duplicate", "dlv_1")
    assert row.usage.output_tokens == 0 < row.usage.cost_micros


@pytest.mark.rule("RN-681")
def test_a_story_is_compared_with_the_latest_hundred_stories(embedder, po):
    po.rules("Show every broken link again")
    titles = [
        "Delete every stale link",
        *(f"Story{n}" for n in range(99)),
        "Show every broken link",
    ]
    po.CreateStories(stories=[{"title": title} for title in titles])
    new = ["Delete every stale link again", "Show every broken link again"]
    old, recent = po.CreateStories(stories=[{"title": title} for title in new]).outcomes
    assert old.warnings == ["It was compared with the latest 100 of 101 stories."]
    assert recent.warnings[0].startswith("S-103 may repeat S-101")


@pytest.mark.rule("RN-681")
def test_with_no_embedding_model_the_check_is_skipped_and_says_why(po, events):
    outcome = po.rules("Links expire", "Codes are short")[1]
    (event,) = events("backlog.semantic_duplicate_check_skipped")
    assert outcome.warnings == [payload(event, DuplicateNotice).text]
    assert "skipped" in outcome.warnings[0]
    assert "embedding" in outcome.warnings[0]


@pytest.mark.rule("RN-681")
def test_a_provider_that_fails_or_hangs_refuses_nothing(embedder, po):
    po.rules("Links expire")
    embedder.fail(401)
    assert "skipped" in po.rules("Codes are short")[0].warnings[0]
    hold = embedder.hold()
    assert "within 10 s" in po.rules("Visits are counted")[0].warnings[0]
    hold.release()
    assert len(po.ListRules().rules) == 3


@pytest.mark.rule("RN-681")
@pytest.mark.parametrize(("name", "warns"), [(None, False), ("tests/all-MiniLM-L6-v2", True)])
def test_a_calibrated_model_has_its_own_threshold(model, po, owner, workspace, name, warns):
    bind(model, owner, workspace, name=name, prices=(1, 0), embeddings=True)
    outcome = po.rules("Links expire after thirty days", "Links expire after ninety nine days")[1]
    assert ["similarity 0.73" in warning for warning in outcome.warnings] == [True] * warns
