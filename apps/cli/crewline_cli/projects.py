"""Which project a command is about."""

from difflib import get_close_matches
from typing import Annotated

import typer

from crewline.gates.v1.projects_pb2 import ListProjectsRequest, Project
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.install import Install

NAMES_SHOWN = 10

ProjectOption = Annotated[
    str | None,
    typer.Option(
        "--project",
        "-p",
        envvar="CREWLINE_PROJECT",
        metavar="PROJECT",
        help="Its name or id. Default: this checkout's project, or the only one.",
    ),
]


def list_projects(install: Install) -> list[Project]:
    request = ListProjectsRequest(workspace_id=install.workspace.id)
    return list(install.stub(ProjectServiceStub).ListProjects(request).projects)


def find_project(install: Install, name_or_id: str) -> Project | None:
    return _named(list_projects(install), name_or_id)


def choose_project(install: Install, name_or_id: str | None) -> Project:
    """The one that was named, or the only one, or the one that this folder is a checkout of."""
    projects = list_projects(install)
    names = [project.name for project in projects]
    if not projects:
        raise CommandError(
            'There is no project yet. Start one with `crewline run "IDEA"` or '
            '`crewline task "CHANGE" --repo PATH`.'
        )
    if name_or_id:
        if chosen := _named(projects, name_or_id):
            return chosen
        if close := get_close_matches(name_or_id, names, n=1):
            raise CommandError(f"There is no project {name_or_id!r}. Did you mean {close[0]!r}?")
        raise CommandError(f"There is no project {name_or_id!r}. Yours are: {_some(names)}.")
    if len(projects) == 1:
        return projects[0]

    from crewline_cli import checkout

    if chosen := _named(projects, checkout.find_project(install) or ""):
        return chosen
    raise UsageError(f"Say which project with -p: {_some(names)}.")


def _named(projects: list[Project], name_or_id: str) -> Project | None:
    exact = [each for each in projects if name_or_id in (each.id, each.name)]
    alike = [each for each in projects if name_or_id.strip().casefold() == each.name.casefold()]
    return exact[0] if exact else alike[0] if len(alike) == 1 else None


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
