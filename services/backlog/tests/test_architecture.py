import pytest


@pytest.mark.rule("RN-065", "RN-066")
def test_a_session_makes_one_map_and_a_later_one_the_next_version(agent, refused):
    architect = agent("architect")
    assert architect.modules("api", "web").version == 1
    with refused("WRONG_STATE", "with: api, web. Next, assign the stories"):
        architect.modules("core")
    assert agent("architect", session_id="ses_2").modules("api", "cli").version == 2
    current = architect.GetArchitecture().architecture
    assert [module.name for module in current.modules] == ["api", "cli"]


@pytest.mark.rule("RN-066", "ART-03")
def test_every_refusal_about_modules_carries_their_real_names(po, refused):
    po.rules("Links expire")
    po.story("Expire links")
    uses = [
        lambda: po.emit("module_contracts", {"contracts": [{"module": "db", "exposes": "x"}]}),
        lambda: po.emit("module_routing", {"routing": [{"module": "db", "image": "x"}]}),
        lambda: po.edit("S-1", modules=["db"]),
        lambda: po.task(module="db"),
    ]
    for use in uses:
        with refused("NO_MODULE_MAP", "Create it first"):
            use()
    po.modules("api", "web")
    for use in uses:
        with refused("UNKNOWN_MODULE", "modules are: api, web. It has no db"):
            use()


@pytest.mark.rule("ART-03")
def test_a_map_is_acyclic_and_its_names_can_name_agents(po, refused):
    def module(name, *needs):
        return {"name": name, "depends_on": list(needs)}

    cycle = [module("a", "b"), module("b", "c"), module("c", "a")]
    for modules, reason, text in [
        (cycle, "DEPENDENCY_CYCLE", "a → b → c → a"),
        ([module("a", "z")], "UNKNOWN_MODULE", "are: a. It has no z"),
        ([module("a"), module("a")], "INVALID_ARGUMENT", "twice"),
        ([module("lead")], "INVALID_ARGUMENT", "can't name a module"),
        ([module("api-2")], "INVALID_ARGUMENT", "can't name a module"),
        ([module("../Web")], "INVALID_ARGUMENT", "can't name a module"),
        ([{"name": "a", "cpus": -1}], "INVALID_ARGUMENT", "negative"),
        ([{"name": "a", "memory_mb": "plenty"}], "INVALID_ARGUMENT", "memory_mb"),
        (["api"], "INVALID_ARGUMENT", "can't be read"),
        ([7], "INVALID_ARGUMENT", "can't be read"),
    ]:
        with refused(reason, text):
            po.emit("module_map", {"modules": modules})


@pytest.mark.rule("ART-03")
def test_the_architecture_is_the_newest_of_each_part(po, agent):
    assert po.GetArchitecture().architecture.version == 0
    po.modules("api", "web")
    for image in ("python:3.11", "python:3.12"):
        po.emit("project_image", {"image": image})
    po.emit("module_routing", {"routing": [{"module": "api", "image": "python:3.12-slim"}]})
    for module, exposes in [("api", "GET /"), ("api", "GET /links"), ("web", "A page")]:
        po.emit("module_contracts", {"contracts": [{"module": module, "exposes": exposes}]})
    limited = {"name": "api", "cpus": 0.5, "memory_mb": 256, "pids_limit": 64}
    agent("architect", session_id="ses_2").emit("module_map", {"modules": [limited]})

    current = po.GetArchitecture().architecture
    (api,) = current.modules
    assert (current.version, current.image) == (2, "python:3.12")
    assert (api.contract, api.image) == ("GET /links", "python:3.12-slim")
    assert (api.cpus, api.memory_mb, api.pids_limit) == (0.5, 256, 64)
