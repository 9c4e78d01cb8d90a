from dataclasses import dataclass

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_ALREADY_EXISTS
from crewline.common.v1.identity_pb2 import ROLE_OWNER, Caller, Role, Scope
from crewline.gates.v1 import workspaces_pb2 as pb
from crewline_common.database import Database, Row, Transaction, lock
from crewline_common.errors import CrewlineError, not_found, wrong_state
from crewline_common.events import emit
from crewline_common.ids import new_id
from crewline_common.repeats import transactional
from crewline_gates.identity.users import require_admin, user_named
from crewline_gates.names import checked_name
from crewline_gates.workspaces.roles import role_of
from crewline_gates.workspaces.tables import members, workspaces


async def add_workspace(tx: Transaction, name: str, owner_id: str) -> pb.Workspace:
    row = {"id": new_id("wsp"), "name": name, "key_holder_id": owner_id}
    await tx.execute(workspaces.insert().values(row))
    owner = {"workspace_id": row["id"], "user_id": owner_id, "role": ROLE_OWNER}
    await tx.execute(members.insert().values(owner))
    return pb.Workspace(id=row["id"], name=name, key_holder_id=owner_id, role=ROLE_OWNER)


def _joined_by(user_id: str) -> sa.Executable:
    joined = sa.select(workspaces, members.c.role).join(members)
    return joined.where(members.c.user_id == user_id).order_by(workspaces.c.create_time)


def _workspace(row: Row, role: Role.ValueType) -> pb.Workspace:
    return pb.Workspace(id=row.id, name=row.name, key_holder_id=row.key_holder_id, role=role)


@dataclass
class Workspaces:
    db: Database
    # Owners may change what all workspaces share, such as prices, so not everyone may become one.
    only_admins_create: bool

    @transactional
    async def create_workspace(
        self, request: pb.CreateWorkspaceRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateWorkspaceResponse:
        if self.only_admins_create:
            await require_admin(tx, caller)
        name = checked_name(request.name, "workspace")
        await lock(tx, caller.actor.id)
        joined = await tx.execute(_joined_by(caller.actor.id))
        if any(row.name.casefold() == name.casefold() for row in joined):
            raise CrewlineError(
                REASON_ALREADY_EXISTS, f"You already have a workspace named {name}."
            )
        workspace = await add_workspace(tx, name, caller.actor.id)
        scope = Scope(workspace_id=workspace.id)
        await emit(tx, "workspace.created", workspace, caller.actor, scope)
        return pb.CreateWorkspaceResponse(workspace=workspace)

    async def list_workspaces(
        self, _: pb.ListWorkspacesRequest, caller: Caller
    ) -> pb.ListWorkspacesResponse:
        rows = await self.db.run(_joined_by(caller.actor.id))
        return pb.ListWorkspacesResponse(workspaces=[_workspace(row, row.role) for row in rows])

    async def get_workspace(
        self, _: pb.GetWorkspaceRequest, caller: Caller
    ) -> pb.GetWorkspaceResponse:
        this = sa.select(workspaces).where(workspaces.c.id == caller.scope.workspace_id)
        for row in await self.db.run(this):
            return pb.GetWorkspaceResponse(workspace=_workspace(row, caller.role))
        raise not_found("The request names no workspace.")

    @transactional
    async def transfer_key_holder(
        self, request: pb.TransferKeyHolderRequest, caller: Caller, tx: Transaction
    ) -> pb.TransferKeyHolderResponse:
        workspace_id = caller.scope.workspace_id
        await lock(tx, workspace_id)
        user = await user_named(tx, request.user_name)
        if await tx.scalar(sa.select(role_of(user.id, workspace_id, ""))) != ROLE_OWNER:
            raise wrong_state(f"The key holder must be an owner, and {user.name} isn't one.")
        transfer = workspaces.update().where(workspaces.c.id == workspace_id)
        row = (await tx.execute(transfer.values(key_holder_id=user.id).returning(workspaces))).one()
        workspace = _workspace(row, caller.role)
        await emit(tx, "workspace.key_holder_changed", workspace, caller.actor, caller.scope)
        return pb.TransferKeyHolderResponse(workspace=workspace)
