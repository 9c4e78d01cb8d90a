"""What is particular to Anthropic's and to Ollama's wire formats."""

import json

import pytest

from crewline_llm.providers import PROVIDERS, BadRequestError, ProviderError
from crewline_standin import Fault, Model, Reply, Usage, call
from crewline_standin.wires.anthropic import SIGNATURE

TOOLS = [{"type": "function", "function": {"name": "look"}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"type": "object"}}}
BROKEN_CALL = {"id": "functions.look:0", "function": {"name": "look", "arguments": '{"path":"a'}}
HISTORY = [
    {"role": "user", "content": "Look."},
    {"role": "assistant", "content": " ", "tool_calls": [BROKEN_CALL]},
    {"role": "tool", "tool_call_id": "functions.look:0", "content": ""},
]


def showing(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.rule("CL-02")
@pytest.mark.parametrize("stream", [False, True])
async def test_anthropic_cache_counts_are_folded_into_the_input(upstream, model, stream):
    model.script(Reply("Hi", usage=Usage(12_407, 550, cached=100, cache_write=12_304)))
    await upstream.chat("anthropic", stream=stream)
    usage = upstream.attempt.usage
    assert (usage.input_tokens, usage.output_tokens) == (12_407, 550)
    assert (usage.cached_input_tokens, usage.cache_write_tokens) == (100, 12_304)


@pytest.mark.rule("CL-02", "RN-666")
async def test_anthropic_running_totals_replace_each_other(upstream, model):
    opening = {"input_tokens": 3, "cache_read_input_tokens": 10, "output_tokens": 1}
    closing = {"input_tokens": 5, "cache_read_input_tokens": None, "output_tokens": 40}
    closing["output_tokens_details"] = {"thinking_tokens": 30}
    events = [
        {"type": "message_start", "message": {"id": "msg_1", "usage": opening}},
        {"type": "an_event_from_the_future"},
        {"type": "message_delta", "delta": {"stop_reason": "refusal"}, "usage": closing},
        {"type": "message_stop"},
    ]
    model.fail(Fault(body="".join(f"data: {json.dumps(e)}\n\n" for e in events).encode()))
    await upstream.chat("anthropic", stream=True)
    usage = upstream.attempt.usage
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens) == (15, 40, 30)
    assert (usage.generation_id, upstream.attempt.finish_reason) == ("msg_1", "content_filter")


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropic_gets_its_thinking_back_signed(upstream, model, stream):
    model.script(Reply(calls=(call("look"),), reasoning="Let me see."), "Done.")
    said = await upstream.chat("anthropic", stream=stream)
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "cats"}
    await upstream.chat("anthropic", [HISTORY[0], said, result])
    thinking, use = model.requests[1].body["messages"][1]["content"]
    assert thinking.keys() == {"type", "thinking", "signature"}
    assert (thinking["thinking"], use["type"]) == ("Let me see.", "tool_use")


@pytest.mark.parametrize(
    ("provider", "kind"), [("anthropic", "thinking"), ("openrouter", "reasoning.text")]
)
async def test_thinking_from_a_history_that_has_changed_is_dropped(upstream, model, provider, kind):
    model.script("Fine.", repeat=True)
    stale = Fault(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    detail = {"type": kind, "thinking": "Let me see.", "signature": SIGNATURE}
    said = {"role": "assistant", "content": "Hi", "reasoning_details": [detail]}
    model.fail(stale)
    assert (await upstream.chat(provider, [HISTORY[0], said, HISTORY[0]]))["content"] == "Fine."
    assert [SIGNATURE in str(request.body) for request in model.requests] == [True, False]

    model.fail(stale, times=2)
    with pytest.raises(ProviderError, match="signature"):
        await upstream.chat(provider, [HISTORY[0], said, HISTORY[0]])


@pytest.mark.parametrize("provider", ["anthropic", "ollama"])
async def test_another_providers_broken_history_is_still_accepted(upstream, model, provider):
    model.script("Fine.", repeat=True)
    assert (await upstream.chat(provider, HISTORY))["content"] == "Fine."
    sent = model.requests[0].messages[1]["tool_calls"][0]
    assert sent["function"]["arguments"] == "{}"
    assert sent["id"] == {"anthropic": "functions_look_0", "ollama": "functions.look:0"}[provider]


async def test_options_are_put_in_anthropics_words(upstream, model):
    model.script("Hi")
    await upstream.chat(
        "anthropic",
        showing("data:image/png;base64,AAAA") + showing("https://example.com/a.png"),
        target={"base_url": model.origin},
        tools=TOOLS,
        tool_choice="required",
        parallel_tool_calls=False,
        stop="END",
        temperature=0.2,
        response_format=SCHEMA,
        reasoning_effort="minimal",
    )
    inline = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    sources = [inline, {"type": "url", "url": "https://example.com/a.png"}]
    images = [{"type": "image", "source": source} for source in sources]
    output = {"effort": "low", "format": {"type": "json_schema", "schema": {"type": "object"}}}
    assert model.requests[0].body == {
        "model": "standin",
        "max_tokens": 8192,
        "messages": [{"role": "user", "content": images}],
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "stop_sequences": ["END"],
        "output_config": output,
        "thinking": {"type": "adaptive"},
        "temperature": 0.2,
    }


@pytest.mark.rule("CL-70")
@pytest.mark.parametrize(
    ("provider", "field", "value"),
    [
        ("anthropic", "seed", 7),
        ("anthropic", "logit_bias", {"50256": -100}),
        ("anthropic", "frequency_penalty", 0.5),
        ("anthropic", "logprobs", True),
        ("anthropic", "functions", [{"name": "look"}]),
        ("anthropic", "response_format", {"type": "grammar"}),
        ("anthropic", "tool_choice", {"type": "allowed_tools"}),
        ("ollama", "tool_choice", "required"),
        ("ollama", "parallel_tool_calls", False),
        ("ollama", "logit_bias", {"1": 5}),
    ],
)
async def test_a_field_that_would_change_the_answer_never_vanishes(
    upstream, model, provider, field, value
):
    with pytest.raises(BadRequestError) as caught:
        await upstream.chat(provider, tools=TOOLS, **{field: value})
    assert (caught.value.param, model.requests) == (field, [])


@pytest.mark.rule("CL-70")
@pytest.mark.parametrize("provider", ["anthropic", "ollama"])
async def test_json_mode_arrives_and_fields_that_ask_for_nothing_are_let_go(
    upstream, model, provider
):
    model.script("{}")
    idle = {"n": 1, "presence_penalty": 0, "logprobs": False, "user": "u", "logit_bias": None}
    await upstream.chat(provider, response_format={"type": "json_object"}, temperature=0, **idle)
    sent = model.requests[0].body
    assert "json" in str(sent.get("system") or sent["format"]).lower()
    assert sent.get("options", sent)["temperature"] == 0


@pytest.mark.rule("CL-270")
@pytest.mark.parametrize("stream", [False, True])
async def test_json_mode_at_anthropic_gives_an_object_or_an_error(upstream, model, stream):
    async def answer(reply, **fields):
        model.script(reply, repeat=True)
        fields |= {"response_format": {"type": "json_object"}, "tools": TOOLS, "stream": stream}
        content = (await upstream.chat("anthropic", **fields))["content"] or ""
        deltas = [chunk["choices"][0]["delta"].get("content", "") for chunk in upstream.chunks]
        assert "".join(deltas) == content * stream
        return content

    plain = '{"code": "```json b```", "n": 1}'
    for said in (plain, f"```json\n{plain}\n```\n", f"Here:\n```\n{plain}```\nMore?"):
        assert await answer(Reply(said, reasoning="Hm.")) == plain
    assert await answer(Reply('{"cut', truncated=True)) == '{"cut'
    assert await answer(Reply("I will look.", calls=(call("look"),))) == "I will look."

    begun = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "{"}]
    assert await answer(Reply('"n": 1}'), messages=begun) == '"n": 1}'

    for said in ("Sure, here it is.", f"{plain} Anything else?", "[1]", ""):
        with pytest.raises(ProviderError, match="didn't reply with a JSON object"):
            await answer(Reply(said, usage=Usage(10, 7)))
        assert (upstream.attempt.billable, upstream.attempt.usage.output_tokens) == (True, 7)


@pytest.mark.rule("CL-71")
@pytest.mark.parametrize(
    ("name", "effort", "limit", "thinking", "config"),
    [
        ("claude-sonnet-5-6", "high", 8192, {"type": "adaptive"}, {"effort": "high"}),
        ("claude-opus-4-8", "none", 8192, None, {"effort": "low"}),
        ("claude-haiku-4-5", "medium", 32_768, {"type": "enabled", "budget_tokens": 10_000}, None),
        ("claude-haiku-4-5", "medium", 4096, {"type": "enabled", "budget_tokens": 2048}, None),
        ("claude-haiku-4-5", "medium", 1500, None, None),
    ],
)
async def test_each_claude_is_asked_to_think_in_its_own_way(
    upstream, model, name, effort, limit, thinking, config
):
    model.script("Hi")
    await upstream.chat("anthropic", target={"model": name, "effort": effort}, max_output=limit)
    sent = model.requests[0].body
    assert (sent.get("thinking"), sent.get("output_config")) == (thinking, config)


@pytest.mark.rule("CL-72")
async def test_interleaved_thinking_goes_back_in_its_order(upstream, model):
    thoughts = [{"type": "thinking", "thinking": word, "signature": SIGNATURE} for word in "ab"]
    texts = [{"type": "text", "text": text} for text in ("First. ", "Then.")]
    uses = [{"type": "tool_use", "id": name, "name": "look", "input": {}} for name in "xy"]
    blocks = [thoughts[0], texts[0], uses[0], thoughts[1], texts[1], uses[1]]
    model.fail(Fault(body=json.dumps({"content": blocks, "stop_reason": "tool_use"}).encode()))
    said = await upstream.chat("anthropic")
    model.script("Fine.", repeat=True)
    results = [{"role": "tool", "tool_call_id": name, "content": "."} for name in "xy"]

    await upstream.chat("anthropic", [HISTORY[0], said, *results])
    await upstream.chat("anthropic", [HISTORY[0], said | {"content": "Edited."}, *results])

    kept, edited = (request.body["messages"][1]["content"] for request in model.requests[1:])
    assert kept == blocks
    assert edited == [*thoughts, {"type": "text", "text": "Edited."}, *uses]


@pytest.mark.rule("RN-056")
async def test_an_anthropic_key_alone_gives_a_model_fit_for_agents(upstream, model):
    name = PROVIDERS["anthropic"].recommended_models[0]
    model.models = [Model(name)]
    listed = (await upstream.models("anthropic"))[name]
    assert (
        listed.tariff.prices.output > listed.tariff.prices.cache_write > listed.tariff.prices.input
    )
    assert listed.tariff.prices.input > listed.tariff.prices.cache_read > 0
    assert listed.supports_tool_calling
    assert listed.context_window >= 200_000


async def test_ollama_is_told_the_window_and_not_to_drop_text(upstream, model):
    model.script("Hi")
    await upstream.chat(
        "ollama",
        showing("data:image/png;base64,AAAA"),
        target={"context_window": 16_000},
        temperature=0,
        response_format=SCHEMA,
    )
    assert model.requests[0].body == {
        "model": "standin",
        "messages": [{"role": "user", "content": "", "images": ["AAAA"]}],
        "stream": False,
        "format": {"type": "object"},
        "options": {"temperature": 0, "num_ctx": 16_000},
        "truncate": False,
        "shift": False,
    }
    with pytest.raises(BadRequestError, match="data:"):
        await upstream.chat("ollama", showing("https://example.com/a.png"))


@pytest.mark.rule("RN-041")
async def test_a_count_that_ollama_leaves_out_is_zero(upstream, model):
    model.script(Reply(usage=Usage(12, 0)))
    await upstream.chat("ollama")
    assert (upstream.attempt.usage.input_tokens, upstream.attempt.usage.output_tokens) == (12, 0)


@pytest.mark.rule("CL-07")
async def test_ollama_reports_a_full_window_in_mid_stream(upstream, model):
    model.script("one two three")
    model.fail(Fault(500, "the input length exceeds the context length", after_frames=1))
    with pytest.raises(ProviderError) as caught:
        await upstream.chat("ollama", stream=True)
    assert caught.value.code == "context_length"


@pytest.mark.rule("RN-190", "CL-03")
async def test_ollama_models_are_free_and_say_what_they_can_do(upstream):
    chat, embedder = (await upstream.models("ollama")).values()
    assert (chat.tariff.prices.input, chat.tariff.prices.output) == (0, 0)
    assert (chat.context_window, embedder.context_window) == (32_768, 8192)
    assert (chat.supports_tool_calling, chat.supports_embeddings) == (True, False)
    assert (embedder.supports_tool_calling, embedder.supports_embeddings) == (False, True)
