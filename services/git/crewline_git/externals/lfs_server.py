"""A forge's Git LFS server, through the batch API and basic transfers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

import aiohttp
from pydantic import BaseModel, ValidationError

from crewline_common.errors import CrewlineError
from crewline_common.lfs import Pointer
from crewline_git.externals.sources import Source
from crewline_git.providers.addresses import origin
from crewline_git.providers.api import MAX_COMPLAINT_CHARS, Web, refused, unreachable
from crewline_git.store.child import CHUNK_BYTES
from crewline_git.store.lfs import LfsObjects

BATCH = 100
AT_ONCE = 8
TIMEOUT = aiohttp.ClientTimeout(connect=15, sock_read=120)

_JSON = dict.fromkeys(["Accept", "Content-Type"], "application/vnd.git-lfs+json")


class _Action(BaseModel):
    href: str
    header: dict[str, str] | None = None


class _Error(BaseModel):
    message: str = ""


class _Answer(BaseModel):
    oid: str
    actions: dict[str, _Action] | None = None
    error: _Error | None = None


class _Answers(BaseModel):
    objects: list[_Answer]


@dataclass(frozen=True)
class LfsServer:
    web: Web
    source: Source
    objects: LfsObjects

    async def download(self, pointers: Sequence[Pointer]) -> dict[Pointer, str]:
        """Gives why each of those that didn't arrive failed."""
        failures, turns = {}, asyncio.Semaphore(AT_ONCE)

        async def get(pointer: Pointer, answer: _Answer | None) -> None:
            try:
                if not (answer and (action := (answer.actions or {}).get("download"))):
                    raise self._refusal(answer)
                async with turns, self._request("GET", action) as response:
                    content = response.content.iter_chunked(CHUNK_BYTES)
                    await self.objects.receive(pointer.oid, content, pointer.size)
            except CrewlineError as error:
                failures[pointer] = error.message

        async for batch in self._batches("download", pointers):
            await asyncio.gather(*map(get, batch, batch.values()))
        return failures

    async def upload(self, pointers: Sequence[Pointer]) -> None:
        async for batch in self._batches("upload", pointers):
            for pointer, answer in batch.items():
                if not answer or answer.error:
                    raise self._refusal(answer)
                # There are no actions for an object that it already has.
                actions = answer.actions or {}
                if action := actions.get("upload"):
                    with self.objects.path(pointer.oid).open("rb") as file:
                        async with self._request("PUT", action, data=file):
                            pass
                if action := actions.get("verify"):
                    action.header = _JSON | (action.header or {})
                    async with self._request("POST", action, json=pointer._asdict()):
                        pass

    async def _batches(
        self, operation: Literal["download", "upload"], pointers: Sequence[Pointer]
    ) -> AsyncIterator[dict[Pointer, _Answer | None]]:
        address = self.source.address
        url = f"{address.url}.git/info/lfs/objects/batch"
        for start in range(0, len(pointers), BATCH):
            batch = pointers[start : start + BATCH]
            body = {"operation": operation, "objects": [pointer._asdict() for pointer in batch]}
            reply = await self.web.send(
                address.forge_url, "POST", url, json=body, headers=_JSON | self._login(url)
            )
            if reply.status == 401:
                raise self.source.hidden()
            try:
                answers = _Answers.model_validate_json(reply.content).objects
            except ValidationError:
                raise self._refused(reply.complaint) from None
            by_oid = {answer.oid: answer for answer in answers}
            yield {pointer: by_oid.get(pointer.oid) for pointer in batch}

    @asynccontextmanager
    async def _request(
        self, method: str, action: _Action, **body: object
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Forges keep objects on other hosts, which get only the headers that the forge gives."""
        forge_url = self.source.address.forge_url
        if not action.href.startswith(("https://", f"{origin(forge_url)}/")):
            raise self._refused("it keeps objects at an address that is neither its own nor HTTPS")
        given = {name.title(): value for name, value in (action.header or {}).items()}
        # The client frames the body itself.
        given.pop("Transfer-Encoding", None)
        try:
            # On a redirect to another host, aiohttp drops the authorization.
            async with self.web.session.request(
                method,
                action.href,
                headers=self._login(action.href) | given,
                allow_redirects=method == "GET",
                timeout=TIMEOUT,
                **body,  # type: ignore[arg-type]
            ) as response:
                if response.status >= 300:
                    raise self._refused(f"HTTP {response.status}")
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise unreachable(forge_url, type(error).__name__) from None

    def _login(self, url: str) -> dict[str, str]:
        login, own = self.source.login, url.startswith(f"{self.source.address.forge_url}/")
        return {"Authorization": f"Basic {login.encoded}"} if login and own else {}

    def _refusal(self, answer: _Answer | None) -> CrewlineError:
        return self._refused(answer.error.message if answer and answer.error else "no such object")

    def _refused(self, complaint: str) -> CrewlineError:
        if self.source.login:
            complaint = self.source.login.hidden_in(complaint)
        server = f"The LFS server of {self.source.address.url}"
        return refused(server, complaint[:MAX_COMPLAINT_CHARS])
