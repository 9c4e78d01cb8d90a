"""What lands looks like the user's own work, on the branch and the forge that they name."""

import os

import pytest

from crewline_standin import call
from harness.deliveries import APPROVE, terminal, write

pytestmark = pytest.mark.rule("CL-152")

BODY = (
    "The reader was never greeted, and this line is a little wider than seventy-two,\n"
    "as its writer meant it to be."
)
TRAILER = "Co-authored-by: Crewline dev-main <dev-main@crewline.invalid>"


@pytest.fixture
def job(job, cluster, bound_model, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    cluster.start()
    done = call("report_done", summary=f"Greet the reader.\n\n{BODY}")
    bound_model.script(write(), done, agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*", repeat=True)
    return job


def test_a_commit_has_the_users_name_and_the_repositorys_wording(job, model):
    folder = job.folder
    folder.git("config", "user.name", "Zoë Quist")
    folder.git("config", "user.email", "zoe@example.com")
    for n, subject in enumerate(("fix(cli): quote paths", "docs: mend a link", "feat: add notes")):
        folder.commit({f"{n}.txt": "Text\n"}, subject)
    job.task("--auto")
    mine = folder.commit({"mine.txt": "Mine\n"}, "chore: tidy")

    job.approve("git_merge")
    job("pull")

    assert "fix(cli): quote paths" in model.seen(agent="dev-*")[0].opening
    assert folder.git("log", "-1", "--format=%P%n%an <%ae>%n%ce%n%B").splitlines() == [
        *(mine, "Zoë Quist <zoe@example.com>", "zoe@example.com"),
        *("feat: greet the reader", "", *BODY.splitlines(), "", TRAILER),
    ]
    assert job.crewline("user", "author").out == "Zoë Quist <zoe@example.com>\n"


def test_base_names_the_branch_and_the_account_names_the_author(job):
    folder = job.folder
    job.crewline("user", "author", "Ada", code=2)
    job.crewline("user", "author", " Ada Byron <ada@example.com>")
    job("project", "set", "--history", "merges")
    folder.git("branch", "release/1")
    main = folder.commit({"new.txt": "Not released\n"})
    assert (
        "no branch 'next'" in job("task", "x", "--repo", folder.path, "--base", "next", code=1).err
    )

    assert job.task("--auto", "--base", "release/1")["target_branch"] == "release/1"
    folder.git("switch", "--quiet", "release/1")
    folder.commit({"fix.txt": "A fix\n"})
    folder.git("switch", "--quiet", "main")
    assert "git switch release/1 && crewline pull" in job.approve("git_merge").out

    folder.git("switch", "--quiet", "release/1")
    job("pull")
    assert {"greeting.txt", "fix.txt", "new.txt"} - set(folder.git("ls-files").split()) == {
        "new.txt"
    }
    assert folder.git("log", "--merges", "--format=%an <%ae>") == "Ada Byron <ada@example.com>"
    assert folder.git("rev-parse", "main") == main


@pytest.mark.rule("CL-153")
@pytest.mark.parametrize("forge", ["github", "gitlab", "gitea"])
def test_a_pull_request_opens_on_the_origin_and_the_project_stays_local(job, forge, request):
    folder, account = job.folder, request.getfixturevalue(forge).account
    asking = ("task", "Greet", "--repo", folder.path, "--pull-request")
    assert "no remote called origin" in job(*asking, code=1).err
    url = account.publish(folder)
    assert "forge connect" in job(*asking, code=1).err
    account.connect(job.crewline)
    pushed, unpushed = folder.head, folder.commit({"private.txt": "Not for the forge\n"})

    assert job.task("--auto", "--pull-request")["project"] == job.project.name

    page = "-/merge_requests" if forge == "gitlab" else "pull"
    assert f"#1 opened: Greet the reader. {url}/{page}" in job.said
    assert "not from this checkout" in job.said
    assert (account.pull(url, 1)[2], account.branches(url)["main"]) == ("open", pushed)
    approved = job.approve("git_merge")
    assert (approved.code, account.pull(url, 1)[2]) == (0, "merged")
    assert "git pull origin main" in approved.out
    folder.git("fetch", "--quiet", "origin")
    assert folder.git("diff", "--name-only", pushed, "origin/main") == "greeting.txt"

    local = job.task("--auto")
    assert (local["status"], job.delivery().base_commit) == ("awaiting_merge", unpushed)
    assert len(account.branches(url)) == 2


@pytest.mark.rule("CL-153")
def test_work_on_one_origin_is_never_turned_to_another(job, github, model):
    github.account.connect(job.crewline)
    private = github.account.publish(job.folder)
    model.script([terminal("touch unasked")], agent="dev-*")
    job.task("--pull-request")
    job.item("terminal")
    job.folder.git("remote", "remove", "origin")
    github.account.publish(job.folder)

    said = job("task", "More", "--repo", job.folder.path, "--pull-request", code=1).err

    assert f"under way on {private}" in said
