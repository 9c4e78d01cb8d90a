"""Models reason as their binding says, and get back what they need to go on."""

import json

import pytest

from crewline.llm.v1 import chat_pb2 as pb
from crewline_standin import Fault, Reply

TOOLS = [{"name": "look"}]
ASKED = pb.Message(role=pb.MESSAGE_ROLE_USER, content="Look.")


def effort_in(body):
    holder = body.get("reasoning") or body.get("output_config") or {}
    return body.get("reasoning_effort") or holder.get("effort")


@pytest.mark.rule("CL-71")
@pytest.mark.parametrize(
    ("provider", "name", "usual", "most", "least"),
    [
        ("openai", "gpt-6.2-sol", "medium", "max", "low"),
        ("openai", "gpt-5.2", "medium", "xhigh", "none"),
        ("anthropic", "claude-sonnet-5-6", "high", "max", "low"),
        ("groq", "openai/gpt-oss-120b", "medium", "high", "low"),
        ("openai-compatible", "mine", None, "max", "none"),
    ],
)
def test_agents_reason_unasked_and_a_level_is_put_in_the_models_terms(
    gateway, model, crewline, provider, name, usual, most, least
):
    model_id = gateway.bind(provider, name=name)

    def sent(level=None, **who):
        if level:
            crewline("model", "use", model_id, "--reasoning", level)
        gateway.chat(tools=TOOLS, **who)
        return effort_in(model.requests[-1].body)

    agents = [sent(by=gateway.agent(each)) for each in ("dev-api", "qa-automation")]
    assert (agents, sent()) == ([usual] * 2, None)
    assert [sent("max"), sent("none")] == [most, least]
    assert "(reasoning none)" in crewline("model", "explain").out
    gateway.post(reasoning_effort="medium")
    assert effort_in(model.requests[-1].body) == "medium"
    assert sent("default") is None


@pytest.mark.rule("CL-71")
def test_a_model_that_cannot_reason_is_not_told_to(gateway, model, crewline):
    model_id = gateway.bind("openai", name="gpt-4o")
    assert "can't be told" in crewline("model", "use", model_id, "--reasoning", "high", code=1).err
    gateway.chat(tools=TOOLS, by=gateway.agent("dev-api"))
    assert effort_in(model.requests[0].body) is None


def streaming(*deltas):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})
    return Fault(body="".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode())


@pytest.mark.rule("CL-72")
def test_opaque_state_returns_unchanged_to_its_model_and_to_no_other(gateway, model):
    gateway.bind()
    signed = {"google": {"thought_signature": "c2ln"}}
    made = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    model.fail(
        streaming(
            {"role": "assistant", "reasoning_content": "Let me ", "channel": "analysis"},
            {"reasoning_content": "see.", "extra_content": {"trace": [1]}},
            {"tool_calls": [{"index": 0, **made, "extra_content": signed}]},
        )
    )
    reply = gateway.chat(messages=[ASKED], tools=TOOLS).message
    history = [ASKED, reply, pb.Message(role=pb.MESSAGE_ROLE_TOOL, tool_call_id="c1", content=".")]

    def sent_back():
        gateway.chat(messages=history, tools=TOOLS)
        return model.requests[-1].messages[1]

    bare = {"role": "assistant", "content": None, "tool_calls": [made]}
    assert reply.provider_state_lasts
    assert sent_back() == bare | {
        "reasoning_content": "Let me see.",
        "extra_content": {"trace": [1]},
        "tool_calls": [made | {"extra_content": signed}],
    }
    gateway.bind("groq")
    assert sent_back() == bare
    gateway.bind("deepseek")
    assert sent_back() == bare | {"reasoning_content": ""}
    gateway.bind("gemini")
    assert "skip_thought" in str(sent_back()["tool_calls"][0]["extra_content"])


@pytest.mark.rule("CL-72")
@pytest.mark.parametrize(
    ("provider", "name"), [("anthropic", "m"), ("openai", "gpt-6-sol"), ("openai", "gpt-4o")]
)
def test_a_refusal_is_reported_as_one_with_its_reason(gateway, model, provider, name):
    gateway.bind(provider, name=name)
    model.script(Reply(refusal="That could do harm."))

    reply = gateway.chat(tools=TOOLS)

    assert reply.finish_reason == pb.FINISH_REASON_CONTENT_FILTER
    assert reply.refusal.endswith("That could do harm.")
    assert gateway.post()[1]["choices"][0]["message"]["refusal"] == reply.refusal


@pytest.mark.rule("RN-058")
def test_a_key_that_needs_a_workspace_is_told_how_to_name_it(gateway, model, crewline):
    gateway.bind("anthropic")
    model.fail(Fault(400, "anthropic-workspace-id is required with an identity-linked API key"))
    assert "provider set anthropic --workspace-id" in gateway.attempt().message

    crewline("provider", "set", "anthropic", "--workspace-id", "wrkspc_1")
    crewline("provider", "set", "anthropic", "--key-stdin", input="sk-new")
    crewline("model", "sync", "anthropic")
    gateway.chat()

    for request in (model.requests[-1], model.other_requests[-1]):
        assert request.headers["anthropic-workspace-id"] == "wrkspc_1"
    assert "Only Anthropic" in crewline("provider", "set", "xai", "--workspace-id", "w", code=1).err
