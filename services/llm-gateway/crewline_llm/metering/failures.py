"""A provider's failures: which are tried again, and what a caller is told."""

import asyncio
import random

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError, invalid
from crewline_llm.providers import BadRequestError, ProviderError
from crewline_llm.words import number

MAX_ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 60


async def pause_or_raise(error: ProviderError, attempts: int) -> None:
    """Returns when it is time for the next attempt, if there is to be one."""
    pause = error.retry_after
    if pause is None:
        pause = FIRST_PAUSE_SECONDS * 2 ** (attempts - 1) * random.uniform(0.5, 1)
    if not error.transient or attempts >= MAX_ATTEMPTS or pause > MAX_PAUSE_SECONDS:
        raise error
    await asyncio.sleep(pause)


def as_crewline_error(error: ProviderError | BadRequestError) -> CrewlineError:
    if isinstance(error, BadRequestError):
        return invalid(str(error))
    metadata: dict[str, object] = {"transient": str(error.transient).lower()}
    if error.retry_after is not None:
        metadata["retry_after_seconds"] = error.retry_after
    return CrewlineError(number(Reason, f"provider_{error.code}"), error.message, **metadata)
