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
    """With no role, a member of a project has their workspace's there again."""
    form, members = visit.form, visit.peers.members
    workspace_id, project_id, name = visit.workspace.id, visit.project.id, form.text("user")
    role = form.choice("role", Role)
    if form.ticked("remove") or (project_id and not role):
        await members.RemoveMember(
            pb.RemoveMemberRequest(
                workspace_id=workspace_id, in_project_id=project_id, user_name=name
            )
        )
        return visit.done("Saved." if project_id else f"{name} is no longer a member.")
    await members.SetMember(
        pb.SetMemberRequest(
            workspace_id=workspace_id,
            in_project_id=project_id,
            user_name=name,
            role=role,
            only_if_absent=form.ticked("new"),
        )
    )
    return visit.done("Saved.")
