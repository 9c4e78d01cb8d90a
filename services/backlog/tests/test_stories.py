import pytest

from crewline.backlog.v1.stories_pb2 import Story, StoryStatus
from crewline_common.payloads import payload
from harness.backlog import COMPLETE

DRAFT, READY, IN_PROGRESS, DONE = StoryStatus.values()[1:]
EMPTY = dict.fromkeys(COMPLETE, ())


@pytest.fixture(autouse=True)
def _rules(po):
    po.rules("Links expire", "Codes are short", "Visits are counted")


@pytest.mark.rule("RN-048")
def test_a_story_is_promoted_as_the_po_as_soon_as_it_is_complete(po, person, events):
    story = po.story("Expire links", definition_of_done=["  "])
    assert (story.status, story.lacks) == (DRAFT, ["an item in its definition of done"])
    story = person.edit("s1", definition_of_done=["A test shows it"])
    assert (story.status, story.lacks, story.proposed_ready) == (READY, [], False)
    assert [event.actor.id for event in events("backlog.story_transitioned")] == ["po"]


@pytest.mark.rule("RN-048")
def test_a_story_that_names_modules_waits_for_a_map_that_has_them(po):
    assert "doesn't exist yet" in po.story("Expire links", modules=["api"]).lacks[0]
    po.story("Show links", modules=["web"])
    po.modules("api", "cli")
    expire, show = po.ListStories().stories
    assert (expire.status, show.status) == (READY, DRAFT)
    assert show.lacks == ["web in the module map, which has only api, cli"]


@pytest.mark.rule("RN-048")
def test_an_edit_cannot_leave_a_promoted_story_incomplete(po, refused):
    po.story("Expire links")
    with refused("STORY_INCOMPLETE", "can't stay promoted without: a business rule"):
        po.edit("S-1", rule_keys=[])
    with refused("INVALID_ARGUMENT", "title, description"):
        po.edit("S-1", status=DONE)


@pytest.mark.rule("RN-048")
def test_a_story_follows_its_tasks(po, agent, events):
    po.story("Expire links")
    po.CreateTasks(tasks=[{"title": title, "story_key": "S-1"} for title in "AB"])
    dev = agent("dev-api")
    for _ in range(2):
        dev.move(dev.claim().key, "done")
    dev.move("T-1", "todo")
    moves = [(payload(e, Story).status, e.actor.id) for e in events("backlog.story_transitioned")]
    assert moves == [(READY, "po"), *[(s, "dev-api") for s in (IN_PROGRESS, DONE, IN_PROGRESS)]]


@pytest.mark.rule("RN-048")
def test_a_returned_story_waits_for_a_change(po, person, refused, events):
    po.task(story_key=po.story("Expire links").key)
    assert person.ReturnStory(key="S-1", reason="Say when").story.status == DRAFT
    (returned,) = events("backlog.story_promotion_returned")
    demoted = events("backlog.story_transitioned")[-1]
    assert returned.time.ToNanoseconds() < demoted.time.ToNanoseconds()
    po.modules("api")
    assert po.edit("S-1", modules=["api"]).status == DRAFT
    assert not po.claim("api").key
    assert po.edit("S-1", description="After a week").status == READY
    assert po.claim("api").key == "T-1"
    with refused("WRONG_STATE", "crewline revise"):
        person.ReturnStory(key="S-1", reason="Too late")


@pytest.mark.rule("RN-048")
class TestManualPromotion:
    @pytest.fixture
    def project(self, new_project):
        return new_project(story_promotion="STORY_PROMOTION_MANUAL")

    def test_only_a_complete_story_is_proposed(self, po):
        po.story("Expire links")
        po.story("Count visits", **EMPTY)
        (proposed,) = po.ListStories(proposed_ready=True).stories
        assert (proposed.key, proposed.status) == ("S-1", DRAFT)
        assert not po.edit("S-1", functional_requirements=[]).proposed_ready

    def test_a_batch_commits_what_it_can_and_explains_the_rest(self, po, person, events):
        po.story("Count visits", **EMPTY)
        po.task(story_key=po.story("Expire links").key)
        assert not po.claim().key

        reply = person.PromoteStories(keys=["S-1", "S-2", "S-7", "S-2"])

        assert [(story.key, story.status) for story in reply.promoted] == [("S-2", READY)] * 2
        assert [failure.refusal for failure in reply.failures] == [
            "S-1 can't be promoted without: a functional requirement; an item in its definition "
            "of ready; an item in its definition of done; a business rule.",
            "There is no story 'S-7'. The stories are S-1 to S-2.",
        ]
        (event,) = events("backlog.story_transitioned")
        assert (event.actor.id, event.scope.delivery_id) == (person.identity.id, "dlv_1")
        assert po.claim().key == "T-1"

    def test_a_return_is_addressed_to_where_the_story_was_made(self, po, person, events, refused):
        po.story("Expire links")
        with refused("INVALID_ARGUMENT", "reason is empty"):
            person.ReturnStory(key="S-1")
        story = person.ReturnStory(key="S-1", reason="Say when").story
        assert story.return_time.seconds
        assert not story.proposed_ready
        (event,) = events("backlog.story_promotion_returned")
        assert (event.scope.session_id, event.scope.agent) == ("ses_1", "po")
        assert payload(event, Story).return_reason == "Say when"
        assert po.edit("S-1", description="After a week").proposed_ready


@pytest.mark.rule("RN-081")
def test_a_story_with_a_title_that_exists_is_refused(po, refused):
    po.story("Créer un lien")
    po.story("Other")
    with refused("DUPLICATE_TITLE", "Update S-1"):
        po.story("creer  UN lien")
    with refused("DUPLICATE_TITLE", "S-1 already has"):
        po.edit("S-2", title="Creer un lien")
    assert po.edit("S-1", title="Creer un lien").title == "Creer un lien"


@pytest.mark.rule("RN-081")
def test_a_story_whose_rules_one_other_story_all_cites_is_created_with_a_warning(po, events):
    cited = {"Two": ["R-1", "R-2"], "Shares": ["R-2", "R-3"], "None": [], "Spans": ["R-1", "R-3"]}
    cited["Inside"] = ["R-2"]
    reply = po.CreateStories(stories=[{"title": t, "rule_keys": keys} for t, keys in cited.items()])
    assert len(reply.stories) == 5
    assert reply.outcomes[4].warnings[0] == "S-1 “Two” already cites every rule that S-5 cites."
    assert len(events("backlog.story_overlap_warned")) == 1


@pytest.mark.rule("CL-10")
def test_a_rule_is_covered_when_a_story_cites_it(po, refused):
    po.story("Expire links", rule_keys=["r1", "R-1", " R-3"])
    po.story("A draft", **EMPTY | {"rule_keys": ["R-1"]})
    listed = po.ListRules()
    assert [rule.story_keys for rule in listed.rules] == [["S-1", "S-2"], [], ["S-1"]]
    assert listed.covered == 2
    assert list(po.GetStory(key="S-1").rules) == [listed.rules[0], listed.rules[2]]
    po.edit("S-1", rule_keys=["R-1"])
    assert po.ListRules().covered == 1
    with refused("NOT_FOUND", "The rules are R-1 to R-3"):
        po.story("Cites nothing real", rule_keys=["R-4"])


def test_an_epic_is_made_once_and_stories_name_it(po, refused):
    epics = po.CreateEpics(epics=[{"title": t} for t in ("Links", "Stats", "links")]).epics
    assert [epic.key for epic in epics] == ["E-1", "E-2", "E-1"]
    assert len(po.ListEpics().epics) == 2
    assert po.story("Count visits", epic_key="e2").epic_key == "E-2"
    with refused("NOT_FOUND", "E-1 to E-2"):
        po.story("Expire links", epic_key="Links")


def test_a_delivery_has_the_stories_that_it_made_or_works_on(po, agent):
    po.story("Expire links")
    po.story("Count visits")
    later = agent("po", "dlv_2")
    later.task(story_key="S-2")
    later.story("Delete links")
    assert [story.key for story in po.ListStories(delivery_id="dlv_2").stories] == ["S-2", "S-3"]
