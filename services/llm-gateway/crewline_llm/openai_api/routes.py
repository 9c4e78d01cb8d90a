"""Chat completions, embeddings and the list of models."""

import asyncio
import base64
import codecs
import struct
from contextlib import aclosing, nullcontext
from dataclasses import dataclass

import orjson
from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_TOO_LARGE
from crewline.common.v1.identity_pb2 import Caller
from crewline_common.errors import CrewlineError, not_found
from crewline_llm.metering.calls import Calls
from crewline_llm.metering.rows import Row
from crewline_llm.openai_api.refusals import STREAM
from crewline_llm.providers import BadRequestError, Batch, Json
from crewline_llm.providers.types import section

MAX_REQUEST_BYTES = 32 * 2**20
UPLOAD_SECONDS = 120

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # Or nginx holds the stream back.
}


@dataclass
class Routes:
    calls: Calls

    async def chat(self, http: web.Request, caller: Caller) -> web.StreamResponse:
        request = await _read(http)
        if request.get("stream"):
            return await self._stream(http, caller, request)
        completion, row = await self.calls.chat(caller, request)
        return _json(completion | {"usage": _usage(row)})

    async def _stream(self, http: web.Request, caller: Caller, request: Json) -> web.StreamResponse:
        response = web.StreamResponse(headers=_STREAM_HEADERS)
        async with aclosing(self.calls.stream(caller, request)) as items:
            async for item in items:
                if not response.prepared:  # Until now a failure could still have its own status.
                    http[STREAM] = response
                    await response.prepare(http)
                if isinstance(item, Batch):
                    await response.write(_events(item.chunks))
                    continue
                last = [b"[DONE]"]
                if section(request, "stream_options").get("include_usage"):
                    usage = item.attempt.last_chunk() | {"usage": _usage(item.row)}
                    last.insert(0, orjson.dumps(usage))
                await response.write_eof(_events(last))
        return response

    async def embeddings(self, http: web.Request, caller: Caller) -> web.Response:
        options = await _read(http)
        model, given = options.pop("model", None), options.pop("input", None)
        encoding = options.pop("encoding_format", None) or "float"
        if encoding not in ("float", "base64"):
            raise BadRequestError("`encoding_format` must be float or base64.", "encoding_format")
        inputs = given if isinstance(given, list) else [given]
        result, row = await self.calls.embed(caller, model, inputs, options)
        vectors = result.vectors if encoding == "float" else map(_base64, result.vectors)
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        return _json({"object": "list", "model": result.model, "data": data, "usage": _usage(row)})

    async def models(self, http: web.Request, caller: Caller) -> web.Response:
        return _json({"object": "list", "data": await self._listed(caller)})

    async def model(self, http: web.Request, caller: Caller) -> web.Response:
        for listed in await self._listed(caller):
            if listed["id"] == http.match_info["id"]:
                return _json(listed)
        raise not_found("That model isn't switched on. `GET /v1/models` lists those that are.")

    async def _listed(self, caller: Caller) -> list[Json]:
        owners = {model.id: model.provider for model in await self.calls.models(caller)}
        return [
            {"id": name, "object": "model", "created": 0, "owned_by": owner}
            for name, owner in {"default": "crewline", **owners}.items()
        ]


async def _read(http: web.Request) -> Json:
    """Unlike `http.read`, this doesn't keep the bytes for as long as the reply takes."""
    parts, size = [], http.content_length or 0
    try:
        async with nullcontext() if http.content.is_eof() else asyncio.timeout(UPLOAD_SECONDS):
            while size <= MAX_REQUEST_BYTES and (part := await http.content.readany()):
                parts.append(part)
                size = max(size, http.content.total_bytes)
        if size > MAX_REQUEST_BYTES:
            message = f"The request is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB."
            raise CrewlineError(REASON_TOO_LARGE, message)
        body = orjson.loads(b"".join(parts).removeprefix(codecs.BOM_UTF8))
    except TimeoutError:
        raise BadRequestError(f"The request took over {UPLOAD_SECONDS} s to arrive.") from None
    except (orjson.JSONDecodeError, web.RequestPayloadError) as error:
        raise BadRequestError(f"The request isn't JSON in UTF-8: {error}.") from None
    if not isinstance(body, dict):
        raise BadRequestError("The request must be a JSON object.")
    return body


def _usage(row: Row) -> Json:
    """The ledger's figures, whatever the provider said."""
    usage: Json = {
        "prompt_tokens": row.input_tokens,
        "completion_tokens": row.output_tokens,
        "total_tokens": row.input_tokens + row.output_tokens,
        "cost_micros": row.cost_micros,
        "estimated": row.estimated,
    }
    if row.cached_input_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": row.cached_input_tokens}
    if row.reasoning_tokens is not None:
        usage["completion_tokens_details"] = {"reasoning_tokens": row.reasoning_tokens}
    return usage


def _json(body: Json) -> web.Response:
    return web.Response(body=orjson.dumps(body), content_type="application/json")


def _events(chunks: list[bytes]) -> bytes:
    return b"data: %b\n\n" % b"\n\ndata: ".join(chunks)


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
