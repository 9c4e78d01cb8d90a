"""The way into a new install, and back into one whose administrators have lost their tokens."""

import sqlalchemy as sa
from pydantic import SecretStr

from crewline.common.v1.errors_pb2 import REASON_MISCONFIGURED
from crewline_common.database import Database, lock
from crewline_common.errors import CrewlineError
from crewline_gates.identity.tables import tokens, users
from crewline_gates.identity.tokens import FIRST_OWNER_TOKEN_ID, digest_of
from crewline_gates.identity.users import add_user
from crewline_gates.workspaces.rpcs import add_workspace

USER_NAME = "owner"
WORKSPACE_NAME = "default"


async def install_first_owner(db: Database, secret: SecretStr | None) -> None:
    """Makes the first owner's token follow its setting: created, replaced or revoked."""
    is_theirs = tokens.c.id == FIRST_OWNER_TOKEN_ID
    digest = digest_of(secret.get_secret_value()) if secret else None
    async with db.transaction() as tx:
        await lock(tx, "users")
        token = (await tx.execute(sa.select(tokens).where(is_theirs))).first()
        if not token and not digest:
            message = "CREWLINE_OWNER_TOKEN is missing, and a new install has no other way in."
            raise CrewlineError(REASON_MISCONFIGURED, message)
        if not token:
            user = await add_user(tx, USER_NAME, admin=True)
            await add_workspace(tx, WORKSPACE_NAME, user.id)
            row = {"id": FIRST_OWNER_TOKEN_ID, "name": "CREWLINE_OWNER_TOKEN", "hint": ""}
            await tx.execute(tokens.insert().values(digest=digest, user_id=user.id, **row))
        elif not digest:
            revoke_time = token.revoke_time or sa.func.now()
            await tx.execute(tokens.update().where(is_theirs).values(revoke_time=revoke_time))
        elif digest != token.digest or token.revoke_time:
            replace = tokens.update().values(digest=digest, revoke_time=None)
            await tx.execute(replace.where(is_theirs))
            restore = users.update().values(admin=True, disabled=False)
            await tx.execute(restore.where(users.c.id == token.user_id))
