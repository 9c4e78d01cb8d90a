"""Any failure, in OpenAI's error shape."""

import math

import orjson
from aiohttp import web
from grpc import StatusCode

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError
from crewline_common.rpcs import as_crewline_error
from crewline_llm.metering import failures
from crewline_llm.providers import BadRequestError, ProviderError

STREAM = web.RequestKey("stream", web.StreamResponse)
"""The response, once it has begun."""

_STATUS_OF_REASON = {
    Reason.REASON_BUDGET_EXHAUSTED: 402,
    Reason.REASON_BUDGET_HELD: 429,
    Reason.REASON_TOO_LARGE: 413,
    Reason.REASON_PROVIDER_MODEL_NOT_FOUND: 404,
    Reason.REASON_PROVIDER_RATE_LIMIT: 429,
    # Not 401, which would blame the caller's token for the workspace's key.
    Reason.REASON_PROVIDER_AUTH: 502,
    Reason.REASON_PROVIDER_CONNECTION: 502,
    Reason.REASON_PROVIDER_UPSTREAM: 502,
    Reason.REASON_PROVIDER_TIMEOUT: 504,
}
_STATUS_OF_CODE = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.INTERNAL: 500,
    StatusCode.UNAVAILABLE: 503,
}
_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
# Clients match on OpenAI's own name for this one.
_CODES = {Reason.REASON_PROVIDER_CONTEXT_LENGTH: "context_length_exceeded"}


class Refusal:
    def __init__(self, failure: Exception) -> None:
        self.failure = failure
        self.error: CrewlineError = (
            failures.as_crewline_error(failure)
            if isinstance(failure, BadRequestError | ProviderError)
            else as_crewline_error(failure)
        )

    @property
    def status(self) -> int:
        said = self.failure.status if isinstance(self.failure, ProviderError) else None
        if self.error.reason == Reason.REASON_PROVIDER_UPSTREAM and said in (400, 422):
            return 400  # The provider found fault with the caller's request.
        return _STATUS_OF_REASON.get(self.error.reason) or _STATUS_OF_CODE.get(self.error.code, 400)

    @property
    def body(self) -> bytes:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {
            "message": self.error.message,
            "type": _TYPES.get(self.status, kind),
            "param": self.failure.param if isinstance(self.failure, BadRequestError) else None,
            "code": _CODES.get(self.error.reason, self.error.reason_name.lower()),
        }
        return orjson.dumps({"error": error})

    async def send(self, http: web.Request) -> web.StreamResponse:
        """As the response or, if a stream has begun, as its last event, with no `[DONE]`."""
        if STREAM in http:
            stream = http[STREAM]
            await stream.write_eof(b"data: %b\n\n" % self.body)
            return stream
        response = web.Response(status=self.status, body=self.body, content_type="application/json")
        if isinstance(self.failure, ProviderError):
            # The gateway has done the retrying, and OpenAI's clients would multiply it.
            response.headers["X-Should-Retry"] = "false"
            if self.failure.retry_after is not None:
                response.headers["Retry-After"] = str(math.ceil(self.failure.retry_after))
        return response
