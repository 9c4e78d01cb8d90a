"""OpenAI's Responses API, which its reasoning models need for tools."""

import json
from contextlib import aclosing

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from crewline_llm.providers import BadRequestError, ProviderError, Providers
from crewline_standin import Fault, Reply, Usage, call
from crewline_standin.wires.responses import ENCRYPTED

pytestmark = pytest.mark.rule("CL-71")

SOL = {"model": "gpt-6.2-sol", "effort": "medium"}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Look."}]
LOOKING = Reply("Looking.", (call("look", path="文件.py"),), "Let me see.", usage=Usage(90, 30, 40))

each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


def answering(said):
    return {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "cats"}


def test_the_stand_in_speaks_it_as_the_official_client_expects(model):
    model.script(LOOKING)
    request = {"model": "m", "input": [{"type": "message", **ASKED[1]}]}
    with openai.OpenAI(base_url=model.url, api_key="none") as client:
        Response.model_validate(client.responses.create(**request).to_dict())
        for event in client.responses.create(**request, stream=True):
            TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())


@pytest.mark.rule("CL-72")
@each_way
async def test_reasoning_is_carried_from_one_call_to_the_next(upstream, model, stream):
    model.script(LOOKING, "Cats.")
    said = await upstream.chat("openai", ASKED, target=SOL, tools=TOOLS, stream=stream)
    usage = upstream.attempt.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_input_tokens) == (90, 30, 40)
    assert (said["content"], upstream.attempt.finish_reason) == ("Looking.", "tool_calls")
    if stream:  # As an official client puts the message together.
        state = ChatCompletionStreamState()
        for chunk in upstream.chunks:
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
        said = state.current_completion_snapshot.choices[0].message.to_dict()

    history = [*ASKED, said, answering(said)]
    answer = await upstream.chat("openai", history, target=SOL, tools=TOOLS, stream=stream)

    assert (answer["content"], upstream.attempt.finish_reason) == ("Cats.", "stop")
    sent = model.requests[1].body
    assert (sent["reasoning"], sent["store"]) == ({"effort": "medium"}, False)
    assert sent["tools"][0]["strict"] is False
    *_, thought, text, made, result = sent["input"]
    assert (thought["id"], thought["encrypted_content"]) == ("rs_1", ENCRYPTED)
    assert (text["id"], text["phase"]) == ("msg_1", "commentary")
    assert (made["id"], made["arguments"]) == (f"fc_{made['call_id']}", '{"path":"文件.py"}')
    assert (result["call_id"], result["output"]) == (made["call_id"], "cats")
    assert sent.keys() - {"stream"} <= ResponseCreateParamsBase.__annotations__.keys()


@pytest.mark.parametrize(
    ("name", "fields", "path"),
    [
        ("gpt-6.3-astra", {"tools": TOOLS}, "responses"),
        ("o3", {"tools": TOOLS}, "responses"),
        ("gpt-5.5-pro", {}, "responses"),
        ("gpt-5.3-codex", {}, "responses"),
        ("gpt-6.2-sol", {}, "chat/completions"),
        ("gpt-4o", {"tools": TOOLS}, "chat/completions"),
        ("gpt-5.2", {"tools": TOOLS, "seed": 1}, "chat/completions"),
    ],
)
async def test_each_call_goes_where_all_of_it_has_a_place(upstream, model, name, fields, path):
    model.script("Hi")
    await upstream.chat("openai", target={"model": name}, **fields)
    assert model.requests[0].path == f"/v1/{path}"


@pytest.mark.rule("CL-70")
async def test_options_are_put_in_its_words_or_refused(upstream, model):
    model.script("Hi")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    schema = {"name": "s", "schema": {"type": "object"}}
    await upstream.chat(
        "openai",
        [{"role": "user", "content": [image]}],
        target=SOL,
        tools=TOOLS,
        tool_choice={"type": "function", "function": {"name": "look"}},
        response_format={"type": "json_schema", "json_schema": schema},
        reasoning_effort="high",
        max_tokens=500,
    )
    sent = model.requests[0].body
    assert sent["tool_choice"] == {"type": "function", "name": "look"}
    assert sent["text"] == {"format": {"type": "json_schema", **schema}}
    assert (sent["reasoning"], sent["max_output_tokens"]) == ({"effort": "high"}, 500)
    assert sent["input"][0]["content"][0]["image_url"] == image["image_url"]["url"]
    with pytest.raises(BadRequestError, match="`stop`"):
        await upstream.chat("openai", target={"model": "gpt-5.5-pro"}, stop="END")


@each_way
async def test_a_cut_reply_a_refusal_and_a_failure_each_say_so(upstream, model, stream):
    ask = {"target": SOL, "tools": TOOLS, "stream": stream}
    model.script(Reply(reasoning="Hmm. " * 100))
    await upstream.chat("openai", max_tokens=20, **ask)
    assert upstream.attempt.finish_reason == "length"

    model.script(Reply(refusal="I can't help with that."))
    assert (await upstream.chat("openai", **ask))["refusal"] == "I can't help with that."

    failed = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "Later."}}
    event = json.dumps({"type": "response.failed", "response": failed})
    model.fail(Fault(body=(f"data: {event}\n\n" if stream else json.dumps(failed)).encode()))
    with pytest.raises(ProviderError, match="Later") as caught:
        await upstream.chat("openai", **ask)
    assert (caught.value.code, upstream.attempt.billable) == ("rate_limit", False)


async def test_reasoning_that_another_key_encrypted_is_dropped(upstream, model):
    model.script(LOOKING, "Cats.")
    said = await upstream.chat("openai", ASKED, target=SOL, tools=TOOLS)
    said["reasoning_details"][0]["encrypted_content"] = "theirs"
    answer = await upstream.chat("openai", [*ASKED, said, answering(said)], target=SOL, tools=TOOLS)
    assert answer["content"] == "Cats."


async def test_a_proxy_without_it_is_asked_through_chat_completions(upstream, model):
    model.script("Hi")
    model.fail(Fault(404, body=b"Not Found"))
    assert (await upstream.chat("openai", target=SOL, tools=TOOLS))["content"] == "Hi"
    assert model.requests[1].body["reasoning_effort"] == "none"


@pytest.mark.rule("CL-07")
async def test_a_reply_that_has_ended_does_not_wait_for_the_server_to_close(upstream, model):
    model.script("Hi")
    model.fail(Fault(keep_alive=b": ping\n\n", after_frames=100))
    request = {"messages": ASKED, "tools": TOOLS, "stream": True}
    providers = Providers()
    async with aclosing(providers.chat(upstream.target("openai", **SOL), request).stream()) as said:
        assert "".join([batch.text async for batch in said]) == "Hi"
    await providers.close()
