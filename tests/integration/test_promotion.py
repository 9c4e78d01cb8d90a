"""Work goes from dev to qa to main with its commits as they are, tested and approved."""

import pytest

from forges.folders import Folder
from harness import eventually
from harness.deliveries import FILES

pytestmark = pytest.mark.rule("CL-184")


def promote(job, branch, code=3):
    return job.json("repo", "promote", branch, code=code)


def tips(job):
    return {each["name"]: each["commit"] for each in job.json("repo", "branches")["branches"]}


@pytest.fixture
def land(job, team, tmp_path):
    """Merges files into a branch, as a delivery would."""
    scratch = Folder.new(tmp_path / "scratch", {})
    return lambda files, branch="dev": team.land(scratch, files, branch)


@pytest.mark.rule("CL-185")
def test_a_local_project_is_promoted_again_and_again(job, land, user):
    job("repo", "create")
    assert promote(job, "qa", code=0)["status"] == "unchanged"
    first = land(FILES)
    assert "`crewline prepare`" in job("repo", "promote", "qa", code=1).err
    job("project", "set", "--test-command", "sh test.sh")
    assert "promoted to qa first" in promote(job, "main", code=0)["reason"]
    assert "qa or main" in job("repo", "promote", "dev", code=1).err
    assert "maintainer" in job("repo", "promote", "qa", user=user("developer"), code=1).err

    waiting = promote(job, "qa")
    assert "From dev: “Change files”" in job.said
    assert "1 passed" in job.said
    assert "Warning" not in job.said and "$" not in job.said + job("watch", code=3).out
    second = land({"notes.txt": "One.\n"})
    assert promote(job, "qa")["inbox"] == waiting["inbox"]
    assert "lacks the newest work on dev" in job.said
    assert tips(job)["qa"] != first
    assert "crewline repo promote main" in job.approve("git_merge").out
    assert tips(job)["qa"] == first

    promote(job, "main")
    job.deny("git_merge", "Not on a Friday.")
    assert "Not on a Friday." in job.json("watch", code=1)["reason"]
    hotfix = land({"hotfix.txt": "Mended.\n"}, "main")
    promote(job, "main")
    assert "main has changes that qa lacks, in hotfix.txt" in " ".join(job.said.split())
    assert "crewline clone DIR --branch main" in job.approve("git_merge").out
    released = job.clone("--branch", "main")
    assert released.git("log", "-1", "--format=%P").split() == [hotfix, first]
    assert promote(job, "main", code=0)["status"] == "unchanged"
    assert (tips(job)["dev"], job.json("usage")) == (second, [])


@pytest.mark.rule("CL-185")
def test_what_fails_or_conflicts_is_not_promoted_until_dev_is_mended(job, land):
    job("repo", "create")
    job("project", "set", "--test-command", "sh test.sh")
    land(FILES | {"checks/test_price": "grep -q 2 price\n", "price": "1\n"})
    before = tips(job)["qa"]
    promote(job, "qa")
    job.deny("tests")
    failed = job.json("watch", code=1)
    assert "The tests fail once it is merged with qa. Mend that on dev" in failed["reason"]
    assert "test_price" in job.said
    assert tips(job)["qa"] == before

    land({"price": "2\n"})
    land({"price": "20\n"}, "qa")
    assert "Merge qa into dev" in promote(job, "qa", code=1)["reason"]
    assert "- price" in job.said
    assert [each["state"] for each in job.json("repo", "prs")].count("open") == 0

    work, hot = job.clone(), job.clone("--branch", "qa")
    work.git("pull", "--no-rebase", "--no-edit", "-X", "theirs", hot.path, "qa")
    job("repo", "import", cwd=work.path)
    promote(job, "qa")
    job.approve("git_merge")
    assert tips(job)["qa"] == tips(job)["dev"] == work.head


@pytest.mark.rule("CL-185")
def test_a_maintainer_can_promote_a_failure_that_dev_has_long_had(job, land, user):
    job("repo", "create")
    job("project", "set", "--test-command", "sh test.sh")
    work = land(FILES | {"checks/test_price": "false\n"})
    promote(job, "qa")

    failures = job.item("tests")["id"]
    assert "maintainer" in job("approve", failures, user=user("developer"), code=1).err
    job("approve", failures)

    assert job.json("watch", code=3)["status"] == "awaiting_merge"
    assert f"{job.owner.name} overruled this" in job.said
    job.approve("git_merge")
    assert tips(job)["qa"] == work


def test_a_repository_that_was_adopted_as_is_has_nothing_to_promote_through(job):
    job("repo", "adopt", job.folder.path)
    refusal = job("repo", "promote", "main", code=1).err
    assert "work merges straight into main" in refusal
    assert "`crewline repo plan`" in refusal


def allow_merge_commits(forge, url, allowed):
    if forge.account.provider == "gitea":
        settings = {"has_pull_requests": True, "allow_merge_commits": allowed}
        settings |= {"allow_fast_forward_only_merge": False, "default_merge_style": "squash"}
        forge.account.call("PATCH", forge.account.path(url), settings)
    else:
        forge.repo(url).squash_only = not allowed


@pytest.mark.rule("CL-143")
@pytest.mark.parametrize("name", ["gitea", "github", "gitlab"])
def test_a_forge_gets_a_merge_commit_or_nothing(name, request, crewline, job, land):
    (forge := request.getfixturevalue(name)).account.connect(crewline)
    job("repo", "create", url := forge.account.unused_url())
    job("project", "set", "--test-command", "sh test.sh")
    work = land(FILES)
    allow_merge_commits(forge, url, False)
    before = forge.account.branches(url)

    promote(job, "qa")
    job.approve("git_merge")
    assert "mustn't be squashed" in job.item("forge")["summary"]
    assert forge.account.branches(url)["qa"] == before["qa"]
    allow_merge_commits(forge, url, True)
    job("resume")
    eventually(lambda: job.status() == "merged")

    assert work in job.clone("--branch", "qa").git("rev-list", "HEAD")
    assert forge.account.branches(url)["dev"] == work
    assert promote(job, "qa", code=0)["status"] == "unchanged"


@pytest.mark.rule("CL-143")
def test_a_branch_that_must_be_up_to_date_is_never_the_source(github, crewline, job, land):
    github.account.connect(crewline)
    job("repo", "create", url := github.account.unused_url())
    job("project", "set", "--test-command", "sh test.sh")
    work, hotfix = land(FILES, "qa"), land({"hotfix.txt": "Mended.\n"}, "main")
    github.repo(url).up_to_date = True

    promote(job, "main")
    job.approve("git_merge")

    assert {work, hotfix} <= set(github.repo(url).folder.git("rev-list", "main").split())
    assert github.repo(url).tip("qa") == work
