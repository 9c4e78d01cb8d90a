"""`crewline project`: projects and their settings."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import typer
from google.protobuf.field_mask_pb2 import FieldMask

from crewline.common.v1.identity_pb2 import Role
from crewline.gates.v1 import projects_pb2 as pb
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.git.v1.repositories_pb2 import Repository
from crewline_cli import checkout
from crewline_cli.commands.repo import adopt
from crewline_cli.errors import ExitCode, UsageError
from crewline_cli.install import Install, connect
from crewline_cli.money import parse_usd
from crewline_cli.output import Json, emit, say, table
from crewline_cli.projects import (
    ProjectOption,
    choose_project,
    discarded_if_refused,
    find_project,
    list_projects,
)
from crewline_common.enums import enum_word
from crewline_common.environments import (
    by_name,
    described,
    effective,
    parse_service,
    parse_toolchain,
    service_text,
    toolchain_text,
)
from crewline_common.money import exact_dollars
from crewline_common.workers import parse_worker

app = typer.Typer()

SetupCommand = Annotated[
    str | None, typer.Option(metavar="CMD", help='Installs dependencies. "" for none.')
]
TestCommand = Annotated[
    str | None, typer.Option(metavar="CMD", help='Runs the tests. "" for none.')
]

# An option of `project set` → the setting that it changes.
SETTINGS = {
    "setup-command": "setup_command",
    "test-command": "test_command",
    "start-command": "start_command",
    "check-command": "check_command",
    "image": "image",
    "toolchain": "toolchains",
    "service": "services",
    "environment": "environment",
    "variable": "variables",
    "mirror": "mirrors",
    "host": "hosts",
    "ca-file": "ca_certificate",
    "command-timeout": "command_timeout_seconds",
    "output-limit": "output_limit_bytes",
    "worker": "worker",
    "worker-command": "workers",
    "task-cap": "task_cap_micros",
    "breaker": "breaker_threshold",
    "landing": "landing_mode",
    "history": "history",
    "story-promotion": "story_promotion",
    "psychologist": "psychologist_enabled",
    "anamnesis": "anamnesis_enabled",
}


class Landing(StrEnum):
    BATCH = "batch"
    PER_TASK = "per_task"


class History(StrEnum):
    LINEAR = "linear"
    MERGES = "merges"


class Promotion(StrEnum):
    AUTO = "auto"
    MANUAL = "manual"


def _number(metavar: str, least: int, most: int, description: str) -> Any:
    return typer.Option(min=least, max=most, metavar=metavar, help=description)


@app.command()
def create(
    name: str,
    repo: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="Adopt this repository, as it is.")
    ] = None,
    setup_command: SetupCommand = None,
    test_command: TestCommand = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Show what bootstrap would change in it, and wait.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Create a project."""
    if repo is not None:
        checkout.locate(repo)
    elif plan:
        raise UsageError("--plan is for adopting a repository. Name one with --repo.")
    install = connect()
    settings = {"setup_command": setup_command, "test_command": test_command}
    # An adoption that was cut off left its project behind, and the same command must go on.
    project = find_project(install, name) if repo else None
    if repo and project and not checkout.repository_of(install, project.id):
        project = _update(install, project, settings)
        repository: Repository | None = adopt(install, project.id, repo, plan=plan)
    else:
        request = pb.CreateProjectRequest(
            workspace_id=install.workspace.id,
            name=name,
            settings=pb.ProjectSettings(setup_command=setup_command, test_command=test_command),
            request_id=str(uuid4()),
        )
        project = install.stub(ProjectServiceStub).CreateProject(request).project
        with discarded_if_refused(install, project):
            repository = adopt(install, project.id, repo, plan=plan) if repo else None
        say(f"Created the project {project.name}.")
    if repository and repository.ready:
        say(
            f"Adopted {repository.url or repo} as it is. Work merges into {repository.work_branch}."
        )
    if as_json:
        emit(project)
    if repository and not repository.ready:
        raise typer.Exit(ExitCode.WAITING)


@app.command("list")
def list_command(as_json: Json = False) -> None:
    """List the workspace's projects."""
    projects = list_projects(connect())
    if as_json:
        emit(projects)
    else:
        rows = [(each.name, each.id, enum_word(Role, each.role)) for each in projects]
        table(
            ["name", "id", "your role"], rows, "No projects. `crewline project create` makes one."
        )


@app.command()
def show(project: ProjectOption = None, as_json: Json = False) -> None:
    """Show a project's settings."""
    _show(choose_project(connect(), project), as_json)


@app.command("set")
def set_command(
    setup_command: SetupCommand = None,
    test_command: TestCommand = None,
    start_command: Annotated[
        str | None, typer.Option(metavar="CMD", help="Starts the application.")
    ] = None,
    check_command: Annotated[
        str | None, typer.Option(metavar="CMD", help='Lints and checks types. "" for none.')
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(metavar="NAME", help='Run commands in this container image. "" for none.'),
    ] = None,
    toolchain: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VERSION]", help="Use this version, or fetch this program."),
    ] = None,
    service: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:PORT]=CMD", help="Run this server for the tests. NAME= leaves one out."
        ),
    ] = None,
    variable: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For commands and tests. Agents can read it."),
    ] = None,
    remove_variable: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Drop one.")
    ] = None,
    mirror: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST_OR_URL", help="Add a private host that commands may reach."),
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST_OR_URL", help="Add a public host that installs may reach."),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(help="PEM certificates that commands also trust.")
    ] = None,
    command_timeout: Annotated[
        int | None, _number("SECONDS", 1, 86_400, "For one command.")
    ] = None,
    output_limit: Annotated[
        int | None, _number("BYTES", 1024, 524_288, "Of one command's output.")
    ] = None,
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Who writes the code: crewline, codex, opencode or yours."
        ),
    ] = None,
    worker_command: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=CMD", help="Add an ACP agent as a worker. NAME= removes one."),
    ] = None,
    task_cap: Annotated[
        str | None, typer.Option(metavar="USD", help="What one task's dev work may cost.")
    ] = None,
    breaker: Annotated[
        int | None, _number("N", 1, 100, "Blocked tasks in a row that stop an agent.")
    ] = None,
    landing: Annotated[
        Landing | None, typer.Option(help="Approve one merge for a delivery, or one for each task.")
    ] = None,
    history: Annotated[
        History | None, typer.Option(help="Replay work on a target that has moved, or merge it.")
    ] = None,
    story_promotion: Annotated[
        Promotion | None, typer.Option(help="Whether a complete story waits for you.")
    ] = None,
    psychologist: Annotated[bool | None, typer.Option(help="Analyse closed sessions.")] = None,
    anamnesis: Annotated[bool | None, typer.Option(help="Propose better instructions.")] = None,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="SETTING", help="Go back to a setting's default.")
    ] = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Change a project's settings."""
    install = connect()
    chosen = choose_project(install, project)
    cleared = [_setting(name) for name in reset or []]
    kept = chosen.settings
    for field in cleared:
        kept.ClearField(field)  # type: ignore[arg-type]
    changes = {
        "setup_command": setup_command,
        "test_command": test_command,
        "start_command": start_command,
        "check_command": check_command,
        "image": image and image.strip(),
        "toolchains": toolchain and by_name(kept.toolchains, map(parse_toolchain, toolchain)),
        "services": service and by_name(kept.services, map(parse_service, service)),
        "hosts": host and list(dict.fromkeys([*kept.hosts, *map(_host, host)])),
        "variables": _variables(dict(kept.variables), variable or [], remove_variable or []),
        "mirrors": mirror and list(dict.fromkeys([*kept.mirrors, *map(_host, mirror)])),
        "ca_certificate": ca_file and ca_file.read_text(encoding="utf-8-sig", errors="replace"),
        "command_timeout_seconds": command_timeout,
        "output_limit_bytes": output_limit,
        "worker": worker and worker.strip().lower(),
        "workers": worker_command and _workers(dict(kept.workers), worker_command),
        "task_cap_micros": None if task_cap is None else parse_usd(task_cap),
        "breaker_threshold": breaker,
        "landing_mode": landing and f"LANDING_MODE_{landing.name}",
        "history": history and f"HISTORY_{history.name}",
        "story_promotion": story_promotion and f"STORY_PROMOTION_{story_promotion.name}",
        "psychologist_enabled": psychologist,
        "anamnesis_enabled": anamnesis,
    }
    if not cleared and all(value is None for value in changes.values()):
        raise UsageError("Name a setting to change. `crewline project set --help` lists them.")
    _show(_update(install, chosen, changes, *cleared), as_json)


def _setting(name: str) -> str:
    if not (field := SETTINGS.get(name.lstrip("-").replace("_", "-"))):
        raise UsageError(f"There is no setting {name!r}. They are: {', '.join(SETTINGS)}.")
    return field


def _host(mirror: str) -> str:
    """The `host:port` of a URL, or the text itself."""
    authority = re.fullmatch(r"https?://(?:[^/]*@)?([^/]+)(/.*)?", mirror.strip())
    return authority[1] if authority else mirror.strip()


def _variables(held: dict[str, str], added: list[str], removed: list[str]) -> dict[str, str] | None:
    for name in removed:
        if held.pop(name, None) is None:
            raise UsageError(f"The project has no variable {name}.")
    for assignment in added:
        name, equals, held[name] = assignment.partition("=")
        if not equals:
            raise UsageError(f"Write the variable as {name}=VALUE.")
    return held if added or removed else None


def _workers(held: dict[str, str], given: list[str]) -> dict[str, str]:
    return {name: line for name, line in (held | dict(map(parse_worker, given))).items() if line}


def _update(
    install: Install, project: pb.Project, changes: dict[str, Any], *cleared: str
) -> pb.Project:
    given = {field: value for field, value in changes.items() if value is not None}
    if not given and not cleared:
        return project
    request = pb.UpdateSettingsRequest(
        project_id=project.id,
        settings=pb.ProjectSettings(**given),
        update_mask=FieldMask(paths=[*given, *cleared]),
    )
    return install.stub(ProjectServiceStub).UpdateSettings(request).project


def _show(project: pb.Project, as_json: bool) -> None:
    if as_json:
        emit(project)
        return
    say(f"{project.name} ({project.id})")
    rows = [(option, _described(project.settings, field)) for option, field in SETTINGS.items()]
    table(["setting", "value"], rows)
    if parts := described(effective(project.settings)):
        say()
        table(["environment", "as it applies"], [(label.lower(), text) for label, text in parts])


def _described(settings: pb.ProjectSettings, name: str) -> str:
    field, value = settings.DESCRIPTOR.fields_by_name[name], getattr(settings, name)
    if field.has_presence and not settings.HasField(name):  # type: ignore[arg-type]
        return "not set"
    match name:
        case "variables":
            return ", ".join(sorted(value)) or "none"
        case "workers":
            return ", ".join(f"{name}={line}" for name, line in sorted(value.items())) or "none"
        case "environment":
            author = "the setup agent" if value.by_agent else ", ".join(value.sources)
            return f"from {author or 'the repository'}"
        case "toolchains":
            return ", ".join(map(toolchain_text, value)) or "none"
        case "services":
            return ", ".join(map(service_text, value)) or "none"
        case "mirrors" | "hosts":
            return ", ".join(value) or "none"
        case "ca_certificate":
            return "set" if value else "none"
        case "task_cap_micros":
            return exact_dollars(value)
    if isinstance(value, bool):
        return "on" if value else "off"
    return enum_word(field.enum_type, value) if field.enum_type else str(value or "none")
