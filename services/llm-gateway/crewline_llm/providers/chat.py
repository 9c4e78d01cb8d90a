"""One attempt at a chat request, in whichever dialect its model needs."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import orjson

from crewline_llm.providers import anthropic, json_mode, responses, responses_request
from crewline_llm.providers.attempt import DIALECTS, MALFORMED, Attempt
from crewline_llm.providers.cache_marks import without_aside
from crewline_llm.providers.dialect import Dialect
from crewline_llm.providers.errors import BadRequestError, Code, ProviderError, refusal
from crewline_llm.providers.native import Forwarder, NativeRequest
from crewline_llm.providers.state import state_of, with_state
from crewline_llm.providers.types import Json, Target

THINKING_PATIENCE = 3
"""How many times longer a stream may stall while its model says that it is reasoning."""

# Anthropic ties thinking to the exact history before it, which a summary or a varying note
# changes. OpenAI ties it to the organisation whose key was used.
_STALE_REASONING = ("Invalid `signature` in `thinking` block", "encrypted content")
_MOST_ERROR_LINES = 200


@dataclass(slots=True)
class Batch:
    """All that one read from the network brought."""

    chunks: list[bytes]
    """Each is the JSON of a `chat.completion.chunk`, or a whole event if the attempt forwards."""
    text: str
    """The reply's new text, joined."""
    attempt: "ChatAttempt"


class ChatAttempt(Attempt):
    """Call `whole()` or `stream()` once, as the request's `stream` says."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        target: Target,
        request: Json | NativeRequest,
        limit: int | None,
        stall_seconds: float,
    ) -> None:
        super().__init__(session, target)
        if self.provider.dialect not in DIALECTS:
            raise BadRequestError(f"{target.provider} only makes embeddings.", "model")
        self._request, self._limit, self._stall_seconds = request, limit, stall_seconds
        if not isinstance(request, dict) and target.provider == request.PROVIDER:
            self._forward(request)
        elif self.provider.responses and responses_request.is_needed(target, self._as_chat()):
            self._speak(responses)
        else:
            self._speak(DIALECTS[self.provider.dialect])

    def _speak(self, dialect: Dialect) -> None:
        self.dialect, self.headers = dialect, {}
        self._body: bytes | None = self._encode()
        checked = dialect is anthropic and json_mode.is_asked(self._as_chat())
        reader = json_mode.JsonReader if checked else dialect.reader
        self._reader = reader(self.provider, self.target)
        self.usage = self._reader.usage

    def _forward(self, request: NativeRequest) -> None:
        self.dialect, self.headers = request.DIALECT, request.headers
        self._body = orjson.dumps(request.body_for(self.target, self._limit))
        self._reader = request.READER(self.provider, self.target)
        self.usage = self._reader.usage

    def _as_chat(self) -> Json:
        return self._request if isinstance(self._request, dict) else self._request.as_chat()

    @property
    def forwards(self) -> bool:
        """The provider speaks the request's own dialect, and its reply is passed on as it is."""
        return isinstance(self._reader, Forwarder)

    @property
    def ending(self) -> list[Json]:
        """The last events of a forwarded stream, which `stream()` keeps back."""
        return self._reader.ending if isinstance(self._reader, Forwarder) else []

    @property
    def reasoning(self) -> list[str]:
        """The pieces of it that the model has shown so far."""
        return self._reader.reasoning

    @property
    def finish_reason(self) -> str | None:
        """`stop`, `length`, `tool_calls` or `content_filter`."""
        return self._reader.finish_reason

    @property
    def worked(self) -> bool:
        return bool(self._reader.progress or self.usage.output_tokens or self.usage.stated_cost_usd)

    @property
    def thinking(self) -> bool:
        return self._reader.thinking

    def message(self) -> Json:
        """The assistant message so far, with whatever the provider wants back."""
        return self._reader.message()

    def state(self) -> Json | None:
        """What the provider wants back, as a later request's `provider_state` on this message."""
        return state_of(self.message(), self._model_id)

    @property
    def state_lasts(self) -> bool:
        """Claude's thinking is signed together with the history before it."""
        return self.provider.dialect != "anthropic" and "claude" not in self.target.model

    def output_text(self) -> str:
        """Everything generated so far, to count when the provider doesn't."""
        reader, calls = self._reader, self._reader.tool_calls.values()
        arguments = [call["name"] + "".join(call["arguments"]) for call in calls]
        return "".join([*reader.reasoning, *reader.text, *reader.withheld, *arguments])

    def last_chunk(self) -> Json:
        """A chunk with no choices, to carry the usage."""
        return self._reader.envelope("chat.completion.chunk", [])

    async def whole(self) -> Json:
        """The `chat.completion`, or the provider's own reply if the attempt forwards."""
        with self.failures():
            async with await self._open() as response:
                text = await self._read(response)
            if not text or text.isspace():
                raise self._cut_short()
            return self._reader.read_whole(self._unless_refused(orjson.loads(text)))

    async def stream(self) -> AsyncGenerator[Batch, None]:
        """The reply as it comes, with no usage chunk and no `[DONE]`. Close it to hang up.

        Nothing comes before the model has begun, so until then the attempt can be replaced.
        """
        with self.failures():
            response = await self._open()
            reader, chunks, unread = self._reader, list[bytes](), list[bytes]()
            texts = progress = 0
            moved_at = time.monotonic()
            try:
                async with response:
                    async for lines in self._lines(response, lambda: reader.ended):
                        reader.read_lines(lines, chunks)
                        if moved := reader.progress > progress:
                            progress = reader.progress
                        elif not progress and len(unread) < _MOST_ERROR_LINES:
                            unread += [line for line in lines if not line.startswith(b":")]
                        if chunks and (progress or reader.complete):
                            yield Batch(chunks, "".join(reader.text[texts:]), self)
                            chunks, texts = [], len(reader.text)
                        if moved:
                            moved_at = time.monotonic()
                        else:
                            self._mind_stall(time.monotonic() - moved_at)
            except (aiohttp.ClientError, OSError):
                if not reader.complete:  # A reply that is whole and paid for isn't thrown away.
                    raise
            if not reader.complete:
                with suppress(orjson.JSONDecodeError):  # A 200 may hold an error and no stream.
                    self._unless_refused(orjson.loads(b"".join(unread).removeprefix(b"error:")))
                raise self._cut_short()

    def _mind_stall(self, seconds: float) -> None:
        if seconds <= self._stall_seconds * (THINKING_PATIENCE if self.thinking else 1):
            return
        if self._reader.complete:
            raise TimeoutError
        message = f"{self.provider.name} sent only keep-alives for {seconds:.0f} s."
        raise ProviderError(Code.TIMEOUT, message, transient=True)

    def _unless_refused(self, body: object) -> object:
        match body:
            case {"usage": dict()}:  # The reader takes its counts first.
                pass
            case [{"error": said}] | {"error": said} | {"code": int(), "message": said} if said:
                raise refusal(self.provider.name, None, body)
        return body

    def _cut_short(self) -> ProviderError:
        message = f"{self.provider.name} closed the connection before the reply's end."
        return ProviderError(Code.CONNECTION, message, transient=True)

    async def _open(self) -> aiohttp.ClientResponse:
        """A refusal is free, so one that a change to the request can mend is tried again."""
        body, self._body = self._body, None  # An open stream shouldn't keep a copy of its prompt.
        try:
            return await self._send(self.dialect.CHAT_PATH, body)
        except ProviderError as error:
            stale = error.status == 400 and any(sign in error.message for sign in _STALE_REASONING)
            if stale and not self.forwards:
                return await self._send(self.dialect.CHAT_PATH, self._encode(reasoning=False))
            # A proxy that stands in for OpenAI may serve only chat completions.
            unserved = error.status in (404, 405, 501) and self.target.base_url
            if self.dialect is not responses or not unserved:
                raise
        self._speak(DIALECTS[self.provider.dialect])
        return await self._open()

    @property
    def _model_id(self) -> str:
        return f"{self.target.provider}/{self.target.model}"

    def _encode(self, *, reasoning: bool = True) -> bytes:
        request = self._as_chat()
        try:
            messages = [
                with_state(message, self._model_id) if "provider_state" in message else message
                for message in request["messages"]
            ]
            if not reasoning:
                messages = [
                    message | {"reasoning_details": []}
                    if "reasoning_details" in message
                    else message
                    for message in messages
                ]
            mark = self.provider.prompt_cache and self.provider.mark_cache
            if mark and not request.get("cache_control"):
                messages = mark(self.target.model, messages)
            request = {**request, "messages": list(map(without_aside, messages))}
            body = self.dialect.chat_body(self.provider, self.target, request, self._limit)
            # What grows goes last, so that each request starts with the one before.
            if "messages" in body:
                body["messages"] = body.pop("messages")
            return orjson.dumps(body)
        except BadRequestError:
            raise
        except orjson.JSONEncodeError as error:
            raise BadRequestError(f"The request can't be sent as JSON: {error}.") from None
        except MALFORMED as error:
            said = f"{type(error).__name__}: {error}"
            raise BadRequestError(f"A field of the request has the wrong shape ({said}).") from None
