"""Who has which role, in a workspace and in its projects."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from crewline.common.v1.errors_pb2 import REASON_ALREADY_EXISTS
from crewline.common.v1.identity_pb2 import ROLE_OWNER, ROLE_VIEWER, Caller
from crewline.gates.v1 import members_pb2 as pb
from crewline.gates.v1.users_pb2 import User
from crewline_common.access import role_name
from crewline_common.database import Database, Transaction, lock
from crewline_common.errors import CrewlineError, invalid, not_found, wrong_state
from crewline_common.events import emit
from crewline_common.repeats import transactional
from crewline_gates.identity.tables import users
from crewline_gates.identity.users import user_named
from crewline_gates.projects.tables import projects
from crewline_gates.workspaces.tables import members, project_roles, workspaces


@dataclass
class Members:
    db: Database

    @transactional
    async def list_members(
        self, _: pb.ListMembersRequest, caller: Caller, tx: Transaction
    ) -> pb.ListMembersResponse:
        return pb.ListMembersResponse(members=(await _members(tx, caller)).values())

    @transactional
    async def set_member(
        self, request: pb.SetMemberRequest, caller: Caller, tx: Transaction
    ) -> pb.SetMemberResponse:
        if not ROLE_VIEWER <= request.role <= ROLE_OWNER:
            raise invalid("A role is viewer, developer, maintainer or owner.")
        await lock(tx, caller.scope.workspace_id)
        user = await user_named(tx, request.user_name)
        if request.only_if_absent:
            await _refuse_holder_of_a_role(tx, caller, user, request.in_project_id)
        row = {"workspace_id": caller.scope.workspace_id, "user_id": user.id, "role": request.role}
        if request.in_project_id:
            await _member(tx, caller, user, request.in_project_id)
            row["project_id"] = request.in_project_id
        elif request.role != ROLE_OWNER:
            await _refuse_key_holder(tx, caller, user)
        table = project_roles if request.in_project_id else members
        upsert = insert(table).on_conflict_do_update(table.primary_key, set_={"role": request.role})
        await tx.execute(upsert, row)
        member = await _member(tx, caller, user)
        await emit(tx, "member.changed", member, caller.actor, caller.scope)
        return pb.SetMemberResponse(member=member)

    @transactional
    async def remove_member(
        self, request: pb.RemoveMemberRequest, caller: Caller, tx: Transaction
    ) -> pb.RemoveMemberResponse:
        await lock(tx, caller.scope.workspace_id)
        user = await user_named(tx, request.user_name)
        member = await _member(tx, caller, user, request.in_project_id)
        if request.in_project_id:
            if member.project_roles.pop(request.in_project_id, None) is None:
                raise not_found(f"{user.name} has no role of their own in that project.")
            removal = project_roles.delete().filter_by(project_id=request.in_project_id)
        else:
            await _refuse_key_holder(tx, caller, user)
            removal = members.delete().filter_by(workspace_id=caller.scope.workspace_id)
        await tx.execute(removal.filter_by(user_id=user.id))
        event_type = "member.changed" if request.in_project_id else "member.removed"
        await emit(tx, event_type, member, caller.actor, caller.scope)
        return pb.RemoveMemberResponse()


async def _members(tx: Transaction, caller: Caller) -> dict[str, pb.Member]:
    overrides = (project_roles.c.workspace_id == members.c.workspace_id) & (
        project_roles.c.user_id == members.c.user_id
    )
    rows = await tx.execute(
        sa.select(users.c.id, users.c.name, members.c.role)
        .add_columns(project_roles.c.project_id, project_roles.c.role.label("project_role"))
        .select_from(members.join(users).outerjoin(project_roles, overrides))
        .where(members.c.workspace_id == caller.scope.workspace_id)
        .order_by(users.c.folded_name)
    )
    found: dict[str, pb.Member] = {}
    for row in rows:
        found.setdefault(row.id, pb.Member(user_id=row.id, user_name=row.name, role=row.role))
        if row.project_id:
            found[row.id].project_roles[row.project_id] = row.project_role
    return found


async def _member(tx: Transaction, caller: Caller, user: User, project_id: str = "") -> pb.Member:
    """Also checks that the project, if one is named, is the workspace's."""
    ours = sa.select(projects.c.id).filter_by(id=project_id, workspace_id=caller.scope.workspace_id)
    if project_id and not await tx.scalar(ours):
        raise not_found(f"There is no project {project_id}.")
    if not (member := (await _members(tx, caller)).get(user.id)):
        raise not_found(
            f"{user.name} isn't a member of the workspace. Add them with `crewline member set`."
        )
    return member


async def _refuse_holder_of_a_role(
    tx: Transaction, caller: Caller, user: User, project_id: str
) -> None:
    member = (await _members(tx, caller)).get(user.id, pb.Member())
    if role := member.project_roles.get(project_id) if project_id else member.role:
        message = f"{user.name} has the {role_name(role)} role already, and keeps it."
        raise CrewlineError(REASON_ALREADY_EXISTS, message)


async def _refuse_key_holder(tx: Transaction, caller: Caller, user: User) -> None:
    """The key holder stays an owner, so a workspace always has one."""
    holder = sa.select(workspaces.c.key_holder_id).filter_by(id=caller.scope.workspace_id)
    if await tx.scalar(holder) == user.id:
        raise wrong_state(
            f"{user.name} holds the workspace's keys, and so stays an owner. "
            "Hand that to another owner first, with `crewline workspace transfer`."
        )
