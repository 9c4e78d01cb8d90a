"""What every provider must do, over HTTP, in its own wire format."""

import asyncio
import json
import socket

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from crewline_llm.providers import PROVIDERS, ProviderError, Providers, attempt
from crewline_standin import Fault, Model, Reply, Usage, call

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALLS = (call("look", path="naïve/文件.py", lines=[1, 2]), call("look"))

each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


@pytest.fixture(params=[name for name in PROVIDERS if name != "fastembed"])
def provider(request):
    return request.param


async def failure(asking):
    with pytest.raises(ProviderError) as caught:
        await asking
    return caught.value


def as_a_client_sees(chunks):
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.current_completion_snapshot.choices[0]


@pytest.mark.rule("RN-041")
@each_way
async def test_text_comes_with_its_usage_or_with_none(upstream, model, provider, stream):
    model.script(Reply("Grüß dich, 世界", usage=Usage(120, 7)))
    assert (await upstream.chat(provider, stream=stream))["content"] == "Grüß dich, 世界"
    usage = upstream.attempt.usage
    assert (usage.input_tokens, usage.output_tokens, usage.resolved_model) == (120, 7, "standin")
    assert upstream.attempt.finish_reason == "stop"
    assert any(upstream.key in value for value in model.requests[0].headers.values())

    model.script(Reply("Unmetered", reports_usage=False))
    await upstream.chat(provider, stream=stream)
    usage = upstream.attempt.usage
    assert (usage.input_tokens, usage.output_tokens) == (None, None)
    assert upstream.attempt.output_text() == "Unmetered"


@each_way
async def test_tool_calls_go_there_and_back(upstream, model, provider, stream):
    model.script(Reply("Looking.", CALLS, reasoning="Let me see."), lambda r: "+".join(r.results))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Look."}]
    said = await upstream.chat(provider, messages, tools=TOOLS, stream=stream)
    functions = [made["function"] for made in said["tool_calls"]]
    assert functions == [{"name": "look", "arguments": made.arguments} for made in CALLS]
    assert (said["reasoning"], upstream.attempt.finish_reason) == ("Let me see.", "tool_calls")
    assert model.requests[0].tools == ["look"]
    if stream:
        seen = as_a_client_sees(upstream.chunks)
        assert (seen.message.content, seen.finish_reason) == ("Looking.", "tool_calls")
        assert [c.function.arguments for c in seen.message.tool_calls] == [
            made.arguments for made in CALLS
        ]

    results = [
        {"role": "tool", "tool_call_id": made["id"], "content": result}
        for made, result in zip(said["tool_calls"], "ab", strict=True)
    ]
    messages += [said, *results, {"role": "system", "content": "It is Monday."}]
    assert (await upstream.chat(provider, messages, tools=TOOLS, stream=stream))["content"] == "a+b"


@pytest.mark.rule("CL-04")
async def test_the_output_limit_reaches_the_provider(upstream, model, provider):
    model.script("word " * 100)
    await upstream.chat(provider, max_output=5, stream=True)
    assert upstream.attempt.finish_reason == "length"
    await upstream.chat(provider, max_output=7, max_tokens=4000)
    await upstream.chat(provider, max_completion_tokens=9, max_tokens=4000)
    assert [request.output_limit for request in model.requests] == [5, 7, 9]


@pytest.mark.rule("CL-07")
async def test_each_refusal_has_its_code_and_costs_nothing(upstream, model, provider):
    for fault, code, transient in [
        (Fault(401), "auth", False),
        (Fault(403), "auth", False),
        (Fault(402), "auth", False),
        (Fault(404), "model_not_found", False),
        (Fault(429, retry_after=1.5), "rate_limit", True),
        (Fault(400, "This model's maximum context length is 8192"), "context_length", False),
        (Fault(400, "prompt is too long: 210000 tokens > 200000"), "context_length", False),
        (Fault(400, "temperature is out of range"), "upstream", False),
        (Fault(408), "timeout", True),
        (Fault(500), "upstream", True),
        (Fault(529), "upstream", True),
        (Fault(502, body=b"<html>Bad Gateway</html>"), "upstream", True),
        (Fault(307), "upstream", False),
    ]:
        model.fail(fault)
        error = await failure(upstream.chat(provider, stream=True))
        assert (error.code, error.transient) == (code, transient), fault
        assert error.retry_after == fault.retry_after
        assert provider in error.message
        assert not upstream.attempt.billable


@pytest.mark.rule("RN-058")
async def test_an_error_never_repeats_the_key(upstream, model, provider):
    model.fail(Fault(401, f"Incorrect API key provided: {upstream.key}"))
    assert str(await failure(upstream.chat(provider))).endswith("provided: [key]")


@pytest.mark.rule("CL-07", "CL-01")
async def test_an_unreachable_provider_costs_nothing_and_a_lost_reply_may(
    upstream, model, provider, monkeypatch
):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = {"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"}
        error = await failure(upstream.chat(provider, target=target))
    assert (error.code, error.transient, upstream.attempt.billable) == ("connection", True, False)

    for at_once in (True, False):
        monkeypatch.setattr(attempt, "AT_ONCE_SECONDS", 600 * at_once)
        for fault in (Fault(), Fault(body=b""), Fault(504)):
            model.fail(fault)
            error = await failure(upstream.chat(provider))
            assert (error.transient, upstream.attempt.billable) == (True, not at_once), fault


@pytest.mark.rule("CL-01")
@each_way
async def test_a_refusal_inside_a_200_costs_nothing(upstream, model, provider, stream):
    model.script("Never said.")
    pretty = json.dumps({"error": {"code": 429, "message": "Slow down."}}, indent=2).encode()
    faults = [Fault(body=pretty)]
    if stream:  # As the first event, and after one that only opens the reply.
        faults += [Fault(529, after_frames=n) for n in ((0,) if provider == "ollama" else (0, 1))]
    for fault in faults[provider == "ollama" and stream :]:
        model.fail(fault)
        error = await failure(upstream.chat(provider, stream=stream))
        assert (error.transient, upstream.attempt.billable, upstream.chunks) == (True, False, [])


@pytest.mark.rule("CL-07")
@each_way
async def test_keep_alives_do_not_keep_a_call_alive(upstream, model, provider, stream):
    model.script("word " * 60)
    beats = {"anthropic": b'data: {"type": "ping"}\n\n', "ollama": b"\n"}
    empty = b': PROCESSING\n\ndata: {"choices": [{"delta": {"content": ""}}]}\n\n'
    beat = beats.get(provider, empty) if stream else b"\n "
    model.fail(Fault(keep_alive=beat, after_frames=3 if stream else None))
    upstream.providers = Providers(stall_seconds=0.1)
    error = await failure(upstream.chat(provider, stream=stream))
    await upstream.providers.close()
    assert (error.code, error.transient) == ("timeout", True)


@pytest.mark.rule("CL-07")
async def test_silence_is_a_timeout(upstream, model, provider):
    model.script("Never sent.")
    model.hold()
    upstream.providers = Providers(stall_seconds=0.01)
    error = await failure(upstream.chat(provider))
    await upstream.providers.close()
    assert (error.code, upstream.attempt.billable) == ("timeout", True)


@pytest.mark.rule("CL-07", "CL-01")
@pytest.mark.parametrize(("status", "code"), [(None, "connection"), (500, "upstream")])
async def test_a_stream_that_stops_short_is_an_error(upstream, model, provider, status, code):
    model.script("word " * 60)
    model.fail(Fault(status, after_frames=40))
    error = await failure(upstream.chat(provider, stream=True))
    assert (error.code, upstream.attempt.billable) == (code, True)
    assert upstream.attempt.usage.output_tokens is None
    assert upstream.attempt.output_text().count("word") in (38, 39, 40)


async def test_text_is_passed_on_as_it_comes_and_closing_hangs_up(upstream, model, provider):
    model.script("word " * 60)
    hold = model.hold(after_frames=5)
    request = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    batches = upstream.providers.chat(upstream.target(provider), request).stream()
    while not (await anext(batches)).text:
        pass
    held = await asyncio.to_thread(hold.wait)
    await batches.aclose()
    while not held.abandoned:
        await asyncio.sleep(0.001)
    assert not held.completed


MALFORMED = [
    b"\xff\xfe",
    b"{",
    b"null",
    b"[1]",
    b'"text"',
    b"[" * 5000,
    json.dumps(
        {
            "choices": [{"message": {"content": 5}, "delta": {"content": 5}}],
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "text", "text": 5},
            "stop_reason": "end_turn",
            "content": [{"type": "text", "text": 5}],
            "message": {"content": 5},
            "done": True,
        }
    ).encode(),
]


@each_way
async def test_a_malformed_reply_costs_one_call(upstream, model, provider, stream):
    model.script("Fine.")
    for body in MALFORMED:
        line = body + b"\n" if provider == "ollama" else b"data: %b\n\n" % body
        model.fail(Fault(body=line, after_frames=1) if stream else Fault(body=body))
        error = await failure(upstream.chat(provider, stream=stream))
        assert (error.code, error.transient) == ("upstream", False), body[:40]
        assert "malformed" in error.message
    assert (await upstream.chat(provider, stream=stream))["content"] == "Fine."


@pytest.mark.rule("RN-043")
async def test_every_model_is_listed_or_the_listing_fails(upstream, model, provider):
    model.models = [Model(f"model-{number}") for number in range(45)]
    assert list(await upstream.models(provider)) == [listed.name for listed in model.models]
    for fault, origin in [(Fault(401), "model"), (Fault(body=b"{}"), "model")]:
        model.fail(fault)
        assert (await failure(upstream.models(provider))).origin == origin
    model.fail(Fault(), times=2)  # A dropped GET is repeated once.
    assert (await failure(upstream.models(provider))).origin == "infra"
