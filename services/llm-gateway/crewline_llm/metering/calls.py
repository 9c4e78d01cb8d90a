"""The metered call, in OpenAI's shapes. gRPC and HTTP both come through here.

Each attempt holds its worst case, goes out, and has its row committed before the caller hears the
end of it. Failures are `CrewlineError`, `ProviderError` or `BadRequestError`.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import orjson

from crewline.common.v1.identity_pb2 import ActorKind, Caller
from crewline.llm.v1.catalog_pb2 import Model as ModelMessage
from crewline_common.database import Database
from crewline_common.errors import invalid
from crewline_llm.budgets.rules import MIN_OUTPUT_TOKENS, WorstCase
from crewline_llm.catalog import store as catalog
from crewline_llm.catalog.rules import Model
from crewline_llm.catalog.tables import curation, models
from crewline_llm.metering import tokens
from crewline_llm.metering.books import Books
from crewline_llm.metering.failures import pause_or_raise
from crewline_llm.metering.meter import Call, Meter
from crewline_llm.metering.routes import Need, Route, Routes
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.providers import (
    PROVIDERS,
    BadRequestError,
    Batch,
    ChatAttempt,
    Embeddings,
    Json,
    ProviderError,
    Providers,
    check_embedding,
    check_request,
    output_limit,
)
from crewline_llm.words import word

ROUTINGS = ("price", "throughput", "latency")
USUAL_OUTPUT_TOKENS = 8_192
"""The limit for a call that has none, on a model whose own is unknown."""
MOST_OUTPUT_TOKENS = 32_768
"""The most that such a call is given, so that it doesn't hold a whole budget."""
DRAIN_SECONDS = 3

T = TypeVar("T")


class Finished(NamedTuple):
    attempt: ChatAttempt
    row: Row


class Calls:
    def __init__(self, db: Database, routes: Routes, books: Books, providers: Providers) -> None:
        self._db = db
        self._routes = routes
        self._books = books
        self._providers = providers
        self._unfinished: set[asyncio.Task[Any]] = set()

    async def chat(self, caller: Caller, request: Json) -> tuple[Json, Row]:
        """The whole `chat.completion`."""
        call = await self._chat_call(caller, request)

        def send(meter: Meter) -> Awaitable[Json]:
            meter.attempt = self._providers.chat(call.route.target, request, meter.output_limit)
            return meter.attempt.whole()

        return await self._whole(call, send)

    async def stream(
        self, caller: Caller, request: Json, *, text_only: bool = False
    ) -> AsyncGenerator[Batch | Finished, None]:
        """The reply as it comes, then `Finished`. Closing it hangs up on the provider."""
        call, heard = await self._chat_call(caller, request), False
        for attempts in count(1):
            try:
                async with self._settling(await self._hold(call)) as meter:
                    attempt = self._providers.chat(call.route.target, request, meter.output_limit)
                    meter.attempt = attempt
                    async with aclosing(attempt.stream()) as batches:
                        async for batch in batches:
                            if batch.text or not text_only:
                                heard = True
                                yield batch
                break
            except ProviderError as error:
                if heard:
                    raise
                await pause_or_raise(error, attempts)
        yield Finished(attempt, meter.row)

    async def embed(
        self, caller: Caller, model: object, inputs: list[str], options: Json | None = None
    ) -> tuple[Embeddings, Row]:
        route = await self.route(caller, Need(_named(model), embeddings=True))
        check_embedding(route.model.provider, inputs)
        bound = tokens.text_bound(orjson.dumps(inputs)) + 2 * len(inputs)
        worst = WorstCase(route.model.prices, bound, 0)
        call = Call("embeddings", payer_of(caller), route, worst, lambda: "\n".join(inputs))

        def send(meter: Meter) -> Awaitable[Embeddings]:
            meter.attempt = self._providers.embed(route.target, inputs, options)
            return meter.attempt.whole()

        return await self._whole(call, send)

    async def models(self, caller: Caller) -> list[ModelMessage]:
        """Those that the caller may name."""
        usable = catalog.curated(caller.scope.workspace_id).where(
            curation.c.active, models.c.available
        )
        return [catalog.message_of(row) for row in await self._db.run(usable)]

    async def route(self, caller: Caller, need: Need) -> Route:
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
        await self._books.flush()

    async def _chat_call(self, caller: Caller, request: Json) -> Call:
        check_request(request)
        need = Need(_named(request.get("model")), tools=bool(request.get("tools")))
        route = await self.route(caller, need)
        route = _as_routed(route, request)
        worst = _worst_case(route.model, request)
        prompt = partial(tokens.prompt_text, request)
        return Call("chat", payer_of(caller), route, worst, prompt, bool(request.get("stream")))

    async def _whole(self, call: Call, send: Callable[[Meter], Awaitable[T]]) -> tuple[T, Row]:
        async def attempt(meter: Meter) -> T:
            async with self._settling(meter):
                return await send(meter)

        attempts = 0
        while True:
            meter, attempts = await self._hold(call), attempts + 1
            try:
                # A provider bills a whole reply that nobody waits for, so its count is awaited.
                return await self._seen_through(attempt(meter), "attempt"), meter.row
            except ProviderError as error:
                await pause_or_raise(error, attempts)

    async def _hold(self, call: Call) -> Meter:
        model, target, credential_id = call.route
        # Ids rise with time, which keeps inserts at one end of the ledger's index.
        row_id = f"use_{time.time_ns():016x}{secrets.token_hex(4)}"
        row = Row(row_id, call.payer, model.provider, model.name, credential_id, target.routing)
        return Meter(call, row, await self._books.hold(row, call.worst))

    @asynccontextmanager
    async def _settling(self, meter: Meter) -> AsyncIterator[Meter]:
        async def settle(failure: BaseException | None) -> None:
            billed = True
            try:
                billed = await meter.read(failure)
            finally:
                await self._books.settle(meter.row, billed=billed)
            await self._routes.keyring.note_failure(meter.row.credential_id, failure)

        try:
            yield meter
        except BaseException as failure:
            await self._seen_through(settle(failure), "settlement")
            raise
        await self._seen_through(settle(None), "settlement")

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


def payer_of(caller: Caller) -> Payer:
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


def _worst_case(model: Model, request: Json) -> WorstCase:
    try:
        inputs = tokens.input_bound(request)
    except orjson.JSONEncodeError as error:
        raise BadRequestError(f"The request can't be sent as JSON: {error}.") from None
    if own := output_limit(request):
        return WorstCase(model.prices, inputs, own)
    outputs = min(model.max_output_tokens or USUAL_OUTPUT_TOKENS, MOST_OUTPUT_TOKENS)
    if window := model.context_window:
        # Some servers refuse a limit that the window has no room for. The bound is about twice
        # the real count, so a prompt that seems to fill the window still leaves some.
        outputs = min(outputs, max(window - inputs, window // 16, MIN_OUTPUT_TOKENS))
    return WorstCase(model.prices, inputs, outputs, flexible=True)
