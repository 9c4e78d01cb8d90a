"""Which project a command is about."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Annotated, Any

import typer

from crewline.execution.v1.deliveries_pb2 import DiscardProjectRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.gates.v1.projects_pb2 import ListProjectsRequest, Project
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.install import Install
from crewline_cli.output import note
from crewline_common.errors import CrewlineError

NAMES_SHOWN = 10


def project_flag(about: str) -> Any:
    return typer.Option("--project", "-p", envvar="CREWLINE_PROJECT", metavar="PROJECT", help=about)


ProjectOption = Annotated[
    str | None, project_flag("Its name or id. Default: this checkout's project, or the only one.")
]


def list_projects(install: Install, workspace_id: str = "") -> list[Project]:
    request = ListProjectsRequest(workspace_id=workspace_id or install.workspace.id)
    return list(install.stub(ProjectServiceStub).ListProjects(request).projects)


def working_projects(install: Install) -> list[Project]:
    """Those that a command may take unasked."""
    return _working(list_projects(install))


def find_project(install: Install, name_or_id: str) -> Project | None:
    return _named(list_projects(install), name_or_id)


def choose_project(install: Install, name_or_id: str | None) -> Project:
    """The one that was named, or the one that this folder is a checkout of, or the only one.

    A project of another workspace, such as the demo's, makes that the command's workspace.
    """
    own = list_projects(install)
    others = {each.id: each for each in install.workspaces if each.id != install.workspace.id}
    if os.environ.get("CREWLINE_WORKSPACE"):
        others = {}
    further = [project for each in others for project in list_projects(install, each)]
    if name_or_id:
        chosen = _by_name(own, further, name_or_id)
    else:
        chosen = _implied(install, _working(own), _working(further))
    if chosen.workspace_id in others:
        install.workspace = others[chosen.workspace_id]
        note(f"Project {chosen.name}, in the workspace {install.workspace.name}.")
    return chosen


@contextmanager
def discarded_if_refused(install: Install, project: Project) -> Iterator[None]:
    """For one that was just made. Execution keeps it if it has come to hold anything."""
    try:
        yield
    except (CommandError, CrewlineError):
        with suppress(CrewlineError):
            request = DiscardProjectRequest(project_id=project.id)
            install.stub(DeliveryServiceStub).DiscardProject(request)
        raise


def _by_name(own: list[Project], further: list[Project], name_or_id: str) -> Project:
    if chosen := _named(own, name_or_id) or _named(further, name_or_id):
        return chosen
    names = [project.name for project in own or further]
    if close := get_close_matches(name_or_id, names, n=1):
        raise CommandError(f"There is no project {name_or_id!r}. Did you mean {close[0]!r}?")
    raise CommandError(f"There is no project {name_or_id!r}. Yours are: {_some(names) or 'none'}.")


def _implied(install: Install, own: list[Project], further: list[Project]) -> Project:
    candidates = own or further
    if not candidates:
        raise CommandError(
            'There is no project yet. Start one with `crewline run "IDEA"` or '
            '`crewline task "CHANGE" --repo PATH`.'
        )
    if len(own + further) > 1:
        from crewline_cli import checkout

        if chosen := _named(own + further, checkout.find_project(install) or ""):
            return chosen
    if len(candidates) > 1:
        raise UsageError(f"Say which project with -p: {_some([each.name for each in candidates])}.")
    return candidates[0]


def _working(projects: list[Project]) -> list[Project]:
    return [each for each in projects if not each.settings.evaluation]


def _named(projects: list[Project], name_or_id: str) -> Project | None:
    exact = [each for each in projects if name_or_id in (each.id, each.name)]
    alike = [each for each in projects if name_or_id.strip().casefold() == each.name.casefold()]
    return (exact or alike)[0] if len(exact or alike) == 1 else None


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
