"""How a call to a provider fails, in the same words for every provider."""

import re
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
        rejects_key: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.transient = transient
        self.retry_after = retry_after
        self.status = status
        """Set only when the provider said so itself."""
        self.rejects_key = rejects_key
        """The key itself is at fault, not its account's credit or its right to one model."""

    @property
    def blames_output_limit(self) -> bool:
        return self.status in (400, 402, 422) and bool(_OUTPUT_LIMIT.search(self.message.lower()))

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
_FULL_WINDOW = re.compile(
    r"context.(length|window|size|limit)|request.too.large|reduce the length|too many (\w+ )?tokens"
    r"|(prompt|input|messages?|context|request|conversation)\W(\w+\W){0,3}too.(long|large|big)"
    r"|max(imum)?\W?_?(prompt|input|model|seq(uence)?|context).(len|tokens)|max_new_tokens` must be"
    r"|(prompt|input|(?<!_)token)[\w ()',:]{0,60}(exceed|longer than|greater than)"
    r"|range of input length"
    r"|exceed[\w ]{0,40}(token limit|context|number of (input )?tokens)|上下文|超长"
)
_OUTPUT_LIMIT = re.compile(r"max_?(completion_|output_?)?tokens")
_UNKNOWN_MODEL = ("model_not_found", "not a valid model", "model_not_available")
# An empty account is reported as 429 by OpenAI and as 400 by Anthropic. Waiting won't fill it.
_NO_CREDIT = (
    *("insufficient_quota", "credit balance is too low", "credit_balance_exhausted"),
    *("billing_hard_limit_reached", "spend_limit_exceeded", "usage_limit_exceeded"),
)
# OpenRouter's 402 for credit that calls under way have reserved, and will give back.
_CREDIT_IN_USE = ("in_flight_budget_exhausted", "in-flight requests")
# Gemini and xAI answer a wrong key with 400, and NVIDIA with 403, as Gemini does a leaked one.
_BAD_KEY = re.compile(
    r"(incorrect|invalid|pass a valid).api.key|api key (not valid|not found|expired|was reported)"
    r"|authorization failed"
)
# Anthropic's 400 for a key that can act in several workspaces.
_WORKSPACE_HEADER = "anthropic-workspace-id"
_ADVICE = {
    _WORKSPACE_HEADER: "Name it with `crewline provider set anthropic --workspace-id ID`.",
    "satisfy the max price": "A budget rules out the upstreams that it can't pay for: raise it.",
}
# An error inside a 200 has no status of its own: its type stands for one.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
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
    if isinstance(body, list) and body:  # Gemini wraps it so.
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    status = status or _status_in(fields)
    said = str(fields.get("message") or fields.get("detail") or error or "no reason given")
    if metadata.get("raw"):
        said += f": {metadata['raw']}"  # A hub's own message is only "Provider returned error".
    words = f"{fields.get('code')} {fields.get('type')} {metadata.get('reason')} {said[:2000]}"
    rejects_key = status == 401 or (status in (400, 403) and bool(_BAD_KEY.search(words.lower())))
    code, transient = (Code.AUTH, False) if rejects_key else _classify(status, words.lower())
    said = " ".join(said.split())
    if advice := next((advice for sign, advice in _ADVICE.items() if sign in said), None):
        said = f"{said.rstrip('.')}. {advice}"
    wait = retry_after(headers or {})
    if wait is None and isinstance(inner := metadata.get("headers"), dict):
        wait = retry_after({name.lower(): str(value) for name, value in inner.items()})
    return ProviderError(
        code,
        f"{provider} answered {status}: {said}",
        transient=transient,
        retry_after=wait,
        status=status,
        rejects_key=rejects_key,
    )


def _status_in(fields: Mapping[str, Any]) -> int:
    stated = str(fields.get("code"))
    if stated.isdecimal() and 400 <= int(stated) < 600:
        return int(stated)
    return _STATUS_OF_TYPE.get(stated) or _STATUS_OF_TYPE.get(str(fields.get("type"))) or 500


def _classify(status: int, words: str) -> tuple[Code, bool]:
    if any(sign in words for sign in _CREDIT_IN_USE):
        return Code.RATE_LIMIT, True
    if status == 402 or any(sign in words for sign in (*_NO_CREDIT, _WORKSPACE_HEADER)):
        return Code.AUTH, False
    # One request that is over a whole minute's allowance gets no further by waiting.
    if status == 429 and "request too large" not in words:
        return Code.RATE_LIMIT, True
    if status == 413 or (status not in (403, 408, 504) and _FULL_WINDOW.search(words)):
        return Code.CONTEXT_LENGTH, False
    if status == 404 or any(sign in words for sign in _UNKNOWN_MODEL):
        return Code.MODEL_NOT_FOUND, False
    if status == 403:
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
