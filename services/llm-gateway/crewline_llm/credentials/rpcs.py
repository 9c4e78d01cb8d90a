"""ProviderService."""

import re
from collections.abc import Set
from dataclasses import dataclass

import sqlalchemy as sa
from yarl import URL

from crewline.common.v1.identity_pb2 import Caller
from crewline.llm.v1 import providers_pb2 as pb
from crewline_common.database import Row, Transaction, lock
from crewline_common.errors import invalid, not_found
from crewline_common.ids import new_id
from crewline_llm.catalog.tables import models
from crewline_llm.credentials.keyring import Keyring, held_by, lack, provider_named
from crewline_llm.credentials.tables import credentials
from crewline_llm.metering.routes import Routes
from crewline_llm.providers import PROVIDERS, Provider

_PRINTABLE = re.compile(r"[!-~]{1,4096}")
_RECOMMENDED = [f"{p.name}/{name}" for p in PROVIDERS.values() for name in p.recommended_models]


@dataclass
class Credentials:
    keyring: Keyring
    routes: Routes

    async def list_providers(
        self, _: pb.ListProvidersRequest, caller: Caller
    ) -> pb.ListProvidersResponse:
        holder = await self.keyring.holder(caller.scope.workspace_id)
        held = await self.keyring.credentials(holder)
        usable = sa.select(models.c.id).where(
            models.c.workspace_id == caller.scope.workspace_id,
            models.c.id.in_(_RECOMMENDED),
            models.c.available,
        )
        listed = {row.id for row in await self.keyring.db.run(usable)}
        return pb.ListProvidersResponse(
            providers=[_message(each, held.get(name), listed) for name, each in PROVIDERS.items()],
            caller_holds_keys=holder == caller.actor.id,
        )

    async def set_provider(
        self, request: pb.SetProviderRequest, caller: Caller
    ) -> pb.SetProviderResponse:
        provider, vault = provider_named(request.provider), self.keyring.vault
        key = _checked_key(request.key) if request.HasField("key") else None
        base_url = _checked_url(request.base_url) if request.base_url else None
        account = _checked_account(provider, request.account_id) if request.account_id else None
        mine = held_by(caller.actor.id) & (credentials.c.provider == provider.name)
        async with self.routes.changing() as tx:
            await lock(tx, f"credentials {caller.actor.id}")
            old = (await tx.execute(sa.select(credentials).where(mine))).first()
            follows = request.from_environment
            if old and follows and not old.from_environment:
                # What was set by hand stands. The environment may only supply a missing key.
                if old.sealed_key or not provider.needs_key:
                    return pb.SetProviderResponse(provider=_message(provider, old))
                base_url, follows = old.base_url, False
            elif old and not follows and not request.HasField("base_url"):
                base_url = old.base_url
            if old and not follows and not request.HasField("account_id"):
                account = old.account_id
            values = {"base_url": base_url, "account_id": account, "from_environment": follows}
            if old and (not follows or base_url != old.base_url):
                values["reject_time"] = None
            if old and (key is None or self.keyring.holds(old, key)):
                change = credentials.update().where(mine).values(update_time=sa.func.now())
                saved = await tx.execute(change.values(values).returning(credentials))
            else:
                await _erase(tx, mine)
                new = credentials.insert().values(
                    id=new_id("key"),
                    user_id=caller.actor.id,
                    provider=provider.name,
                    sealed_key=vault.seal(key) if key else None,
                )
                saved = await tx.execute(new.values(values).returning(credentials))
            return pb.SetProviderResponse(provider=_message(provider, saved.one()))

    async def remove_provider(
        self, request: pb.RemoveProviderRequest, caller: Caller
    ) -> pb.RemoveProviderResponse:
        name = provider_named(request.provider).name
        async with self.routes.changing() as tx:
            if not await _erase(tx, held_by(caller.actor.id) & (credentials.c.provider == name)):
                raise not_found(f"You haven't set up {name}.")
        return pb.RemoveProviderResponse()


async def _erase(tx: Transaction, which: sa.ColumnElement[bool]) -> int:
    erased = credentials.update().where(which).values(removed=True, sealed_key=None)
    return (await tx.execute(erased)).rowcount


def _checked_key(key: str) -> str:
    if not _PRINTABLE.fullmatch(key := key.strip()):
        raise invalid("A key is one word of up to 4,096 ASCII characters. Paste it again, alone.")
    return key


def _checked_account(provider: Provider, text: str) -> str:
    if provider.dialect != "anthropic":
        raise invalid(f"{provider.name} takes no workspace id. Only Anthropic does.")
    if not re.fullmatch(r"[\w-]{1,200}", text := text.strip(), re.ASCII):
        raise invalid("Anthropic's workspace ids look like wrkspc_011CZkZaBF1tNoB5wlCeusgy.")
    return text


def _checked_url(text: str) -> str:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or not _PRINTABLE.fullmatch(str(url)):
        raise invalid("A base URL looks like https://api.example.com/v1.")
    if url.user or url.password or url.query or url.fragment:
        # Unlike a key, the address is shown to every member.
        raise invalid("A base URL can't hold a password or a query. Give the key on its own.")
    return str(url).rstrip("/").removesuffix("/chat/completions")


def _message(
    provider: Provider, credential: Row | None, listed: Set[str] = frozenset()
) -> pb.Provider:
    recommended = [f"{provider.name}/{name}" for name in provider.recommended_models] or [""]
    return pb.Provider(
        name=provider.name,
        base_url=(credential and credential.base_url) or provider.base_url or "",
        needs_key=provider.needs_key,
        has_key=bool(credential and credential.sealed_key),
        ready=not lack(provider, credential),
        from_environment=bool(credential and credential.from_environment),
        recommended_model=next(filter(listed.__contains__, recommended), recommended[0]),
        account_id=(credential and credential.account_id) or "",
        routes=provider.hub,
        embeddings=provider.embeddings,
        update_time=credential.update_time if credential else None,
        reject_time=credential.reject_time if credential else None,
    )
