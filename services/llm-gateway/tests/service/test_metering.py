import math
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
from urllib.request import Request, urlopen

import psycopg
import pytest

from crewline.llm.v1 import chat_pb2 as pb
from crewline_common.errors import CrewlineError
from crewline_llm.providers.attempt import AT_ONCE_SECONDS
from crewline_standin import Fault, Reply, Usage, call
from harness import eventually
from harness.model import project_token

SIXTY_WORDS = "word " * 60
TOOL = {"name": "look", "description": "Looks.", "parameters": '{"type": "object"}'}


@pytest.mark.rule("CL-01")
def test_a_reply_streams_and_its_row_is_there_by_the_last_frame(gateway, model):
    name = gateway.bind().partition("/")[2]
    model.script(Reply("One two three.", usage=Usage(1000, 100)))
    agent = gateway.agent("dev-api", area="dev", task_key="T-3", session_id="ses_1")

    *texts, last = gateway.stream(by=agent)

    assert "".join(frame.text for frame in texts) == last.reply.message.content == "One two three."
    (row,) = gateway.rows()
    assert row.usage == last.reply.usage
    assert (row.usage.model_name, row.usage.cost_micros, row.usage.estimated) == (name, 4500, False)
    assert (row.actor.id, row.scope.task_key, row.scope.delivery_id) == ("dev-api", "T-3", "dlv_1")


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
def test_tool_calls_and_their_results_go_both_ways(gateway, model, provider):
    gateway.bind(provider)
    model.script(call("look", path="a.py"), "It is empty.")
    asked = pb.Message(role=pb.MESSAGE_ROLE_USER, content="What is in a.py?")

    reply = gateway.chat(messages=[asked], tools=[TOOL])
    (made,) = reply.message.tool_calls
    result = pb.Message(role=pb.MESSAGE_ROLE_TOOL, tool_call_id=made.id, content="(nothing)")
    answer = gateway.chat(messages=[asked, reply.message, result], tools=[TOOL])

    assert reply.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    assert (made.name, made.arguments) == ("look", '{"path":"a.py"}')
    assert (answer.message.content, answer.finish_reason) == ("It is empty.", pb.FINISH_REASON_STOP)


@pytest.mark.rule("CL-02")
@pytest.mark.parametrize(
    ("prices", "usage", "cost"),
    [
        ((3, 15, 0.3, 3.75), Usage(12_307, 550, cached=0, cache_write=12_304), 54_399),
        ((3, 15, 0.3, 3.75), Usage(10_000, 0, cached=9_000, cache_write=0), 5_700),
        ((3, 15), Usage(10_000, 0, cached=9_000, cache_write=500), 30_375),
        ((0.25, 0.25), Usage(1, 1), 1),
        ((0.2, 0.2), Usage(1, 1), 0),
    ],
)
def test_cache_tokens_have_their_own_prices_and_the_sum_is_rounded_once(
    gateway, model, prices, usage, cost
):
    gateway.bind("anthropic", prices=prices)
    model.script(Reply(usage=usage))

    used = gateway.chat().usage

    assert (used.input_tokens, used.cost_micros) == (usage.input, cost)
    assert gateway.rows()[0].prices.HasField("cache_write") == (len(prices) == 4)


@pytest.mark.rule("RN-044")
def test_a_new_price_applies_to_later_calls_and_rows_never_change(gateway, model, cluster):
    model_id = gateway.bind(prices=(1, 1))
    model.script(Reply("Done.", usage=Usage(100, 100)))
    gateway.chat()
    gateway.rpc("AddModel", model=model_id, prices={"output": 5_000_000})
    gateway.chat()

    assert [(row.prices.output, row.usage.cost_micros) for row in gateway.rows()] == [
        (1_000_000, 200),
        (5_000_000, 600),
    ]
    for table in ("token_usage", "price_changes"):
        with pytest.raises(psycopg.Error, match="append-only"):
            cluster.sql("llm-gateway", f"DELETE FROM {table}")


@pytest.mark.rule("RN-665", "RN-042")
@pytest.mark.parametrize(("stated", "cost"), [(0.00123, 1230), (0, 0)])
def test_the_charge_that_openrouter_states_is_the_cost_everywhere(gateway, model, stated, cost):
    name = gateway.bind("openrouter").partition("/")[2]
    gateway.limit(1)
    model.script(Reply("Done.", usage=Usage(100, 23, cost=stated), upstream="Fireworks"))

    assert gateway.chat().usage.cost_micros == cost

    (row,) = gateway.rows()
    assert (row.price_implicit, row.catalog_cost_micros, row.usage.estimated) == (True, 645, False)
    assert row.prices.input == row.prices.output == cost * 10**6 // 123
    assert row.generation_id and row.resolved_model_name
    assert row.usage.upstream_provider == "Fireworks"
    total = gateway.rpc("GetSpend").total
    assert (gateway.budget().spent_micros, total.cost_micros, total.stated_calls) == (cost, cost, 1)
    counted = gateway.metric(
        "crewline_llm_cost_usd_total", model=name, upstream_provider="Fireworks"
    )
    assert math.isclose(counted, stated)


@pytest.mark.rule("RN-665", "RN-042")
@pytest.mark.parametrize(("provider", "stated"), [("openrouter", -1), ("openai-compatible", 5)])
def test_a_charge_that_cannot_be_trusted_gives_way_to_the_catalogue(
    gateway, model, provider, stated
):
    name = gateway.bind(provider).partition("/")[2]
    model.script(Reply("Done.", usage=Usage(100, 23, cost=stated)))
    gateway.chat()

    (row,) = gateway.rows()
    assert (row.usage.cost_micros, row.price_implicit) == (645, False)
    assert not row.HasField("catalog_cost_micros")
    assert not row.usage.HasField("upstream_provider")
    labels = {"model": name, "provider": provider, "upstream_provider": provider}
    assert gateway.metric("crewline_llm_tokens_total", **labels) == 123
    assert gateway.metric("crewline_llm_request_duration_seconds_count", **labels) == 1


@pytest.mark.rule("RN-041")
def test_silence_and_zeros_are_counted_here(gateway, model, crewline):
    gateway.bind()
    model.script(Reply("one two three four", reports_usage=False), match="silent")
    model.script(Reply("one two three four", usage=Usage(0, 0)), match="zero")

    silent, zero = gateway.chat("silent " * 100).usage, gateway.chat("zero").usage

    assert (silent.estimated, silent.output_tokens) == (True, 4)
    assert 100 <= silent.input_tokens <= 110
    assert (zero.estimated, zero.output_tokens, zero.cost_micros) == (True, 4, 69)
    assert ["~" in line for line in crewline("usage").out.splitlines()] == [False, True, True]
    assert "is estimated" in crewline("spend").out


@pytest.mark.rule("CL-01", "CL-07")
@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
def test_a_cut_stream_is_an_error_with_an_estimated_row_and_no_retry(gateway, model, provider):
    gateway.bind(provider)
    model.script(SIXTY_WORDS)
    model.fail(Fault(after_frames=40))

    assert gateway.attempt().reason_name == "PROVIDER_CONNECTION"

    (row,) = gateway.rows()
    assert (row.usage.estimated, row.outcome, len(model.requests)) == (True, "connection", 1)
    assert 35 <= row.usage.output_tokens <= 42


@pytest.mark.rule("CL-07")
def test_a_stream_that_is_cut_before_any_text_is_tried_again(gateway, model):
    gateway.bind("anthropic")
    model.script(call("look", path="a.py"))
    model.fail(Fault(after_frames=3))

    assert gateway.chat(tools=[TOOL]).message.tool_calls[0].name == "look"
    assert [row.usage.estimated for row in gateway.rows()] == [True, False]


@pytest.mark.rule("CL-01")
def test_the_last_frame_waits_for_the_rows_commit(gateway, model, cluster):
    gateway.bind()
    held = model.hold(after_frames=2)
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'token_usage'::regclass"
    with ThreadPoolExecutor() as pool, psycopg.connect(cluster.database_url("llm-gateway")) as db:
        reply = pool.submit(gateway.chat)
        held.wait()
        db.execute("LOCK token_usage IN SHARE MODE")
        held.release()
        eventually(lambda: db.execute(waiting).rowcount)
        assert not reply.done()
    assert reply.result().usage == gateway.rows()[0].usage


@pytest.mark.rule("RN-583")
def test_a_row_has_the_routing_that_the_request_itself_asked_for(gateway, cluster):
    gateway.bind("openrouter")
    token = project_token(gateway.owner, gateway.project)
    body = b'{"messages": [{"role": "user", "content": "Hello"}], "provider": {"sort": "price"}}'
    url = f"{cluster.http_url('llm-gateway')}/v1/chat/completions"

    urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})).close()

    assert gateway.rows()[0].routing == "price"


@pytest.mark.rule("CL-01")
def test_a_caller_that_hangs_up_stops_the_provider_and_leaves_a_row(gateway, model):
    gateway.bind()
    gateway.limit(1)
    model.script(SIXTY_WORDS)
    held = model.hold(after_frames=10)

    stream = gateway.stream()
    next(stream)
    stream.close()

    (row,) = eventually(gateway.rows)
    assert (row.usage.estimated, row.outcome) == (True, "cancelled")
    assert (gateway.budget().held_micros, gateway.budget().spent_micros) == (
        0,
        row.usage.cost_micros,
    )
    eventually(lambda: held.wait().abandoned)


@pytest.mark.rule("CL-07", "CL-01")
def test_transient_failures_are_retried_and_only_what_may_be_billed_has_a_row(gateway, model):
    gateway.bind()
    gateway.limit(1)
    model.fail(Fault(429, retry_after=0))
    model.fail(Fault(after_frames=1))

    assert gateway.chat().message.content == "Hello there."

    assert [row.outcome for row in gateway.rows()] == ["connection", "ok"]
    assert gateway.budget().held_micros == 0


@pytest.mark.rule("CL-07")
@pytest.mark.parametrize(
    ("fault", "reason", "attempts"),
    [
        (Fault(401), "PROVIDER_AUTH", 1),
        (Fault(404), "PROVIDER_MODEL_NOT_FOUND", 1),
        (Fault(400, "Over the context length."), "PROVIDER_CONTEXT_LENGTH", 1),
        (Fault(503, retry_after=0), "PROVIDER_UPSTREAM", 3),
        (Fault(529, after_frames=0), "PROVIDER_UPSTREAM", 3),
        (Fault(), "PROVIDER_CONNECTION", 3),
        (Fault(402, code="in_flight_budget_exhausted", retry_after=0), "PROVIDER_RATE_LIMIT", 3),
        (Fault(429, retry_after=3600), "PROVIDER_RATE_LIMIT", 1),
    ],
)
def test_a_refusal_has_its_code_and_costs_nothing(gateway, model, fault, reason, attempts):
    gateway.bind()
    model.fail(fault, times=5)

    assert gateway.attempt().reason_name == reason
    assert (len(model.requests), gateway.rows()) == (attempts, [])


@pytest.mark.rule("CL-01")
def test_a_whole_reply_that_is_lost_after_a_while_is_charged_its_output_limit(
    gateway, model, cluster
):
    gateway.bind()
    model.fail(Fault(504, retry_after=0))
    held = model.hold()
    Thread(target=lambda: (held.wait(), time.sleep(AT_ONCE_SECONDS), held.release())).start()
    token = project_token(gateway.owner, gateway.project)
    body = b'{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 700}'
    url = f"{cluster.http_url('llm-gateway')}/v1/chat/completions"

    urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})).close()

    lost, served = (row.usage for row in gateway.rows())
    assert (lost.output_tokens, lost.estimated, served.estimated) == (700, True, False)


def test_a_malformed_reply_costs_one_call(gateway, model):
    gateway.bind()
    model.fail(Fault(body=b'data: {"choices": 7}\n\n'))

    assert gateway.attempt().reason_name == "PROVIDER_UPSTREAM"
    assert gateway.chat().message.content == "Hello there."


def test_a_malformed_request_is_refused_before_the_provider(gateway, model):
    gateway.bind()
    gateway.limit(1)
    deep = '{"a":' * 500 + "1" + "}" * 500
    for fields, named in [
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "No role."}]}, "MessageRole"),
        ({"messages": [{"role": "MESSAGE_ROLE_USER"}] * 20_001}, "20,000"),
        ({"tools": [TOOL | {"parameters": "{"}]}, "look"),
        ({"tools": [TOOL | {"parameters": deep}]}, "JSON"),
        ({"max_output_tokens": -1}, "max_tokens"),
        ({"model": "a\0b"}, "model"),
    ]:
        error = gateway.attempt(**fields)
        assert isinstance(error, CrewlineError), named
        assert (error.reason_name, named in error.message) == ("INVALID_ARGUMENT", True), error
    assert (model.requests, gateway.budget().held_micros) == ([], 0)


def test_check_model_fails_as_the_call_would(gateway, refused):
    refused("NO_MODEL_BOUND", gateway.rpc, "CheckModel")
    model_id = gateway.bind(prices=())
    assert gateway.rpc("CheckModel").model == model_id
    refused("MODEL_UNPRICED", gateway.rpc, "CheckModel", by=gateway.agent("po"))
    gateway.limit(1)
    refused("MODEL_UNPRICED", gateway.rpc, "CheckModel")
    gateway.rpc("RemoveProvider", provider="openai-compatible")
    refused("PROVIDER_KEY_MISSING", gateway.rpc, "CheckModel")


@pytest.mark.rule("RN-189")
def test_embed_gives_a_vector_for_each_input_and_a_row(gateway, model, refused):
    gateway.bind(embeddings=True, prices=(1,))
    refused("INVALID_ARGUMENT", gateway.rpc, "Embed", inputs=[])
    assert model.other_requests == []

    result = gateway.rpc("Embed", inputs=["red fox", "tax law", "red fox"])

    first, other, again = result.vectors
    assert first == again != other
    assert len(first.values) == result.dimensions
    assert result.usage == gateway.rows()[0].usage
    assert (result.usage.cost_micros, result.usage.output_tokens) == (6, 0)


@pytest.mark.rule("RN-190", "RN-191")
def test_embedding_needs_the_provider_and_then_the_model_to_declare_it(gateway, model, refused):
    gateway.bind()
    refused("NO_MODEL_BOUND", gateway.rpc, "Embed", inputs=["a"])
    elsewhere, undeclared = gateway.add("anthropic"), gateway.add(name="text-embedding-9")

    refused("PROVIDER_LACKS_CAPABILITY", gateway.rpc, "Embed", model=elsewhere, inputs=["a"])
    error = refused("MODEL_LACKS_CAPABILITY", gateway.rpc, "Embed", model=undeclared, inputs=["a"])

    assert "model sync" in error.message
    assert model.other_requests == []
