"""Amounts as people type them, and spend that adds up."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from crewline.llm.v1.chat_pb2 import ChatRequest, Message
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline_standin import Reply, Usage
from harness.model import bind, project_token
from harness.pages import expect_toast, press, say_yes
from harness.people import Identity, unique


def chat(who, project):
    request = ChatRequest(project_id=project.id, messages=[Message(role=2, content="Hello")])
    list(who.client(ChatServiceStub).Chat(request))


@pytest.mark.rule("CL-58")
def test_an_amount_is_read_as_on_the_command_line_and_shown_as_stored(page, project, crewline):
    def save(label, typed):
        page.get_by_label(label).clear()
        page.keyboard.type(typed)
        press(page, "Save")

    for path, label in [("budgets", "Amount"), ("", "Cap per task")]:
        page.goto(f"/p/{project.id}/settings/{path}".rstrip("/"))
        for typed, stored in [("2,50", "2.50"), ("$1,000.125", "1000.125")]:
            save(label, typed)
            expect(page.get_by_label(label)).to_have_value(stored)
        for typed in ("1.000,50", "5k", "1,000"):
            save(label, typed)
            expect(page.get_by_role("alert")).to_contain_text(typed)
            expect(page.locator("[aria-busy]")).to_have_count(0)
    assert crewline("budget", "list", "--json").json[0]["limit_micros"] == 1_000_125_000
    assert (
        crewline("project", "show", "--json").json["settings"]["task_cap_micros"] == 1_000_125_000
    )


@pytest.mark.rule("CL-58", "CL-53")
def test_a_price_is_changed_and_nothing_else(page, workspace, crewline):
    model = f"openai-compatible/{unique('chat-only')}"
    crewline("model", "add", model, "--input-price", "1.125", "--output-price", "2")
    page.goto(f"/w/{workspace.id}/settings/catalogue?q={model}")
    page.get_by_role("link", name="$1.125 / $2.00").click()

    page.get_by_label("Output").clear()
    page.keyboard.type("0,15")
    press(page, "Save")

    expect(page.get_by_role("link", name="$1.125 / $0.15")).to_be_visible()
    expect(page.locator("table")).not_to_contain_text("Fit for agents")


@pytest.mark.rule("CL-58")
def test_spend_with_no_price_is_not_nothing(page, owner, workspace, project, model):
    bind(model, owner, workspace, prices=())
    model.script(Reply("Hi.", reports_usage=False))
    chat(owner, project)
    for path in ("", "/spend"):
        page.goto(f"/w/{workspace.id}{path}")
        expect(page.locator(".stat strong").first).to_have_text("no price")
        expect(page.locator(".stats")).not_to_contain_text("$0.00")

    bind(model, owner, workspace)
    model.script(Reply(usage=Usage(335_000, 0)))
    chat(owner, project)
    page.reload()
    expect(page.locator(".stat strong").first).to_have_text("~$1.01+")


@pytest.mark.rule("RN-101", "CL-58")
def test_keys_add_up_and_everything_has_a_name(
    page, cluster, owner, workspace, project, bound_model, crewline
):
    bound_model.script(Reply(usage=Usage(100_000, 0)), repeat=True)
    program = Identity(cluster, project_token(owner, project, "nightly"))
    chat(owner, project), chat(program, project), chat(program, project)
    crewline("budget", "set", "4", "--token", "nightly")
    today = datetime.now(UTC).date()
    first = max(today - timedelta(days=6), today.replace(day=1))
    month = f"{today:%Y-%m}" + f", days {first.day} to {today.day} only" * (first.day > 1)

    page.goto(f"/w/{workspace.id}/spend?days=7")
    cells = page.locator("#keys td")
    expect(cells).to_have_text(
        ["openai-compatible", month, "$0.00", "$0.30", "$0.60", "$0.00", "$0.90"]
    )
    printed = crewline("spend", "--keys", "--since", "7d").out
    assert re.search(rf"{month} .* \$0.90 +\$0.00 +\$0.30 +\$0.60 +\$0.00\n", printed)
    expect(page.locator(".days")).to_have_text(f"{today:%b %-d}$0.90")

    page.goto(f"/p/{project.id}/spend")
    expect(page.locator(".limit")).to_contain_text("Token nightly")
    assert "tok_" not in page.locator("main").inner_text() + crewline("budget", "list").out
    page.get_by_role("link", name="Change").click()
    press(page, "Remove")
    say_yes(page)
    expect_toast(page, "The limit is gone.")
    assert crewline("budget", "list", "--json").json == []


@pytest.mark.rule("RN-101", "CL-51")
def test_a_viewer_sees_what_deliveries_cost_and_no_page_denies_it(new_page, user, job, at_work):
    at_work()
    page = new_page(user("viewer"))

    page.goto(f"/p/{job.project.id}/spend")

    expect(page.locator(".limit")).to_contain_text("Delivery Add a greeting")
    expect(page.locator("main")).to_contain_text("No calls of your own")
    page.locator("main").get_by_role("link", name="Deliveries").click()
    expect(page.locator("#total")).to_contain_text(re.compile(r"\$0\.0\d*[1-9]"))
    assert "“Add a greeting”" in job("budget", "list").out
    assert "“Add a greeting”" in job("spend", "--by", "delivery").out
    job("cancel")
