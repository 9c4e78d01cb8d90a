"""A workspace's projects, and new ones."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_NO_REPOSITORY
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_RUN, DELIVERY_KIND_TASK
from crewline.gates.v1.projects_pb2 import CreateProjectRequest, ListProjectsRequest, Project
from crewline.git.v1.repositories_pb2 import AdoptRepositoryRequest, GetRepositoryRequest
from crewline.llm.v1.bindings_pb2 import ResolveBindingRequest
from crewline.llm.v1.reports_pb2 import GetSummaryRequest
from crewline_common.errors import invalid, not_found
from crewline_common.names import name_from_idea, unused
from crewline_console.peers import unless
from crewline_console.screens.conversation import delivery_request
from crewline_console.standing import read_standing
from crewline_console.visit import WORKSPACE, Screens, Visit

# For a forge to send a whole repository.
ADOPTION_SECONDS = 600

screens = Screens()


async def list_projects(visit: Visit, workspace_id: str) -> Sequence[Project]:
    request = ListProjectsRequest(workspace_id=workspace_id)
    return (await visit.peers.projects.ListProjects(request)).projects


@screens.get("/")
async def home(visit: Visit) -> web.Response:
    """The oldest workspace that has a project: after `crewline demo` alone, the demo's."""
    if not visit.workspaces:
        raise not_found("You are in no workspace. Ask an owner to add you.")
    for workspace in visit.workspaces:
        if await list_projects(visit, workspace.id):
            return visit.done(go_to=f"/w/{workspace.id}")
    return visit.done(go_to=f"/w/{visit.workspaces[0].id}")


@screens.get(WORKSPACE)
async def overview(visit: Visit) -> web.Response:
    peers, workspace_id = visit.peers, visit.workspace.id
    projects, summary, default = await asyncio.gather(
        list_projects(visit, workspace_id),
        peers.reports.GetSummary(GetSummaryRequest(workspace_id=workspace_id)),
        peers.bindings.ResolveBinding(ResolveBindingRequest(workspace_id=workspace_id)),
    )
    standings = await asyncio.gather(*(read_standing(peers, each.id) for each in projects))
    rows = list(zip(projects, standings, strict=True))[::-1]
    return await visit.page("projects.html", rows=rows, summary=summary, default=default.binding)


@screens.get(f"{WORKSPACE}/new")
async def new(visit: Visit) -> web.Response:
    return await visit.page("new.html", adopting=visit.form.text("from") == "repository")


@screens.post(f"{WORKSPACE}/projects")
async def create(visit: Visit) -> web.Response:
    form, peers = visit.form, visit.peers
    url = form.text("url")
    delivery = delivery_request(form, DELIVERY_KIND_TASK if url else DELIVERY_KIND_RUN)
    if not (url or delivery.text):
        raise invalid("Describe the idea.")
    if url.startswith(("/", "~", ".", "file:")):
        raise invalid(
            "The console can't read your disk. To work on a folder, run "
            "`crewline project create NAME --repo PATH`, and it will be here."
        )
    usual = url.rstrip("/").rpartition("/")[2].removesuffix(".git") or name_from_idea(delivery.text)
    project = await _project_for(visit, usual)
    if url:
        adoption = AdoptRepositoryRequest(project_id=project.id, url=url, as_is=True)
        await peers.repositories.AdoptRepository(adoption, timeout=ADOPTION_SECONDS)
    if delivery.text:
        delivery.project_id = project.id
        await peers.deliveries.StartDelivery(delivery)
    return visit.done(go_to=f"/p/{project.id}")


async def _project_for(visit: Visit, usual_name: str) -> Project:
    """A new project, or the empty one of that name which a failed start has left."""
    peers, typed = visit.peers, visit.form.text("name")
    taken = {each.name: each for each in await list_projects(visit, visit.workspace.id)}
    if namesake := taken.get(typed or usual_name):
        request = GetRepositoryRequest(project_id=namesake.id)
        adopted = await unless(peers.repositories.GetRepository(request), REASON_NO_REPOSITORY)
        if not adopted and not (await read_standing(peers, namesake.id)).delivery:
            return namesake
    creation = CreateProjectRequest(
        workspace_id=visit.workspace.id,
        name=typed or unused(usual_name, list(taken)),
        request_id=visit.form.request_id,
    )
    return (await peers.projects.CreateProject(creation)).project
