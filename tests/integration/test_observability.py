"""The dashboards and alerts, against Grafana's schema and a real Prometheus that watched work."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import jsonschema
import pytest
import yaml

from crewline_stack import health
from crewline_stack.process import Process
from crewline_stack.services import SERVICES
from crewline_standin import StandIn
from harness import eventually, run_in_process
from harness.cli import cluster_environment
from harness.deliveries import APPROVE, DONE, write
from harness.manifests import containers
from harness.small_task import adopting, use_standin

pytestmark = pytest.mark.rule("CL-245")

FOLDER = Path(__file__).parents[2] / "deploy" / "observability"
DASHBOARDS = {file.stem: file.read_text() for file in sorted(FOLDER.glob("dashboards/*.json"))}
PANELS = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for text in DASHBOARDS.values()
    for panel in json.loads(text)["panels"]
}
ALERTS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def grafana(real_programs):
    """Gives the faults that the schema of the manifests' Grafana finds in a dashboard."""
    folder = Path(os.environ["CREWLINE_TOOLS_DIR"], "grafana")
    package = json.loads((folder / "node_modules/@grafana/schema/package.json").read_text())
    assert containers("production")["grafana"]["image"].endswith(f":{package['version']}")
    schema = jsonschema.Draft7Validator(json.loads((folder / "dashboard.schema.json").read_text()))
    return lambda text: [
        f"{fault.json_path}: {fault.message}" for fault in schema.iter_errors(json.loads(text))
    ]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_dashboard_fits_grafanas_schema_and_is_provisioned(grafana, name):
    assert grafana(DASHBOARDS[name]) == []
    assert f"dashboards/{name}.json" in (FOLDER / "kustomization.yaml").read_text()
    ids = [panel["id"] for panel in json.loads(DASHBOARDS[name])["panels"]]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"schemaVersion": 39,', ""),
        ('"gridPos"', '"gridpos"'),
        ('"w": 12', '"w": "12"'),
        ('"bargauge"', '"bar-gauge"'),
        ('"basic"', '"plain"'),
        ('"mode": "fixed"', '"mode": "single"'),
        ('"legendFormat"', '"legend"'),
        ('"type": "datasource"', '"type": "source"'),
    ],
)
def test_grafanas_schema_finds_a_mistake(grafana, right, wrong):
    assert grafana(DASHBOARDS["budgets"].replace(right, wrong, 1))


def filled(expression):
    """As Grafana would send it, for the past hour."""
    for name, value in {"range_s": "3600", "range": "1h", "rate_interval": "10m"}.items():
        expression = expression.replace(f"$__{name}", value)
    return expression


def start_prometheus(cluster, instances):
    targets = [
        {"targets": [cluster.address(f"{instance}/metrics")], "labels": {"service": service}}
        for instance, service in instances.items()
    ]
    scraping = {"job_name": "crewline", "scrape_interval": "1s", "static_configs": targets}
    cluster.home.write("prometheus.yml", {"scrape_configs": [scraping]})
    address = cluster.address("prometheus")
    options = {
        "config.file": cluster.home.root / "prometheus.yml",
        "storage.tsdb.path": cluster.data_dir("prometheus"),
        "web.listen-address": address,
    }
    cluster.stack.processes["prometheus"] = Process(
        "prometheus",
        [shutil.which("prometheus"), *(f"--{name}={value}" for name, value in options.items())],
        {},
        cluster.home.log("prometheus"),
        lambda: health.answers_http(address, "/-/ready"),
    )
    cluster.start("prometheus")

    def query(expression):
        answer = health.fetch(address, f"/api/v1/query?{urlencode({'query': filled(expression)})}")
        samples = json.loads(answer)["data"]["result"]
        return [(s["metric"], float(s["value"][1])) for s in samples if s["value"][1] != "NaN"]

    return query


def fall_back_after_a_setup(crewline, folder):
    with StandIn() as model:
        use_standin(crewline, model)
        prices = ["--input-price", "1", "--output-price", "1", "--context", "200000", "--tools"]
        crewline("model", "add", "openai-compatible/spare", *prices)
        crewline(
            "model", "use", "openai-compatible/standin", "--fallback", "openai-compatible/spare"
        )
        model.fail(401, agent="dev-*")
        model.script(write(), DONE, agent="dev-*")
        model.script(APPROVE, agent="qa-*")
        crewline("task", "Greet", *adopting(folder), "--setup-command", "true", "--auto", code=3)
        assert [each.body["model"] for each in model.requests[:2]] == ["standin", "spare"]


@pytest.fixture(scope="module")
def watched(new_module_cluster, tmp_path_factory):
    """Queries, and the ledger. The gateway has two replicas, and one restarts after the demo."""
    cluster = new_module_cluster({"CREWLINE_CHROMIUM": "/absent"}).start()
    instances = {name: name for name in SERVICES} | {cluster.replica("llm-gateway"): "llm-gateway"}
    query = start_prometheus(cluster, instances)
    eventually(lambda: query("sum(up)") == [({}, len(instances))])

    folder = tmp_path_factory.mktemp("demo")
    env = cluster_environment(cluster, cluster.owner_token) | {"CREWLINE_HOME": str(folder)}
    crewline = partial(run_in_process, env=env)
    fall_back_after_a_setup(crewline, tmp_path_factory.mktemp("task") / "notes")
    ledger = crewline("usage", "--json").json
    shown = crewline("demo", cwd=folder).out
    assert "No page was opened in a browser" in shown and "1 unchecked" in shown
    assert "Settle these" not in shown
    ledger += run_in_process("usage", "--json", env=env | {"CREWLINE_WORKSPACE": "demo"}).json
    eventually(lambda: query("rate(crewline_gate_verdicts_total[10m])"))
    cluster.restart("llm-gateway")
    return cluster, query, ledger


@pytest.mark.parametrize("title", PANELS)
def test_every_panel_has_data(watched, title):
    _, query, _ = watched
    for expression in PANELS[title]:
        # A line for estimates is hidden while they are zero.
        assert query(expression.removesuffix(" > 0")), expression


def test_cost_by_upstream_sums_to_the_ledger(watched):
    _, query, ledger = watched
    booked = Counter()
    for row in ledger:
        booked[row["upstream_provider"] or row["provider"]] += row["cost_micros"]

    def shown():
        totals = Counter()
        for labels, dollars in (sample for each in PANELS["By upstream"] for sample in query(each)):
            totals[labels["upstream_provider"]] += round(dollars * 1e6)
        return totals

    assert booked.total() > 0
    eventually(lambda: shown() == booked)


@pytest.mark.rule("CL-257")
def test_a_periods_cost_is_left_empty_when_prometheus_missed_its_start(tmp_path):
    def case(minutes, first_day, dollars):
        """Prometheus has watched for so many minutes. One model cost $90 before, and one is new."""
        series = {
            'ledger_cost_usd{model="old",estimated="false"}': "90+1x90",
            'ledger_cost_usd{model="new",estimated="false"}': "_x20 5x70",
            "held_usd": "0x90",
            "ledger_first_day_seconds": f"{first_day * 86400}x90",
        }
        check = {
            "expr": filled(PANELS["Spent, as providers reported it"][0]),
            "eval_time": f"{minutes}m",
            "exp_samples": [{"labels": "{}", "value": each} for each in dollars],
        }
        inputs = [{"series": f"crewline_llm_{name}", "values": v} for name, v in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    cases = [case(70, -9, [60 + 5]), case(30, 0, [120 + 5]), case(30, -9, [])]
    (file := tmp_path / "cases.yaml").write_text(yaml.safe_dump({"tests": cases}))
    subprocess.run(["promtool", "test", "rules", file], check=True)


def test_the_panels_show_the_fallback_and_the_setup(watched):
    _, query, _ = watched
    (fallbacks,) = PANELS["Calls passed to a fallback, an hour"]
    ((labels, calls),) = query(fallbacks)
    assert labels == {"model": "openai-compatible/standin", "fallback": "openai-compatible/spare"}
    assert calls
    (steps,) = PANELS["Steps of setup an hour"]
    assert {each["outcome"] for each, count in query(steps) if count} == {"succeeded", "reused"}


def test_every_alert_reads_a_metric_that_a_service_has(watched):
    cluster, _, _ = watched
    served = "".join(health.fetch(cluster.address(f"{n}/metrics"), "/metrics") for n in SERVICES)
    for metric in re.findall(r"crewline_\w+", " ".join(alert["expr"] for alert in ALERTS)):
        assert f"# TYPE {metric} " in served


def test_promtool_finds_each_alert_firing_when_it_should():
    cases = FOLDER / "alerts.test.yaml"
    assert set(re.findall(r"Crewline\w+", cases.read_text())) == {each["alert"] for each in ALERTS}
    subprocess.run(["promtool", "test", "rules", cases], check=True)
