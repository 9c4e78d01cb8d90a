"""What a provider wants back with its own replies: reasoning, signatures and their order."""

import re
from collections.abc import Iterator
from typing import Any

from crewline_llm.providers.request import parts_of
from crewline_llm.providers.types import Json

ORDER = "order"
"""The type of the entry in `reasoning_details` that says how a reply's parts were arranged."""

_OPAQUE = re.compile(r"reason|think|thought|signature|encrypted|extra_content|provider_specific")
_CALL_FIELDS = ("index", "id", "type", "function")


def is_opaque(field: str) -> bool:
    return bool(_OPAQUE.search(field))


def extras_of(call: Json) -> Json:
    return {k: v for k, v in call.items() if k not in _CALL_FIELDS and v is not None}


def merged(old: Any, new: Any) -> Any:
    """For a field that streams in pieces."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return old + new
    return old if new is None else new


def state_of(message: Json, model_id: str) -> Json | None:
    """For a caller that keeps only a reply's text and calls."""
    fields = {name: value for name, value in message.items() if is_opaque(name)}
    if "reasoning_details" in fields:
        fields.pop("reasoning", None)  # The same again, for people.
    calls = [extras_of(call) for call in message.get("tool_calls", ())]
    return {"model": model_id, "fields": fields, "calls": calls} if fields or any(calls) else None


def with_state(message: Json, model_id: str) -> Json:
    """The message with its `provider_state` unpacked. Another model would refuse that state."""
    message = dict(message)
    match message.pop("provider_state"):
        case {"model": maker, "fields": dict(fields), "calls": list(extras)} if maker == model_id:
            message |= {name: value for name, value in fields.items() if is_opaque(name)}
            if extras and len(extras) == len(calls := message.get("tool_calls") or ()):
                message["tool_calls"] = [{**e, **c} for e, c in zip(extras, calls, strict=True)]
        case list(details):  # As transcripts from 0.1.0 hold it.
            message["reasoning_details"] = details
    return message


def in_order(message: Json, kinds: tuple[str, ...]) -> Iterator[tuple[str, Any, Json]]:
    """An assistant's `thought`s of these kinds, `text` and `call`s, each with what it was noted
    with, as the model wrote them. If the caller has changed the message, thoughts come first."""
    details = message.get("reasoning_details") or ()
    thoughts = [
        {key: value for key, value in detail.items() if key != "index"}
        for detail in details
        if detail.get("type") in kinds
    ]
    text = "".join(part["text"] for part in parts_of(message) if part["type"] == "text")
    calls = message.get("tool_calls") or []
    plain: list[Json] = [
        *[{"part": "thought"}] * len(thoughts),
        {"part": "text", "length": len(text)},
        *[{"part": "call"}] * len(calls),
    ]
    order = next((d.get("parts") for d in details if d.get("type") == ORDER), None) or plain
    queues = {"thought": iter(thoughts), "call": iter(calls)}
    for noted in order if _sizes(order) == _sizes(plain) else plain:
        if noted["part"] == "text":
            yield "text", text[: noted["length"]], noted
            text = text[noted["length"] :]
        else:
            yield noted["part"], next(queues[noted["part"]]), noted


def _sizes(order: list[Json]) -> Json:
    sizes = dict.fromkeys(("thought", "text", "call"), 0)
    for noted in order:
        sizes[noted["part"]] += noted.get("length", 1)
    return sizes
