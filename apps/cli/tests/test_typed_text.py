import pytest

from crewline_cli.delivery.typed import MOST_CHARACTERS, read_argument
from crewline_common.names import name_from_idea, unused
from harness.cli import run_in_process

IDEA = "Un raccourcisseur de liens\n\n短链接 that never expire."


@pytest.mark.parametrize(
    "saved",
    [
        IDEA.encode(),
        f"\n{IDEA}\n".encode("utf-8-sig"),
        IDEA.replace("\n", "\r\n").encode("utf-8-sig"),
        IDEA.replace("\n", "\r").encode(),
        IDEA.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["clean", "mark", "mark and CRLF", "CR", "PowerShell"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "my idea.md").write_bytes(saved)
    assert read_argument(f"@{path}", "idea") == IDEA


def test_a_sentence_that_starts_with_an_at_sign_is_no_file():
    sentence = "@property is slow. " * 40 + "Cache it."
    assert read_argument(sentence, "task") == sentence


@pytest.mark.parametrize(
    ("arguments", "content", "code", "said"),
    [
        (["run", "  "], b"", 2, "The idea is empty."),
        (["run", "@idea.md"], b"\xef\xbb\xbf\r\n", 2, "The idea is empty."),
        (["run", "@idea.md"], "café".encode("latin-1"), 2, "idea.md isn't UTF-8 text."),
        (["run", "@idea.md"], b"x" * (MOST_CHARACTERS + 1), 2, "longer than 200,000"),
        (["run", "@/dev/zero"], b"", 2, "longer than 200,000"),
        (["run", "@missing.md"], b"", 1, "missing.md: No such file"),
        (["run", "@~idea.md"], b"", 1, "~idea.md: No such file"),
        (["run", "An idea", "--budget", "1,000"], b"", 2, "could be 1000 or 1.000"),
        (["task", "A change", "--budget", "0"], b"", 2, "more than 0"),
        (["task", "A change", "--repo", "."], b"", 1, "is not a git repository"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_before_the_stack_starts(
    tmp_path, arguments, content, code, said
):
    (tmp_path / "idea.md").write_bytes(content)
    refused = run_in_process(*arguments, cwd=tmp_path, code=code)
    assert said in refused.err and len(refused.err.splitlines()) == 1


@pytest.mark.parametrize(
    ("idea", "name"),
    [
        ("A link shortener that I can run on my own server", "link-shortener"),
        ("# I want to build a to-do list\nWith tags.", "to-do-list"),
        ("Un raccourcisseur de liens", "un-raccourcisseur-de"),
        ("短链接服务", "短链接服务"),
        ("???", "project"),
    ],
)
def test_a_project_is_named_after_its_idea(idea, name):
    assert name_from_idea(idea) == name
    assert unused(name, [name.upper(), f"{name}-2"]) == f"{name}-3"
