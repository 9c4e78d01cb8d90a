"""Calls to a forge's REST API, and what its failures mean."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import aiohttp
import orjson
from cachetools import LRUCache

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError

TIMEOUT = aiohttp.ClientTimeout(total=60, connect=15)
MAX_REPLY_BYTES = 16 * 2**20
MAX_PAGES = 200
MAX_COMPLAINT_CHARS = 300
# A shorter rate limit is waited out, once. A longer one is the caller's to wait for.
MAX_WAIT_SECONDS = 5
UNSTATED_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def json(self) -> Any:
        try:
            return orjson.loads(self.content)
        except orjson.JSONDecodeError:
            return None

    @property
    def complaint(self) -> str:
        body = self.json if isinstance(self.json, dict) else {}
        keys = ("message", "errors", "error", "error_description")
        return " ".join(str(body[key]) for key in keys if body.get(key)) or f"HTTP {self.status}"

    @property
    def wait_seconds(self) -> int | None:
        """How long a rate limit lasts, if that is what this is."""
        headers = self.headers
        spent = headers.get("X-RateLimit-Remaining") == "0"
        limited = self.status == 403 and (spent or "rate limit" in self.complaint)
        if self.status != 429 and not limited:
            return None
        if (seconds := headers.get("Retry-After", "")).isdigit():
            return int(seconds)
        reset = headers.get("X-RateLimit-Reset" if spent else "RateLimit-Reset", "")
        return max(int(reset) - int(time.time()), 1) if reset.isdigit() else UNSTATED_WAIT_SECONDS


class Web:
    """The service's connections to forges, and what it remembers of their answers."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.replies: LRUCache[tuple[str, str], Reply] = LRUCache(
            MAX_REPLY_BYTES, getsizeof=lambda reply: len(reply.content) + 1
        )
        self.limited_until: LRUCache[str, float] = LRUCache(1000)

    async def send(self, forge_url: str, method: str, url: str, **options: Any) -> Reply:
        try:
            # A redirect would carry the token to a host that nobody named.
            async with self.session.request(
                method, url, allow_redirects=False, timeout=TIMEOUT, **options
            ) as response:
                try:
                    await response.content.readexactly(MAX_REPLY_BYTES)
                except asyncio.IncompleteReadError as whole:
                    return Reply(response.status, response.headers, whole.partial)
                raise unreachable(forge_url, "its reply was too large")
        except (aiohttp.ClientError, TimeoutError) as error:
            # Other errors' words may quote the request.
            connecting = isinstance(error, aiohttp.ClientConnectorError)
            raise unreachable(
                forge_url, str(error) if connecting else type(error).__name__
            ) from None


@dataclass(frozen=True)
class Api:
    """One forge's API, as one account."""

    web: Web
    forge_url: str
    root: str
    token: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)

    async def get(self, path: str) -> Any:
        return (await self.call("GET", path)).json

    async def find(self, path: str) -> Any:
        """None if there is no such thing."""
        reply = await self.call("GET", path, expect=[404])
        return None if reply.status == 404 else reply.json

    async def pages(self, path: str) -> AsyncIterator[Any]:
        """Every item of a list. Pages go by number, since a forge's links may name another host."""
        for page in count(1):
            reply = await self.call("GET", f"{path}&page={page}")
            for item in reply.json:
                yield item
            if page == MAX_PAGES or 'rel="next"' not in reply.headers.get("Link", ""):
                return

    async def call(
        self, method: str, path: str, body: object = None, *, expect: Collection[int] = ()
    ) -> Reply:
        """Raises for every failure but the statuses in `expect`."""
        if (left := self.web.limited_until.get(self.token, 0) - time.monotonic()) > 0:
            raise self._rate_limited(int(left) + 1)
        reply = await self._send(method, path, body)
        if reply.wait_seconds is not None and reply.wait_seconds <= MAX_WAIT_SECONDS:
            await asyncio.sleep(reply.wait_seconds)
            reply = await self._send(method, path, body)
        if (seconds := reply.wait_seconds) is not None:
            self.web.limited_until[self.token] = time.monotonic() + seconds
            raise self._rate_limited(seconds)
        if reply.status >= 300 and reply.status not in expect:
            raise self.failure(reply)
        if method == "GET" and reply.status == 200 and not isinstance(reply.json, dict | list):
            raise refused(self.forge_url, f"{self.root} doesn't answer as its API should")
        return reply

    def failure(self, reply: Reply) -> CrewlineError:
        complaint = reply.complaint.replace(self.token, "***")[:MAX_COMPLAINT_CHARS]
        if reply.status == 401:
            return bad_credential(self.forge_url)
        if reply.status >= 500:
            return unreachable(self.forge_url, complaint)
        if reply.status < 400:
            return refused(self.forge_url, "it has moved, so use its new URL")
        return refused(self.forge_url, complaint)

    async def _send(self, method: str, path: str, body: object) -> Reply:
        """Asks again with the last answer's ETag: GitHub doesn't count a 304 against the limit."""
        key = (self.token, self.root + path)
        headers = {**self.headers, "Authorization": f"Bearer {self.token}"}
        if known := self.web.replies.get(key) if method == "GET" else None:
            headers["If-None-Match"] = known.headers["ETag"]
        reply = await self.web.send(
            self.forge_url, method, self.root + path, json=body, headers=headers
        )
        if known and reply.status == 304:
            return known
        if method == "GET" and reply.status == 200 and "ETag" in reply.headers:
            self.web.replies[key] = reply
        return reply

    def _rate_limited(self, seconds: int) -> CrewlineError:
        return CrewlineError(
            Reason.REASON_FORGE_RATE_LIMIT,
            f"The rate limit of {self.forge_url} is used up. Try again in {seconds} s.",
            retry_after_seconds=seconds,
        )


def bad_credential(forge_url: str) -> CrewlineError:
    return CrewlineError(
        Reason.REASON_FORGE_AUTH,
        f"{forge_url} didn't accept the token, which may have expired. The workspace's key holder "
        f"can give a new one with `crewline forge connect {forge_url}`.",
    )


def refused(forge_url: str, complaint: str) -> CrewlineError:
    return CrewlineError(
        Reason.REASON_FORGE_REFUSED, f"{forge_url} refused: {complaint.rstrip('.')}."
    )


def unreachable(forge_url: str, cause: str) -> CrewlineError:
    return CrewlineError(
        Reason.REASON_FORGE_UNREACHABLE, f"{forge_url} didn't answer ({cause}). Try again."
    )
