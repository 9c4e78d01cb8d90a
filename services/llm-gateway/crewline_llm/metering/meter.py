"""Measures one attempt that has a hold, and makes its row however it ended."""

import asyncio
import time
from datetime import UTC, datetime

from opentelemetry.trace import SpanKind, StatusCode

from crewline_common.tracing import tracer
from crewline_llm.budgets.rules import Admitted
from crewline_llm.metering import metrics
from crewline_llm.metering.bounds import Bound
from crewline_llm.metering.rows import Row
from crewline_llm.metering.tokens import count_tokens
from crewline_llm.providers import ChatAttempt, EmbedAttempt, ProviderError, Target

# For output that was never seen, in tokens a second: the most, and what reasoning is likely to be.
FASTEST_OUTPUT, USUAL_OUTPUT = 1000, 100

_UNHEARD = ("timeout", "connection", "cancelled")


class Meter:
    def __init__(self, bound: Bound, row: Row, hold: Admitted, target: Target) -> None:
        self.row = row
        self.target = target
        self.attempt: ChatAttempt | EmbedAttempt | None = None
        self._bound = bound
        self._hold = hold
        self._sent_at = datetime.now(UTC)
        self._started = time.perf_counter()
        name = f"{bound.prompt.operation} {row.model_name}"
        self._span = tracer.start_span(name, kind=SpanKind.CLIENT)

    @property
    def output_limit(self) -> int | None:
        sent = self._hold.limited or self._bound.prompt.output_limit
        return self._hold.worst.output_tokens if sent else None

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
        row, usage, prompt = self.row, self.attempt.usage, self._bound.prompt
        chat = self.attempt if isinstance(self.attempt, ChatAttempt) else None
        row.upstream_provider = usage.upstream_provider
        row.resolved_model_name, row.generation_id = usage.resolved_model, usage.generation_id
        row.cached_input_tokens = usage.cached_input_tokens
        row.cache_write_tokens = usage.cache_write_tokens
        row.cache_write_1h_tokens = usage.cache_write_1h_tokens
        row.reasoning_tokens = usage.reasoning_tokens

        # A count that came before the reply's end is only a lower bound. No prompt is empty, and
        # a server that doesn't count says zero.
        ended = succeeded or bool(chat and chat.finish_reason)
        counted_output = not chat or (
            ended and bool(usage.output_tokens or (usage.output_tokens == 0 and not chat.worked))
        )
        row.input_tokens = usage.input_tokens or await self._estimate_input()
        row.output_tokens = usage.output_tokens or 0
        if chat and not counted_output:
            row.output_tokens = max(row.output_tokens, await self._estimate_output(chat))
        counted = bool(usage.input_tokens) and counted_output
        row.estimated = not counted or usage.doubtful or bool(prompt.unknown_field)

        if prompt.caches_long and usage.cache_write_tokens and usage.cache_write_1h_tokens is None:
            row.cache_write_1h_tokens, row.estimated = usage.cache_write_tokens, True
        searches = usage.searches
        if searches is None and self._bound.model.searches:
            searches, row.estimated = 1, True
        prices = self._bound.model.tariff.at(row.input_tokens, self._sent_at)
        stated = usage.stated_cost_usd if counted else usage.stated_cost_usd or None
        row.charge(prices, stated, prompt.images, searches or 0)
        if self._hold.limited and row.cost_micros > self._hold.worst.micros:
            metrics.OVERRUNS.labels(row.provider, row.model_name).inc()
        await self._bound.learn(row, usage, self._hold.worst, self.output_limit)

    async def _estimate_input(self) -> int:
        return min(await self._bound.prompt.estimate(), self._hold.worst.input_tokens)

    async def _estimate_output(self, chat: ChatAttempt) -> int:
        row, most = self.row, self._hold.worst.output_tokens
        if not self._bound.prompt.streamed and row.outcome in _UNHEARD:
            # The provider may have written, and billed, all that it had time for.
            return min(most, row.duration_ms * FASTEST_OUTPUT // 1000)
        counted = await asyncio.to_thread(count_tokens, chat.output_text())
        if chat.thinking:
            counted = max(counted, min(most, row.duration_ms * USUAL_OUTPUT // 1000))
        return min(counted, self.output_limit or counted)

    def _describe(self) -> None:
        """OpenTelemetry's GenAI attributes. Never the prompt, the reply or an error's text."""
        row = self.row
        reason = self.attempt.finish_reason if isinstance(self.attempt, ChatAttempt) else None
        attributes = {
            "gen_ai.operation.name": self._bound.prompt.operation,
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
