"""The ledger and the budget through replicas, crashes and a failing database."""

import asyncio
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import aiohttp
import psycopg
import pytest
import sqlalchemy as sa
from pydantic import SecretStr

from crewline_common.database import Database
from crewline_common.errors import CrewlineError
from crewline_common.vault import Vault
from crewline_llm.budgets.rules import WorstCase
from crewline_llm.catalog.prices import Prices
from crewline_llm.metering.ledger import Ledger
from crewline_llm.metering.pages import Opening
from crewline_llm.metering.rows import Payer, Row
from crewline_llm.metering.statement import Statement
from crewline_standin import Fault, Reply, Usage
from harness import eventually
from harness.model import KEY, project_token
from harness.people import unique

FIRST = "llm-gateway"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    return new_module_cluster({"CREWLINE_HOLD_SECONDS": "3"}).start(FIRST)


@pytest.fixture(scope="module")
def second(cluster):
    return cluster.replica(FIRST)


@pytest.fixture(scope="module")
def hasty(cluster):
    return cluster.replica(FIRST, {"CREWLINE_STALL_SECONDS": "1", "CREWLINE_WAIT_SECONDS": "2"})


@pytest.mark.rule("CL-07", "CL-04")
def test_a_stream_of_keep_alives_ends_once_and_frees_its_hold(gateway, model, hasty):
    gateway.bind()
    gateway.limit(1)
    model.fail(Fault(keep_alive=b": PROCESSING\n\n"), times=3)

    error = gateway.attempt(at=hasty)

    assert (error.reason_name, error.metadata["transient"]) == ("PROVIDER_TIMEOUT", "true")
    assert (len(model.requests), gateway.budget().held_micros) == (1, 0)


@pytest.mark.rule("CL-271")
@pytest.mark.parametrize("midway", [False, True])
def test_a_model_that_stalled_is_tried_last(gateway, model, hasty, midway):
    spare, first = gateway.bind("groq"), gateway.bind()
    level = {"workspace_id": gateway.workspace.id, "level": "BINDING_LEVEL_WORKSPACE"}
    gateway.rpc("SetBinding", model=first, fallbacks={"models": [spare]}, at=hasty, **level)
    gateway.limit(1)
    model.fail(Fault(keep_alive=b": PROCESSING\n\n", after_frames=2 if midway else None))
    assert isinstance(gateway.attempt(at=hasty), CrewlineError) == midway

    before = len(model.requests)
    assert gateway.chat(at=hasty).usage.provider == "groq"
    assert len(model.requests) == before + 1
    assert "timed out within" in gateway.events("model.fallback_used")[-1].reason

    for fault in (Fault(404), Fault(400, "This model's maximum context length is 8192 tokens.")):
        model.fail(fault)
        assert gateway.chat(at=hasty).usage.provider == "openai-compatible"
    gateway.rpc("AddModel", model=spare, prices={"output": 10**10}, at=hasty)
    assert gateway.chat(at=hasty).usage.provider == "openai-compatible"
    gateway.limit(0)
    assert gateway.attempt(at=hasty).reason_name == "BUDGET_EXHAUSTED"


@pytest.mark.rule("CL-04")
def test_a_call_that_waits_for_holds_says_so_and_gives_up(gateway, model, hasty):
    gateway.bind(prices=(0, 100))
    gateway.limit(1)
    held = model.hold()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.chat, max_output_tokens=9000)
        held.wait()
        error = gateway.attempt(max_output_tokens=9000, at=hasty)
        held.release()

    assert (error.reason_name, "budget set" in error.message) == ("BUDGET_HELD", True)
    (waiting,) = gateway.events("budget.call_waiting")
    assert waiting.limit.held_micros == 900_000
    assert gateway.budget().spent_micros == first.result().usage.cost_micros
    assert gateway.budget().held_micros == 0


@pytest.mark.rule("CL-04", "CL-01")
def test_a_replica_never_decides_on_what_it_remembers_once_that_has_changed(gateway, model, second):
    gateway.bind(prices=(0, 100))
    model.script(Reply("Done.", usage=Usage(10, 1000)))
    gateway.chat(max_output_tokens=1000)
    gateway.limit(0.25)
    assert gateway.attempt(max_output_tokens=2000).reason_name == "BUDGET_EXHAUSTED"
    gateway.chat(max_output_tokens=1000, at=second)
    assert gateway.attempt(max_output_tokens=1000).reason_name == "BUDGET_EXHAUSTED"
    assert (gateway.budget().spent_micros, gateway.budget().held_micros) == (200_000, 0)


@pytest.mark.rule("CL-04")
def test_an_overrun_on_one_replica_widens_the_holds_of_another(gateway, model, second):
    gateway.bind(prices=(0, 100))
    gateway.limit(1)
    model.script(Reply("Done.", usage=Usage(10, 2000)))
    gateway.chat(max_output_tokens=100)
    gateway.limit(0)

    def needed():
        return int(gateway.attempt(max_output_tokens=100, at=second).metadata["needed_micros"])

    eventually(lambda: needed() >= 200_000)


@pytest.mark.rule("CL-04", "CL-01")
async def test_two_replicas_and_200_calls_never_pass_the_budget(gateway, model, cluster, second):
    gateway.bind(prices=(1, 10))
    gateway.limit(0.10)
    model.script(lambda _: Reply("Done.", usage=Usage(20, random.randint(50, 400)), pace=0.005))
    headers = {"Authorization": f"Bearer {project_token(gateway.owner, gateway.project)}"}

    async def ask(http, number):
        url = f"{cluster.http_url([FIRST, second][number % 2])}/v1/chat/completions"
        body = {"messages": HELLO, "max_tokens": 400, "stream": number % 3 == 0}
        async with http.post(url, json=body) as response:
            await response.read()
            return response.status

    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=unlimited) as http:
        statuses = await asyncio.gather(*(ask(http, number) for number in range(200)))

    served = sorted(request.usage.input + 10 * request.usage.output for request in model.requests)
    assert (set(statuses), statuses.count(200)) == ({200, 402}, len(served))
    assert sorted(row.usage.cost_micros for row in gateway.rows()) == served
    assert 95_000 < gateway.budget().spent_micros == sum(served) <= 100_000
    assert gateway.budget().held_micros == 0


@pytest.mark.rule("CL-01")
def test_a_live_call_keeps_its_hold_and_a_dead_gateways_is_settled(gateway, model, cluster, second):
    name = gateway.bind(prices=(0, 100)).partition("/")[2]
    gateway.limit(1)
    model.script(Reply("Done.", usage=Usage(10, 100)))
    held = model.hold(match="slow")
    with ThreadPoolExecutor() as pool:
        living = pool.submit(gateway.attempt, text="slow", max_output_tokens=1000, at=second)
        held.wait(1)
        dying = pool.submit(gateway.attempt, text="slow", max_output_tokens=8000)
        held.wait(2)
        cluster.kill(FIRST)

        lost, *_ = eventually(lambda: gateway.rows(at=second))
        renewed = cluster.sql(FIRST, "SELECT amount_micros FROM holds WHERE expire_time > now()")
        held.release()

    assert renewed == [{"amount_micros": 100_000}]
    assert dying.result().reason_name == "UNAVAILABLE"
    assert (lost.outcome, lost.usage.estimated) == ("abandoned", True)
    assert lost.usage.cost_micros == 800_000
    assert living.result().usage.cost_micros == 10_000
    gateway.chat(max_output_tokens=1900, at=second)
    assert [row.outcome for row in gateway.rows(at=second)] == ["abandoned", "ok", "ok"]
    estimates = gateway.metric("crewline_llm_ledger_cost_usd", second, model=name, estimated="true")
    assert estimates == 0.8


@pytest.mark.rule("CL-01")
def test_a_whole_reply_that_nobody_waits_for_is_still_counted_exactly(gateway, model, cluster):
    gateway.bind()
    model.script(Reply("Done.", usage=Usage(1000, 100)))
    held, body = model.hold(), json.dumps({"messages": HELLO})
    token = project_token(gateway.owner, gateway.project)
    hung_up = {"method": "POST /v1/chat/completions", "code": "CANCELLED"}
    before = gateway.metric("crewline_rpc_requests_total", **hung_up)

    with socket.create_connection(("127.0.0.1", urlsplit(cluster.http_url(FIRST)).port)) as caller:
        head = f"Host: gateway\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}"
        caller.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        held.wait()
    eventually(lambda: gateway.metric("crewline_rpc_requests_total", **hung_up) > before)
    held.release()

    (row,) = eventually(gateway.rows)
    assert (row.usage.cost_micros, row.usage.estimated) == (4500, False)


@pytest.mark.rule("CL-01")
@pytest.mark.parametrize(
    "fault", ["RAISE deadlock_detected", "PERFORM pg_terminate_backend(pg_backend_pid())"]
)
def test_a_write_that_fails_once_leaves_one_row(gateway, cluster, fault):
    gateway.bind()
    gateway.limit(1)
    cluster.sql(
        FIRST,
        f"""CREATE SEQUENCE tries;
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN IF nextval('tries') = 1 THEN {fault}; END IF; RETURN NULL; END $$;
        CREATE TRIGGER fail_once AFTER INSERT ON token_usage
        FOR EACH ROW EXECUTE FUNCTION fail_once()""",
    )

    used = gateway.chat().usage

    assert cluster.sql(FIRST, "SELECT last_value FROM tries") == [{"last_value": 2}]
    cluster.sql(FIRST, "DROP FUNCTION fail_once CASCADE; DROP SEQUENCE tries")
    assert [row.usage for row in gateway.rows()] == [used]
    assert (gateway.budget().spent_micros, gateway.budget().held_micros) == (used.cost_micros, 0)


BALANCE = """
    SELECT total_micros, held_micros, (
        SELECT sum(amount_micros) FROM holds WHERE fallback -> 'payer' ->> 'project_id' = :project
    ) FROM accounts WHERE project_id = :project
"""
EXPIRE = "UPDATE holds SET expire_time = now() - interval '1 s' WHERE id = :id"


@pytest.mark.rule("CL-01")
def test_calls_in_flight_outlast_a_database_outage_longer_than_their_holds(
    gateway, model, cluster, second
):
    gateway.bind()
    model.script(Reply("Done.", usage=Usage(1000, 100)))
    held = model.hold()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(gateway.chat, at=at) for at in (FIRST, second)]
        held.wait(2)
        failures = cluster.log(second).count("chore failed")
        cluster.stop("postgres")
        eventually(lambda: cluster.log(second).count("chore failed") > failures + 12)
        cluster.start("postgres")
        eventually(
            lambda: cluster.sql(FIRST, "SELECT bool_and(expire_time > now()) FROM holds")[0][
                "bool_and"
            ]
        )
        held.release()

    assert [call.result().usage.cost_micros for call in calls] == [4500, 4500]
    costs = "SELECT cost_micros FROM token_usage WHERE project_id = %s"
    assert cluster.sql(FIRST, costs, [gateway.project.id]) == [{"cost_micros": 4500}] * 2


class Forgetful(Database):
    """Now and then it commits, and loses the answer."""

    dice = None

    @asynccontextmanager
    async def transaction(self):
        async with super().transaction() as tx:
            yield tx
        if self.dice.random() < 0.1:
            raise sa.exc.OperationalError("COMMIT", None, psycopg.OperationalError())


@pytest.mark.rule("CL-01", "CL-04")
@pytest.mark.parametrize("seed", range(3))
async def test_holds_settlements_and_expiry_in_any_order_keep_the_ledger(
    gateway, cluster, seed, monkeypatch
):
    limit, dice, run = 3000, random.Random(seed), Statement.run

    async def forgetful_run(statement, values):
        count = await run(statement, values)
        if dice.random() < 0.1:
            raise psycopg.OperationalError
        return count

    monkeypatch.setattr(Statement, "run", forgetful_run)
    monkeypatch.setattr("crewline_llm.metering.ledger.WARY_SECONDS", 0)
    gateway.limit(limit / 10**6)
    db = Forgetful(cluster.database_url(FIRST))
    db.dice = dice
    replicas = [Ledger(db, lease_seconds=600), Ledger(db, lease_seconds=600)]
    payer = Payer(gateway.workspace.id, gateway.project.id, *[""] * 5, "user", "usr_1", "")
    place = {"project": gateway.project.id}
    expected, dead, prices = {}, [], Prices(0, 10**6)

    async def live():
        ledger, other = dice.sample(replicas, 2)
        row, most = Row(unique("use"), payer, "openai", "m"), dice.randint(1, 300)
        fate = dice.choice(["billed", "billed", "unbilled", "expired", "raced", "withdrawn"])
        if fate == "expired":
            ledger = Ledger(db, lease_seconds=600)  # A replica that renews nothing.
            dead.append(ledger)
        holding = asyncio.ensure_future(
            ledger.hold(Opening(row, lambda: WorstCase(prices, 0, most)))
        )
        if fate == "withdrawn":
            await asyncio.sleep(0)
            holding.cancel()
        with suppress(CrewlineError, asyncio.CancelledError):
            await holding
            ((spent, held, holds),) = await db.run(sa.text(BALANCE), place)
            assert held == holds and spent + held <= limit
            row.output_tokens = dice.randint(0, most)
            row.charge(prices)
            if fate in ("expired", "raced"):
                await db.run(sa.text(EXPIRE), {"id": row.id})
            if fate == "expired":
                await other.tend()
            await asyncio.gather(other.tend(), ledger.settle(row, billed=fate != "unbilled"))
            if fate != "unbilled":
                exact = row.cost_micros
                expected[row.id] = {"billed": [exact], "expired": [most]}.get(fate, [exact, most])

    await asyncio.gather(*(live() for _ in range(80)))
    for ledger in replicas + dead:
        await ledger.close()
    await db.close()

    written = {row.id: row.usage.cost_micros for row in gateway.rows()}
    assert written.keys() == expected.keys() and len(written) > 10
    assert all(cost in expected[row_id] for row_id, cost in written.items())
    assert (gateway.budget().spent_micros, gateway.budget().held_micros) == (
        sum(written.values()),
        0,
    )


@pytest.mark.rule("CL-01", "RN-058")
def test_rows_and_keys_outlast_sigterm_and_a_new_master_key(gateway, cluster):
    gateway.bind()
    old, new = cluster.process(FIRST).environment["CREWLINE_MASTER_KEY"], unique("master-key-")
    used = gateway.chat().usage

    cluster.restart(FIRST, {"CREWLINE_MASTER_KEY": new, "CREWLINE_PREVIOUS_MASTER_KEY": old})

    assert [row.usage for row in gateway.rows()] == [used]
    theirs = "SELECT sealed_key FROM credentials WHERE user_id = %s"
    (stored,) = cluster.sql(FIRST, theirs, [gateway.owner.id])
    assert Vault(SecretStr(new)).open(stored["sealed_key"]) == KEY
