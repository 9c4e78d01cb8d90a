"""Conversations in a YAML file.

conversations:
  - agent: dev-*        # These three pick requests, and each is optional.
    task: T-1
    match: some text in the opening
    repeat: false       # true: the last reply serves for ever
    replies:
      - text: Writing the module.
        calls:
          - write_file: {path: a.py, content: "print(1)"}

In a call, `$MESSAGE` stands for the number of the user's latest message, which a rule must cite.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from crewline_standin.replies import Reply, call
from crewline_standin.request import Request
from crewline_standin.script import Script


class _Reply(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    text: str = ""
    calls: list[dict[str, dict[str, Any] | None]] = []

    def build(self) -> Reply:
        calls = [call(name, **given or {}) for one in self.calls for name, given in one.items()]
        return Reply(self.text, tuple(calls))


class _Conversation(BaseModel, extra="forbid"):
    agent: str | None = None
    task: str | None = None
    match: str | None = None
    repeat: bool = False
    replies: list[_Reply] = Field(min_length=1)


class _Recording(BaseModel, extra="forbid"):
    conversations: list[_Conversation]


def load(script: Script, path: Path, pace: float) -> None:
    try:
        recording = _Recording.model_validate(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, ValidationError) as error:
        raise ValueError(f"{path} isn't a recording: {error}") from None
    for conversation in recording.conversations:
        replies = [
            partial(_played, replace(reply.build(), pace=pace)) for reply in conversation.replies
        ]
        script.script(*replies, **conversation.model_dump(exclude={"replies"}, exclude_none=True))


def _played(reply: Reply, request: Request) -> Reply:
    *_, number = "0", *re.findall(r"\[Message (\d+)", request.text)
    calls = (replace(c, arguments=c.arguments.replace('"$MESSAGE"', number)) for c in reply.calls)
    return replace(reply, calls=tuple(calls))
