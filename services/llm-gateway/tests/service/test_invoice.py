"""A row agrees with the provider's invoice, or says that it may not."""

import json
from datetime import UTC, datetime

import pytest

from crewline_standin import Fault, Reply, Usage

pytestmark = pytest.mark.rule("CL-02", "RN-041", "RN-666")


def counts(prompt, completion, total=None, reasoning=None, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    return usage | {"completion_tokens_details": {"reasoning_tokens": reasoning}} | more


def cached(tokens):
    return {"prompt_tokens_details": {"cached_tokens": tokens}}


def last_row(gateway):
    used = gateway.rows()[-1].usage
    return used.cost_micros, "estimated" if used.estimated else "exact"


# At $1 in, $10 out and $0.10 from the cache.
SHAPES = {
    "reasoning inside": (counts(100, 2020, 2120, 2000), 20_300, "exact"),
    "reasoning beside, as xAI": (counts(100, 20, 2120, 2000), 20_300, "exact"),
    "only in the total, as Gemini": (counts(100, 20, 2120), 20_300, "exact"),
    "nothing but reasoning": (counts(100, None, 2100), 20_100, "exact"),
    "beside, with no total": (counts(100, 20, None, 2000), 20_300, "estimated"),
    "a total that is too high": (counts(100, 20, 3120, 2000), 30_300, "estimated"),
    "a total that is too low": (counts(100, 20, 50), 300, "estimated"),
    "cache beside": (counts(100, 10, 1010, **cached(900)), 290, "exact"),
    "more cached than sent": (counts(100, 10, **cached(900)), 290, "estimated"),
    "DeepSeek's cache": (
        counts(1000, 10, 1010, prompt_cache_hit_tokens=900, prompt_cache_miss_tokens=100),
        290,
        "exact",
    ),
    "hits and misses that don't add up": (
        counts(100, 10, prompt_cache_hit_tokens=900, prompt_cache_miss_tokens=100),
        290,
        "estimated",
    ),
    "writes with no price": (counts(1000, 10, cache_creation_input_tokens=400), 1200, "estimated"),
    "searches with no price": (counts(100, 10, 110, num_sources_used=3), 200, "estimated"),
    "no output for a real reply": (counts(100, 0, 100), 130, "estimated"),
    "no input": (counts(0, 10, 10), 103, "estimated"),
}


def test_every_way_of_counting_is_charged_in_full(gateway, model):
    gateway.bind(prices=(1, 10, 0.1))
    for name, (usage, *expected) in SHAPES.items():
        model.script(Reply("Yes it is", usage=Usage(0, 0, verbatim=usage)))
        for ask in (gateway.chat, gateway.post):
            ask()
            assert list(last_row(gateway)) == expected, name


def test_cache_hits_are_exact_once_they_have_a_price(gateway, model, crewline):
    model_id = gateway.bind(prices=(1, 10, 1))
    other = gateway.add(prices={"input": 10**6, "output": 10**7})
    model.script(Reply("Yes.", usage=Usage(1000, 10, cached=900)))

    gateway.chat(model=other)
    assert last_row(gateway) == (1100, "estimated")
    crewline("model", "add", model_id, "--cache-read-price", "0.10")
    gateway.chat()
    assert last_row(gateway) == (290, "exact")


def test_a_long_prompt_has_its_tiers_prices_even_after_a_discount(gateway, model, crewline):
    model_id = gateway.sync("openai", {"id": "gpt-5.4"})

    def cost(tokens):
        model.script(Reply("Yes.", usage=Usage(tokens, 1000)))
        return gateway.chat().usage.cost_micros

    assert [cost(272_000), cost(300_000)] == [695_000, 1_522_500]
    assert gateway.rows()[-1].prices.output == 22_500_000
    assert "other prices past 272,000 tokens" in crewline("model", "list").out
    crewline("model", "add", model_id, "--input-price", "1.25", "--output-price", "7.50")
    assert cost(300_000) == 761_250


def test_a_tier_and_a_fee_can_be_entered_by_hand(gateway, model, crewline):
    model_id = gateway.bind(prices=(1, 2, 0.1))
    tier = ["--long-prompt", 1000, "--long-input-price", 2, "--long-output-price", 3]
    assert "long prompt needs" in crewline("model", "add", model_id, *tier[:4], code=1).err
    crewline("model", "add", model_id, *tier, "--request-price", "0.005")
    model.script(Reply("Yes.", usage=Usage(2000, 100, cached=1000)))

    gateway.chat()

    (row,) = crewline("usage", "--json").json
    assert (row["cost_micros"], row["fee_micros"], row["estimated"]) == (7500, 5000, False)


def test_a_hubs_fees_and_overrides_are_priced_when_it_states_no_cost(gateway, model):
    today = f"{datetime.now(UTC):%A}".lower()
    overrides = [
        {"min_prompt_tokens": 1000, "prompt": "0.000002", "completion": "0.000004"},
        {"utc_days": [today], "completion": "0.000003"},
        {"utc_days": ["monday" if today == "thursday" else "thursday"], "prompt": "1e-5"},
    ]
    pricing = {"prompt": "0.000001", "completion": "0.000001", "request": "0.005", "image": "0.001"}
    gateway.sync("openrouter", {"id": "a/b", "pricing": pricing | {"overrides": overrides}})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    model.script(Reply("Yes.", usage=Usage(2000, 100)))

    gateway.post([image, image])

    assert last_row(gateway) == (4000 + 300 + 5000 + 2000, "exact")


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({"cache_creation": {"ephemeral_1h_input_tokens": 600}}, (3620, "exact")),
        ({}, (4220, "estimated")),
        (
            {"cache_creation": {"ephemeral_1h_input_tokens": 0}, "speed": "fast"},
            (2720, "estimated"),
        ),
    ],
)
def test_a_write_that_is_kept_for_an_hour_has_its_own_price(gateway, model, said, expected):
    gateway.sync("anthropic", {"id": "claude-sonnet-5-5"})
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 1000, "output_tokens": 20} | said
    reply = {"content": [{"type": "text", "text": "Yes."}], "stop_reason": "end_turn"}
    model.fail(Fault(body=json.dumps(reply | {"usage": usage}).encode()))
    mark = {"type": "ephemeral", "ttl": "1h"}

    gateway.post([{"type": "text", "text": "Hello", "cache_control": mark}])

    assert last_row(gateway) == expected
    assert model.requests[0].body["messages"][0]["content"][0]["cache_control"] == mark
