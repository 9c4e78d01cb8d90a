"""A hold covers whatever can be billed, and little more."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from crewline.llm.v1 import chat_pb2 as pb
from crewline_llm.metering.tokens import count_tokens
from crewline_standin import Fault, Reply, Usage
from harness import eventually

pytestmark = pytest.mark.rule("CL-04")

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}
PROSE = "The quick brown fox jumps over the lazy dog, then writes a test. "


def said(role, text="", **fields):
    return pb.Message(role=f"MESSAGE_ROLE_{role.upper()}", content=text, **fields)


def hold_of(gateway, **call):
    """What a call needs, as its refusal says."""
    gateway.limit(0)
    call.setdefault("max_output_tokens", 100)
    needed = int(gateway.attempt(**call).metadata["needed_micros"])
    gateway.limit(100)
    return needed


@pytest.mark.parametrize(
    ("name", "tokens"), [("gpt-4o-mini", 48_169), ("claude-opus-5", 4784), ("gpt-6-sol", 36_001)]
)
def test_an_image_is_held_at_the_most_that_its_model_counts(gateway, name, tokens):
    gateway.bind(name=name, prices=(1, 0, 1, 1))
    photo = said("user", image_urls=[IMAGE["image_url"]["url"]])
    assert tokens < hold_of(gateway, messages=[photo]) < tokens + 1500


def test_fees_tiers_and_unlimited_reasoning_are_held(gateway):
    pricing = {"prompt": "0", "completion": "0", "request": "0.005", "web_search": "0.01"}
    gateway.sync("openrouter", {"id": "perplexity/sonar", "pricing": pricing})
    assert hold_of(gateway) == 15_000

    tier = {"min_prompt_tokens": 5000, "completion": "0.001"}
    gateway.sync("openrouter", {"id": "a/b", "pricing": pricing | {"overrides": [tier]}})
    assert [hold_of(gateway), hold_of(gateway, text=PROSE * 400)] == [5000, 105_000]

    gateway.bind("xai", prices=(0, 1))
    assert hold_of(gateway) == 100 + 32_768
    gateway.bind("openrouter", name="x-ai/grok-4.7", prices=(0, 1))
    assert hold_of(gateway) == 100 + 32_768


@pytest.mark.rule("CL-273")
def test_a_hub_is_kept_from_upstreams_that_the_limit_cannot_pay_for(gateway, model):
    def max_price(**fields):
        assert gateway.post(max_tokens=1000, **fields)[0] == 200
        return model.requests[-1].body.get("provider", {}).get("max_price")

    gateway.bind("openrouter", prices=(0, 10))
    model.script(Reply("Done.", usage=Usage(10, 10, cost=0)), repeat=True)
    assert max_price() is None

    for limit, usd in ((0.05, 50), (0.01, 10)):
        gateway.limit(limit)
        assert max_price() == pytest.approx({"prompt": 0, "completion": usd}, abs=1e-5)
    own = {"completion": "4", "prompt": 9, "image": 1}
    lower = max_price(provider={"max_price": own})
    assert lower == pytest.approx({"prompt": 0, "completion": 4, "image": 1}, abs=1e-5)
    assert gateway.post(provider={"max_price": {"prompt": "cheap"}})[0] == 400

    model.fail(Fault(404, "No endpoints found that satisfy the max price for this request"))
    assert "request. A budget rules out" in gateway.attempt().message
    assert gateway.budget().held_micros == 0

    gateway.bind("openrouter", name="once/free", prices=(0, 0))
    model.script(Reply("Done.", usage=Usage(10, 10, cost=0.001)), repeat=True)
    assert max_price() is max_price() is None


def test_a_field_of_unknown_cost_passes_only_where_no_limit_blocks(gateway, model):
    gateway.bind()
    searching = {"search_parameters": {"mode": "on"}, "top_k": 5}
    assert gateway.post(**searching)[1]["usage"]["estimated"]

    gateway.limit(5)
    status, refusal = gateway.post(**searching)

    assert (status, refusal["error"]["param"], len(model.requests)) == (400, "search_parameters", 1)
    assert gateway.post(top_k=5)[0] == 200


@pytest.mark.parametrize(
    ("provider", "call", "usage"),
    [
        ("openai-compatible", {}, Usage(4000, 10)),
        ("openai-compatible", {"text": PROSE * 300}, Usage(60_000, 10)),
        ("openai-compatible", {}, Usage(10, 5000)),
        (
            "openai-compatible",
            {"messages": [said("user", image_urls=["data:,"])]},
            Usage(90_000, 9),
        ),
        ("openrouter", {}, Usage(10, 10, cost=0.05)),
        ("openrouter", {"text": PROSE * 600}, Usage(9000, 10, cost=0.5)),
    ],
    ids=["a hidden prompt", "a tokenizer", "no output limit", "an image", "a fee", "a price"],
)
def test_after_an_overrun_holds_cover_it_until_a_price_is_entered(
    gateway, model, provider, call, usage
):
    model_id = gateway.bind(provider)
    model.script(Reply("Done.", usage=usage))
    before = hold_of(gateway, **call)
    # The temperature makes it another conversation, of which no count is known.
    cost = gateway.chat(max_output_tokens=100, temperature=0, **call).usage.cost_micros

    assert before < cost <= hold_of(gateway, **call) < 4 * cost

    gateway.rpc("AddModel", model=model_id, prices={"input": 3_000_000})
    eventually(lambda: hold_of(gateway, **call) == before)


def test_a_conversation_is_held_from_the_count_that_was_last_reported(gateway, model):
    gateway.bind(prices=(1, 0, 1, 1))
    model.script(Reply("Go on.", usage=Usage(15_000, 5)), repeat=True)
    opening = [said("user", PROSE * 1000)]
    reply = gateway.chat(messages=opening)
    rest = [reply.message, said("user", "And then?")]

    assert 15_000 < hold_of(gateway, messages=opening + rest) < 15_500
    assert hold_of(gateway, messages=[said("user", PROSE * 1000 + "!"), *rest]) > 25_000

    model.script(Reply("Go on.", usage=Usage(18_000, 5)), repeat=True)
    gateway.chat(messages=opening + rest)
    assert hold_of(gateway, messages=[*opening, said("user", "Or else?")]) > 18_000
    assert hold_of(gateway) < 200


def test_a_limit_that_may_be_lowered_takes_what_other_calls_leave(gateway, model):
    gateway.bind(prices=(0, 100))
    gateway.limit(1)
    held = model.hold(match="first")
    flexible = {"max_output_tokens": 7000, "min_output_tokens": 2000}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.chat, "first", **flexible)
        held.wait()
        second = gateway.chat(**flexible)
        held.release()
    assert (first.result().output_limit, second.output_limit) == (7000, 3000)

    gateway.limit(0.1)
    assert gateway.attempt(tentative=True, **flexible).metadata["needed_micros"] == "200000"
    assert gateway.events("budget.threshold_reached") == []


class Biller:
    """A hub that caches, reasons and words its usage as it likes, and keeps its own bill."""

    def __init__(self, dice):
        self.dice, self.bill = dice, []
        plain = dice.choice([1, 3, 15])
        self.usual = {
            "prompt": plain,
            "completion": plain * dice.choice([1, 5]),
            "input_cache_read": dice.choice([0, plain]),
            "input_cache_write": plain * dice.choice([1, 2]),
        }
        self.tier = {name: 2 * price for name, price in self.usual.items()}
        self.above, self.fee = dice.choice([300, 3000]), dice.choice([0, 5000])

    def listed(self):
        usual, tier = ({k: f"{v}e-6" for k, v in each.items()} for each in (self.usual, self.tier))
        overrides = [tier | {"min_prompt_tokens": self.above}]
        pricing = usual | {"request": f"{self.fee}e-6", "overrides": overrides}
        return {"id": "openai/gpt-4o-mini", "pricing": pricing}

    def __call__(self, request):
        dice = random.Random(request.text)
        images = json.dumps(request.messages).count('"type": "image_url"')
        inputs = count_tokens(request.text) * 5 // 4 + 8 + images * dice.randint(2833, 48_169)
        reads = dice.choice([0, dice.randint(0, inputs)])
        writes = dice.choice([0, inputs - reads])
        outputs = dice.choice([request.output_limit, dice.randint(2, request.output_limit)])
        thought = dice.randint(1, outputs - 1)
        price = self.tier if inputs > self.above else self.usual
        cost = (inputs - reads - writes) * price["prompt"] + outputs * price["completion"]
        cost += reads * price["input_cache_read"] + writes * price["input_cache_write"] + self.fee
        self.bill.append(cost)

        usage = {"prompt_tokens": inputs, "completion_tokens": outputs}
        usage |= {"total_tokens": inputs + outputs, "cache_creation_input_tokens": writes}
        usage |= dice.choice([{"cached_tokens": reads}, {"prompt_cache_hit_tokens": reads}])
        beside = {"completion_tokens": outputs - thought}
        named = {"reasoning_tokens": thought}
        usage |= dice.choice([{}, named, beside, beside | named, {"cost": cost / 10**6}])
        return Reply("Ok", usage=Usage(0, 0, verbatim=usage))


@pytest.mark.rule("CL-01", "CL-02")
@pytest.mark.parametrize("seed", range(5))
def test_settled_spend_is_the_bill_and_never_passes_the_limit(gateway, model, seed):
    dice = random.Random(seed)
    biller = Biller(dice)
    gateway.sync("openrouter", biller.listed())
    model.script(biller, repeat=True)
    limit = biller.usual["prompt"] * 400_000
    gateway.limit(limit / 10**6)
    assert gateway.token

    def converse(dice):
        messages, status = [], 200
        while status == 200:
            noise = "".join(dice.choices("bcdfghjklmqvwxz", k=dice.choice([9, 6000])))
            parts = [{"type": "text", "text": noise + PROSE * dice.choice([0, 1, 100])}]
            messages.append({"role": "user", "content": parts + [IMAGE] * (dice.random() < 0.1)})
            status, reply = gateway.post(messages=messages, max_tokens=dice.choice([None, 9, 4000]))
            messages.append(reply["choices"][0]["message"] if status == 200 else None)
            messages = messages if dice.random() < 0.7 else []
        return status

    callers = [random.Random(dice.random()) for _ in range(dice.choice([4, 16, 32]))]
    with ThreadPoolExecutor(len(callers)) as pool:
        assert set(pool.map(converse, callers)) == {402}

    rows = [row.usage for row in gateway.rows()]
    assert sorted(row.cost_micros for row in rows) == sorted(biller.bill)
    assert not any(row.estimated for row in rows)
    assert limit / 2 < gateway.budget().spent_micros == sum(biller.bill) <= limit
    assert gateway.budget().held_micros == 0
