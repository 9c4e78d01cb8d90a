"""`crewline code`."""

import base64
import os

import pytest

from crewline.git.v1 import code_pb2 as pb
from crewline.git.v1.code_pb2_grpc import CodeServiceStub
from crewline_git.code import diff, files, search
from crewline_git.store.runner import Git
from forges.team import refused

pytestmark = pytest.mark.rule("RN-095")


@pytest.fixture
def adopt(crewline, project, folder):
    def commit_and_adopt(contents):
        folder.commit(contents)
        crewline("repo", "adopt", folder.path)

    return commit_and_adopt


@pytest.fixture
def code(owner):
    return owner.client(CodeServiceStub)


def many_files(folder, count):
    """Commits `count` files, 100 to a folder, without writing them out."""
    blob = folder.git("hash-object", "-w", "--stdin", input=b"hay\n")
    entries = "".join(f"100644 {blob}\tmany/{n // 100:03}/{n:05}\n" for n in range(count))
    folder.git("update-index", "--index-info", input=entries.encode())
    folder.git("commit", "--quiet", "-m", "Add many")


def test_tree_and_file_read_any_name_and_follow_no_link(adopt, crewline, folder, tmp_path):
    (tmp_path / "outside").write_text("Not in the repository")
    (folder.path / "link").symlink_to(tmp_path / "outside")
    folder.write({"run.sh": "#!/bin/sh\n"})
    (folder.path / "run.sh").chmod(0o755)
    adopt({"mes données/é *.txt": "un\r\ndeux", "mes données/é x.txt": "", "logo": b"\x89\0\xff"})
    assert crewline("code", "tree").out.split("\n")[:-1] == [
        *("README.md", "link@", "logo", "mes données/", "run.sh*")
    ]
    listed = crewline("code", "tree", "logo/../mes données/", "--json").json
    assert [(each["path"], each["size_bytes"]) for each in listed["entries"]] == [
        ("mes données/é *.txt", 8),
        ("mes données/é x.txt", 0),
    ]
    assert crewline("code", "file", "./mes données/é *.txt").out == "un\r\ndeux"
    assert crewline("code", "file", "link").out == str(tmp_path / "outside")
    logo = crewline("code", "file", "logo", "--json").json
    assert (logo["binary"], base64.b64decode(logo["content"])) == (True, b"\x89\0\xff")
    assert "is a folder" in crewline("code", "file", "mes données", code=1).err
    assert "not a folder" in crewline("code", "tree", "logo", code=1).err
    assert "no 'nothing'" in crewline("code", "search", "x", "nothing", code=1).err
    assert "no branch" in crewline("code", "tree", "--ref", "nothing", code=1).err


def test_every_read_refuses_a_path_or_ref_that_leaves_the_repository(adopt, code, project):
    adopt({})
    ours = {"project_id": project.id}
    reads = [
        lambda ref, path: code.GetTree(pb.GetTreeRequest(ref=ref, path=path, **ours)),
        lambda ref, path: code.GetFile(pb.GetFileRequest(ref=ref, path=path, **ours)),
        lambda ref, path: code.Search(pb.SearchRequest(ref=ref, path=path, query="x", **ours)),
        lambda ref, path: code.GetDiff(pb.GetDiffRequest(base=ref, path=path, **ours)),
        lambda ref, path: code.GetDiff(pb.GetDiffRequest(head=ref, path=path, **ours)),
    ]
    for read in reads:
        for path in ("..", "a/../../b", "/README.md", "a\0b"):
            with refused("INVALID_ARGUMENT", "not inside"):
                read("", path)
        for ref in ("trunk..trunk", "--all"):
            with refused("INVALID_ARGUMENT", "not the name"):
                read(ref, "README.md")


def test_search_finds_text_as_typed_unless_told_otherwise(adopt, crewline):
    adopt(
        {
            "a.py": "f(x)\r\nÉté 42\n--all\n",
            "src/b\n.py": "f(x) \x1b[2J" + "y" * 9000,
            "binary": b"\0f(x)",
            "huge": "f(x)\n" * (search.MAX_FILE_BYTES // 4),
        }
    )

    def found(*arguments):
        answer = crewline("code", "search", "--json", *arguments).json
        return [(match["path"], match["line"]) for match in answer["matches"]]

    assert found("f(x)") == [("a.py", 1), ("src/b\n.py", 1)]
    assert found("f(x)", "src") == [("src/b\n.py", 1)]
    assert found("été") == []
    assert found("été", "-i") == found("--regex", r"\d\d$") == [("a.py", 2)]
    assert found("--", "--all") == [("a.py", 3)]
    shown = crewline("code", "search", "f(x)")
    assert shown.out.startswith("a.py:1:f(x)\nsrc/b .py:1:f(x) \\x1b[2J")
    assert len(shown.out) < 500
    assert "Too large to search: 1" in shown.err
    assert "regular expression" in crewline("code", "search", "--regex", "f(", code=1).err


def test_a_cut_answer_says_so(adopt, crewline, folder):
    start = folder.commit({"large": "x" * (files.MAX_FILE_BYTES + 1)})
    many_files(folder, files.MAX_ENTRIES + 1)
    crewline("repo", "adopt", folder.path)
    assert "Truncated at 10,000 entries" in crewline("code", "tree", "-r").err
    assert crewline("code", "tree", "many").err == ""
    assert "Truncated" in crewline("code", "file", "large").err
    cut = crewline("code", "search", "hay", "--json").json
    assert (len(cut["matches"]), cut["truncated"]) == (search.MAX_MATCHES, True)
    assert cut["files_scanned"] == 2 + search.MAX_MATCHES + 1
    whole = crewline("code", "search", "needle", "--json").json
    assert (whole["truncated"], whole["files_scanned"]) == (False, 2 + files.MAX_ENTRIES + 1)
    changes = crewline("code", "diff", "trunk", "--base", start, "--json").json
    assert (len(changes["files"]), changes["truncated"]) == (diff.MAX_FILES, True)


@pytest.mark.parametrize(
    ("limit", "value", "scanned"),
    [
        ("MAX_FILES", 7, 7),
        ("MAX_FOLDERS", 2, 101),
        ("MAX_TOTAL_BYTES", 14, 3),
        ("MAX_SECONDS", 0, 0),
    ],
)
async def test_each_limit_stops_a_search(folder, monkeypatch, limit, value, scanned):
    many_files(folder, 300)
    monkeypatch.setattr(search, limit, value)
    git, request = Git(folder.path / ".git"), pb.SearchRequest(query="needle")
    found = await search.search(git, folder.head, "", request)
    assert (found.truncated, found.files_scanned) == (True, scanned)


def test_a_diff_shows_each_change_since_the_branches_parted(adopt, crewline, folder, team):
    adopt({"old": "same\n" * 20, "gone": "--x\n", "becomes-link": "a\nb\n", "edited": "1\n2\n"})
    folder.git("switch", "--quiet", "--create", "work")
    folder.write({"becomes-link": None})
    (folder.path / "becomes-link").symlink_to("old")
    folder.commit(
        {
            ".gitattributes": "* -diff\n",
            "old": None,
            "new": "same\n" * 20,
            "gone": None,
            "edited": "1\ndiff --git a b\n",
            "a lock": "line\n" * diff.MAX_PATCH_BYTES,
            "image": b"\0" + os.urandom(99),
        }
    )
    head = team.upload(folder)
    folder.git("switch", "--quiet", "trunk")
    folder.commit({"later": "Not part of the work\n"})
    crewline("repo", "import")

    found = crewline("code", "diff", head, "--json").json
    fields = ("path", "change", "additions", "deletions", "binary", "truncated")
    assert [tuple(file[field] for field in fields) for file in found["files"]] == [
        (".gitattributes", "added", 1, 0, False, False),
        ("a lock", "added", diff.MAX_PATCH_BYTES, 0, False, True),
        ("becomes-link", "modified", 1, 2, False, False),
        ("edited", "modified", 1, 1, False, False),
        ("gone", "deleted", 0, 1, False, False),
        ("image", "added", 0, 0, True, False),
        ("new", "renamed", 0, 0, False, False),
    ]
    assert found["truncated"]
    assert crewline("code", "diff", head, "edited").out.endswith(" 1\n-2\n+diff --git a b\n")


def test_reading_a_forges_repository_spends_nothing_there_and_asks_nobody(
    github, crewline, team, folder
):
    github.account.connect(crewline)
    crewline("repo", "adopt", github.account.publish(folder))
    github.requests.clear()
    for read in (["tree"], ["file", "README.md"], ["search", "Hello"], ["diff", "trunk"]):
        crewline("code", *read)
    assert [each for each, _ in github.requests if each.path.startswith(github.api)] == []
    query = "SELECT id FROM actions WHERE project_id = %s"
    assert team.cluster.sql("gates", query, [team.project.id]) == []


def test_a_name_in_latin_1_is_found_and_read_beside_one_that_looks_like_it(adopt, crewline):
    adopt(
        {os.fsdecode(b"caf\xe9"): "Latin-1", os.fsdecode(b"th\xe9"): "A byte", r"th\xe9": "As is"}
    )
    assert crewline("code", "search", "--names", "-i", "CAF").out == "caf\\xe9\n"
    assert crewline("code", "file", r"caf\xe9").out == "Latin-1"
    assert crewline("code", "file", r"th\xe9").out == "As is"
