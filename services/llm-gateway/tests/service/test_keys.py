import pytest

from crewline.gates.v1.workspaces_pb2 import TransferKeyHolderRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline_standin import Fault
from harness import eventually
from harness.model import KEY


def key_sent(gateway, **fields):
    gateway.chat(**fields)
    return gateway.model.requests[-1].headers["Authorization"].removeprefix("Bearer ")


@pytest.mark.rule("RN-058")
def test_everyone_spends_the_key_holders_key_until_that_role_moves(gateway, model, user, crewline):
    gateway.bind()
    heir = user("owner")
    arguments = "provider", "set", "openai-compatible", "--key-stdin", "--base-url", model.url
    assert "not yours" in crewline(*arguments, input="\ufeff sk-heir\r\n", user=heir).err

    assert key_sent(gateway, by=heir) == key_sent(gateway, by=gateway.agent("po")) == KEY

    transfer = TransferKeyHolderRequest(workspace_id=gateway.workspace.id, user_name=heir.name)
    gateway.owner.client(WorkspaceServiceStub).TransferKeyHolder(transfer)
    eventually(lambda: key_sent(gateway) == "sk-heir")


@pytest.mark.rule("RN-058")
def test_a_key_shows_nowhere(gateway, model, cluster, crewline):
    gateway.bind()
    model.fail(Fault(401, f"The key {KEY} is wrong."))

    seen = [
        gateway.attempt().message,
        crewline("provider", "list").out,
        crewline("provider", "list", "--json").out,
        str(cluster.sql("llm-gateway", "SELECT * FROM credentials")),
        cluster.log("llm-gateway"),
    ]

    assert "is wrong" in seen[0] and "key stored" in seen[1]
    assert not any(KEY in text for text in seen)


@pytest.mark.rule("CL-272")
def test_a_key_is_marked_when_its_provider_blames_it_in_any_words(gateway, model, crewline):
    def marks(status, message):
        gateway.rpc("SetProvider", provider="openai-compatible", key=KEY)
        model.fail(Fault(status, message))
        assert gateway.attempt().reason_name == "PROVIDER_AUTH"
        return any(each.HasField("reject_time") for each in gateway.rpc("ListProviders").providers)

    gateway.bind()
    assert not marks(403, "Your project has no access to this model.")
    assert not marks(400, "Your credit balance is too low.")
    assert marks(401, "No.")
    assert marks(400, "API key not valid. Please pass a valid API key.")
    assert marks(400, "Please pass a valid API key")
    assert marks(400, "Incorrect API key provided: xa***89.")
    assert marks(403, "Your API key was reported as leaked. Please use another API key.")
    assert marks(403, "Authorization failed")
    assert "key stored, rejected on 20" in crewline("provider", "list").out


@pytest.mark.rule("RN-060")
def test_spend_stays_on_a_key_that_was_replaced(gateway, crewline, user, refused):
    gateway.bind()
    person, agent = gateway.chat().usage, gateway.chat(by=gateway.agent("po")).usage
    gateway.rpc("SetProvider", provider="openai-compatible", key=KEY)
    gateway.rpc("SetProvider", provider="openai-compatible", key="sk-new")
    assert key_sent(gateway) == "sk-new"

    new, old = sorted(gateway.rpc("GetKeySpend").lines, key=lambda line: line.removed)

    assert (old.people.cost_micros, old.agents.cost_micros) == (
        person.cost_micros,
        agent.cost_micros,
    )
    assert (old.removed, new.removed, new.total.calls, new.holder_id) == (
        True,
        False,
        1,
        gateway.owner.id,
    )
    crewline("provider", "remove", "openai-compatible")
    report = crewline("spend", "--keys", "-p", gateway.project.name)
    assert (report.out.count("(removed)"), "whole workspace" in report.err) == (2, True)
    refused("PERMISSION_DENIED", gateway.rpc, "GetKeySpend", by=user("maintainer"))


@pytest.mark.parametrize(
    "fields",
    [
        {"key": "two words"},
        {"key": "sk-é"},
        {"key": ""},
        {"base_url": "localhost:8000"},
        {"base_url": "http://["},
        {"base_url": "http://me:secret@127.0.0.1/v1"},
    ],
)
def test_a_key_or_address_that_cannot_work_is_refused_unquoted(gateway, refused, fields):
    error = refused("INVALID_ARGUMENT", gateway.rpc, "SetProvider", provider="openai", **fields)
    assert not any(value and value in error.message for value in fields.values())
