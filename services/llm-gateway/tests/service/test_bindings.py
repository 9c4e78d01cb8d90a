import pytest

from harness.model import KEY

TOOLS = [{"name": "look"}]


def called(gateway, **fields):
    used = gateway.chat(**fields).usage
    return f"{used.provider}/{used.model_name}"


def chain(crewline, *arguments):
    answer = crewline("model", "explain", *arguments, "--json").json
    return [(link["binding"]["level"], link["state"]) for link in answer["chain"]]


@pytest.mark.rule("RN-020", "RN-102")
def test_the_nearest_binding_wins_and_inheriting_deletes_it(gateway, crewline, project, refused):
    agent = gateway.agent("dev-api", area="dev", lead="dev-lead", session_id="ses_1")
    levels = [
        ("-p", project.name),
        ("--area", "dev"),
        ("--agent", "dev-api"),
        ("--session", "ses_1"),
    ]
    chosen = [gateway.bind()]
    for flags in levels:
        chosen.append(gateway.add())
        crewline("model", "use", chosen[-1], *flags)
        assert called(gateway, by=agent) == chosen[-1]
    assert len(crewline("model", "bindings", "-p", project.name, "--json").json) == 5

    for flags in reversed(levels):
        crewline("model", "inherit", *flags)
        chosen.pop()
        assert called(gateway, by=agent) == chosen[-1]
    refused("NOT_FOUND", gateway.rpc, "RemoveBinding", level="BINDING_LEVEL_AGENT", subject="po")
    crewline("model", "inherit", "--agent", "po")


@pytest.mark.rule("RN-020", "RN-040", "CL-06")
def test_a_model_without_tools_chats_but_is_skipped_for_agents(gateway, crewline, project):
    default, chatty = gateway.bind(), gateway.add(tools=False)
    for flags in (("--agent", "context-manager"), ("--area", "qa")):
        assert "--fit-for-agents" in crewline("model", "use", chatty, *flags, code=1).err

    crewline("model", "use", chatty, "-p", project.name)

    assert f"keeps {chatty}" in crewline("model", "use", default).err
    assert (called(gateway), called(gateway, tools=TOOLS)) == (chatty, default)
    assert chain(crewline) == [("workspace", "set"), ("project", "effective")]
    assert chain(crewline, "qa-tests") == [
        ("workspace", "effective"),
        ("project", "skipped"),
        ("area", "empty"),
        ("agent", "empty"),
    ]
    assert "skipped: no tool calling" in crewline("model", "explain", "po").out
    crewline("model", "inherit")
    assert f"{chatty} isn't known to call tools" in gateway.attempt(tools=TOOLS).message


@pytest.mark.rule("RN-020")
def test_an_unavailable_model_is_skipped(gateway, crewline, project, cluster):
    default, gone = gateway.bind(), gateway.add()
    crewline("model", "use", gone, "-p", project.name)
    cluster.sql("llm-gateway", "UPDATE models SET available = false WHERE id = %s", [gone])

    assert called(gateway) == default
    assert "skipped: unavailable" in crewline("model", "explain").out


@pytest.mark.rule("RN-072", "RN-703", "CL-06", "RN-470")
def test_a_gap_is_filled_from_the_lead_and_then_from_creative(gateway, crewline, refused):
    appsec = gateway.agent("appsec", lead="secops")
    assert "crewline model use" in refused("NO_MODEL_BOUND", gateway.chat, by=appsec).message
    assert "No model at any level" in crewline("model", "explain", "appsec").out
    gateway.bind()

    for source in ("creative", "secops"):
        theirs = gateway.add()
        crewline("model", "use", theirs, "--agent", source)
        assert called(gateway, by=appsec) == theirs
        answer = crewline("model", "explain", "appsec", "--json").json
        assert answer["inherited_from"] == answer["binding"]["subject"] == source
        assert [link["state"] for link in answer["chain"]] == ["set", "empty", "empty"]
        assert f"from {source}" in crewline("model", "explain", "appsec").out


@pytest.mark.rule("RN-102", "RN-103")
def test_bindings_need_their_role_and_stay_in_their_project(gateway, user, new_project, refused):
    default, other, developer = gateway.bind(), gateway.add(), user("developer")
    agent = {"level": "BINDING_LEVEL_AGENT", "subject": "po", "model": other}
    area = {"level": "BINDING_LEVEL_AREA", "subject": "dev", "model": other}

    refused("PERMISSION_DENIED", gateway.rpc, "SetBinding", by=user("viewer"), **agent)
    refused("PERMISSION_DENIED", gateway.rpc, "SetBinding", by=developer, **area)
    refused(
        "INVALID_ARGUMENT", gateway.rpc, "SetBinding", workspace_id=gateway.workspace.id, **area
    )
    refused(
        "INVALID_ARGUMENT", gateway.rpc, "SetBinding", level="BINDING_LEVEL_WORKSPACE", model=other
    )
    gateway.rpc("SetBinding", by=developer, **agent)

    assert gateway.rpc("ResolveBinding", agent="po").model.id == other
    assert (
        gateway.rpc("ResolveBinding", agent="po", project_id=new_project().id).model.id == default
    )
    gateway.rpc("SetModelsActive", models=[other], active=False)
    refused("MODEL_INACTIVE", gateway.rpc, "SetBinding", **area)


@pytest.mark.rule("RN-583")
def test_a_routing_preference_travels_with_its_binding(gateway, model, crewline, project):
    direct = gateway.bind()
    gateway.rpc("SetProvider", provider="openrouter", key=KEY, base_url=model.url)
    first, second = gateway.add("openrouter"), gateway.add("openrouter")

    def sent(*arguments):
        crewline("model", "use", *arguments)
        gateway.chat()
        sort = model.requests[-1].body.get("provider", {}).get("sort", "")
        assert gateway.rows()[-1].routing == sort
        return sort

    assert sent(first, "--routing", "latency") == "latency"
    assert sent(second) == "latency"
    assert sent(second, "--routing", "none") == ""
    assert sent(first, "--routing", "price") == "price"
    assert sent(direct) == sent(first) == ""
    assert "no routing" in crewline("model", "use", direct, "--routing", "price", code=1).err
    assert sent(first, "--routing", "price") == "price"
    assert sent(second, "-p", project.name) == ""
