"""Who has which role, in a workspace or in one of its projects."""

from aiohttp import web

from crewline.common.v1.identity_pb2 import Role
from crewline.gates.v1 import members_pb2 as pb
from crewline_console.visit import PROJECT, WORKSPACE, Screens, Visit

MEMBERS = [f"{scope}/settings/members" for scope in (PROJECT, WORKSPACE)]

screens = Screens()


@screens.get(*MEMBERS)
async def members(visit: Visit) -> web.Response:
    request = pb.ListMembersRequest(workspace_id=visit.workspace.id)
    listed = await visit.peers.members.ListMembers(request)
    return await visit.page("members.html", members=listed.members)


@screens.post(*MEMBERS)
async def set_member(visit: Visit) -> web.Response:
    """No role takes the member out of the workspace, or gives them its role in the project."""
    who = {
        "workspace_id": visit.workspace.id,
        "in_project_id": visit.project.id,
        "user_name": visit.form.text("user"),
    }
    if role := visit.form.choice("role", Role):
        await visit.peers.members.SetMember(pb.SetMemberRequest(**who, role=role))
    else:
        await visit.peers.members.RemoveMember(pb.RemoveMemberRequest(**who))
    return visit.done("Saved.")
