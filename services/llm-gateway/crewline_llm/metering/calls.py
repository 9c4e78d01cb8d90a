"""The metered call, in any dialect. gRPC and HTTP both come through here.

Each attempt holds its worst case, goes out, and has its row committed before the caller hears the
end of it. Failures are `CrewlineError`, `ProviderError` or `BadRequestError`.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from crewline.common.v1.identity_pb2 import ActorKind, Caller
from crewline.llm.v1.catalog_pb2 import Model as ModelMessage
from crewline.llm.v1.chat_pb2 import FallbackUsed
from crewline_common.database import Database
from crewline_common.errors import invalid
from crewline_common.events import emit
from crewline_llm.budgets.rules import Tight
from crewline_llm.catalog import store as catalog
from crewline_llm.catalog.tables import curation, models
from crewline_llm.metering.bounds import Bounds
from crewline_llm.metering.failures import FAILURES, Attempts, Stalled
from crewline_llm.metering.ledger import Ledger
from crewline_llm.metering.meter import Meter
from crewline_llm.metering.metrics import FALLBACKS
from crewline_llm.metering.pages import Opening
from crewline_llm.metering.prompts import Prompt
from crewline_llm.metering.routes import Need, Route, Routes, with_effort
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.providers import (
    PROVIDERS,
    BadRequestError,
    Batch,
    ChatAttempt,
    Embeddings,
    Json,
    NativeRequest,
    Providers,
    Target,
    check_embedding,
    check_request,
)
from crewline_llm.words import word

ROUTINGS = ("price", "throughput", "latency")
DRAIN_SECONDS = 3

T = TypeVar("T")


class Finished(NamedTuple):
    attempt: ChatAttempt
    row: Row
    output_limit: int | None


class Call(NamedTuple):
    """What all of a call's attempts share."""

    payer: Payer
    prompt: Callable[[Target], Prompt]
    attempts: Attempts
    tentative: bool = False


class Calls:
    def __init__(
        self, db: Database, routes: Routes, bounds: Bounds, ledger: Ledger, providers: Providers
    ) -> None:
        self._db = db
        self._routes = routes
        self._bounds = bounds
        self._ledger = ledger
        self._providers = providers
        self._stalled = Stalled()
        self._unfinished: set[asyncio.Task[Any]] = set()

    async def chat(
        self, caller: Caller, request: Json | NativeRequest, *, least_output: int = 0
    ) -> tuple[Json, Finished]:
        """The whole reply."""

        async def send(meter: Meter) -> tuple[Json, Finished]:
            meter.attempt = attempt = self._providers.chat(
                meter.target, request, meter.output_limit
            )
            return await attempt.whole(), Finished(attempt, meter.row, meter.output_limit)

        return await self._whole(await self._chat_call(caller, request, least_output), send)

    async def stream(
        self,
        caller: Caller,
        request: Json | NativeRequest,
        *,
        text_only: bool = False,
        least_output: int = 0,
        tentative: bool = False,
    ) -> AsyncGenerator[Batch | Finished, None]:
        """The reply as it comes, then `Finished`. Closing it hangs up on the provider."""
        call = await self._chat_call(caller, request, least_output, tentative)
        heard = False
        while True:
            try:
                async with self._settling(call, await self._hold(call)) as meter:
                    attempt = self._providers.chat(meter.target, request, meter.output_limit)
                    meter.attempt = attempt
                    async with aclosing(attempt.stream()) as batches:
                        async for batch in batches:
                            if batch.text or not text_only:
                                heard = True
                                yield batch
                break
            except FAILURES as error:
                await call.attempts.recover(error, heard=heard)
        yield Finished(attempt, meter.row, meter.output_limit)

    async def embed(
        self, caller: Caller, model: object, inputs: list[str], options: Json | None = None
    ) -> tuple[Embeddings, Row]:
        routes = await self.routes(caller, Need(_named(model), embeddings=True))
        check_embedding(routes[0].model.provider, inputs)
        attempts = Attempts(routes, self._stalled)
        call = Call(payer_of(caller), lambda _: Prompt.to_embed(inputs), attempts)

        async def send(meter: Meter) -> tuple[Embeddings, Row]:
            meter.attempt = self._providers.embed(meter.target, inputs, options)
            return await meter.attempt.whole(), meter.row

        return await self._whole(call, send)

    async def count_tokens(self, caller: Caller, request: NativeRequest) -> Json:
        """The provider's own count where it has one, or an estimate. Neither costs anything."""
        route = (await self._native_routes(caller, request))[0]
        attempts = Attempts([route], self._stalled)
        while route.target.provider == request.PROVIDER:
            try:
                return await self._providers.count_tokens(route.target, request)
            except FAILURES as error:
                await attempts.recover(error)
        tokens = await _prompt_of(request, route.target).estimate()
        return {"input_tokens": tokens, "estimated": True}

    async def models(self, caller: Caller) -> list[ModelMessage]:
        """Those that the caller may name."""
        usable = catalog.curated(caller.scope.workspace_id).where(
            curation.c.active, models.c.available
        )
        return [catalog.message_of(row) for row in await self._db.run(usable)]

    async def routes(self, caller: Caller, need: Need) -> list[Route]:
        if not caller.scope.project_id:
            raise invalid("A model call needs a project. Name one, or use a project token.")
        return await self._routes.find(caller.scope, need)

    async def drain(self) -> None:
        """Cuts short what is still out, and returns once every attempt has its row."""
        if self._unfinished:
            _, late = await asyncio.wait(self._unfinished, timeout=DRAIN_SECONDS)
            for task in late:
                if task.get_name() == "attempt":
                    task.cancel()
        while self._unfinished:
            await asyncio.wait(self._unfinished)
        await self._ledger.close()

    async def _chat_call(
        self,
        caller: Caller,
        request: Json | NativeRequest,
        least_output: int = 0,
        tentative: bool = False,
    ) -> Call:
        if not isinstance(request, dict):
            attempts = Attempts(await self._native_routes(caller, request), self._stalled)
            return Call(payer_of(caller), partial(_prompt_of, request), attempts)
        check_request(request)
        need = Need(_named(request.get("model")), bool(request.get("tools")), maker="openai")
        routes = [_as_routed(route, request) for route in await self.routes(caller, need)]
        prompt = Prompt.to_chat(request, least_output)
        routes = _seeing(routes) if prompt.images else routes
        return Call(payer_of(caller), lambda _: prompt, Attempts(routes, self._stalled), tentative)

    async def _native_routes(self, caller: Caller, request: NativeRequest) -> list[Route]:
        need = Need(_named(request.body.get("model")), request.has_tools, maker=request.PROVIDER)
        routes = [with_effort(route, request.effort) for route in await self.routes(caller, need)]
        return _seeing(routes) if any(entry.images for entry in request.entries) else routes

    async def _whole(self, call: Call, send: Callable[[Meter], Awaitable[T]]) -> T:
        async def attempt(meter: Meter) -> T:
            async with self._settling(call, meter):
                return await send(meter)

        while True:
            try:
                meter = await self._hold(call)
                # A provider bills a whole reply that nobody waits for, so its count is awaited.
                return await self._seen_through(attempt(meter), "attempt")
            except FAILURES as error:
                await call.attempts.recover(error)

    async def _hold(self, call: Call) -> Meter:
        model, target, credential_id = call.attempts.route
        # Ids rise with time, which keeps inserts at one end of the ledger's index.
        row_id = f"use_{time.time_ns():016x}{secrets.token_hex(4)}"
        row = Row(row_id, call.payer, model.provider, model.name, credential_id, target.routing)
        bound = self._bounds.of(call.prompt(target), call.payer.workspace_id, model)
        opening = Opening(row, bound.worst, call.tentative)
        while isinstance(hold := await self._ledger.hold(opening), Tight):
            await bound.count()
        if hold.limited and PROVIDERS[model.provider].hub:
            target = replace(target, max_price=bound.max_price(hold))
        return Meter(bound, row, hold, target)

    @asynccontextmanager
    async def _settling(self, call: Call, meter: Meter) -> AsyncIterator[Meter]:
        async def settle(failure: BaseException | None) -> None:
            billed = True
            try:
                billed = await meter.read(failure)
            finally:
                await self._ledger.settle(meter.row, billed=billed)
            await self._routes.keyring.note_failure(meter.row.credential_id, failure)

        try:
            if replaced := call.attempts.replaces:
                await self._tell_of_fallback(call, *replaced)
            yield meter
        except BaseException as failure:
            await self._seen_through(settle(failure), "settlement")
            raise
        await self._seen_through(settle(None), "settlement")

    async def _tell_of_fallback(self, call: Call, failed: str, reason: str) -> None:
        used = FallbackUsed(model=failed, fallback=call.attempts.route.model.id, reason=reason)
        FALLBACKS.labels(used.model, used.fallback).inc()
        async with self._db.transaction() as tx:
            await emit(tx, "model.fallback_used", used, *call.payer.in_events)

    def _seen_through(self, work: Coroutine[Any, Any, T], name: str) -> Awaitable[T]:
        """The work goes on if its caller hangs up."""
        task = asyncio.create_task(work, name=name)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return asyncio.shield(task)


def _named(model: object) -> str:
    if not isinstance(model, str | None) or not (model or "").isprintable():
        raise BadRequestError("`model` must be PROVIDER/MODEL, or `default`.", "model")
    return "" if model in (None, "default") else str(model)[:300]


def _seeing(routes: list[Route]) -> list[Route]:
    """A model that is known to see falls back only on others that are."""
    sees = routes[0].model.supports_vision
    return [route for route in routes if route.model.supports_vision or not sees]


def _prompt_of(request: NativeRequest, target: Target) -> Prompt:
    """The hold is for what the provider will be sent."""
    if target.provider == request.PROVIDER:
        return Prompt.of_native(request)
    return Prompt.to_chat(request.as_chat(), request.least_output)


def payer_of(caller: Caller) -> Payer:
    return _payer(caller.SerializeToString())


@lru_cache(maxsize=4096)
def _payer(serialised: bytes) -> Payer:
    caller = Caller.FromString(serialised)
    scope, actor = caller.scope, caller.actor
    return Payer(
        **{name: getattr(scope, name) for name in Payer.SCOPE},
        actor_kind=word(ActorKind, actor.kind),
        actor_id=actor.id,
        actor_name=actor.name,
    )


def _as_routed(route: Route, request: Json) -> Route:
    """Where the binding has no preference, the request's own is what a hub is sent."""
    asked = request.get("provider")
    sort = asked.get("sort") if isinstance(asked, dict) else None
    if route.target.routing or sort not in ROUTINGS or not PROVIDERS[route.model.provider].hub:
        return route
    return route._replace(target=replace(route.target, routing=sort))
