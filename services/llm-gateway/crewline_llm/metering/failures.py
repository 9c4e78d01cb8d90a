"""A provider's failures: which are tried again, where, and what a caller is told."""

import asyncio
import random
from collections.abc import Sequence

from cachetools import TTLCache

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.enums import enum_number
from crewline_common.errors import CrewlineError, invalid
from crewline_llm.metering.routes import Route
from crewline_llm.providers import BadRequestError, Code, ProviderError

MAX_ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 60
MAX_PAUSE_BEFORE_FALLBACK = 5
STALLED_MINUTES = 15

FAILURES = (ProviderError, BadRequestError, CrewlineError)
Failure = ProviderError | BadRequestError | CrewlineError


class Stalled:
    """The models that have timed out of late. Finding that out again would take minutes a call."""

    def __init__(self) -> None:
        self._known: TTLCache[tuple[str | None, str], bool] = TTLCache(10_000, STALLED_MINUTES * 60)

    def add(self, route: Route) -> None:
        self._known[route.credential_id, route.model.id] = True

    def __contains__(self, route: Route) -> bool:
        return (route.credential_id, route.model.id) in self._known


class Attempts:
    """One call's way through its model's retries, and then its fallbacks'."""

    def __init__(self, routes: Sequence[Route], stalled: Stalled) -> None:
        self._first, self._stalled = routes[0], stalled
        self.route, *self._fallbacks = sorted(routes, key=stalled.__contains__)
        self.replaces: tuple[str, str] | None = None
        """On a fallback's first attempt: the model before it, and why that failed."""
        if self.route is not self._first:
            why = f"It timed out within the last {STALLED_MINUTES} minutes."
            self.replaces = self._first.model.id, why
        self._tries = 0
        self._failures: list[tuple[str, Failure]] = []

    async def recover(self, error: Failure, *, heard: bool = False) -> None:
        """Returns when it is time for the next attempt, or raises if there is to be none."""
        self._tries, self.replaces = self._tries + 1, None
        if isinstance(error, ProviderError):
            if error.code == Code.CONTEXT_LENGTH and self._first not in self._fallbacks:
                # Only the caller can mend that, unless its own model was put last and may fit.
                raise error
            if not heard and (pause := self._pause(error)) is not None:
                return await asyncio.sleep(pause)
            if error.code == Code.TIMEOUT:
                self._stalled.add(self.route)
        elif self.route is self._first:  # The gateway's own refusal is nothing to route around.
            raise error
        if heard:
            raise error
        self._failures.append((self.route.model.id, error))
        if not self._fallbacks:
            raise self._verdict()
        self.replaces = self.route.model.id, str(error)
        self.route, self._tries = self._fallbacks.pop(0), 0

    def _pause(self, error: ProviderError) -> float | None:
        pause = error.retry_after
        if pause is None:
            pause = FIRST_PAUSE_SECONDS * 2 ** (self._tries - 1) * random.uniform(0.5, 1)
        longest = MAX_PAUSE_BEFORE_FALLBACK if self._fallbacks else MAX_PAUSE_SECONDS
        # After minutes of silence, the caller is told instead of being kept waiting again.
        stalled = error.code == Code.TIMEOUT and not error.status
        again = error.transient and not stalled and self._tries < MAX_ATTEMPTS
        return pause if again and pause <= longest else None

    def _verdict(self) -> ProviderError:
        """The first failure that may pass by itself, with a word on the others."""
        said = [error for _, error in self._failures if isinstance(error, ProviderError)]
        verdict = next((error for error in said if error.transient), said[0])
        for model_id, error in self._failures:
            if error is not verdict:
                verdict.message = f"{verdict.message.rstrip('.')}. {model_id} failed too: {error}"
        return verdict


def as_crewline_error(error: ProviderError | BadRequestError) -> CrewlineError:
    if isinstance(error, BadRequestError):
        return invalid(str(error))
    metadata: dict[str, object] = {"transient": str(error.transient).lower()}
    if error.retry_after is not None:
        metadata["retry_after_seconds"] = error.retry_after
    if error.blames_output_limit:
        metadata["param"] = "max_output_tokens"
    return CrewlineError(enum_number(Reason, f"provider_{error.code}"), error.message, **metadata)
