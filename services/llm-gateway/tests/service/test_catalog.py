import pytest

from crewline.gates.v1.workspaces_pb2 import ListWorkspacesRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline_standin import Fault, Model
from harness.model import KEY
from harness.people import unique


@pytest.fixture
def hub(gateway, model, crewline):
    """`hub(Model(...), ...)` has OpenRouter list those, syncs, and gives the catalogue's view."""
    gateway.rpc("SetProvider", provider="openrouter", key=KEY, base_url=model.url)

    def sync(*listed):
        model.models = list(listed)
        crewline("model", "sync")
        return [gateway.rpc("GetModel", model=f"openrouter/{each.name}").model for each in listed]

    return sync


@pytest.fixture
def name():
    return unique("maker/model")


@pytest.mark.rule("RN-043", "RN-052")
def test_a_model_arrives_off_and_keeps_its_curation_while_it_is_gone(
    gateway, hub, name, crewline, refused
):
    (found,) = hub(Model(name, 3, 15))
    assert (found.active, found.available, found.prices.output) == (False, True, 15_000_000)
    binding = {"level": "BINDING_LEVEL_PROJECT", "model": found.id}
    refused("MODEL_INACTIVE", gateway.rpc, "SetBinding", **binding)
    refused("MODEL_INACTIVE", gateway.chat, model=found.id)
    assert f"model enable {found.id}" in crewline("model", "use", found.id, code=1).err
    crewline("model", "use", found.id, "--enable")

    hub()
    assert "on, unavailable" in crewline("model", "list").out
    refused("MODEL_UNAVAILABLE", gateway.rpc, "SetBinding", **binding)

    (back,) = hub(Model(name, 3, 15))
    assert (back.active, back.available) == (True, True)


@pytest.mark.rule("RN-043")
def test_only_the_server_that_listed_a_model_can_make_it_vanish(gateway, model, hub, name):
    (listed,) = hub(Model(name))
    by_hand = gateway.add("openrouter")
    model.models = []
    elsewhere = model.url.replace("127.0.0.1", "localhost")
    gateway.rpc("SetProvider", provider="openrouter", base_url=elsewhere)

    assert gateway.rpc("SyncModels").providers[0].error == ""

    assert all(gateway.rpc("GetModel", model=each).model.available for each in (listed.id, by_hand))


@pytest.mark.rule("RN-043")
@pytest.mark.parametrize(("fault", "origin"), [(Fault(), "infra"), (Fault(500), "model")])
def test_a_provider_whose_list_fails_is_skipped(gateway, model, hub, name, crewline, fault, origin):
    (found,) = hub(Model(name))
    model.fail(fault, times=2)

    (report,) = crewline("model", "sync", "--json", code=1).json

    assert (report["provider"], report["origin"]) == ("openrouter", origin)
    assert gateway.rpc("GetModel", model=found.id).model.available


@pytest.mark.rule("RN-043", "RN-052")
def test_only_an_owner_switches_and_a_batch_is_whole_or_nothing(gateway, hub, name, crewline, user):
    (found,) = hub(Model(name, 3, 15))

    assert "owner" in crewline("model", "enable", found.id, user=user("maintainer"), code=1).err
    assert (
        f"Did you mean {found.id}"
        in crewline("model", "enable", found.id, found.id + "x", code=1).err
    )

    assert crewline("model", "list", "--json").json == []


@pytest.mark.rule("RN-052", "RN-043")
def test_switching_off_is_one_workspaces_and_leaves_its_bindings_working(
    gateway, crewline, cluster
):
    model_id = gateway.bind()
    first_owners = cluster.client(WorkspaceServiceStub).ListWorkspaces(ListWorkspacesRequest())
    neighbour = {"by": cluster, "workspace_id": first_owners.workspaces[0].id}
    gateway.rpc("AddModel", model=model_id, **neighbour)

    crewline("model", "disable", model_id)

    off = gateway.rpc("GetModel", model=model_id).model
    assert (off.active, off.switched_by, off.HasField("switch_time")) == (
        False,
        gateway.owner.id,
        True,
    )
    assert gateway.chat().message.content == "Hello there."
    assert gateway.rpc("GetModel", model=model_id, **neighbour).model.active


@pytest.mark.rule("RN-052")
def test_what_one_owner_enters_or_syncs_leaves_other_workspaces_as_they_were(
    gateway, model, hub, name, cluster
):
    (ours,) = hub(Model(name, 3, 15))
    first_owners = cluster.client(WorkspaceServiceStub).ListWorkspaces(ListWorkspacesRequest())
    theirs = {"by": cluster, "workspace_id": first_owners.workspaces[0].id}

    model.models = [Model(name, 0, 0, context=10)]
    gateway.rpc("SetProvider", by=cluster, provider="openrouter", key=KEY, base_url=model.url)
    gateway.rpc("SyncModels", providers=["openrouter"], **theirs)
    gateway.rpc("AddModel", model=ours.id, prices={"input": 1}, context_window=5, **theirs)
    gateway.rpc("RemoveProvider", by=cluster, provider="openrouter")

    assert gateway.rpc("GetModel", model=ours.id, **theirs).model.prices.output == 0
    assert gateway.rpc("GetModel", model=ours.id).model == ours
    assert len(gateway.rpc("ListPriceChanges", model=ours.id).changes) == 1


@pytest.mark.rule("RN-044", "RN-051")
def test_every_change_of_price_is_audited_and_sync_leaves_one_entered_by_hand(hub, name, crewline):
    for price in (3, 3, 4):
        (found,) = hub(Model(name, price, 15))
    assert not found.manual_pricing
    for _ in range(2):
        crewline("model", "add", found.id, "--input-price", "2.50")

    (found,) = hub(Model(name, 9, 15))

    assert (found.manual_pricing, found.prices.input) == (True, 2_500_000)
    changes = crewline("model", "prices", found.id, "--json").json
    assert [
        (each["before"]["input"], each["after"]["input"], each["source"]) for each in changes
    ] == [
        (None, 3_000_000, "sync"),
        (3_000_000, 4_000_000, "sync"),
        (4_000_000, 2_500_000, "manual"),
    ]
    assert "$2.50" in crewline("model", "prices", found.id).out


@pytest.mark.rule("RN-051")
def test_a_model_found_with_no_price_takes_the_first_that_comes(hub, name):
    (found,) = hub(Model(name))
    assert (found.manual_pricing, found.prices.HasField("input")) == (True, False)
    (found,) = hub(Model(name, 3, 15))
    assert (found.manual_pricing, found.prices.input) == (False, 3_000_000)


@pytest.mark.rule("RN-056")
def test_a_capability_follows_the_provider_and_outlasts_its_silence(
    gateway, model, hub, name, crewline
):
    (found,) = hub(Model(name, tools=True, vision=True))
    assert (found.supports_tool_calling, found.supports_vision, found.generates_image) == (
        True,
        True,
        False,
    )
    assert len(crewline("model", "list", name, "--fit-for-agents", "--json").json) == 1

    model.fail(Fault(body=b'{"data": [{"id": "%b"}]}' % name.encode()))
    assert hub(Model(name, tools=False))[0] == found

    assert not hub(Model(name, tools=False))[0].supports_tool_calling
    assert crewline("model", "list", name, "--fit-for-agents", "--json").json == []


@pytest.mark.rule("RN-057")
def test_tags_replace_each_other_and_switch_nothing(gateway, hub, name, crewline, refused):
    (found,) = hub(Model(name))

    def tagged(*uses):
        crewline("model", "tag", found.id, *uses)
        (listed,) = crewline("model", "list", name, "--json").json
        return listed["uses"], listed["active"]

    assert tagged("code", "analysis", "code") == (["code", "analysis"], False)
    assert crewline("model", "enable", name, "--json").json[0]["active"]
    assert tagged("image") == (["image"], True)
    assert found.id in crewline("model", "list", "--use", "image").out
    assert tagged() == ([], True)
    refused("INVALID_ARGUMENT", gateway.rpc, "SetModelUses", model=found.id, uses=[77])


@pytest.mark.rule("RN-679")
def test_a_routing_alias_cannot_be_switched_on(gateway, hub, name, cluster, crewline, refused):
    plain, alias = hub(Model(name), Model(f"~{name}"))
    both = {"models": [plain.id, alias.id], "active": True}

    error = refused("FREE_ROUTING_ALIAS", gateway.rpc, "SetModelsActive", **both)

    assert (error.metadata["models"], alias.free_routing_alias) == (alias.id, True)
    assert crewline("model", "list", "--json").json == []
    refused("FREE_ROUTING_ALIAS", gateway.add, "openrouter", f"~{name}")
    gateway.add("together", f"~{name}")

    already_on = "INSERT INTO curation (workspace_id, model_id, active) VALUES (%s, %s, true)"
    cluster.sql("llm-gateway", already_on, [gateway.workspace.id, alias.id])
    crewline("model", "use", alias.id)
    gateway.chat()
    crewline("model", "disable", alias.id)
    refused("FREE_ROUTING_ALIAS", gateway.rpc, "SetModelsActive", **both)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"model": "nobody/m"}, "no provider"),
        ({"model": "openai/"}, "PROVIDER/MODEL"),
        ({"model": "openai/a\nb"}, "PROVIDER/MODEL"),
        ({"prices": {"input": -1, "output": 1}}, "A price is from"),
        ({"prices": {"input": 1}}, "both"),
        ({"context_window": 0}, "one token"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(gateway, name, refused, fields, said):
    fields = {"model": f"openai/{name}"} | fields
    assert said in refused("INVALID_ARGUMENT", gateway.rpc, "AddModel", **fields).message
