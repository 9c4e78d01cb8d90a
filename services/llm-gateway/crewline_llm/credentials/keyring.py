"""The keys that a workspace spends: those of its key holder."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import sqlalchemy as sa
import structlog

from crewline.common.v1.errors_pb2 import REASON_PROVIDER_KEY_MISSING
from crewline.gates.v1.workspaces_pb2 import GetWorkspaceRequest
from crewline_common.database import Database, Row
from crewline_common.errors import CrewlineError, invalid
from crewline_common.vault import Vault
from crewline_llm.credentials.tables import credentials
from crewline_llm.providers import PROVIDERS, Provider, ProviderError, Target

if TYPE_CHECKING:
    from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceAsyncStub

log = structlog.get_logger()


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        raise invalid(f"There is no provider {name[:60]!r}. There are {', '.join(PROVIDERS)}.")
    return PROVIDERS[name]


def held_by(user_id: str) -> sa.ColumnElement[bool]:
    return (credentials.c.user_id == user_id) & ~credentials.c.removed


def lack(provider: Provider, credential: Row | None) -> str | None:
    """What stands between this provider and a call, and how to supply it."""
    command = f"crewline provider set {provider.name}"
    if provider.needs_key and not (credential and credential.sealed_key):
        return f"There is no key for {provider.name}. Give one with `{command} --key-stdin`."
    if provider.base_url is None and not (credential and credential.base_url):
        return f"{provider.name} has no address. Give it with `{command} --base-url URL`."
    return None


@dataclass
class Keyring:
    db: Database
    vault: Vault
    workspaces: "WorkspaceServiceAsyncStub"

    async def holder(self, workspace_id: str) -> str:
        answer = await self.workspaces.GetWorkspace(GetWorkspaceRequest(workspace_id=workspace_id))
        return answer.workspace.key_holder_id

    async def credentials(self, user_id: str) -> dict[str, Row]:
        rows = await self.db.run(sa.select(credentials).where(held_by(user_id)))
        return {row.provider: row for row in rows}

    async def unlock(self, holder: str, provider: str) -> tuple[Target, str | None]:
        """Where calls to a provider go with this user's keys, and the id of the credential."""
        credential = (await self.credentials(holder)).get(provider)
        if message := lack(provider_named(provider), credential):
            raise CrewlineError(REASON_PROVIDER_KEY_MISSING, message, provider=provider)
        if credential is None:
            return Target(provider), None
        key = self.vault.open(credential.sealed_key) if credential.sealed_key else None
        target = Target(provider, "", key, credential.base_url, account=credential.account_id)
        return target, credential.id

    async def note_failure(self, credential_id: str | None, failure: BaseException | None) -> None:
        """Remembers that the provider rejected the key, if that is what the failure says."""
        if isinstance(failure, ProviderError) and failure.rejects_key:
            same = credentials.update().where(credentials.c.id == credential_id)
            await self.db.run(same.values(reject_time=sa.func.now()))

    def holds(self, credential: Row, key: str) -> bool:
        try:
            return bool(credential.sealed_key) and self.vault.open(credential.sealed_key) == key
        except CrewlineError:  # Its master key is lost, and entering it again is the cure.
            return False

    async def rewrap(self) -> None:
        """Moves every key under the current master key, so that the previous one can go."""
        sealed = sa.select(credentials).where(credentials.c.sealed_key.is_not(None))
        async with self.db.transaction() as tx:
            for row in await tx.execute(sealed.order_by(credentials.c.id).with_for_update()):
                try:
                    key = self.vault.rewrap(row.sealed_key)
                except CrewlineError:
                    log.warning("neither master key opens a credential", credential=row.id)
                else:
                    same = credentials.c.id == row.id
                    await tx.execute(credentials.update().where(same).values(sealed_key=key))
