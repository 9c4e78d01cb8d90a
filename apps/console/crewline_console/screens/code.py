"""The repository: its tree, files, search and pull requests."""

import asyncio
from typing import TypedDict

from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_NO_REPOSITORY
from crewline.git.v1 import code_pb2 as pb
from crewline.git.v1.pull_requests_pb2 import (
    PULL_REQUEST_STATE_MERGED,
    GetPullRequestRequest,
    ListPullRequestsRequest,
)
from crewline.git.v1.repositories_pb2 import GetRepositoryRequest, ListBranchesRequest
from crewline_console.cards import reviews_of
from crewline_console.highlighting import highlighted_lines
from crewline_console.peers import unless
from crewline_console.visit import PROJECT, Screens, Visit

screens = Screens()


@screens.get(f"{PROJECT}/code")
async def tree(visit: Visit) -> web.Response:
    if not (place := await _place(visit)):
        return await visit.page("no_code.html")
    found = await visit.peers.code.GetTree(pb.GetTreeRequest(**place))
    entries = sorted(found.entries, key=lambda entry: entry.kind != pb.ENTRY_KIND_FOLDER)
    return await _page(visit, "tree.html", place, entries=entries, found=found)


@screens.get(f"{PROJECT}/code/file")
async def file(visit: Visit) -> web.Response:
    if not (place := await _place(visit)):
        return await visit.page("no_code.html")
    found = await visit.peers.code.GetFile(pb.GetFileRequest(**place))
    text = "" if found.binary else found.content.decode("utf-8-sig", errors="replace")
    lines = highlighted_lines(found.entry.path, text)
    return await _page(visit, "file.html", place, found=found, lines=lines)


@screens.get(f"{PROJECT}/code/search")
async def search(visit: Visit) -> web.Response:
    if not (place := await _place(visit)):
        return await visit.page("no_code.html")
    query, regex = visit.request.query.get("q", ""), visit.form.ticked("regex")
    request = pb.SearchRequest(**place, query=query, regex=regex, ignore_case=query.islower())
    found = await visit.peers.code.Search(request) if query else pb.SearchResponse()
    return await _page(visit, "search.html", place, found=found)


@screens.get(f"{PROJECT}/pulls")
async def pull_requests(visit: Visit) -> web.Response:
    request = ListPullRequestsRequest(project_id=visit.project.id)
    found = await unless(visit.peers.pull_requests.ListPullRequests(request), REASON_NO_REPOSITORY)
    return await visit.page("pulls.html", pulls=found.pull_requests if found else ())


@screens.get(f"{PROJECT}/pulls/{{pull}}")
async def pull_request(visit: Visit) -> web.Response:
    peers, project_id = visit.peers, visit.project.id
    request = GetPullRequestRequest(
        project_id=project_id, pull_request_id=visit.request.match_info["pull"]
    )
    pull = (await peers.pull_requests.GetPullRequest(request)).pull_request
    changes = pb.GetDiffRequest(
        project_id=project_id, base=pull.base_commit or pull.target_branch, head=pull.source_commit
    )
    merged = pull.state == PULL_REQUEST_STATE_MERGED
    diff, reviews = await asyncio.gather(
        peers.code.GetDiff(changes), reviews_of(peers, project_id, [pull.id], merged=merged)
    )
    return await visit.page("pull.html", pull=pull, diff=diff, reviews=reviews)


class Place(TypedDict):
    project_id: str
    ref: str
    path: str


async def _place(visit: Visit) -> Place | None:
    """None if the project has no code yet."""
    request = GetRepositoryRequest(project_id=visit.project.id)
    found = await unless(visit.peers.repositories.GetRepository(request), REASON_NO_REPOSITORY)
    if not found or not found.repository.work_branch:
        return None
    ref = visit.form.text("ref") or found.repository.work_branch
    return {"project_id": visit.project.id, "ref": ref, "path": visit.request.query.get("path", "")}


async def _page(visit: Visit, template: str, place: Place, **context: object) -> web.Response:
    request = ListBranchesRequest(project_id=visit.project.id)
    branches = (await visit.peers.repositories.ListBranches(request)).branches
    refs = dict.fromkeys([place["ref"], *(branch.name for branch in branches)])
    return await visit.page(template, ref=place["ref"], path=place["path"], refs=refs, **context)
