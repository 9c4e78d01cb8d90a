"""Tokens for people and for programs. Only their hashes are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Caller
from crewline.gates.v1 import tokens_pb2 as pb
from crewline_common.database import Database, Row, Transaction
from crewline_common.errors import invalid, not_found, wrong_state
from crewline_common.events import emit
from crewline_common.ids import new_id
from crewline_common.repeats import is_first, transactional
from crewline_gates.identity.tables import tokens
from crewline_gates.identity.users import is_admin, require_admin, user_named
from crewline_gates.names import checked_name, tidy

FIRST_OWNER_TOKEN_ID = "tok_first_owner"


def digest_of(secret: str) -> bytes:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.strip().encode(errors="replace")).digest()


@dataclass
class Tokens:
    db: Database

    @transactional
    async def create_user_token(
        self, request: pb.CreateUserTokenRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateUserTokenResponse:
        secret = f"crewline_user_{secrets.token_hex(32)}"
        user_id = await _user_id(tx, caller, request.user_name)
        token = await _issue(tx, caller, request, secret, user_id=user_id)
        return pb.CreateUserTokenResponse(token=token, secret=secret)

    @transactional
    async def list_user_tokens(
        self, request: pb.ListUserTokensRequest, caller: Caller, tx: Transaction
    ) -> pb.ListUserTokensResponse:
        held = tokens.c.user_id == await _user_id(tx, caller, request.user_name)
        return pb.ListUserTokensResponse(tokens=await _list(tx, held))

    @transactional
    async def revoke_user_token(
        self, request: pb.RevokeUserTokenRequest, caller: Caller, tx: Transaction
    ) -> pb.RevokeUserTokenResponse:
        holder = tokens.c.user_id
        held = holder.is_not(None) if await is_admin(tx, caller) else holder == caller.actor.id
        token = await _revoke(tx, caller, request.token_id, held)
        if token.id == FIRST_OWNER_TOKEN_ID:
            raise wrong_state("That token is CREWLINE_OWNER_TOKEN. Change or unset that setting.")
        return pb.RevokeUserTokenResponse(token=token)

    async def redeem_ticket(
        self, request: pb.RedeemTicketRequest, caller: Caller
    ) -> pb.RedeemTicketResponse:
        first = await is_first(self.db, "ticket", caller.actor.id, request.ticket_id)
        return pb.RedeemTicketResponse(first=first)

    @transactional
    async def create_project_token(
        self, request: pb.CreateProjectTokenRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateProjectTokenResponse:
        secret = f"crewline_project_{secrets.token_hex(32)}"
        token = await _issue(tx, caller, request, secret, project_id=caller.scope.project_id)
        return pb.CreateProjectTokenResponse(token=token, secret=secret)

    @transactional
    async def list_project_tokens(
        self, _: pb.ListProjectTokensRequest, caller: Caller, tx: Transaction
    ) -> pb.ListProjectTokensResponse:
        held = tokens.c.project_id == caller.scope.project_id
        return pb.ListProjectTokensResponse(tokens=await _list(tx, held))

    @transactional
    async def revoke_project_token(
        self, request: pb.RevokeProjectTokenRequest, caller: Caller, tx: Transaction
    ) -> pb.RevokeProjectTokenResponse:
        held = tokens.c.project_id == caller.scope.project_id
        return pb.RevokeProjectTokenResponse(
            token=await _revoke(tx, caller, request.token_id, held)
        )


async def _user_id(tx: Transaction, caller: Caller, name: str) -> str:
    if tidy(name).casefold() in ("", caller.actor.name.casefold()):
        return caller.actor.id
    await require_admin(tx, caller)
    return (await user_named(tx, name)).id


async def _issue(
    tx: Transaction,
    caller: Caller,
    request: pb.CreateUserTokenRequest | pb.CreateProjectTokenRequest,
    secret: str,
    **holder: str,
) -> pb.Token:
    expire_time = None
    if request.HasField("expire_time"):
        if not datetime.now(UTC).timestamp() < request.expire_time.seconds < 2**37:
            raise invalid("A token's expiry must be a time to come.")
        expire_time = datetime.fromtimestamp(request.expire_time.seconds, UTC)
    new = tokens.insert().values(
        id=new_id("tok"),
        digest=digest_of(secret),
        name=checked_name(request.name, "token") if request.name else "",
        hint=secret[-4:],
        expire_time=expire_time,
        **holder,
    )
    token = _token((await tx.execute(new.returning(tokens))).one())
    await emit(tx, "token.created", token, caller.actor, caller.scope)
    return token


async def _list(tx: Transaction, held: sa.ColumnElement[bool]) -> list[pb.Token]:
    rows = await tx.execute(sa.select(tokens).where(held).order_by(tokens.c.create_time))
    return [_token(row) for row in rows]


async def _revoke(
    tx: Transaction, caller: Caller, token_id: str, held: sa.ColumnElement[bool]
) -> pb.Token:
    revoke = tokens.update().values(
        revoke_time=sa.func.coalesce(tokens.c.revoke_time, sa.func.now())
    )
    revoked = await tx.execute(revoke.where(held, tokens.c.id == token_id).returning(tokens))
    if not (row := revoked.first()):
        raise not_found(f"There is no token {token_id}. `crewline token list` shows them.")
    await emit(tx, "token.revoked", _token(row), caller.actor, caller.scope, key=token_id)
    return _token(row)


def _token(row: Row) -> pb.Token:
    return pb.Token(
        id=row.id,
        name=row.name,
        hint=row.hint,
        create_time=row.create_time,
        expire_time=row.expire_time,
        revoke_time=row.revoke_time,
    )
