"""A binding's fallbacks answer when its model's provider fails."""

import pytest

from crewline_standin import Fault, Model, Reply, Usage

pytestmark = pytest.mark.rule("CL-73")


@pytest.fixture
def chain(gateway, model, crewline):
    """The workspace's model, and its two fallbacks at other providers."""
    last, spare = gateway.bind("groq", prices=(1, 1)), gateway.bind("anthropic", prices=(2, 2))
    first = gateway.bind()
    said = crewline("model", "use", first, "--fallback", spare, "--fallback", last).out
    assert f"falls back on {spare}, then {last}" in said
    model.script(Reply("Hello there.", usage=Usage(100, 10)))
    gateway.limit(1)
    return first, spare, last


def asked(model, chain):
    names = [each.partition("/")[2] for each in chain]
    return [names.index(request.body["model"]) for request in model.requests]


def test_each_attempt_has_its_own_row_and_the_timeline_says_why(gateway, model, chain):
    first, spare, last = chain
    model.fail(Fault(after_frames=1), times=3)
    model.fail(Fault(401, "No such key."))

    assert gateway.chat().usage.cost_micros == 110

    assert asked(model, chain) == [0, 0, 0, 1, 2]
    rows = [(row.usage.provider, row.outcome) for row in gateway.rows()]
    assert rows == [("openai-compatible", "connection")] * 3 + [("groq", "ok")]
    one, two = gateway.events("model.fallback_used")
    assert (one.model, one.fallback, two.model, two.fallback) == (first, spare, spare, last)
    assert "No such key." in two.reason
    assert gateway.budget().held_micros == 0


def test_a_long_wait_is_not_sat_out_when_a_fallback_can_answer(gateway, model, chain):
    model.fail(Fault(429, retry_after=50))
    assert gateway.post()[0] == 200
    assert asked(model, chain) == [0, 1]


def test_what_another_model_would_not_mend_is_not_passed_on(gateway, model, chain):
    model.fail(Fault(400, "Over the context length."))
    assert gateway.attempt().reason_name == "PROVIDER_CONTEXT_LENGTH"
    model.fail(401)
    assert gateway.attempt(model=chain[0]).reason_name == "PROVIDER_AUTH"
    gateway.limit(0.01)
    assert gateway.attempt(max_output_tokens=1000).reason_name == "BUDGET_EXHAUSTED"
    assert asked(model, chain) == [0, 0]


def test_a_fallback_that_cannot_serve_is_passed_over(gateway, model, chain):
    gateway.rpc("AddModel", model=chain[1], prices={"output": 10**10})
    model.fail(404)
    assert gateway.chat().usage.provider == "groq"

    gateway.rpc("RemoveProvider", provider="groq")
    model.fail(Fault(503, "Overloaded.", retry_after=30))
    error = gateway.attempt()

    assert (error.reason_name, error.metadata["transient"]) == ("PROVIDER_UPSTREAM", "true")
    assert "Overloaded" in error.message and f"{chain[1]} failed too" in error.message


def test_a_binding_outlives_its_model_through_a_fallback(gateway, model, crewline):
    spare = gateway.bind()
    first = gateway.sync("openrouter", {"id": "a/retired"})
    crewline("model", "use", first, "--fallback", spare)
    model.models = [Model("a/other")]
    crewline("model", "sync", "openrouter")
    model.fail(404)

    assert gateway.chat().usage.provider == "openai-compatible"


def test_fallbacks_are_checked_kept_and_cleared(gateway, chain, crewline):
    first, spare, last = chain

    def use(*arguments):
        return crewline("model", "use", *arguments, "--json").json["fallbacks"]

    assert "own fallback" in crewline("model", "use", first, "--fallback", first, code=1).err
    crewline("model", "disable", last)
    assert "model enable" in crewline("model", "use", first, "--fallback", last, code=1).err
    assert use(first) == [spare, last]
    assert use(spare) == [last]
    assert use(spare, "--fallback", "none") == []
