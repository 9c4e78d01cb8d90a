"""Turns a token into a caller, for this service and for the others."""

from collections.abc import Mapping

import sqlalchemy as sa
from cachetools import LRUCache
from pydantic import SecretStr

from crewline.common.v1.errors_pb2 import REASON_UNAUTHENTICATED
from crewline.common.v1.identity_pb2 import (
    ACTOR_KIND_SYSTEM,
    ACTOR_KIND_TOKEN,
    ACTOR_KIND_USER,
    Actor,
    Caller,
    Scope,
)
from crewline.gates.v1 import identity_pb2 as pb
from crewline_common.database import Database, Row
from crewline_common.errors import CrewlineError, invalid, not_found
from crewline_common.grants import GrantSigner
from crewline_gates.identity.tables import tokens, users
from crewline_gates.identity.tokens import digest_of
from crewline_gates.projects.tables import projects
from crewline_gates.workspaces.roles import role_of
from crewline_gates.workspaces.tables import workspaces

_project_id = sa.bindparam("project_id", type_=sa.Text)
_workspace_id = sa.func.coalesce(
    sa.select(projects.c.workspace_id).where(projects.c.id == _project_id).scalar_subquery(),
    sa.bindparam("workspace_id", type_=sa.Text),
)
_HOLDER = (
    sa.select(
        tokens.c.id,
        tokens.c.user_id,
        tokens.c.project_id,
        sa.func.coalesce(users.c.name, tokens.c.name).label("name"),
        (tokens.c.expire_time <= sa.func.now()).label("expired"),
        role_of(tokens.c.user_id, _workspace_id, _project_id).label("role"),
    )
    .outerjoin(users)
    .where(tokens.c.digest == sa.bindparam("digest"), tokens.c.revoke_time.is_(None))
    .where(users.c.disabled.is_not(True))
)


class Callers:
    def __init__(
        self, db: Database, signer: GrantSigner, service_tokens: Mapping[str, SecretStr]
    ) -> None:
        self._db = db
        self._signer = signer
        self._services = {
            digest_of(token.get_secret_value()): name for name, token in service_tokens.items()
        }
        # A project never moves to another workspace.
        self._workspace_ids: LRUCache[str, str] = LRUCache(10_000)

    async def identify(self, token: str, scope: Scope, *, fresh: bool = True) -> Caller:
        digest = digest_of(token)
        if service := self._services.get(digest):
            actor = Actor(kind=ACTOR_KIND_SYSTEM, id=service)
            return Caller(actor=actor, scope=await self._resolve(scope), service=service)
        asked = {"project_id": scope.project_id, "workspace_id": scope.workspace_id}
        match await self._db.run(_HOLDER, {"digest": digest, **asked}):
            case [holder] if holder.expired:
                raise CrewlineError(REASON_UNAUTHENTICATED, "This token has expired.")
            case [holder] if holder.project_id:
                return await self._program(holder, scope)
            case [holder]:
                return await self._user(holder, scope)
        raise CrewlineError(
            REASON_UNAUTHENTICATED,
            "This token is unknown or revoked, or its user is disabled. Get a new one, and sign in "
            "with `crewline login`.",
        )

    async def _user(self, holder: Row, scope: Scope) -> Caller:
        if (scope.project_id or scope.workspace_id) and not holder.role:
            raise _no_such(scope)
        return Caller(
            actor=Actor(kind=ACTOR_KIND_USER, id=holder.user_id, name=holder.name),
            scope=await self._resolve(scope) if scope.project_id else _workspace_alone(scope),
            role=holder.role,
            token_id=holder.id,
        )

    async def _program(self, holder: Row, scope: Scope) -> Caller:
        own = await self._resolve(Scope(project_id=holder.project_id))
        if scope.project_id not in ("", own.project_id):
            raise _no_such(scope)
        if scope.workspace_id not in ("", own.workspace_id):
            raise _no_such(_workspace_alone(scope))
        actor = Actor(kind=ACTOR_KIND_TOKEN, id=holder.id, name=holder.name)
        return Caller(actor=actor, scope=own, token_id=holder.id)

    async def _resolve(self, scope: Scope) -> Scope:
        """The project with its workspace, or the workspace, or nothing. Each must exist."""
        if not scope.project_id:
            exists = sa.select(workspaces.c.id).where(workspaces.c.id == scope.workspace_id)
            if scope.workspace_id and not await self._db.run(exists):
                raise _no_such(scope)
            return _workspace_alone(scope)
        if scope.project_id not in self._workspace_ids:
            parent = sa.select(projects.c.workspace_id).where(projects.c.id == scope.project_id)
            for row in await self._db.run(parent):
                self._workspace_ids[scope.project_id] = row.workspace_id
        workspace_id = self._workspace_ids.get(scope.project_id)
        if not workspace_id or scope.workspace_id not in ("", workspace_id):
            raise _no_such(scope)
        return Scope(workspace_id=workspace_id, project_id=scope.project_id)

    async def grant_key(self) -> bytes:
        return self._signer.public_key

    async def authenticate(
        self, request: pb.AuthenticateRequest, _: Caller
    ) -> pb.AuthenticateResponse:
        return pb.AuthenticateResponse(caller=await self.identify(request.token, request.scope))

    async def mint_grant(
        self, request: pb.MintGrantRequest, caller: Caller
    ) -> pb.MintGrantResponse:
        if not (request.scope.project_id and request.actor.kind and request.actor.id):
            raise invalid("A grant needs a project, and an actor with a kind and an id.")
        if caller.scope.project_id:
            raise invalid("A grant can't be used to get another. Use the service's own token.")
        granted = Caller(
            actor=request.actor, scope=request.scope, service=caller.service, fence=request.fence
        )
        granted.scope.MergeFrom(await self._resolve(request.scope))
        return pb.MintGrantResponse(token=self._signer.sign(granted))

    async def get_grant_key(self, _: pb.GetGrantKeyRequest, __: Caller) -> pb.GetGrantKeyResponse:
        return pb.GetGrantKeyResponse(public_key=self._signer.public_key)

    async def get_role(self, request: pb.GetRoleRequest, caller: Caller) -> pb.GetRoleResponse:
        role = role_of(request.user_id, caller.scope.workspace_id, caller.scope.project_id)
        (row,) = await self._db.run(sa.select(role))
        return pb.GetRoleResponse(role=row[0])


def _workspace_alone(scope: Scope) -> Scope:
    return Scope(workspace_id=scope.workspace_id)


def _no_such(scope: Scope) -> CrewlineError:
    """The same answer for what doesn't exist and for what is someone else's."""
    if scope.project_id:
        return not_found(f"There is no project {scope.project_id}.")
    return not_found(f"There is no workspace {scope.workspace_id}.")
