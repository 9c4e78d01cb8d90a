"""The most that a prompt can cost on a model."""

import asyncio
import hashlib
from contextlib import suppress
from datetime import UTC, datetime

import sqlalchemy as sa
from cachetools import LRUCache

from crewline_llm.budgets.rules import MIN_OUTPUT_TOKENS, Admitted, WorstCase
from crewline_llm.catalog.prices import MILLION, Prices
from crewline_llm.catalog.rules import Model
from crewline_llm.metering.margins import NO_MARGIN, Margin, Margins
from crewline_llm.metering.prompts import Prompt
from crewline_llm.metering.rows import Row
from crewline_llm.metering.tokens import text_bound
from crewline_llm.providers import PROVIDERS, Usage, images

USUAL_OUTPUT_TOKENS = 8_192
"""The limit for a call that has none, on a model that isn't known to reason or to allow more."""
MOST_OUTPUT_TOKENS = 32_768
"""The most that such a call is given, so that it doesn't hold a whole budget."""
SHORT_BYTES = 2_000
"""Text this short is held at a token a byte, and isn't worth counting or remembering."""
REMEMBERED_PROMPTS = 20_000
LARGEST_WINDOW = 1_100_000
"""Of OpenAI's and Anthropic's models. Only the window bounds a document not yet counted."""

# What a smaller call is billed beyond its bound may be fixed, and a larger one's is in proportion.
_SMALL_BYTES, _SMALL_MICROS = 8_000, 10_000
_MOST_TIMES = 100


class Bounds:
    def __init__(self, margins: Margins) -> None:
        self.margins = margins
        self.reported: LRUCache[bytes, int] = LRUCache(REMEMBERED_PROMPTS)
        """By a prompt's digest, the tokens that its provider counted in it and in its reply."""

    def of(self, prompt: Prompt, workspace_id: str, model: Model) -> "Bound":
        return Bound(self, prompt, workspace_id, model)


class Bound:
    """A prompt that continues an earlier one starts from the provider's count of that."""

    def __init__(self, bounds: Bounds, prompt: Prompt, workspace_id: str, model: Model) -> None:
        self.prompt = prompt
        self.model = model
        self._bounds = bounds
        self._key = workspace_id, model.id
        self._digest, self._reported, self._new = b"", 0, prompt.pieces
        unsized = prompt.images or prompt.has_document
        if unsized or sum(len(piece.text) for piece in prompt.pieces) > SHORT_BYTES:
            self._recall()
        self._new_bytes = sum(len(piece.text) for piece in self._new)
        self._new_images = [
            images.most_tokens(model.name, url) for piece in self._new for url in piece.images
        ]
        """The most tokens for each."""
        self._new_tokens = self._new_bytes if self._new_bytes <= SHORT_BYTES else None

    def _recall(self) -> None:
        digest, size = hashlib.sha256(" ".join(self._key).encode()), 0
        for position, piece in enumerate(self.prompt.pieces, 1):
            digest.update(piece.whole)
            self._digest, size = digest.digest(), size + len(piece.text)
            if reported := self._bounds.reported.get(self._digest):
                # Some servers leave what they had cached out of their count.
                self._reported, self._new = max(reported, size // 8), self.prompt.pieces[position:]

    async def count(self) -> None:
        """Makes the worst case no longer rough."""
        text = b"".join(piece.text for piece in self._new)
        self._new_tokens = await asyncio.to_thread(text_bound, text)

    def worst(self) -> WorstCase:
        prompt, margin = self.prompt, self._bounds.margins.of(*self._key)
        inputs = self._input_tokens(margin)
        outputs, least = self._output_tokens(inputs)
        if prompt.has_document and any(piece.has_document for piece in self._new):
            inputs = max(inputs, self.model.context_window or LARGEST_WINDOW)
        return WorstCase(
            self._dearest(inputs, margin),
            inputs,
            outputs,
            least,
            yields=bool(prompt.least_output),
            rough=self._new_tokens is None,
            unknown_field=prompt.unknown_field,
        )

    def max_price(self, hold: Admitted) -> Prices | None:
        """The prices past which a hub's upstream could bill more than the limits have free."""
        listed = self.model.tariff.possible(hold.worst.input_tokens, datetime.now(UTC))
        inputs, outputs = zip(*(prices.assumed()[:2] for prices in listed), strict=True)
        if not (held := hold.worst.micros) or not any(inputs + outputs):
            return None  # No multiple of a price of zero says what the limits can pay.
        percent = self._bounds.margins.of(*self._key).price_percent * hold.free_micros // held
        # One more, or rounding might rule out the listed price itself.
        return Prices(max(inputs) * percent // 100 + 1, max(outputs) * percent // 100 + 1)

    def _input_tokens(self, margin: Margin) -> int:
        text = self._new_bytes if self._new_tokens is None else self._new_tokens
        tokens = max(text, self._new_bytes * margin.tokens_per_kb // 1000)
        tokens += sum(max(most, margin.image_tokens) for most in self._new_images)
        added = sum(piece.added_tokens for piece in self._new)
        return (
            tokens
            + added
            + max(self._reported * margin.recount_percent // 100, margin.hidden_tokens)
        )

    def _output_tokens(self, inputs: int) -> tuple[int, int]:
        """The limit, and how far a budget may lower it."""
        prompt, model = self.prompt, self.model
        if prompt.operation != "chat":
            return 0, 0
        if prompt.output_limit and not prompt.least_output:
            return prompt.output_limit, 0
        if (
            prompt.output_limit
        ):  # It was chosen for the binding's model, and this may be a fallback.
            most = min(prompt.output_limit, model.max_output_tokens or prompt.output_limit)
            return most, min(prompt.least_output, most)
        usual = MOST_OUTPUT_TOKENS if model.supports_reasoning else USUAL_OUTPUT_TOKENS
        most = min(model.max_output_tokens or usual, MOST_OUTPUT_TOKENS)
        if window := model.context_window:
            # Some servers refuse a limit that the window has no room for. The bound is well over
            # the real count, so a prompt that seems to fill the window still leaves some.
            likely = inputs // 2 if self._new_tokens is None else inputs
            most = min(most, max(window - likely, window // 16, MIN_OUTPUT_TOKENS))
        return most, min(prompt.least_output or MIN_OUTPUT_TOKENS, most)

    def _dearest(self, inputs: int, margin: Margin) -> Prices:
        """Any token may be written to the cache, since the cache may have expired."""
        model, prompt = self.model, self.prompt
        if not model.prices.known:
            return Prices()
        each_input = each_output = fees = 0
        for prices in model.tariff.possible(inputs, datetime.now(UTC)):
            plain, output, read, write, write_1h, reasoning = prices.assumed()
            writes = max(write, write_1h * prompt.caches_long) if prompt.operation == "chat" else 0
            each_input = max(each_input, plain, read, writes)
            each_output = max(each_output, output, reasoning)
            fees = max(fees, prices.fees(prompt.images, bool(prices.search and model.searches)))
        each_input = -(-each_input * margin.price_percent // 100)
        each_output = -(-each_output * margin.price_percent // 100)
        fees += margin.fee_micros + -(-self._unlimited(margin) * each_output // MILLION)
        return Prices(each_input, each_output, request=fees)

    def _unlimited(self, margin: Margin) -> int:
        """The output tokens that may be billed beyond the limit."""
        maker = "xai" if self.model.name.startswith("x-ai/") else self.model.provider  # At a hub.
        return max(PROVIDERS[maker].unlimited_reasoning, margin.output_tokens)

    async def learn(self, row: Row, usage: Usage, held: WorstCase, limit: int | None) -> None:
        """Notes the provider's count, and any part of the bill that passed its part of the hold.

        The rest of the hold may have covered that, but won't when a budget is nearly spent.
        """
        if self._digest and usage.input_tokens:
            self._bounds.reported[self._digest] = usage.input_tokens + row.output_tokens
        known, margin = self._bounds.margins.of(*self._key), NO_MARGIN
        if (usage.input_tokens or 0) > held.input_tokens:
            margin = self._input_margin(row.input_tokens)
        beyond = row.output_tokens - limit if limit else 0
        beyond = max(beyond, (usage.reasoning_tokens or 0) * usage.reasoning_beside)
        if beyond > self._unlimited(known):
            margin = margin._replace(output_tokens=2 * beyond)  # It varies widely.
        if (listed := row.catalog_cost_micros) is not None:
            expected = listed * known.price_percent // 100 + known.fee_micros
            if row.cost_micros > expected + 1:
                margin = margin.including(_price_margin(row.cost_micros, listed))
        if known.including(margin) != known:
            with suppress(
                sa.exc.SQLAlchemyError
            ):  # This replica knows it, and the row matters more.
                await self._bounds.margins.widen(*self._key, margin)

    def _input_margin(self, billed: int) -> Margin:
        new = _generously(billed - self._reported)
        if self._new_images:
            return Margin(image_tokens=new // len(self._new_images))
        if self._reported > self._new_bytes:
            percent = _generously(billed * 100) // self._reported
            return Margin(recount_percent=min(percent, 100 * _MOST_TIMES))
        if self._new_bytes < _SMALL_BYTES:
            return Margin(hidden_tokens=_generously(billed))
        return Margin(tokens_per_kb=min(new * 1000 // self._new_bytes, 1000 * _MOST_TIMES))


def _price_margin(stated: int, listed: int) -> Margin:
    percent = _generously(stated * 100) // max(listed, 1)
    if listed >= _SMALL_MICROS:
        return Margin(price_percent=min(percent, 100 * _MOST_TIMES))
    return Margin(fee_micros=_generously(stated - listed), price_percent=min(percent, 200))


def _generously(amount: int) -> int:
    return amount + amount // 8 + 1
