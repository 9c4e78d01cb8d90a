"""How a call to a provider fails, in the same words for every provider."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

MAX_MESSAGE_CHARS = 500


class Code(StrEnum):
    AUTH = "auth"
    MODEL_NOT_FOUND = "model_not_found"
    RATE_LIMIT = "rate_limit"
    CONTEXT_LENGTH = "context_length"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    UPSTREAM = "upstream"


class ProviderError(Exception):
    """One attempt failed. Whether it may have been billed is the attempt's to say."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.transient = transient
        self.retry_after = retry_after
        self.status = status

    @property
    def origin(self) -> str:
        """`infra` when the provider was never heard, `model` when it answered badly."""
        return "infra" if self.code in (Code.CONNECTION, Code.TIMEOUT) else "model"


class BadRequestError(ValueError):
    """The caller's request is refused before the network. `param` names the field."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


# Providers share no code for a full window, so their wording is all there is to go by.
_FULL_WINDOW = (
    "context_length",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "request_too_large",
    "max_new_tokens` must be",
)
_UNKNOWN_MODEL = ("model_not_found", "not a valid model", "model_not_available")
# An empty account is reported as 429 by OpenAI and as 400 by Anthropic. Waiting won't fill it.
_NO_CREDIT = ("insufficient_quota", "credit balance is too low")
# An error inside a 200 has no status of its own: its type stands for one.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def refusal(
    provider: str, status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """The error for what a provider said. `status` is None when it came inside a 200."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    if status is None:
        stated = fields.get("code")
        status = (
            stated
            if isinstance(stated, int) and 400 <= stated < 600
            else _STATUS_OF_TYPE.get(str(stated)) or _STATUS_OF_TYPE.get(str(fields.get("type")))
        ) or 500
    said = str(fields.get("message") or fields.get("detail") or error or "no reason given")
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f": {metadata['raw']}"  # A hub's own message is only "Provider returned error".
    code, transient = _classify(status, f"{fields.get('code')} {fields.get('type')} {said}".lower())
    return ProviderError(
        code,
        f"{provider} answered {status}: {' '.join(said.split())}",
        transient=transient,
        retry_after=retry_after(headers or {}),
        status=status,
    )


def _classify(status: int, words: str) -> tuple[Code, bool]:
    if status == 402 or any(sign in words for sign in _NO_CREDIT):
        return Code.AUTH, False
    if status == 429:
        return Code.RATE_LIMIT, True
    if status == 413 or any(sign in words for sign in _FULL_WINDOW):
        return Code.CONTEXT_LENGTH, False
    if status == 404 or any(sign in words for sign in _UNKNOWN_MODEL):
        return Code.MODEL_NOT_FOUND, False
    if status in (401, 403):
        return Code.AUTH, False
    if status in (408, 504):
        return Code.TIMEOUT, True
    return Code.UPSTREAM, status == 409 or status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait: `retry-after-ms`, else `Retry-After` as seconds or as a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) / per_second
            if 0 <= seconds < float("inf"):
                return seconds
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
