"""Sends one answer: whole or streamed, held, or broken on purpose."""

import asyncio
from collections.abc import Iterator
from itertools import chain, islice, repeat

import orjson
from aiohttp import web

from crewline_standin.replies import Fault, Json, Reply
from crewline_standin.request import Request
from crewline_standin.script import Hold
from crewline_standin.wires import Wire

KEEP_ALIVE_SECONDS = 0.01


class Exchange:
    def __init__(self, http: web.Request, wire: Wire, request: Request) -> None:
        self.http = http
        self.wire = wire
        self.request = request
        self.hold: Hold | None = None
        self.fault: Fault | None = None

    async def refuse(self, fault: Fault) -> web.StreamResponse:
        await self._held()
        if fault.keep_alive:
            return await self._stream(iter(()), 0)
        if fault.status is None and fault.body is None and self.http.transport:
            self.http.transport.abort()
        response = web.Response(
            status=fault.status or 200,
            body=orjson.dumps(self.wire.error(fault)) if fault.body is None else fault.body,
            content_type="application/json",
        )
        if fault.retry_after is not None:
            response.headers["Retry-After"] = f"{fault.retry_after:g}"
        return response

    async def send(self, body: Json) -> web.StreamResponse:
        if self.fault:
            return await self.refuse(self.fault)
        await self._held()
        self.request.completed = True
        return web.Response(body=orjson.dumps(body), content_type="application/json")

    async def reply(self, reply: Reply) -> web.StreamResponse:
        request = self.request
        request.usage = reply.usage or request.plausible_usage(reply)
        usage = request.usage if reply.reports_usage else None
        if request.stream:
            return await self._stream(self.wire.frames(request, reply, usage), reply.pace)
        return await self.send(self.wire.whole(request, reply, usage))

    async def _stream(self, frames: Iterator[bytes], pace: float) -> web.StreamResponse:
        if fault := self.fault:
            said = self.wire.frame(self.wire.error(fault)) if fault.status else b""
            rest = repeat(fault.keep_alive) if fault.keep_alive else [fault.body or said]
            frames = chain(islice(frames, fault.after_frames), rest)
            pace = KEEP_ALIVE_SECONDS if fault.keep_alive else pace
        response = web.StreamResponse(headers={"Content-Type": self.wire.STREAM_TYPE})
        for sent, frame in enumerate(frames):
            if self.hold and self.hold.after_frames == sent:
                await self._held()
            if not sent:
                await response.prepare(self.http)
            elif pace:
                await asyncio.sleep(pace)
            await response.write(frame)
        self.request.completed = not fault
        return response

    async def _held(self) -> None:
        if self.hold:
            await self.hold.keep(self.request)
