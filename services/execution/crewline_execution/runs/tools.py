"""A tool is a model of its arguments with one method. Its docstring is what the agent reads."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crewline.llm.v1 import chat_pb2
from crewline_execution.text import bullets, one_line

if TYPE_CHECKING:
    from crewline_execution.runs.turn import Turn

MAX_FAULTS_LISTED = 10


class Ending(BaseModel):
    """How an agent's turn ended, for whoever gave it the turn."""

    kind: str
    text: str = ""
    data: dict[str, Any] = {}


@dataclass
class Result:
    text: str
    failed: bool = False
    raw_bytes: int = 0
    ending: Ending | None = None


class ToolError(Exception):
    """The call did nothing. The message tells the model what to change."""


class Arguments(BaseModel):
    """A field's docstring becomes its description in the schema."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Many models write null for an argument that they mean to leave out."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Tool(Arguments):
    """`ReadFile` is offered as `read_file`."""

    @abstractmethod
    async def use(self, turn: "Turn") -> str | Result:
        """May be repeated after a wait or a crash, so give each write `turn.request_id(...)`."""

    @classmethod
    def tool_name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def tool_description(cls) -> str:
        return cleandoc(cls.__doc__ or "")

    def gist(self) -> str:
        """What was asked, for a line of progress: by default the first argument."""
        first = next((value for _, value in self), "")
        if isinstance(first, list):
            return f"({len(first)})"
        return one_line(first) if isinstance(first, str) else ""


@cache
def offer(tool: type[Tool]) -> chat_pb2.Tool:
    schema = tool.model_json_schema()
    schema.pop("description", None)
    return chat_pb2.Tool(
        name=tool.tool_name(),
        description=tool.tool_description(),
        parameters=json.dumps(_lean(schema, schema.pop("$defs", {})), ensure_ascii=False),
    )


def _lean(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Without titles, which cost tokens, and without references and nulls, which some refuse."""
    schema = {key: value for key, value in schema.items() if key != "title" and value is not None}
    if len(kinds := [kind for kind in schema.get("anyOf", ()) if kind != {"type": "null"}]) == 1:
        del schema["anyOf"]
        return _lean(kinds[0] | schema, definitions)
    if reference := schema.pop("$ref", None):
        return _lean(definitions[reference.rpartition("/")[2]] | schema, definitions)
    if kinds:
        schema["anyOf"] = [_lean(kind, definitions) for kind in kinds]
    if "items" in schema:
        schema["items"] = _lean(schema["items"], definitions)
    if "properties" in schema:
        fields = schema["properties"].items()
        schema["properties"] = {name: _lean(field, definitions) for name, field in fields}
    return schema


def parse(call: chat_pb2.ToolCall, tools: Sequence[type[Tool]]) -> Tool:
    by_name = {tool.tool_name(): tool for tool in tools}
    if not (tool := by_name.get(call.name)):
        raise ToolError(f"There is no tool `{one_line(call.name)}`. Yours: {', '.join(by_name)}.")
    try:
        return tool.model_validate_json(call.arguments.strip() or "{}")
    except ValidationError as error:
        faults = error.errors()
        if faults[0]["type"] == "json_invalid":
            raise ToolError(
                f"The arguments aren't valid JSON ({faults[0]['ctx']['error']}), so nothing ran. "
                "If your reply was cut off, send less at a time."
            ) from None
        listed = [
            f"`{'.'.join(map(str, fault['loc'])) or 'arguments'}`: {_fault(tool, fault)}"
            for fault in faults[:MAX_FAULTS_LISTED]
        ]
        raise ToolError(f"Nothing ran. Correct these and call again:\n{bullets(listed)}") from None


def _fault(tool: type[Tool], fault: Any) -> str:
    if fault["type"] != "extra_forbidden":
        return str(fault["msg"]).removeprefix("Value error, ")
    schema = json.loads(offer(tool).parameters)
    for part in fault["loc"][:-1]:
        schema = (
            schema.get("items", {})
            if isinstance(part, int)
            else schema.get("properties", {}).get(part, schema)
        )
    return (
        f"there is no such key. The keys here: {', '.join(schema.get('properties', ())) or 'none'}"
    )
