"""`task --uncommitted`, and `pull` after it."""

import shutil
from contextlib import chdir

import pytest

from crewline_cli import uncommitted
from crewline_cli.local_git import Git
from crewline_standin import call
from forges.folders import Folder
from harness.deliveries import APPROVE, DONE, terminal, write

pytestmark = pytest.mark.rule("CL-113")

POEM = "".join(f"line {n}\n" for n in range(20))
MINE = POEM.replace("line 2\n", "half done\n")
THEIRS = POEM.replace("line 2\n", "done\n")
FINISH = [
    call("edit_file", path="poem.txt", old="half done", new="done"),
    call("write_file", path="new [1].txt", content="Finished.\n"),
]


def contents(folder):
    return {path: content for path, (content, _) in folder.snapshot().items()}


def status(folder):
    return folder.bytes("status", "--porcelain").decode().splitlines()


@pytest.fixture
def dirty(job, bound_model):
    folder = job.folder
    folder.commit({"poem.txt": POEM, "old.txt": "Old.\n", ".gitignore": ".env\n"})
    folder.write({"staged.txt": "Staged.\n"})
    folder.git("add", "staged.txt")
    folder.write({"poem.txt": MINE, "old.txt": None, "new [1].txt": "Begun.\n", ".env": "KEY=1\n"})
    bound_model.script(APPROVE, agent="qa-*")
    return folder


def test_the_work_starts_from_them_and_pull_keeps_what_was_done_since(job, dirty, bound_model):
    Folder.new(dirty.path / "nested", {})
    before = contents(dirty)
    bound_model.script([terminal("git status --short; ls -A"), *FINISH], DONE, agent="dev-*")

    assert job.task("--uncommitted", "--auto")["status"] == "awaiting_merge", job.said

    assert "new [1].txt, old.txt, poem.txt, staged.txt." in job.said and "won't see" not in job.said
    seen = bound_model.seen(agent="dev-*")[1].results[0]
    assert "D old.txt\n M poem.txt" in seen and ".env" not in seen and "nested" not in seen
    job.merge()
    assert contents(dirty) == before
    assert "Run `crewline pull` first" in job("task", "More", "--uncommitted", code=1).err
    shutil.rmtree(dirty.path / "nested")
    shutil.copytree(dirty.path, saved := dirty.path.with_name("saved"))

    def pulled(change):
        shutil.rmtree(dirty.path)
        shutil.copytree(saved, dirty.path)
        change()
        with chdir(dirty.path):
            return job.json("pull"), (dirty.path / "poem.txt").read_text()

    result, poem = pulled(lambda: None)
    assert (result["outcome"], poem, status(dirty)) == ("fast_forwarded", THEIRS, [])
    assert (dirty.path / "new [1].txt").read_text() == "Finished.\n"
    assert (dirty.path / ".env").exists() and dirty.head == result["commit"]

    result, poem = pulled(lambda: dirty.write({"poem.txt": MINE + "More.\n", "later.txt": "x"}))
    assert (poem, result["conflicts"]) == (THEIRS + "More.\n", [])
    assert status(dirty) == [" M poem.txt", "?? later.txt"]

    result, poem = pulled(lambda: dirty.write({"poem.txt": MINE.replace("half", "nearly")}))
    assert result["conflicts"] == ["poem.txt"] and "nearly done\n=======\ndone\n" in poem
    assert "nearly done\nline 3" in dirty.git("show", "refs/crewline/before-pull:poem.txt")

    result, poem = pulled(lambda: dirty.git("checkout", "poem.txt", "old.txt"))
    assert (poem, status(dirty)) == (THEIRS, [])

    def commit_as_themselves():
        dirty.git("config", "user.name", "A user")
        dirty.git("config", "user.email", "user@example.com")
        dirty.commit({"later.txt": "x"})

    result, _ = pulled(commit_as_themselves)
    dirty.git("merge", "--ff-only", result["branch"])
    assert (dirty.path / "poem.txt").read_text() == THEIRS and "later.txt" in dirty.git("ls-files")


def test_they_are_put_on_merged_work_that_is_not_pulled_and_a_cancel_leaves_none(
    job, dirty, bound_model
):
    edit = call("edit_file", path="poem.txt", old="line 15", new="fifteen")
    bound_model.script([edit, DONE], agent="dev-*")
    job.task()
    assert "`task --uncommitted` starts from them" in job.said
    job.merge()
    bound_model.script([*FINISH, DONE], agent="dev-*")

    assert job.task("--uncommitted")["status"] == "awaiting_merge", job.said

    pending = job.clone("--pending")
    assert (pending.path / "poem.txt").read_text() == THEIRS.replace("line 15", "fifteen")
    job("cancel", code=None)
    assert "staged.txt" not in job.clone().git("ls-files")


def test_a_snapshot_follows_the_checkouts_own_settings(tmp_path):
    main = Folder.new(tmp_path / "main", {"a/kept.txt": "One\n", "b/far.txt": "Far\n"})
    main.git("worktree", "add", "--quiet", tmp_path / "linked")
    linked = Folder(tmp_path / "linked")
    linked.git("sparse-checkout", "set", "a")
    linked.git("update-index", "--split-index")
    for setting in ("core.autocrlf", "core.safecrlf", "commit.gpgSign", "user.useConfigOnly"):
        linked.git("config", setting, "true")
    linked.write({"a/kept.txt": "One\r\nTwo\r\n", "a/naïve name": "New\n"})
    before = contents(main)

    with uncommitted.apart(Git(linked.path)) as git:
        commit = uncommitted.snapshot(git)
        assert uncommitted.differing(git, "HEAD", commit) == ["a/kept.txt", "a/naïve name"]
        assert git("show", f"{commit}:a/kept.txt") == "One\nTwo"
    assert contents(main) == before


def test_pull_still_knows_them_after_a_commit_of_other_files_was_copied_in(job, dirty, bound_model):
    bound_model.script(FINISH, DONE, agent="dev-*")
    job.task("--uncommitted", "--auto")
    job.approve("git_merge")
    dirty.write({"other.txt": "Other.\n"})
    dirty.git("add", "other.txt")
    dirty.git("commit", "--quiet", "-m", "Add another", "other.txt")
    job("repo", "import")

    assert job.json("pull")["outcome"] == "fast_forwarded"
    assert ((dirty.path / "poem.txt").read_text(), status(dirty)) == (THEIRS, [])


def test_pull_keeps_what_was_handed_over_and_left_out_of_the_merge(tmp_path):
    folder = Folder.new(tmp_path / "mine", {"poem.txt": POEM, "debug.ini": "off\n"})
    start, git = folder.head, Git(folder.path)
    merged = folder.commit({"poem.txt": THEIRS})
    folder.git("reset", "--quiet", "--hard", start)
    folder.write({"poem.txt": MINE, "debug.ini": "on\n", "notes.txt": "Mine.\n"})

    assert uncommitted.fast_forward(git, merged, [uncommitted.snapshot(git)]) == []

    assert (folder.head, status(folder)) == (merged, [" M debug.ini", "?? notes.txt"])


@pytest.mark.parametrize(
    ("mine", "theirs", "kept"),
    [
        ({9: "debug\r\n", 12: "", 15: "line 15\nmore\n", 19: "end"}, {}, True),
        ({3: "debug\n"}, {2: "half done\n", 6: "six\n"}, True),
        ({9: "line 9\nbegun\n"}, {9: "line 9\nfinished\n"}, False),
        ({9: "line 9\nmoved\n"}, {15: "line 15\nmoved\n"}, False),
    ],
    ids=["undone", "undone beside a kept line", "rewritten", "moved"],
)
def test_pull_keeps_the_hunks_that_the_merge_shows_nothing_of(tmp_path, mine, theirs, kept):
    def poem(edits):
        return "".join(edits.get(n, f"line {n}\n") for n in range(20))

    folder = Folder.new(tmp_path / "mine", {"a/poem [1]": POEM})
    start, git, file = folder.head, Git(folder.path), folder.path / "a/poem [1]"
    theirs = {2: "done\n"} | theirs
    merged = folder.commit({"a/poem [1]": poem(theirs)})
    folder.git("reset", "--quiet", "--hard", start)
    file.write_bytes(poem({2: "half done\n"} | mine).encode())
    file.chmod(0o755)

    assert uncommitted.fast_forward(git, merged, [uncommitted.snapshot(git)]) == []

    assert file.read_bytes().decode() == poem(theirs | mine if kept else theirs)
    assert file.stat().st_mode & 0o100


def test_pull_marks_an_undone_line_that_touches_the_agents(tmp_path):
    folder = Folder.new(tmp_path / "mine", {"poem.txt": POEM})
    start, git = folder.head, Git(folder.path)
    merged = folder.commit({"poem.txt": THEIRS})
    folder.git("reset", "--quiet", "--hard", start)
    folder.write({"poem.txt": POEM.replace("line 2\n", "debug\nline 2\n")})

    assert uncommitted.fast_forward(git, merged, [uncommitted.snapshot(git)]) == ["poem.txt"]

    assert "debug\nline 2\n=======\ndone\n" in (folder.path / "poem.txt").read_text()


def test_an_unpulled_merge_holds_up_only_its_own_branch(job, dirty, bound_model):
    bound_model.script(FINISH, DONE, agent="dev-*", task="T-1")
    job.task("--uncommitted", "--auto")
    job.approve("git_merge")
    dirty.git("switch", "--quiet", "--create", "other")
    bound_model.script([write("other.txt"), DONE], agent="dev-*", task="T-2")
    bound_model.script([write("third.txt"), DONE], agent="dev-*", task="T-3")
    job.task()
    job.approve("git_merge")

    assert job.task("--uncommitted")["status"] == "awaiting_merge", job.said


def test_a_cancel_sends_none_of_them_to_a_forge(job, bound_model, github):
    github.account.connect(job.crewline)
    job("repo", "adopt", url := github.account.publish(job.folder))
    before, job.folder = github.account.branches(url), job.clone()
    job.folder.write({"salaries.csv": "Ada,100\n"})
    bound_model.script([terminal("touch unasked")], agent="dev-*")
    job.task("--uncommitted")
    job.item("terminal")

    job("cancel", code=None)

    assert (job.status(), github.account.branches(url)) == ("cancelled", before)
