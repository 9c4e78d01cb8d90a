import json
from dataclasses import replace

import pytest

from crewline_llm.providers import PROVIDERS, Provider

pytestmark = pytest.mark.rule("RN-892")

MARK = {"type": "ephemeral"}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "persona"},
    {"role": "system", "content": "rules"},
    {"role": "user", "content": "task"},
    {"role": "assistant", "content": "looking", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "result"},
    {"role": "system", "content": "today"},
]
CLAUDE = {"model": "anthropic/claude"}


@pytest.fixture(autouse=True)
def _always_answer(model):
    model.script("Hi", repeat=True)


def marked(text):
    return [{"type": "text", "text": text, "cache_control": MARK}]


async def test_openrouter_marks_the_opening_and_the_last_input(upstream, model):
    before = json.dumps(MESSAGES)
    await upstream.chat("openrouter", MESSAGES, target=CLAUDE)
    contents = [message["content"] for message in model.requests[0].body["messages"]]
    assert contents == ["persona", marked("rules"), "task", "looking", marked("result"), "today"]
    assert json.dumps(MESSAGES) == before


async def test_anthropic_is_marked_at_the_same_points(upstream, model):
    await upstream.chat("anthropic", MESSAGES)
    body = model.requests[0].body
    assert body["system"] == [{"type": "text", "text": "persona"}, *marked("rules")]
    result, varying = body["messages"][-1]["content"]
    assert (result["type"], result["cache_control"]) == ("tool_result", MARK)
    assert varying == {"type": "text", "text": "today"}
    assert json.dumps(body).count("cache_control") == 2


async def test_other_models_and_a_provider_without_the_capability_are_unmarked(
    upstream, model, monkeypatch
):
    await upstream.chat("openrouter", MESSAGES, target={"model": "openai/gpt"})
    await upstream.chat("together", MESSAGES, target=CLAUDE)
    off = replace(PROVIDERS["openrouter"], prompt_cache=False)
    monkeypatch.setitem(PROVIDERS, "openrouter", off)
    await upstream.chat("openrouter", MESSAGES, target=CLAUDE)
    assert [json.dumps(r.body["messages"]) for r in model.requests] == [json.dumps(MESSAGES)] * 3


async def test_a_caller_that_marks_is_left_in_charge(upstream, model):
    messages = [{"role": "system", "content": marked("mine")}, MESSAGES[2]]
    await upstream.chat("openrouter", messages, target=CLAUDE)
    assert model.requests[0].body["messages"] == messages


def test_the_capability_needs_the_code_that_marks():
    with pytest.raises(ValueError, match="no code that marks"):
        Provider("new", "openai", None, prompt_cache=True)
