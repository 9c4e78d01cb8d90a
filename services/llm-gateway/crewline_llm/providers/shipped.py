"""Prices, windows and tool support for the providers whose lists don't state them."""

import asyncio
import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Json, ListedModel

_SCRIPT = Path(__file__).with_name("price_sheet.py")
_CALLS_TOOLS = re.compile(r"claude-|gpt-|o\d")
# OpenAI lists these beside its chat models, but they take no tools on the chat endpoint.
_OTHER_KINDS = re.compile(r"audio|realtime|live|transcribe|tts|image|search|instruct|codex|-pro")


async def with_shipped_data(provider: Provider, models: list[ListedModel]) -> list[ListedModel]:
    if not provider.shipped_prices:
        return models
    sheets = await asyncio.to_thread(_sheets, provider.name, tuple(model.name for model in models))
    return [_filled(model, sheets.get(model.name, {})) for model in models]


@lru_cache(maxsize=8)
def _sheets(provider: str, names: tuple[str, ...]) -> Json:
    command = [sys.executable, "-P", str(_SCRIPT), provider]
    sheets: Json = json.loads(subprocess.check_output(command, input=json.dumps(names).encode()))
    return sheets


def _filled(model: ListedModel, sheet: Json) -> ListedModel:
    known = {field: value for field, value in sheet.items() if getattr(model, field) is None}
    if model.context_window and "context_window" in sheet:
        known["context_window"] = min(model.context_window, sheet["context_window"])
    if model.supports_tool_calling is None and _CALLS_TOOLS.match(model.name):
        known["supports_tool_calling"] = not _OTHER_KINDS.search(model.name)
    return replace(model, **known)
