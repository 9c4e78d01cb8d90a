"""`crewline project`."""

import subprocess

import pytest

from crewline.gates.v1.projects_pb2 import UpdateSettingsRequest
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub


@pytest.fixture
def change(crewline, project):
    return lambda *options: crewline("project", "set", *options, "--json").json["settings"]


def test_a_name_is_taken_whatever_its_case_or_spacing(crewline):
    assert crewline("project", "create", " Cafe\u0301  API", "--json").json["name"] == "Café API"
    assert "already" in crewline("project", "create", "CAFÉ api", code=1).err
    assert "1 to 100" in crewline("project", "create", " ", code=1).err
    assert "control" in crewline("project", "create", "a\x1b[2J", code=1).err


@pytest.mark.rule("RN-094")
def test_a_project_whose_areas_cannot_be_made_is_not_born(cluster, crewline):
    cluster.sql("gates", "ALTER TABLE areas ADD CONSTRAINT broken CHECK (false) NOT VALID")
    try:
        crewline("project", "create", "app", code=1)
    finally:
        cluster.sql("gates", "ALTER TABLE areas DROP CONSTRAINT broken")
    assert crewline("project", "list", "--json").json == []


def test_a_repository_is_adopted_and_a_wrong_path_leaves_no_project(crewline, tmp_path):
    create = ("project", "create", "app", "--repo", "app", "--test-command", "make test")
    assert "no folder" in crewline(*create, code=1).err
    assert crewline("project", "list", "--json").json == []

    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "init", "-qb", "trunk", tmp_path / "app"], check=True)
    commit = ["git", "-C", tmp_path / "app", *identity, "commit", "-qm", "Start", "--allow-empty"]
    subprocess.run(commit, check=True)
    assert "merges into trunk" in crewline(*create).out
    assert "make test" in crewline("project", "show").out
    assert "already" in crewline(*create, code=1).err
    planned = crewline("project", "create", "other", "--repo", "app", "--plan", code=3)
    assert "crewline repo approve" in planned.out


def test_settings_change_one_at_a_time_and_go_back_to_their_defaults(change):
    change("--task-cap", "$1.50", "--landing", "per_task", "--variable", "A=b=c", "--psychologist")
    settings = change("--test-command", "", "--variable", "B=", "--breaker", "5")
    assert (settings["task_cap_micros"], settings["landing_mode"]) == (1_500_000, "per_task")
    assert (settings["test_command"], settings["setup_command"]) == ("", None)
    assert (settings["variables"], settings["psychologist_enabled"]) == (
        {"A": "b=c", "B": ""},
        True,
    )

    settings = change("--reset", "breaker", "--reset", "task-cap", "--remove-variable", "A")
    assert (settings["breaker_threshold"], settings["task_cap_micros"]) == (3, None)
    assert settings["variables"] == {"B": ""}
    mirrors = ("--mirror", "https://me:secret@pypi.example:8443/simple", "--mirror", "npm.example")
    assert change(*mirrors)["mirrors"] == ["pypi.example:8443", "npm.example"]
    assert not change("--no-psychologist")["psychologist_enabled"]


def test_a_wrong_setting_changes_nothing(crewline, project, tmp_path):
    (tmp_path / "key.pem").write_text("-----BEGIN PRIVATE KEY-----")
    (tmp_path / "der.crt").write_bytes(b"0\x82\x01\xff")
    for options, cause in [
        (["--task-cap", "0"], "task cap must be from $0.000001"),
        (["--mirror", "mirror.example/simple"], "host:port"),
        (["--variable", "A B=c"], "letters"),
        (["--variable", "A"], "A=VALUE"),
        (["--ca-file", "key.pem"], "private key"),
        (["--ca-file", "der.crt"], "isn't PEM"),
        (["--reset", "cap"], "task-cap"),
    ]:
        failed = crewline("project", "set", "--breaker", "9", *options, code=None)
        assert failed.code and cause in failed.err
    assert crewline("project", "show", "--json").json["settings"]["breaker_threshold"] == 3


@pytest.mark.rule("CL-20")
def test_execution_may_set_the_commands_and_nothing_else(cluster, project, refused):
    def update(**settings):
        request = UpdateSettingsRequest(
            project_id=project.id, settings=settings, update_mask={"paths": settings}
        )
        return (
            cluster.service("execution").client(ProjectServiceStub).UpdateSettings(request).project
        )

    assert update(test_command="pytest").settings.test_command == "pytest"
    with refused("PERMISSION_DENIED"):
        update(mirrors=["db.internal"])
