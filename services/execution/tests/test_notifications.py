"""Every URL here is a server of the test's own, on loopback."""

import re

import pytest

from crewline.common.v1.events_pb2 import Event
from crewline.llm.v1.limits_pb2 import ThresholdReached
from crewline_execution.notifications.wording import notice_of
from crewline_stack import health
from harness import eventually
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.outside import execution_with, mail_server, titles, webhook

pytestmark = pytest.mark.rule("CL-87")

SECRET = "t0ken-of-the-hook"


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_targets_left(cluster):
    cluster.need("execution")
    yield
    cluster.sql("execution", "DELETE FROM notification_targets")


def add(crewline, hook, path=SECRET, **options):
    return crewline("notify", "add", f"json://{hook.address}/{path}", "--json", **options).json


def all_sent(cluster):
    eventually(lambda: not cluster.sql("execution", "SELECT id FROM notices"))


def metric(cluster, name):
    served = health.fetch(cluster.address("execution/metrics"), "/metrics")
    return float(re.search(rf"^{re.escape(name)} (.*)", served, re.MULTILINE)[1])


def test_whoever_can_decide_is_told_once_with_a_link_and_no_text_of_the_work(
    cluster, crewline, job, bound_model, user, hook
):
    bound_model.script(terminal("touch sk-in-a-command"), [write(), DONE], agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    sent = 'crewline_notices_total{kind="inbox",outcome="sent"}'
    before = metric(cluster, sent)
    with webhook() as developers, webhook() as others:
        add(crewline, hook)
        add(crewline, developers, user=user("developer"))
        add(crewline, others, user=user("viewer"))
        add(crewline, others, user=user())

        job.task(text="Add a greeting for sk-in-the-task")
        command = job.item("terminal")
        titles(hook, 1)
        job.approve("terminal")
        job.merge()
        titles(hook, 3)
        all_sent(cluster)

    asks, merge = "A command waits for your approval", "A merge waits for your approval"
    told = [f"{job.project.name}: {each}" for each in (asks, merge, "Your work was merged")]
    assert (titles(hook, 3), titles(developers, 1), others.attempts) == (told, told[:1], [])
    base = f"{cluster.http_url('console')}/p/{job.project.id}"
    assert hook.heard[0]["message"].splitlines() == [
        f"T-1 · dev-main · {command['id']} · event {job.entries('inbox.asked')[0].number}",
        f"{base}/inbox",
    ]
    assert hook.heard[2]["message"].endswith(f"{base}/deliveries/{job.delivery().id}")
    assert "sk-in" not in str(hook.heard)
    assert metric(cluster, sent) == before + 3


def test_a_notice_outlasts_its_target_and_a_crash_and_holds_up_nothing(
    cluster, crewline, job, bound_model, hook
):
    bound_model.script(terminal("touch a"), [write(), DONE], agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    hook.status = 503
    add(crewline, hook)

    job.task()
    job.approve("terminal")
    assert job.status() == "awaiting_merge"

    eventually(lambda: "503" in crewline("notify", "list").out)
    eventually(lambda: metric(cluster, "crewline_notices_waiting") == 2)
    cluster.kill("execution")
    later = "UPDATE notices SET due = now(), create_time = now() - interval '1 hour'"
    cluster.sql("execution", later)
    hook.status = 200
    cluster.start("execution")
    all_sent(cluster)
    # The command was decided meanwhile.
    assert titles(hook, 1) == [f"{job.project.name}: A merge waits for your approval"]
    assert "sent" in crewline("notify", "list").out


def test_a_budget_is_told_of_near_its_end(cluster, crewline, job, bound_model, hook):
    bound_model.script(write(), DONE, agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    job("budget", "set", "5")
    spent = job.task()["cost_micros"]
    add(crewline, hook)

    job("budget", "set", f"{spent / 0.95e6:.6f}")

    assert titles(hook, 1) == [f"{job.project.name}: The project budget is at 90%"]
    assert hook.heard[0]["message"].endswith("/settings/budgets")


@pytest.mark.parametrize(
    ("kind", "percent", "policy", "run_id", "told"),
    [
        ("DELIVERY", 70, "BLOCK", "run_1", ""),
        ("DELIVERY", 90, "BLOCK", "run_1", "maintainers"),
        ("DELIVERY", 100, "BLOCK", "run_1", ""),  # The inbox asks.
        ("PROJECT", 100, "ALLOW", "run_1", "maintainers"),
        ("TOKEN", 100, "BLOCK", "", "maintainers"),
        ("TASK", 90, "BLOCK", "run_1", ""),
        ("WORKSPACE", 90, "BLOCK", "run_1", "the workspace's owners"),
    ],
)
def test_which_limits_are_told_of_and_to_whom(kind, percent, policy, run_id, told):
    event = Event(type="budget.threshold_reached", scope={"workspace_id": "w", "run_id": run_id})
    limit = {"kind": f"LIMIT_KIND_{kind}", "policy": f"LIMIT_POLICY_{policy}"}
    event.payload.Pack(ThresholdReached(limit=limit, percent=percent))
    notice = notice_of(event)
    whom = {"": None, "maintainers": (3, ""), "the workspace's owners": (4, "w")}[told]
    assert (notice and (notice.least_role, notice.workspace_id)) == whom


def test_a_url_is_its_owners_and_is_never_shown_again(cluster, crewline, user, hook):
    url = f"json://name:{SECRET}@{hook.address}/{SECRET}"
    target = crewline("notify", "add", "--json", input=f"{url}\r\n").json
    assert crewline("notify", "add", url, "--json").json["id"] == target["id"]

    assert "Sent to json://" in crewline("notify", "test").out
    assert titles(hook, 1) == ["Crewline: This is a test"]
    hook.status = 404
    failed = crewline("notify", "test", target["id"], code=1).err
    assert "404" in failed

    other = user("owner")
    assert crewline("notify", "list", "--json", user=other).json == []
    for verb in ("test", "remove"):
        assert "You have no" in crewline("notify", verb, target["id"], user=other, code=1).err
    stored = cluster.sql("execution", "SELECT * FROM notification_targets")
    listed = crewline("notify", "list").out, crewline("notify", "list", "--json").out
    assert SECRET not in str((stored, listed, failed, cluster.log("execution")))

    crewline("notify", "remove")
    assert "nowhere" in crewline("notify", "test", code=1).err


@pytest.mark.parametrize("url", [f"https://localhost/{SECRET}", f"json://a/{SECRET} json://b"])
def test_what_is_no_url_of_apprises_is_refused_and_not_repeated(crewline, url):
    said = crewline("notify", "add", url, code=1).err
    assert "URL" in said and SECRET not in said


def test_in_production_only_listed_private_addresses_are_reached(cluster, crewline, tmp_path):
    def problem(url):
        target = crewline("notify", "add", url, "--json").json["id"]
        return crewline("notify", "test", target, "--json", code=None).json[0]["problem"]

    (template := tmp_path / "template.json").write_text('{"of": "the service"}')
    with (
        webhook() as hidden,
        webhook() as listed,
        webhook(307, f"http://{hidden.address}/") as redirecting,
        mail_server() as mail,
    ):
        from_before = add(crewline, hidden)["id"]
        hosts = ", ".join(each.address for each in (listed, redirecting, mail))
        with execution_with(cluster, environment="production", private_hosts=hosts):
            by_name = hidden.address.replace("127.0.0.1", "localhost")
            for url in (f"json://{hidden.address}", f"ntfy://{by_name}/topic"):
                assert "CREWLINE_PRIVATE_HOSTS" in crewline("notify", "add", url, code=1).err
            assert "own machine" in crewline("notify", "add", "syslog://", code=1).err

            assert "private address" in crewline("notify", "test", from_before, code=1).err
            assert hidden.address in problem(f"json://{redirecting.address}")
            assert problem(f"workflows://{listed.address}/flow/signature?template={template}")
            assert (hidden.attempts, listed.attempts) == ([], [])

            assert not problem(f"json://{listed.address}")
            addresses = "from=crewline@example.com&to=ana@example.com"
            assert not problem(f"mailto://{mail.address}?{addresses}")
            assert "This is a test" in mail.heard[0]


def test_a_url_moves_to_a_new_master_key(cluster, crewline, hook):
    add(crewline, hook)
    old, new = cluster.home.secret("master_key"), "another-master-key"
    with execution_with(cluster, master_key=new):
        assert "another master key" in crewline("notify", "test", code=1).err
    with execution_with(cluster, master_key=new, previous_master_key=old):
        pass
    with execution_with(cluster, master_key=new):
        crewline("notify", "test")
