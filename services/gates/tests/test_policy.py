"""`crewline policy`."""

import json

import pytest

pytestmark = pytest.mark.rule("CL-21")

EMPTY = {"allow": [], "ask": [], "deny": []}


@pytest.fixture
def check(crewline):
    return lambda *words: crewline("policy", "check", *words, "--json").json["decision"]


@pytest.mark.rule("RN-068", "CL-23")
def test_a_command_can_be_checked_before_there_is_a_project(crewline, check, tmp_path):
    assert check("cd src && python -m pytest -q 2>&1 | tail -20") == "auto_approve"
    assert check("rm -rf /") == "deny"
    asked = crewline("policy", "check", "git status && touch x").out
    assert asked == "require_approval: No permission allows `touch x`.\n"
    assert not (tmp_path / "x").exists()
    assert check("touch x", "--auto") == "auto_approve"
    assert check("f() { ls /usr/include; }; f", "--auto") == "auto_approve"
    assert check("f() { git push; }; f", "--auto") == "require_approval"
    assert check("npm test", "--network") == "require_approval"
    huge = crewline("policy", "check", "-", "--json", input="ls " + "a" * 1_000_000).json
    assert (huge["decision"], huge["ceiling"]) == ("require_approval", True)


def test_an_entry_moves_between_lists_under_any_spelling(crewline, project, check):
    for verb, entry, expected in [
        ("allow", "Terminal(npm run gen)", "auto_approve"),
        ("deny", " terminal( npm  run 'gen' ) ", "deny"),
        ("remove", 'Terminal("npm" run gen)', "require_approval"),
    ]:
        crewline("policy", verb, entry)
        assert check("npm run gen --all") == expected
    assert crewline("policy", "export").json == EMPTY
    assert "has no `Terminal(ls)`" in crewline("policy", "remove", "Terminal(ls)", code=1).err
    crewline("policy", "ask", "Terminal(ls)")
    assert check("ls", "--auto") == "require_approval"


@pytest.mark.rule("CL-22", "RN-086")
def test_a_ceiling_cannot_be_allowed_but_can_be_denied(crewline, project, check):
    for entry in (
        "Terminal(git push)",
        "Terminal(sudo)",
        "GitMerge",
        "Parallelize",
        "WriteFile(../*)",
    ):
        assert "can't be allowed" in crewline("policy", "allow", entry, code=1).err
    assert "always" in crewline("policy", "autonomy", "dev-api", "git_merge", "allow", code=1).err
    crewline("policy", "allow", "Terminal(git)")
    assert (check("git stash"), check("git push")) == ("auto_approve", "require_approval")
    crewline("policy", "deny", "Terminal(git push)")
    assert check("git push") == "deny"


def test_autonomy_is_one_agents(crewline, project, check):
    assert "dev-api" in crewline("policy", "autonomy", "dev-api", "terminal", "allow").out
    assert check("touch x", "--agent", "dev-api") == "auto_approve"
    assert check("touch x", "--agent", "dev-web") == "require_approval"
    crewline("policy", "autonomy", "dev-api", "terminal", "default")
    assert check("touch x", "--agent", "dev-api") == "require_approval"
    assert "git_push" in crewline("policy", "autonomy", "dev-api", "push", "ask", code=1).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_permissions_survive_import_and_export(crewline, project, tmp_path, encoding):
    lists = {"allow": ["WriteFile(文档/*)"], "ask": ["GitPush"], "deny": ["Terminal(curl)"]}
    text = json.dumps(lists, indent=2, ensure_ascii=False)
    (tmp_path / "in.json").write_text(text, encoding=encoding, newline="\r\n")
    crewline("policy", "import", "in.json")
    crewline("policy", "export", "permissions.json")
    assert json.loads((tmp_path / "permissions.json").read_text()) == lists


def test_a_wrong_file_changes_nothing_and_says_why(crewline, project):
    crewline("policy", "deny", "Terminal(curl)")
    for content, cause in {
        "": "isn't JSON",
        '{"allow": ["Terminal(ls)",]}': "line 1",
        "[" * 100_000: "isn't JSON",
        "{}": "must be an object",
        '{"allowed": []}': '"allowed"',
        '{"deny": "Terminal(ls)"}': "must be a list",
        '{"deny": ["Terminal(a)"], "deny": []}': "twice",
        '{"ask": ["Bash(ls)"]}': "the kinds are Terminal",
        '{"deny": ["Terminal(npm run *)"]}': "would never match",
        '{"deny": ["Terminal(ls && rm)"]}': "would never match",
        '{"deny": ["Terminal(echo \'a)"]}': "left open",
        '{"allow": ["Terminal(ls)", "Terminal(npm publish)"]}': "can't be allowed",
        json.dumps({"allow": [f"Terminal(a{n})" for n in range(2001)]}): "2,000",
    }.items():
        assert cause in crewline("policy", "import", "-", input=content, code=1).err
    assert crewline("policy", "export").json == EMPTY | {"deny": ["Terminal(curl)"]}


@pytest.mark.parametrize("entry", ["WriteFile(secrets/)", "WriteFile(secrets)"])
def test_denying_a_folder_denies_all_that_is_in_it(crewline, project, check, entry):
    crewline("policy", "deny", entry)
    for path in ("secrets/key", "./secrets/deep/key", "docs/../secrets/key"):
        assert check(f"echo x > {path}", "--auto") == "deny"
    assert check("echo x > secrets.md", "--auto") == "auto_approve"


def test_only_a_slash_allows_a_whole_folder(crewline, project, check):
    crewline("policy", "allow", "WriteFile(docs)")
    assert check("echo x > docs/a.md") == "require_approval"
    crewline("policy", "allow", "WriteFile(docs/)")
    assert check("echo x > docs/a.md") == "auto_approve"
