import csv
import io
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from crewline.common.v1.identity_pb2 import ACTOR_KIND_SYSTEM, Actor, Scope
from crewline.gates.v1.identity_pb2 import MintGrantRequest
from crewline.gates.v1.identity_pb2_grpc import IdentityServiceStub
from crewline_llm.reports import questions
from crewline_standin import Reply, Usage
from harness.people import Identity, unique


@pytest.fixture
def spend(gateway, model):
    """`spend(7, by=...)` makes a call that costs seven micro-dollars."""
    gateway.bind(prices=(1, 0))

    def make(micros, cached=None, upstream=None, **fields):
        model.script(Reply("Done.", usage=Usage(micros, 4, cached=cached), upstream=upstream))
        gateway.chat(**fields)

    return make


def costs(lines):
    return {line.name: line.spend.cost_micros for line in lines}


def system(cluster, project):
    actor, scope = Actor(kind=ACTOR_KIND_SYSTEM, id="chores"), Scope(project_id=project.id)
    gates = cluster.service("execution").client(IdentityServiceStub)
    return Identity(cluster, gates.MintGrant(MintGrantRequest(actor=actor, scope=scope)).token)


@pytest.mark.rule("RN-101", "RN-186", "RN-188", "RN-038", "CL-09")
def test_the_owner_sees_every_split(gateway, spend, cluster, project, new_project, owner, crewline):
    name, other = unique("twin"), new_project()
    gateway.bind(name=name, prices=(1, 0))
    spend(1, project_id=other.id)
    spend(10, by=gateway.agent("po"))
    spend(100, by=system(cluster, project))
    gateway.bind("openrouter", name=name, prices=(1, 0))
    spend(1000, by=gateway.agent("dev-api"), upstream="Groq")
    spend(10_000, by=gateway.agent("dev-api"))

    report = gateway.rpc("GetSpend", workspace_id=gateway.workspace.id)

    assert costs(report.models) == {name: 11_111}
    assert costs(report.days) == {str(datetime.now(UTC).date()): 11_111}
    assert costs(report.providers) == {"openrouter": 11_000, "openai-compatible": 111}
    assert costs(report.upstreams) == {"openrouter": 10_000, "Groq": 1000, "openai-compatible": 111}
    assert costs(report.projects) == {project.id: 11_110, other.id: 1}
    assert [*costs(report.actors).items()] == [
        ("dev-api", 11_000),
        ("chores", 100),
        ("po", 10),
        (owner.name, 1),
    ]
    assert [each.cost_micros for each in (report.total, report.agents, report.people)] == [
        11_111,
        11_010,
        1,
    ]
    deliveries = gateway.rpc("GetSpend", dimensions=["DIMENSION_DELIVERY"]).deliveries
    assert costs(deliveries) == {"dlv_1": 11_010, "": 100}
    cut = gateway.rpc("GetSpend", dimensions=["DIMENSION_DELIVERY"], max_deliveries=1)
    assert (costs(cut.deliveries), cut.more_deliveries) == ({"dlv_1": 11_010}, True)
    assert cut.total.cost_micros == 11_110
    assert other.name in crewline("spend", "--by", "project").out
    assert "5 calls, 2 agents" in crewline("spend", "--summary").out

    ledger = "crewline_llm_ledger_cost_usd"
    assert gateway.metric(ledger, model=name, agent="dev") == pytest.approx(0.011)
    assert gateway.metric(ledger, model=name, upstream_provider="Groq") == pytest.approx(0.001)
    assert gateway.metric(ledger, model=name, estimated="false") == pytest.approx(0.011111)


@pytest.mark.rule("RN-101", "RN-187")
def test_a_member_sees_only_their_own_calls(gateway, spend, user, crewline, refused):
    member = user("developer")
    assert "No spend yet" in crewline("spend", user=member).out
    spend(1, by=member)
    spend(10)
    spend(100, by=gateway.agent(member.id))

    mine = crewline("spend", "--json", user=member).json

    assert mine["total"]["cost_micros"] == 1
    assert set(mine) == {"total", "days", "sessions"}
    refused("PERMISSION_DENIED", gateway.rpc, "GetSpend", by=member)
    refused("PERMISSION_DENIED", gateway.rows, by=member)


@pytest.mark.rule("RN-187")
def test_a_members_question_cannot_name_the_provider(tmp_path):
    lines = [
        'OwnerQuestion(["provider"], Period())',
        'MemberQuestion(["own_day"], Period(), "usr_1")',
        'MemberQuestion(["provider"], Period(), "usr_1")',
    ]
    source = Path(questions.__file__).read_text()
    (tmp_path / "asking.py").write_text(source + "\n".join(lines))

    command = [sys.executable, "-m", "mypy", "--no-error-summary", "asking.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (complaint,) = checked.stdout.splitlines()
    assert complaint.startswith(f"asking.py:{len(source.splitlines()) + 3}: error")


@pytest.mark.rule("RN-666")
def test_a_share_is_of_the_calls_that_reported_it(gateway, spend, crewline):
    dev = gateway.agent("dev-api", task_key="T-1")
    spend(1000, cached=600, by=dev)
    spend(9000, by=dev)
    spend(500, cached=0, by=gateway.agent("po"))

    report = gateway.rpc("GetDeliverySpend", delivery_id="dlv_1")
    drawn = crewline("spend", "--delivery", "dlv_1").out.splitlines()

    assert (report.total.input_tokens, costs(report.tasks)) == (10_500, {"T-1": 10_000})
    dev_line, po_line = (
        next(line for line in drawn if line.startswith(who)) for who in ("dev", "po")
    )
    assert "60% (1 of 2 calls)" in dev_line and "█" * 20 in dev_line
    assert " 0% " in po_line and po_line.endswith("not measured")
    assert [row["cached_input_tokens"] for row in crewline("usage", "--json").json] == [
        600,
        None,
        0,
    ]


@pytest.mark.rule("CL-09")
def test_any_period_agrees_with_the_ledger(gateway, spend, cluster, crewline):
    spend(1)
    cluster.sql(
        "llm-gateway",
        """WITH copies AS (
            INSERT INTO token_usage SELECT copy.* FROM token_usage, generate_series(1, 1200) AS n,
                jsonb_populate_record(token_usage, jsonb_build_object(
                    'id', id || n, 'cost_micros', n,
                    'created_at', timestamptz '2024-01-01 00:00Z' + n / 2 * interval '4 hours'
                )) AS copy
            WHERE token_usage.project_id = %s RETURNING id
        ) INSERT INTO unsummed SELECT id FROM copies""",
        [gateway.project.id],
    )
    assert len({row.id for row in gateway.rows()}) == 1201
    assert gateway.rows(last=501) == gateway.rows()[-501:]

    for first, last in [
        ("2024-01-20", "2024-04-02"),
        ("2024-02-01", "2024-02-29"),
        ("2024-03-31", ""),
    ]:
        period = {"first_day": first, "last_day": last}
        days = Counter()
        for row in gateway.rows(period=period):
            days[str(row.time.ToDatetime().date())] += row.usage.cost_micros
        report = gateway.rpc("GetSpend", period=period)
        assert (min(days), costs(report.days)) == (first, days)
        assert sum(costs(report.models).values()) == report.total.cost_micros == days.total()
    february = crewline("spend", "--since", "2024-02", "--until", "2024-02", "--json").json
    assert len(february["days"]) == 29
    assert "isn't a day" in crewline("spend", "--since", "03/04/2024", code=2).err


@pytest.mark.rule("CL-09", "CL-52")
def test_csv_has_every_figure_and_no_formula(gateway, spend, crewline):
    assert crewline("usage", "--json").json == []
    gateway.bind("openrouter", prices=(1, 0))
    spend(1234, upstream='=SUM(1,"2")\x1b[2J')

    (row,) = csv.DictReader(io.StringIO(crewline("usage", "--csv").out))
    (line,) = csv.DictReader(io.StringIO(crewline("spend", "--by", "upstream", "--csv").out))

    assert row["upstream_provider"] == line["name"] == '\'=SUM(1,"2")\\x1b[2J'
    assert (row["cost_micros"], row["input_price"], line["cost_usd"]) == (
        "1234",
        "1000000",
        "0.001234",
    )
    assert row["generation_id"] and row["time"]
    assert "\x1b" not in crewline("usage").out


def test_reports_find_the_work_in_another_workspace(spend, owner, crewline):
    spend(7)
    crewline("workspace", "create", unique("empty"))

    assert [row["cost_micros"] for row in crewline("usage", "--json").json] == [7]
    assert crewline("spend", "--json").json["total"]["cost_micros"] == 7
