"""The manual and the product's own messages name only what exists, and the walkthrough runs."""

import re
import shlex
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import typer

from crewline_cli.main import app
from crewline_cli.stack.services import EVERYTHING
from crewline_common.settings import Settings
from forges.folders import Folder
from harness.deliveries import APPROVE, DONE, FILES, TEST_PLAN, write
from harness.planning import script_planning

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
SOURCES = [path for path in ROOT.glob("*/*/crewline_*/**/*") if path.suffix in (".py", ".html")]
QUOTED = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"")


def shell_blocks(page):
    return re.findall(r"^```(?:sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def mentions():
    """Each `crewline …` in backticks or in a shell block, up to where another program starts."""
    for path in PAGES + SOURCES:
        for words in re.findall(r"`crewline ([^`\n]+)`", path.read_text()):
            yield path, words
    for page in PAGES:
        script = QUOTED.sub("TEXT", "".join(shell_blocks(page)))
        for words in re.findall(r"(?:^|\$[ (])crewline ([^\n|#)]+)", script, re.MULTILINE):
            yield page, words


def unknown_words(root, mention):
    words = QUOTED.sub("TEXT", mention).split()
    command, context = root, typer.Context(root)
    while words and hasattr(command, "get_command") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if not (command := command.get_command(context, words[0])):
            return words[:1]
        words.pop(0)
    if words and hasattr(command, "get_command") and not words[0].startswith("-"):
        return []  # A placeholder stands for the command.
    known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return [
        word
        for word in words
        if re.fullmatch(r"--?[a-z-]+", word) and word not in {*known, "--help"}
    ]


def test_every_command_and_option_that_is_mentioned_exists():
    root = typer.main.get_command(app)
    assert unknown_words(root, "budget sett 5") == ["sett"]
    assert unknown_words(root, "task TEXT --bugdet 5") == ["--bugdet"]
    found = set(mentions())
    assert len(found) > 100
    assert not [f"{path.name}: {words}" for path, words in found if unknown_words(root, words)]


def test_every_setting_is_in_the_manual():
    def below(kind):
        return [kind, *(each for child in kind.__subclasses__() for each in below(child))]

    for service in EVERYTHING.values():
        import_module(f"{service.package}.app")
    kinds = [kind for kind in below(Settings) if kind.__module__.startswith("crewline_")]
    variables = {f"CREWLINE_{name.upper()}" for kind in kinds for name in kind.model_fields}
    assert {"CREWLINE_MASTER_KEY", "CREWLINE_COOKIE_SECRET"} <= variables
    assert variables <= set(
        re.findall(r"CREWLINE_\w+", (ROOT / "docs/configuration.md").read_text())
    )


def test_every_link_leads_to_a_page_and_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


@pytest.mark.parametrize("page", ["budgets", "models", "providers"])
def test_the_commands_on_a_page_run_as_written(page, crewline, project, model):
    """But for those that would reach a provider or download a model. The server is the stand-in."""
    script = "".join(shell_blocks(ROOT / "docs" / f"{page}.md"))
    script = re.sub(r"http://localhost\S+", model.url, script)
    lines = re.findall(r"^crewline (?!model sync|.*fastembed)([^<>\n]*)", script, re.MULTILINE)
    assert len(lines) >= 3
    for line in lines:
        crewline(*shlex.split(line, comments=True), input="a-key")


def test_the_walkthrough_runs_as_written(crewline, bound_model, tmp_path):
    bound_model.script(write(), DONE, write(content="Revised.\n"), DONE, agent="dev-main")
    script_planning(bound_model)
    bound_model.script([write("test.sh", "true\n"), DONE], agent="dev-core")
    bound_model.script(TEST_PLAN, agent="qa-strategy")
    bound_model.script(APPROVE, agent="qa-*")
    checkout = Folder.new(tmp_path / "app", FILES | {"Makefile": "test:\n\tsh test.sh\n"}).path
    run = partial(crewline, cwd=checkout, code=None)
    script = "".join(shell_blocks(ROOT / "docs" / "getting-started.md"))

    for line in script[
        script.index("crewline task") : script.index("crewline console")
    ].splitlines():
        words = shlex.split(line, comments=True)[1:]
        if "ID" in words:
            words[words.index("ID")] = run("inbox", "--json").json[0]["id"]
        ran = run(*words)
        assert ran.code in (0, 3), ran.err
        if words[0] == "task":  # With a terminal it would have asked about the test command.
            run("approve", run("inbox", "--json").json[0]["id"])
            assert run("watch", "--json").json["status"] == "awaiting_merge"
        if words[0] == "run":
            for decision in ("ready", "execution_plan", "git_merge"):
                run("watch", "-p", "photos")
                (item,) = run("inbox", "--json").json
                assert item["type"] == decision
                run("approve", item["id"], "-p", "photos")

    assert (tmp_path / "photos" / "test.sh").exists()
    assert not (tmp_path / "photos" / "Makefile").exists()
    assert (checkout / "greeting.txt").read_text() == "Revised.\n"


def test_the_transcript_of_policy_check_is_what_it_prints(crewline, project):
    (transcript,) = (b for b in shell_blocks(ROOT / "docs/permissions.md") if "policy check" in b)
    for line, shown in re.findall(r"^\$ crewline (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE):
        assert crewline(*shlex.split(line)).out.startswith(shown)
