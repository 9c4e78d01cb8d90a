from concurrent.futures import ThreadPoolExecutor

import pytest

from crewline.backlog.v1.stories_pb2 import STORY_STATUS_READY
from crewline.backlog.v1.tasks_pb2 import TASK_STATUS_TODO, ClaimTaskRequest, Task
from crewline.backlog.v1.tasks_pb2_grpc import TaskServiceStub
from crewline_common.payloads import payload
from harness.backlog import Planner


def keys(reply):
    return [task.key for task in reply.tasks]


def chain(*depends_on):
    return [{"title": "A task", "depends_on": needs} for needs in depends_on]


@pytest.mark.rule("CL-11")
def test_a_claim_takes_the_oldest_task_that_is_free_to_start(po, agent, events):
    po.modules("api", "web")
    agent("po", "dlv_2").task("Of another delivery", module="api")
    po.task("Of another module", module="web")
    po.task("Waits", module="api", depends_on=["T-2"])
    po.block(po.task("Blocked", module="api").key)
    po.task("Free", module="api")
    api, web = agent("dev-api"), agent("dev-web")

    assert (api.claim("api").key, api.claim("api").key) == ("T-5", "")
    web.move(web.claim("web").key, "in_review")
    assert not api.claim("api").key
    web.move("T-2", "done")
    assert api.claim("api").key == "T-3"

    claims = events("backlog.task_claimed")
    assert [(e.scope.task_key, payload(e, Task).assignee) for e in claims] == [
        ("T-5", "dev-api"),
        ("T-2", "dev-web"),
        ("T-3", "dev-api"),
    ]


@pytest.mark.rule("CL-11")
def test_simultaneous_claims_on_two_replicas_never_share_a_task(po, cluster):
    po.CreateTasks(tasks=chain(*[[]] * 10))
    replica = cluster.replica("backlog")
    clients = [po.identity.client(TaskServiceStub, at) for at in ("backlog", replica)] * 6
    with ThreadPoolExecutor(12) as pool:
        claimed = list(pool.map(lambda c: c.ClaimTask(ClaimTaskRequest()).task.key, clients))
    cluster.stop(replica)
    assert sorted(claimed) == ["", "", *sorted(f"T-{n}" for n in range(1, 11))]


def test_a_repeated_claim_gets_the_same_task(po):
    po.CreateTasks(tasks=chain([], []))
    assert [po.ClaimTask(request_id="a").task.key for _ in range(2)] == ["T-1", "T-1"]


@pytest.mark.rule("CL-11")
def test_a_cycle_is_refused_with_its_path(po, refused):
    with refused("DEPENDENCY_CYCLE", "#1 → #3 → #2 → #1"):
        po.CreateTasks(tasks=chain(["#3"], ["#1"], ["#2"]))
    with refused("INVALID_ARGUMENT", "no #3 in this list, which ends at #2"):
        po.CreateTasks(tasks=chain([], ["#3"]))
    with refused("NOT_FOUND", "no tasks yet"):
        po.CreateTasks(tasks=chain(["T-2"], ["T-1"]))

    made = po.CreateTasks(tasks=chain(["#2"], [], ["#1"])).tasks
    assert [task.depends_on for task in made] == [["T-2"], [], ["T-1"]]
    with refused("DEPENDENCY_CYCLE", "T-1 → T-2 → T-3 → T-1"):
        po.UpdateTask(
            task={"key": "T-2", "depends_on": ["t3"]}, update_mask={"paths": ["depends_on"]}
        )


@pytest.mark.rule("RN-774")
def test_a_modules_first_task_is_that_of_its_earliest_claim(po):
    po.modules("api", "web")
    for module in ("api", "api", "web"):
        po.task(module=module)
    assert po.claim("api").first_in_module
    po.block("T-1")
    assert not po.claim("api").first_in_module
    assert po.claim("web").first_in_module
    po.UnblockTask(key="T-1")
    again = po.claim("api")
    assert (again.key, again.first_in_module, again.claims) == ("T-1", True, 2)


@pytest.mark.rule("CL-11", "ART-03")
def test_a_block_frees_the_agent_and_holds_until_a_person_lifts_it(
    po, agent, person, user, project, events, refused
):
    po.task()
    agent("dev-api").claim()
    for _ in range(2):
        task = po.block("T-1", diagnosis="No database", branch="crewline/T-1")
    assert (task.status, task.assignee, task.block.agent) == (TASK_STATUS_TODO, "", "dev-api")
    (resolved,) = events("task.gate_resolved")
    assert payload(resolved, Task) == task
    (recorded,) = po.ListArtifacts(types=["task_blocked"], task_key="T-1").artifacts
    assert recorded.payload["diagnosis"] == "No database"
    assert keys(po.ListTasks(blocked=True)) == ["T-1"]
    assert not po.claim().key

    with refused("PERMISSION_DENIED"):
        Planner(user("viewer"), project).UnblockTask(key="T-1")
    person.UnblockTask(key="T-1", hint="Use SQLite", from_scratch=True)
    with refused("WRONG_STATE", "isn't blocked"):
        person.UnblockTask(key="T-1")
    assert events("backlog.task_unblocked")[0].scope.delivery_id == "dlv_1"
    task = po.claim()
    assert (task.hint, task.from_scratch, task.unblocks) == ("Use SQLite", True, 1)
    task = po.block("T-1")
    assert (task.hint, task.from_scratch, task.unblocks) == ("", False, 1)


def test_moves_keep_the_pull_request_and_commits_and_can_be_repeated(po, person, events, refused):
    po.task()
    with refused("WRONG_STATE", "has to be claimed"):
        po.move("T-1", "done")
    po.claim()
    with refused("WRONG_STATE", "has started"):
        person.UpdateTask(task={"key": "T-1", "title": "B"}, update_mask={"paths": ["title"]})
    with refused("PERMISSION_DENIED"):
        person.move("T-1", "done")
    po.move("T-1", "in_review", pull_request_id="pr_1", commits=["a"])
    for _ in range(2):
        task = po.move("T-1", "done", commits=["a", "b"])
    assert (task.pull_request_id, task.commits) == ("pr_1", ["a", "b"])
    assert len(events("backlog.task_moved")) == 2
    po.move("T-1", "todo")
    assert po.claim().key == "T-1"


def test_tasks_go_to_their_storys_module_unless_they_have_one_of_its_own(po):
    po.rules("Links expire")
    po.task(story_key=po.story("Expire links").key)
    po.modules("api", "web")
    po.task(story_key="S-1", module="web")
    po.edit("S-1", modules=["api", "web"])
    po.task(story_key="s1")
    assert [task.module for task in po.ListTasks(story_keys=["S-1"]).tasks] == ["api", "web", "api"]


def test_released_tasks_take_their_dependents_and_a_later_delivery_takes_them_on(
    po, agent, events, refused
):
    po.CreateTasks(tasks=chain([], ["#1"], ["#2"], ["#3"], []))
    po.move(po.claim().key, "done")
    po.block(po.claim().key)
    assert keys(po.ReleaseTasks(keys=["T-2"])) == ["T-2", "T-3", "T-4"]
    assert {event.scope.delivery_id for event in events("backlog.task_released")} == {"dlv_1"}
    assert keys(po.ListTasks(delivery_id="dlv_1")) == ["T-1", "T-5"]

    later = agent("po", "dlv_2")
    with refused("WRONG_STATE", "Take it on first"):
        later.task(depends_on=["T-3"])
    with refused("WRONG_STATE", "T-5 is in another delivery"):
        later.TakeTasks(keys=["T-5"])
    assert keys(later.TakeTasks(keys=["T-3"])) == ["T-2", "T-3"]
    assert later.claim().key == "T-2"


def test_a_cancelled_delivery_can_give_back_even_what_it_finished(po):
    po.rules("Links expire")
    po.task(story_key=po.story("Expire links").key)
    po.move(po.claim().key, "done", commits=["a"])
    assert keys(po.ReleaseTasks()) == []
    (task,) = po.ReleaseTasks(include_done=True).tasks
    assert (task.status, task.delivery_id, task.commits) == (TASK_STATUS_TODO, "", [])
    assert po.GetStory(key="S-1").story.status == STORY_STATUS_READY


def test_one_project_sees_nothing_of_another(po, owner, new_project, refused):
    po.task()
    other = Planner(owner, new_project())
    assert keys(other.ListTasks()) == []
    with refused("NOT_FOUND"):
        other.GetTask(key="T-1")
    with refused("TOO_LARGE", "at most 1,000"):
        other.CreateTasks(tasks=chain(*[[]] * 1001))
