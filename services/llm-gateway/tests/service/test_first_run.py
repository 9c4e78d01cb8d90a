"""What `run` and `task` do about the model before they start."""

import socket

import pytest

from crewline_cli.errors import CommandError
from crewline_cli.install import connect
from crewline_cli.models import ensure_model
from crewline_common.errors import CrewlineError
from crewline_llm.providers import PROVIDERS
from crewline_standin import Model
from harness.people import unique


@pytest.fixture
def ensure(gateway, crewline, monkeypatch, capsys):
    """Gives what was printed, or the sentence that stopped it."""
    gateway.cluster.need("llm-gateway")

    def run(name=None, **variables):
        with monkeypatch.context() as patch:
            for variable, value in crewline.environment(env=variables).items():
                patch.setenv(variable, value)
            try:
                ensure_model(connect(), gateway.project, name)
            except (CommandError, CrewlineError) as error:
                return f"Stopped: {error}"
        return capsys.readouterr().err

    return run


@pytest.fixture
def hub(model):
    model.models = [Model(unique("maker/model"), 1, 2), Model(unique("maker/chatty"), tools=False)]
    return {"OPENROUTER_API_KEY": "sk-first", "OPENROUTER_BASE_URL": model.url}


@pytest.mark.rule("RN-056")
def test_a_key_alone_binds_the_recommended_model_at_its_shipped_price(gateway, model, ensure):
    # This key has no access to the first choice.
    recommended = PROVIDERS["anthropic"].recommended_models[1]
    model.models = [Model(recommended)]

    said = ensure(
        ANTHROPIC_API_KEY=" sk-ant\n",
        ANTHROPIC_BASE_URL=model.origin,
        ANTHROPIC_WORKSPACE_ID="wrkspc_1",
    )

    assert said.startswith(f"Model: anthropic/{recommended}, at $")
    reply = gateway.chat(by=gateway.agent("dev-api"), tools=[{"name": "look"}])
    assert reply.usage.cost_micros > 0
    assert model.requests[-1].headers["x-api-key"] == "sk-ant"
    assert model.requests[-1].headers["anthropic-workspace-id"] == "wrkspc_1"
    assert model.requests[-1].body["thinking"] == {"type": "adaptive"}


def test_a_named_model_is_synced_switched_on_and_kept(gateway, model, ensure, hub):
    name = model.models[0].name

    said = ensure(name, **hub)

    assert said == f"Model: openrouter/{name}, at $1.00 in and $2.00 out per million tokens.\n"
    assert ensure() == said
    assert gateway.chat().usage.model_name == name


def test_a_key_follows_the_environment_until_one_is_set_by_hand(
    gateway, model, ensure, hub, crewline
):
    def key_sent(variable):
        ensure(model.models[0].name, **hub | {"OPENROUTER_API_KEY": variable})
        gateway.chat()
        return model.requests[-1].headers["Authorization"]

    assert [key_sent("sk-1"), key_sent("sk-2")] == ["Bearer sk-1", "Bearer sk-2"]
    moved = gateway.rpc("SetProvider", provider="openrouter", key="sk-9", from_environment=True)
    assert moved.provider.base_url == PROVIDERS["openrouter"].base_url
    assert key_sent("sk-2") == "Bearer sk-2"
    crewline("provider", "set", "openrouter", "--key-stdin", input="sk-mine\n")
    assert key_sent("sk-3") == "Bearer sk-mine"


def test_whatever_is_missing_gets_one_sentence(model, ensure, hub):
    good, chatty = (f"openrouter/{each.name}" for each in model.models)

    assert ensure().startswith("Stopped: There is no provider key: set ANTHROPIC_API_KEY")
    assert ensure(good).startswith(
        "Stopped: There is no key for openrouter: set OPENROUTER_API_KEY"
    )
    model.fail(401)
    assert "check the key" in ensure(good, **hub)
    assert f"Did you mean {good}" in ensure(good + "x", **hub)
    assert f"model add {chatty} --input-price N --output-price N --tools`" in ensure(chatty, **hub)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = hub | {"OPENROUTER_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"}
        assert ensure(good, **down).startswith("Stopped: Can't reach openrouter")


def test_the_one_model_added_by_hand_is_used(gateway, model, ensure, crewline):
    name = unique("local")
    crewline("provider", "set", "openai-compatible", "--base-url", f"{model.url}/")
    crewline("model", "add", name, "--input-price", "0", "--output-price", "$0.50", "--tools")
    model.fail(404)

    assert ensure().startswith(f"Model: openai-compatible/{name}, at $0.00 in and $0.50 out")
    assert gateway.chat().usage.model_name == name
