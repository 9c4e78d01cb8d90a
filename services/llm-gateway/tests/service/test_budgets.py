import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from crewline_common.errors import CrewlineError
from crewline_standin import Reply, Usage
from harness.model import project_token
from harness.people import Identity, set_role


@pytest.fixture
def costs(gateway, model):
    """`costs(0.30)` makes every call cost that, and gives the limit with which it holds as much."""
    gateway.bind(prices=(0, 100))

    def set_cost(usd):
        tokens = round(usd * 10_000)
        model.script(Reply("Done." * bool(tokens), usage=Usage(10, tokens)), repeat=True)
        return {"max_output_tokens": tokens}

    return set_cost


def thresholds(gateway):
    return [event.percent for event in gateway.events("budget.threshold_reached")]


@pytest.mark.rule("CL-04", "RN-019")
def test_of_ten_calls_at_once_only_those_that_fit_reach_the_provider(gateway, model, costs):
    call = costs(0.30)
    gateway.limit(1)
    held = model.hold()
    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(gateway.attempt, **call) for _ in range(10)]
        held.wait(3)
        in_flight = gateway.budget()
        held.release()

    assert in_flight.held_micros == 900_000
    errors = [each.result() for each in calls if isinstance(each.result(), CrewlineError)]
    assert [error.reason_name for error in errors] == ["BUDGET_EXHAUSTED"] * 7
    assert len(model.requests) == 3
    assert (gateway.budget().spent_micros, gateway.budget().held_micros) == (900_000, 0)


@pytest.mark.rule("CL-04")
def test_a_call_kept_out_only_by_holds_waits_for_them(gateway, model, costs):
    costs(0.01)
    gateway.limit(1)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: gateway.chat(max_output_tokens=9000), range(6)))

    assert [reply.usage.cost_micros for reply in replies] == [10_000] * 6


@pytest.mark.rule("CL-04")
def test_an_output_limit_is_made_to_fit_but_the_callers_own_is_never_lowered(gateway, model, costs):
    costs(0)
    gateway.chat()
    for usd in (100, 0.05):
        gateway.limit(usd)
        gateway.chat()
    assert [request.output_limit for request in model.requests] == [None, 8192, 500]

    assert gateway.attempt(max_output_tokens=501).metadata["needed_micros"] == "50100"
    gateway.limit(0.02)
    assert gateway.attempt().metadata["needed_micros"] == "25600"


@pytest.mark.rule("CL-04")
def test_a_charge_beyond_the_hold_is_recorded_in_full_and_counted(gateway, costs):
    costs(2)
    gateway.limit(1)

    name = gateway.chat(max_output_tokens=100).usage.model_name

    assert gateway.budget().spent_micros == 2_000_000
    assert gateway.metric("crewline_llm_hold_overruns_total", model=name) == 1
    assert gateway.metric("crewline_llm_budget_used_ratio", kind="project") >= 2


@pytest.mark.rule("RN-018")
def test_each_threshold_speaks_once_until_the_limit_is_raised(gateway, costs):
    gateway.limit(1)
    for usd in (0.69, 0.01, 0.01, 0.20):
        gateway.chat(**costs(usd))
    assert thresholds(gateway) == [70, 90]

    for _ in range(2):
        gateway.attempt(**costs(0.20))
    gateway.limit(1)
    gateway.attempt(**costs(0.20))
    assert thresholds(gateway) == [70, 90, 100]

    gateway.limit(1.25)
    gateway.chat(**costs(0.34))
    assert thresholds(gateway) == [70, 90, 100, 90, 100]
    limits = [event.limit_micros for event in gateway.events("budget.changed")]
    assert limits == [1_000_000, 1_000_000, 1_250_000]


@pytest.mark.rule("RN-019")
def test_a_budget_that_allows_stops_nothing_and_says_so(gateway, costs, crewline):
    assert "stops nothing" in crewline("budget", "set", "$0.10", "--policy", "allow").out

    for _ in range(2):
        gateway.chat(**costs(0.20))

    assert thresholds(gateway) == [70, 90, 100]
    assert "stops nothing" in crewline("budget", "set", "0,20").out
    assert re.search(r"\$0.40 .* 200% .*stops nothing", crewline("budget", "list").out)
    assert (
        "always blocks"
        in crewline(*["budget", "set", "1", "--policy", "allow", "--area", "qa"], code=1).err
    )


@pytest.mark.rule("CL-05")
@pytest.mark.parametrize(
    ("flags", "area"),
    [
        ("", "dev"),
        ("--workspace", "dev"),
        ("--area dev", "dev"),
        ("--delivery dlv_1", "dev"),
        ("--session ses_1", "dev"),
        ("--task t3", "dev"),
        ("--task T-3 --qa", "qa"),
    ],
)
def test_a_refusal_names_the_limit_and_the_command_that_lifts_it(
    gateway, costs, crewline, flags, area
):
    call = costs(0.20) | {
        "by": gateway.agent("dev-api", area=area, task_key="T-3", session_id="ses_1")
    }
    gateway.chat(**call)
    crewline("budget", "set", "0.50", *flags.split())
    gateway.chat(**call)

    error = gateway.attempt(**call)

    assert "has spent $0.40" in error.message
    assert (error.metadata["limit_micros"], error.metadata["spent_micros"]) == ("500000", "400000")
    crewline(*re.search("`crewline (.*)`", error.message)[1].split())
    gateway.chat(**call)


@pytest.mark.rule("CL-05")
def test_a_cap_covers_only_its_own(gateway, costs, cluster, new_project, owner, project, crewline):
    call = costs(0.20)
    gateway.limit(0, "task", "T-3")
    token = Identity(cluster, project_token(owner, project))

    gateway.chat(by=gateway.agent("qa-tests", area="qa", task_key="T-3"), **call)
    gateway.chat(by=gateway.agent("dev-api", area="dev", task_key="T-4"), **call)
    gateway.chat(by=token, **call)
    crewline("budget", "set", "0.30", "--token", "tests")
    for mistyped in ("--token", "--delivery"):
        assert "tets" in crewline("budget", "set", "0.30", mistyped, "tets", code=1).err
    assert gateway.attempt(by=token, **call).metadata["limit_kind"] == "token"
    gateway.limit(0)
    gateway.chat(project_id=new_project().id, **call)


@pytest.mark.rule("CL-05")
def test_an_agent_needs_a_delivery_with_a_cap(gateway, model, costs, cluster, refused):
    for delivery in ("", "dlv_2"):
        refused("DELIVERY_CAP_MISSING", gateway.chat, by=gateway.agent("po", delivery_id=delivery))
    assert model.requests == []

    execution = {"by": cluster.service("execution"), "only_if_absent": True}
    assert gateway.limit(5, "delivery", "dlv_2", **execution).limit.limit_micros == 5_000_000
    assert gateway.limit(9, "delivery", "dlv_2", **execution).limit.limit_micros == 5_000_000
    gateway.chat(by=gateway.agent("po", delivery_id="dlv_2"))
    refused(
        "WRONG_STATE", gateway.rpc, "RemoveLimit", kind="LIMIT_KIND_DELIVERY", subject_id="dlv_2"
    )


@pytest.mark.rule("CL-05")
def test_a_monthly_budget_renews(gateway, costs, cluster, crewline):
    call = costs(0.20)
    crewline("budget", "set", "0.20", "--monthly")
    gateway.chat(**call)
    assert "monthly budget" in gateway.attempt(**call).message

    last_month = "UPDATE accounts SET month = month - interval '1 month' WHERE project_id = %s"
    cluster.sql("llm-gateway", last_month, [gateway.project.id])

    assert gateway.budget().spent_micros == 0
    gateway.chat(**call)
    assert thresholds(gateway) == [70, 90, 100] * 2
    assert crewline("budget", "set", "1", "--no-monthly", "--json").json["spent_micros"] == 400_000


def test_setting_the_projects_budget_points_to_a_lower_delivery_cap(gateway, crewline):
    gateway.limit(0.50, "delivery", "dlv_7")
    assert "--delivery dlv_7" in crewline("budget", "set", "5").err


@pytest.mark.rule("CL-03")
def test_an_unknown_price_is_not_zero(gateway, crewline, refused):
    model_id = gateway.bind(prices=())
    gateway.limit(1)
    assert f"model add {model_id} --input-price" in refused("MODEL_UNPRICED", gateway.chat).message

    crewline("budget", "remove")
    assert gateway.chat().usage.unpriced
    assert "no price" in crewline("spend").out

    crewline("model", "add", model_id, "--input-price", 0, "--output-price", 0)
    gateway.limit(0)
    assert not gateway.chat().usage.unpriced


@pytest.mark.rule("RN-017")
def test_a_budget_is_a_projects_or_a_sessions_never_both(gateway, cluster, refused):
    gateway.limit(1)
    refused("INVALID_ARGUMENT", gateway.limit, 1, "project", "ses_1")
    refused("INVALID_ARGUMENT", gateway.limit, 1, "session", "")
    with pytest.raises(psycopg.errors.CheckViolation):
        both = "UPDATE accounts SET subject_id = 'ses_1' WHERE project_id = %s"
        cluster.sql("llm-gateway", both, [gateway.project.id])


def test_owning_a_project_gives_no_say_over_the_workspace(gateway, user, refused):
    member = user("maintainer")
    set_role(gateway.owner, gateway.workspace, member, "owner", gateway.project)
    whole = {"by": member, "workspace_id": gateway.workspace.id}

    refused("INVALID_ARGUMENT", gateway.limit, 1, "workspace", by=member)
    refused("PERMISSION_DENIED", gateway.limit, 1, "workspace", **whole)
    refused("PERMISSION_DENIED", gateway.limit, 1, by=user("developer"))
