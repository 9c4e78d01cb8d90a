"""The git service checks every approval with gates, and takes a decision only as it was given."""

import psycopg
import pytest

from crewline.git.v1.pull_requests_pb2 import OpenPullRequestRequest
from forges.team import refused


@pytest.mark.rule("CL-41")
def test_a_merge_needs_a_persons_approval_of_exactly_that(crewline, team, folder):
    crewline("repo", "adopt", folder.path)
    commit = team.work(folder, "crewline/T-1", {"a.py": "a\n"})
    preview = team.preview(pull := team.open("crewline/T-1"))
    others = {
        "repository_id": "repo_other",
        "pull_request_id": "pr_other",
        "target_branch": "other",
        "target_commit": commit,
        "source_commit": preview.target_commit,
    }
    for action_id in (
        "act_unknown",
        team.propose(git_push={"branch": "other", "commit": commit}).id,
        team.ask(pull, preview, approve=False),
        *(team.ask(pull, preview, **{name: value}) for name, value in others.items()),
    ):
        with refused("NOT_APPROVED"):
            team.merge(pull, preview, action_id)
    assert team.branch().commit == preview.target_commit
    assert team.merge(pull, preview, team.ask(pull, preview)).merge_commit == preview.result_commit


def test_an_approved_push_is_good_for_that_push_once(crewline, team, folder):
    crewline("repo", "adopt", folder.path)
    first, action = folder.head, team.propose(git_push={"branch": "work", "commit": folder.head})
    second = team.work(folder, "other", {"a.py": "a\n"})
    for branch, commit in (("work", second), ("other", first)):
        with refused("NOT_APPROVED"):
            team.push(branch, commit, action)
    team.push("work", first, action)
    assert team.status(action.id) == "executed"
    team.push("work", second)
    team.push("work", first, action)
    assert team.branch("work").commit == second
    request = OpenPullRequestRequest(source_branch="work", target_branch="trunk", **team.id)
    with refused("NOT_APPROVED"):
        team.pulls.OpenPullRequest(request)


@pytest.mark.rule("RN-045")
def test_a_decision_holds_only_for_the_plan_that_was_shown(crewline, team, folder, user):
    old = crewline("repo", "adopt", folder.path, "--plan", "--json", code=3).json["bootstrap"]
    new = crewline("repo", "plan", "--json").json["bootstrap"]
    for decision in ("approve", "as-is"):
        assert "latest plan" in crewline("repo", decision, old["plan_id"], code=1).err
    crewline("repo", "as-is", new["plan_id"], user=user("developer"), code=1)

    decided = crewline("repo", "as-is", new["plan_id"], "--json").json
    assert (decided["ready"], decided["work_branch"]) == (True, "trunk")
    assert (decided["bootstrap"]["decision"], decided["bootstrap"]["plan"]) == (
        "as_is",
        new["plan"],
    )
    assert "has been decided" in crewline("repo", "approve", new["plan_id"], code=1).err
    crewline("repo", "resume")
    assert (team.branch().commit, team.events("bootstrap.step")) == (folder.head, [])


@pytest.mark.rule("RN-046")
def test_a_repositorys_provenance_is_for_good(crewline, team, folder, cluster):
    crewline("repo", "create")
    assert "already has another" in crewline("repo", "adopt", folder.path, code=1).err
    assert crewline("repo", "show", "--json").json["provenance"] == "created"
    with pytest.raises(psycopg.errors.RaiseException):
        cluster.sql("git", "UPDATE repositories SET provenance = 2")
