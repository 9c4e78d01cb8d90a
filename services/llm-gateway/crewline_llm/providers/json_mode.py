"""JSON mode at Anthropic, which has none: the model is asked, and its reply is checked."""

import re
from contextlib import suppress

import orjson

from crewline_llm.providers.anthropic import MessageReader
from crewline_llm.providers.errors import Code, ProviderError
from crewline_llm.providers.types import Json, section

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def is_asked(request: Json) -> bool:
    """Not where the caller has begun the reply: what comes is then only the rest of an object."""
    begun = request["messages"][-1].get("role") == "assistant"
    return not begun and section(request, "response_format").get("type") == "json_object"


class JsonReader(MessageReader):
    """Text that opens with a brace streams. Any other is held back, and looked into for a fence."""

    def add_text(self, text: str) -> Json:
        if not text or self.text or (not self.withheld and text.lstrip().startswith("{")):
            return super().add_text(text)
        self.steps += 1
        self.withheld.append(text)
        return {}

    def _close(self, index: int) -> Json | None:
        text, self.withheld = "".join(self.withheld), []
        fenced = _FENCED.search(text)
        delta = super().add_text(fenced[1].strip() if fenced and _is_object(fenced[1]) else text)
        return super()._close(index) or delta

    def _finish(self, ending: Json, usage: Json) -> Json:
        """A reply that was cut, refuses or calls a tool says so, and promises no object."""
        delta = super()._finish(ending, usage)
        if self.finish_reason == "stop" and not _is_object("".join(self.text)):
            raise ProviderError(
                Code.UPSTREAM,
                f"{self.target.model} didn't reply with a JSON object. Anthropic can enforce only "
                "a `response_format` of json_schema.",
            )
        return delta


def _is_object(text: str) -> bool:
    with suppress(orjson.JSONDecodeError):
        return isinstance(orjson.loads(text), dict)
    return False
