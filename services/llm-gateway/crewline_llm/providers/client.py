"""One attempt at a provider, over HTTP. Retrying and metering are the caller's."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from yarl import URL

from crewline_llm.providers import anthropic, fastembed, ollama, openai, openai_models
from crewline_llm.providers.dialect import Dialect, Embedder, Lister
from crewline_llm.providers.errors import (
    MAX_MESSAGE_CHARS,
    BadRequestError,
    Code,
    ProviderError,
    refusal,
)
from crewline_llm.providers.request import output_limit
from crewline_llm.providers.shipped import with_shipped_data
from crewline_llm.providers.table import PROVIDERS, Provider
from crewline_llm.providers.types import Batch, Embeddings, Json, ListedModel, Target, Usage, label

MAX_REPLY_BYTES = 128 * 2**20
MAX_EMBEDDING_INPUTS = 2048

DIALECTS: dict[str, Dialect] = {"openai": openai, "anthropic": anthropic, "ollama": ollama}
EMBEDDERS: dict[str, Embedder] = {"openai": openai, "ollama": ollama, "fastembed": fastembed}
LISTERS: dict[str, Lister] = {
    "openai": openai_models,
    "anthropic": anthropic,
    "ollama": ollama,
    "fastembed": fastembed,
}

_STALE_THINKING = "Invalid `signature` in `thinking` block"

# What reading JSON of the wrong shape raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class Providers:
    """The connection pool that every call shares. Make it inside the event loop."""

    def __init__(self, *, connect_timeout: float = 10, silence_timeout: float = 600) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=connect_timeout, sock_read=silence_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "crewline", "Content-Type": "application/json"},
        )

    async def close(self) -> None:
        await self._session.close()

    def chat(self, target: Target, request: Json, max_output: int | None = None) -> "ChatAttempt":
        """Prepare one attempt at a checked request, which isn't changed. Nothing is sent yet.

        `max_output` is the limit to send when the request has none of its own.
        """
        return ChatAttempt(self._session, target, request, output_limit(request) or max_output)

    def embed(
        self, target: Target, inputs: list[str], options: Json | None = None
    ) -> "EmbedAttempt":
        """Prepare one attempt at embedding. `options` go to the provider with the inputs."""
        check_embedding(target.provider, inputs)
        return EmbedAttempt(self._session, target, inputs, options or {})

    async def list_models(self, target: Target) -> list[ListedModel]:
        """What the provider lists, with shipped data where it says nothing."""
        attempt = Attempt(self._session, target)
        with attempt.failures():
            lister = LISTERS[attempt.provider.dialect]
            listed = await lister.list_models(attempt.provider, attempt.fetch)
        named = {model.name: model for model in listed if _is_name(model.name)}
        return await with_shipped_data(attempt.provider, list(named.values()))


def _is_name(value: object) -> bool:
    return bool(value) and label(value) == value


def check_embedding(provider: str, inputs: list[str]) -> None:
    if not PROVIDERS[provider].embeddings:
        able = ", ".join(name for name, row in PROVIDERS.items() if row.embeddings)
        raise BadRequestError(f"{provider} doesn't offer embeddings here. Use {able}.", "model")
    if not 0 < len(inputs) <= MAX_EMBEDDING_INPUTS:
        raise BadRequestError(f"`input` must hold 1 to {MAX_EMBEDDING_INPUTS:,} texts.", "input")
    if not all(isinstance(text, str) and text for text in inputs):
        raise BadRequestError("Every `input` must be text, and not empty.", "input")


class Attempt:
    """One exchange with a provider. What it knows stays readable however it ends."""

    def __init__(self, session: aiohttp.ClientSession, target: Target) -> None:
        self.target = target
        self.provider: Provider = PROVIDERS[target.provider]
        self.billable = False
        """The provider may have done the work: it was sent, and not turned away."""
        self._session = session

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Whatever goes wrong inside leaves as a `ProviderError` that holds no key."""
        name = self.provider.name
        try:
            yield
            return
        except BadRequestError:
            raise
        except ProviderError as said:
            error = said
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as cause:
            self.billable = False
            message = f"Can't reach {name}: {cause}. Check its base URL and the network."
            error = ProviderError(Code.CONNECTION, message, transient=True)
        except aiohttp.ClientHttpProxyError as cause:  # Its own text may hold the proxy's password.
            self.billable = False
            message = f"The proxy answered {cause.status} when asked for {name}. Check HTTPS_PROXY."
            error = ProviderError(Code.CONNECTION, message, transient=cause.status >= 500)
        except TimeoutError:
            error = ProviderError(Code.TIMEOUT, f"{name} went silent.", transient=True)
        except (aiohttp.ClientError, OSError) as cause:
            message = f"The connection to {name} broke ({type(cause).__name__})."
            error = ProviderError(Code.CONNECTION, message, transient=True)
        except _MALFORMED as cause:
            message = f"{name} sent a malformed reply ({type(cause).__name__}: {cause})."
            error = ProviderError(Code.UPSTREAM, message)
        if self.target.key:
            error.message = error.message.replace(self.target.key, "[key]")
        error.message = error.message[:MAX_MESSAGE_CHARS]
        error.args = (error.message,)
        raise error

    async def fetch(self, path: str, body: Json | None) -> Any:
        async with await self._send(path, orjson.dumps(body) if body else None) as response:
            reply = orjson.loads(await _read(response, MAX_REPLY_BYTES))
        if isinstance(reply, dict) and reply.get("error"):
            raise refusal(self.provider.name, None, reply)
        return reply

    async def _send(self, path: str, body: bytes | None) -> aiohttp.ClientResponse:
        name = self.provider.name
        url, proxy = _address(name, self.target.base_url, path)
        self.billable = True
        response = await self._session.request(
            "POST" if body else "GET",
            url,
            data=body,
            headers=DIALECTS[self.provider.dialect].headers(self.provider, self.target.key),
            proxy=proxy,
            allow_redirects=False,  # A redirect would carry the key to another host.
        )
        if response.status < 300:
            return response
        # These come from a proxy that gave up waiting, while the model may have gone on.
        self.billable = response.status in (504, 524)
        async with response:
            text = await _read(response, 2**20)
        try:
            said = orjson.loads(text)
        except orjson.JSONDecodeError:
            said = text.decode(errors="replace")
        raise refusal(name, response.status, said, response.headers)


class ChatAttempt(Attempt):
    """Call `whole()` or `stream()` once, as the request's `stream` says."""

    def __init__(
        self, session: aiohttp.ClientSession, target: Target, request: Json, limit: int | None
    ) -> None:
        super().__init__(session, target)
        if self.provider.dialect not in DIALECTS:
            raise BadRequestError(f"{target.provider} only makes embeddings.", "model")
        self.dialect = DIALECTS[self.provider.dialect]
        self._request, self._limit = request, limit
        self._body: bytes | None = self._encode(request["messages"])
        self._reader = self.dialect.reader(self.provider, target)
        self.usage: Usage = self._reader.usage

    @property
    def finish_reason(self) -> str | None:
        """`stop`, `length`, `tool_calls` or `content_filter`."""
        return self._reader.finish_reason

    def message(self) -> Json:
        """The assistant message so far. Its `reasoning_details` are opaque: send them back."""
        return self._reader.message()

    def output_text(self) -> str:
        """Everything generated so far, to count when the provider doesn't."""
        calls = self._reader.tool_calls.values()
        arguments = [call["name"] + "".join(call["arguments"]) for call in calls]
        return "".join([*self._reader.reasoning, *self._reader.text, *arguments])

    def last_chunk(self) -> Json:
        """A chunk with no choices, to carry the usage."""
        return self._reader.envelope("chat.completion.chunk", [])

    async def whole(self) -> Json:
        """The `chat.completion`."""
        with self.failures():
            async with await self._open() as response:
                body = orjson.loads(await _read(response, MAX_REPLY_BYTES))
            return self._reader.read_whole(body)

    async def stream(self) -> AsyncGenerator[Batch, None]:
        """The reply as it comes, with no usage chunk and no `[DONE]`. Close it to hang up."""
        reader = self._reader
        with self.failures():
            try:
                async with await self._open() as response:
                    async for lines in _lines(response):
                        chunks: list[bytes] = []
                        seen = len(reader.text)
                        reader.read_lines(lines, chunks)
                        if chunks:
                            yield Batch(chunks, "".join(reader.text[seen:]))
            except (aiohttp.ClientError, OSError):
                if not reader.complete:  # A reply that is whole and paid for isn't thrown away.
                    raise
            if not reader.complete:
                message = f"{self.provider.name} closed the stream before the reply's end."
                raise ProviderError(Code.CONNECTION, message, transient=True)

    async def _open(self) -> aiohttp.ClientResponse:
        body, self._body = self._body, None  # An open stream shouldn't keep a copy of its prompt.
        try:
            return await self._send(self.dialect.CHAT_PATH, body)
        except ProviderError as error:
            if error.status != 400 or _STALE_THINKING not in error.message:
                raise
        # Anthropic ties thinking to the exact history before it, which a summary or a varying
        # note changes. The refusal was free, and the conversation can go on without the thinking.
        messages = [{**message, "reasoning_details": []} for message in self._request["messages"]]
        return await self._send(self.dialect.CHAT_PATH, self._encode(messages))

    def _encode(self, messages: list[Json]) -> bytes:
        if self.provider.prompt_cache and self.provider.mark_cache:
            messages = self.provider.mark_cache(self.target.model, messages)
        request = {**self._request, "messages": messages}
        body = self.dialect.chat_body(self.provider, self.target, request, self._limit)
        # What grows goes last, so that each request of a conversation starts with the one before.
        body["messages"] = body.pop("messages", [])
        try:
            return orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise BadRequestError(f"The request can't be sent as JSON: {error}.") from None


class EmbedAttempt(Attempt):
    def __init__(
        self, session: aiohttp.ClientSession, target: Target, inputs: list[str], options: Json
    ) -> None:
        super().__init__(session, target)
        self.usage = Usage()
        self._inputs = inputs
        self._options = options

    async def whole(self) -> Embeddings:
        """One vector for each input, in order."""
        with self.failures():
            result = await EMBEDDERS[self.provider.dialect].embed(
                self.provider, self.target, self._inputs, self._options, self.fetch
            )
            self.usage, self.billable = result.usage, True
            if len(result.vectors) != len(self._inputs):
                raise ValueError(f"{len(result.vectors)} vectors for {len(self._inputs)} inputs")
            if len({len(vector) for vector in result.vectors}) != 1 or not result.dimensions:
                raise ValueError("its vectors are empty or differ in length")
            if not all({*map(type, vector)} <= {float, int} for vector in result.vectors):
                raise ValueError("its vectors hold more than numbers")
            return result


@lru_cache(maxsize=1024)
def _address(provider: str, base_url: str | None, path: str) -> tuple[URL, str | None]:
    """The URL and its proxy, worked out once: aiohttp's own look-up costs a thread hop a call."""
    row = PROVIDERS[provider]
    base = (base_url or row.base_url or "").rstrip("/")
    # Anthropic's and Ollama's own clients take the address without `/v1`; people give both.
    url = URL((base if row.dialect == "openai" else base.removesuffix("/v1")) + path)
    if url.scheme not in ("http", "https") or not url.host:
        raise ProviderError(
            Code.CONNECTION,
            f"{provider} needs a base URL that starts with http:// or https://. "
            f"Set it with `crewline provider set {provider} --base-url URL`.",
        )
    direct = url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host)
    return url, None if direct else getproxies().get(url.scheme)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    parts = []
    while data := await response.content.readany():
        parts.append(data)
        if response.content.total_bytes > limit:
            raise ValueError(f"it is over {limit // 2**20} MiB")
    return b"".join(parts)


async def _lines(response: aiohttp.ClientResponse) -> AsyncGenerator[list[bytes], None]:
    """The whole lines of each read."""
    pending: list[bytes] = []
    while data := await response.content.readany():
        if response.content.total_bytes > MAX_REPLY_BYTES:
            raise ValueError(f"it is over {MAX_REPLY_BYTES // 2**20} MiB")
        pending.append(data)
        if b"\n" in data:
            *lines, rest = b"".join(pending).split(b"\n")
            pending = [rest] if rest else []
            yield lines
    if pending:
        yield [b"".join(pending)]
