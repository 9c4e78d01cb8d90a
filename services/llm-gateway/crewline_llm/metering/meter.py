"""Measures one attempt that has a hold, and makes its row however it ended."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from opentelemetry.trace import SpanKind, StatusCode

from crewline_common.tracing import tracer
from crewline_llm.budgets.rules import Admitted, WorstCase
from crewline_llm.metering import metrics
from crewline_llm.metering.routes import Route
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.metering.tokens import count_tokens
from crewline_llm.providers import ChatAttempt, EmbedAttempt, ProviderError

_UNHEARD = ("timeout", "connection", "cancelled")


class Call(NamedTuple):
    """What all of a call's attempts share."""

    operation: str
    payer: Payer
    route: Route
    worst: WorstCase
    prompt: Callable[[], str]
    streamed: bool = False


class Meter:
    def __init__(self, call: Call, row: Row, hold: Admitted) -> None:
        self.row = row
        self.attempt: ChatAttempt | EmbedAttempt | None = None
        self._call = call
        self._hold = hold
        self._started = time.perf_counter()
        self._span = tracer.start_span(f"{call.operation} {row.model_name}", kind=SpanKind.CLIENT)

    @property
    def output_limit(self) -> int | None:
        return self._hold.worst.output_tokens if self._hold.limited else None

    async def read(self, failure: BaseException | None) -> bool:
        """Completes the row, and says whether the attempt may have been billed."""
        row, seconds = self.row, time.perf_counter() - self._started
        row.duration_ms = round(seconds * 1000)
        row.outcome = _outcome(failure)
        if billed := bool(self.attempt and self.attempt.billable):
            await self._measure(failure is None)
        metrics.count_attempt(row, seconds)
        if self._span.is_recording():
            self._describe()
        self._span.end()
        return billed

    async def _measure(self, succeeded: bool) -> None:
        assert self.attempt
        row, usage, worst = self.row, self.attempt.usage, self._hold.worst
        chat = self.attempt if isinstance(self.attempt, ChatAttempt) else None
        row.upstream_provider = usage.upstream_provider
        row.resolved_model_name, row.generation_id = usage.resolved_model, usage.generation_id
        row.cached_input_tokens = usage.cached_input_tokens
        row.cache_write_tokens = usage.cache_write_tokens
        row.reasoning_tokens = usage.reasoning_tokens

        inputs, outputs = usage.input_tokens, usage.output_tokens if chat else 0
        # A count that came before the reply's end is only a lower bound.
        ended = succeeded or bool(chat and chat.finish_reason)
        row.estimated = inputs is None or outputs is None or not ended
        if inputs is None:
            counted = await asyncio.to_thread(count_tokens, self._call.prompt())
            inputs = min(counted, worst.input_tokens)
        if chat and outputs is None and not self._call.streamed and row.outcome in _UNHEARD:
            outputs = worst.output_tokens  # The provider may have written, and billed, all of it.
        elif chat and (outputs is None or not ended):
            counted = await asyncio.to_thread(count_tokens, chat.output_text())
            outputs = max(outputs or 0, min(counted, self.output_limit or counted))
        row.input_tokens, row.output_tokens = inputs, outputs or 0
        row.charge(worst.prices, usage.stated_cost_usd)
        if self._hold.limited and row.cost_micros > worst.micros:
            metrics.OVERRUNS.labels(row.provider, row.model_name).inc()

    def _describe(self) -> None:
        """OpenTelemetry's GenAI attributes. Never the prompt, the reply or an error's text."""
        row = self.row
        reason = self.attempt.finish_reason if isinstance(self.attempt, ChatAttempt) else None
        attributes = {
            "gen_ai.operation.name": self._call.operation,
            "gen_ai.provider.name": row.provider,
            "gen_ai.request.model": row.model_name,
            "gen_ai.request.max_tokens": self.output_limit or None,
            "gen_ai.response.model": row.resolved_model_name,
            "gen_ai.response.id": row.generation_id,
            "gen_ai.response.finish_reasons": [reason] if reason else None,
            "gen_ai.usage.input_tokens": row.input_tokens,
            "gen_ai.usage.output_tokens": row.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": row.cached_input_tokens,
            "gen_ai.usage.cache_creation.input_tokens": row.cache_write_tokens,
            "gen_ai.agent.name": row.payer.actor_id if row.payer.actor_kind == "agent" else None,
            "gen_ai.conversation.id": row.payer.session_id or None,
            "crewline.cost_micros": row.cost_micros,
            "crewline.upstream_provider": row.upstream_provider,
            "error.type": None if row.outcome == "ok" else row.outcome,
        }
        for name, value in attributes.items():
            if value is not None:
                self._span.set_attribute(name, value)
        if row.outcome != "ok":
            self._span.set_status(StatusCode.ERROR)


def _outcome(failure: BaseException | None) -> str:
    if failure is None:
        return "ok"
    if isinstance(failure, ProviderError):
        return failure.code.value
    return "internal" if isinstance(failure, Exception) else "cancelled"
