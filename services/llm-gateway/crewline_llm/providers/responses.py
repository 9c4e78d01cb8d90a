"""The replies of OpenAI's Responses API."""

from typing import Any

import orjson

from crewline_llm.providers import openai, responses_request
from crewline_llm.providers.dialect import Reader, tool_call
from crewline_llm.providers.errors import refusal
from crewline_llm.providers.openai_usage import read_usage
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, Target, section

CHAT_PATH = "/responses"

headers = openai.headers
chat_body = responses_request.chat_body


class ResponseReader(Reader):
    def __init__(self, provider: Provider, target: Target) -> None:
        super().__init__(provider, target)
        self._call_numbers: dict[int, int] = {}
        self._streamed: set[int] = set()
        self._closed: set[int] = set()

    def read_whole(self, body: Any) -> Json:
        self._finish(body)
        return self.completion()

    def read_lines(self, lines: list[bytes], chunks: list[bytes]) -> None:
        for line in lines:
            if line.startswith(b"data:") and not self.complete:
                chunks += map(self.chunk, filter(None, self._read(orjson.loads(line[5:]))))
                if self.complete:
                    chunks.append(self.chunk({}, self.finish_reason))

    def _read(self, event: Json) -> list[Json]:
        """The deltas that an event amounts to."""
        match event.get("type") or ("error" if "error" in event else event["type"]):
            case "response.output_text.delta":
                self._streamed.add(event["output_index"])
                return [self.add_text(event["delta"])]
            case "response.function_call_arguments.delta":
                self._streamed.add(event["output_index"])
                return [
                    self.add_arguments(self._call_numbers[event["output_index"]], event["delta"])
                ]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return [self.add_reasoning(event["delta"])]
            case "response.output_item.added":
                return [self._open(event["output_index"], event["item"])]
            case "response.output_item.done":
                return self._close(event["output_index"], event["item"])
            case "response.created":
                read_usage(self.provider, event["response"], self.usage)
                return [{"role": "assistant", "content": ""}]
            case "response.completed" | "response.incomplete" | "response.failed":
                return self._finish(event["response"])
            case "error":
                raise refusal(self.provider.name, None, event)
        return []

    def _open(self, index: int, item: Json) -> Json:
        self.steps += 1
        self.thinking = item["type"] == "reasoning"
        if item["type"] != "function_call" or index in self._call_numbers:
            return {}
        number = self._call_numbers[index] = len(self.tool_calls)
        self.add_to_call(number, item["call_id"], item["name"], "")
        return {"tool_calls": [{"index": number, **tool_call(item["call_id"], item["name"], "")}]}

    def _close(self, index: int, item: Json) -> list[Json]:
        deltas, streamed = [self._open(index, item)], index in self._streamed
        self._closed.add(index)
        self.thinking = False
        known = {field: item[field] for field in ("id", "phase") if item.get(field)}
        match item["type"]:
            case "reasoning" if item.get("encrypted_content"):
                # Its `status` is refused when it is sent back.
                kept = {k: v for k, v in item.items() if k != "status" and v is not None}
                deltas.append(self.add_thought(kept))
            case "message":
                parts = item["content"]
                text = "".join(part["text"] for part in parts if part["type"] == "output_text")
                self.order.append({"part": "text", "length": len(text), **known})
                deltas.append({} if streamed else self.add_text(text))
                deltas += [self.add_refusal(part.get("refusal")) for part in parts]
            case "function_call":
                self.order.append({"part": "call", **known})
                if not streamed:
                    deltas.append(self.add_arguments(self._call_numbers[index], item["arguments"]))
        return deltas

    def _finish(self, response: Json) -> list[Json]:
        read_usage(self.provider, response, self.usage)
        if response.get("error") or response.get("status") == "failed":
            raise refusal(self.provider.name, None, response.get("error") or "it failed")
        deltas = [
            delta
            for index, item in enumerate(response["output"] or ())
            if index not in self._closed
            for delta in self._close(index, item)
        ]
        if cut := section(response, "incomplete_details").get("reason"):
            self.finish_reason = "content_filter" if cut == "content_filter" else "length"
        else:
            self.finish_reason = "tool_calls" if self.tool_calls else "stop"
        self.complete = self.ended = True
        if not self.reasoning_details:  # An item's id is refused without the reasoning before it.
            self.order = [{k: v for k, v in each.items() if k != "id"} for each in self.order]
        wanted = self.reasoning_details or any("phase" in each for each in self.order)
        return [*deltas, self.note_order() if wanted else {}]


reader = ResponseReader
