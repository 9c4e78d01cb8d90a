"""What every command has in common: amounts, output, errors and choosing a project."""

import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewline.gates.v1.members_pb2 import Member
from crewline.gates.v1.projects_pb2 import Project, ProjectSettings
from crewline_cli import output
from crewline_cli.errors import UsageError
from crewline_cli.install import Login
from crewline_cli.main import COMMANDS
from crewline_cli.money import parse_usd
from crewline_cli.reports import period_of
from crewline_common.money import dollars
from harness import run_in_process
from harness.cli import EXECUTABLE


@pytest.mark.parametrize(
    ("typed", "micros"),
    [
        ("5", 5_000_000),
        ("0.50", 500_000),
        (".5", 500_000),
        ("5.", 5_000_000),
        ("0", 0),
        (" $5\n", 5_000_000),
        ("US$ 5", 5_000_000),
        ("5 usd", 5_000_000),
        ("＄５", 5_000_000),
        ("2,50", 2_500_000),
        ("0,125", 125_000),
        ("1,000.50", 1_000_500_000),
        ("1,000,000", 1_000_000_000_000),
        ("1.125", 1_125_000),
        ("0.000001", 1),
    ],
)
def test_money_is_read_as_people_type_it(typed, micros):
    assert parse_usd(typed) == micros


@pytest.mark.parametrize(
    ("micros", "shown"), [(1_005_000, "$1.01"), (2_675_000, "$2.68"), (12_250, "$0.0123")]
)
def test_a_half_rounds_up(micros, shown):
    assert dollars(micros) == shown


def test_seven_days_are_today_and_the_six_before():
    first = date.fromisoformat(period_of("7d", "").first_day)
    assert (datetime.now(UTC).date() - first).days == 6


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("1,000", "could be 1000 or 1.000"),
        ("", "shell swallows"),
        ("0.0000001", "finer than a millionth"),
        ("9" * 5000, "at most"),
        *[
            (typed, "isn't an amount")
            for typed in [
                "-1",
                "nan",
                "1e3",
                "5k",
                "€5",
                "$",
                ".",
                "1.000,50",
                "1,00,0",
                "1_0",
                "5²",
            ]
        ],
    ],
)
def test_an_amount_that_is_unclear_is_refused(typed, advice):
    with pytest.raises(UsageError, match=advice):
        parse_usd(typed)


@pytest.mark.rule("CL-52")
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters()))
def test_no_control_character_reaches_a_terminal(text):
    shown = output.safe(text)
    assert not {c for c in shown if ord(c) < 0x20 or 0x7F <= ord(c) < 0xA0} - set("\n\t")


@pytest.mark.rule("CL-52")
def test_hostile_text_is_written_out_and_other_text_is_left_alone():
    assert output.safe("ok\rrm \x1b[2K\u202eevil") == r"ok\rrm \x1b[2K\u202eevil"
    assert output.safe("短链 [bold] 👩‍💻\r\n") == "短链 [bold] 👩‍💻\n"


def test_a_table_lines_up_wide_text_and_numbers_and_keeps_a_row_on_one_line(capsys):
    output.table(["name", "cost"], [["短链", "$10.00"], ["a\nb", "$2.50"]])
    assert capsys.readouterr().out == "NAME    COST\n短链  $10.00\na b    $2.50\n"


def test_json_has_numbers_as_numbers_and_enums_as_words(capsys):
    project = Project(settings=ProjectSettings(task_cap_micros=2**40))
    output.emit([project, Member(role="ROLE_OWNER", project_roles={"p": "ROLE_VIEWER"})])
    project, member = json.loads(capsys.readouterr().out)
    assert project["settings"]["task_cap_micros"] == 2**40
    assert (project["name"], project["create_time"], project["role"]) == ("", None, None)
    assert (member["role"], member["project_roles"]) == ("owner", {"p": "viewer"})


def test_help_leads_with_the_main_job_and_imports_no_command():
    script = "from crewline_cli.main import main\nimport sys, atexit\n"
    script += "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\nmain(['--help'])"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    listed = [line.split()[0] for line in ran.stdout.split("Commands:")[1].splitlines()[1:4]]
    assert listed == ["demo", "run", "task"]
    assert not {"grpc", "rich", "crewline_cli.commands"} & set(ran.stderr.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert f"Usage: crewline {name}" in run_in_process(name, "--help").out


def test_help_names_every_command_on_one_screen():
    shown = run_in_process("--help", env={"COLUMNS": "80"}).out
    assert set(COMMANDS) <= set(shown.replace(",", "").split())
    assert len(shown.splitlines()) <= 45


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'status'" in run_in_process("stauts", code=2).err


def test_the_project_may_be_left_out_only_while_it_is_clear(crewline, new_project):
    assert "There is no project yet" in crewline("area", "list", code=1).err
    new_project("shop")
    crewline("area", "list")
    new_project("blog")
    assert "Say which project with -p" in crewline("area", "list", code=2).err
    crewline("area", "list", "-p", "Shop")
    crewline("area", "list", env={"CREWLINE_PROJECT": "blog"})
    assert "Did you mean 'shop'?" in crewline("area", "list", "-p", "shpo", code=1).err


def test_a_project_in_another_workspace_is_found_and_said_to_be_there(crewline, new_project):
    new_project("shop")
    crewline("workspace", "create", "empty")
    crewline("workspace", "use", "empty")
    assert "Project shop, in the workspace" in crewline("area", "list").err
    crewline("area", "list", "-p", "shop", env={"CREWLINE_WORKSPACE": "empty"}, code=1)


def test_the_console_command_gives_a_link_for_a_good_token_alone(crewline, cluster):
    cluster.start("console", callees=False)
    link = crewline("console", "--json").json["url"]
    assert link.startswith(f"{cluster.http_url('console')}/signin?ticket=")
    crewline("console", env={"CREWLINE_TOKEN": "wrong"}, code=1)


def test_a_refusal_is_one_line_and_leaves_stdout_empty(crewline):
    ran = crewline("project", "list", "--json", env={"CREWLINE_TOKEN": "wrong"}, code=1)
    assert (ran.out, ran.err.count("\n")) == ("", 1)


def test_a_saved_token_is_not_sent_to_another_address(crewline, cluster, owner):
    Login(cluster.address("git"), owner.token).save()
    ran = run_in_process(
        "project", "list", env={"CREWLINE_ADDRESS": cluster.address("gates")}, code=1
    )
    assert "Set CREWLINE_TOKEN" in ran.err


def test_a_pipe_whose_reader_has_gone_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ran = subprocess.run([EXECUTABLE, "doctor"], stdout=pipe, stderr=subprocess.PIPE)
    assert b"BrokenPipeError" not in ran.stderr
