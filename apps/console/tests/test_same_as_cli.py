"""The console and the command line choose, count and say things alike."""

import html
import re

import pytest

from crewline.llm.v1.catalog_pb2 import AddModelRequest
from crewline.llm.v1.catalog_pb2_grpc import CatalogServiceStub
from crewline_cli.install import connect
from crewline_cli.models import ensure_model
from crewline_standin import Model
from harness.deliveries import DONE, objection, write
from harness.model import KEY


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.text)).split())


@pytest.mark.rule("RN-056")
@pytest.mark.parametrize("through", ["console", "command line"])
@pytest.mark.parametrize(
    ("switched_on", "chosen"),
    [((), "claude-sonnet-5-5"), (["own"], "own"), ("ab", "claude-sonnet-5-5")],
)
def test_a_key_brings_the_same_default(
    through, switched_on, chosen, client, crewline, owner, workspace, project, model, monkeypatch
):
    model.models = [Model("claude-sonnet-5-5"), *map(Model, switched_on)]
    for name in switched_on:
        request = AddModelRequest(
            workspace_id=workspace.id,
            model=f"anthropic/{name}",
            prices={"input": 1, "output": 1},
            supports_tool_calling=True,
        )
        owner.client(CatalogServiceStub).AddModel(request)

    if through == "console":
        path = f"/w/{workspace.id}/settings/keys"
        client.post(path, provider="anthropic", key=KEY, base_url=model.url)
    else:
        usual = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
        for name, value in crewline.environment(env=usual).items():
            monkeypatch.setenv(name, value)
        ensure_model(connect(), project)

    assert crewline("model", "explain", "--json").json["model"]["id"] == f"anthropic/{chosen}"


@pytest.mark.rule("RN-056")
def test_a_start_in_the_console_takes_the_one_model_that_is_on(client, crewline, workspace, model):
    crewline("provider", "set", "openai-compatible", "--base-url", model.url)
    crewline("model", "add", "own", "--input-price", "1", "--output-price", "2", "--tools")
    model.script("What should it hold?")

    started = client.post(f"/w/{workspace.id}/projects", text="A recipe box")

    assert started.status == 200, started.text
    assert crewline("model", "explain", "--json").json["model"]["name"] == "own"
    assert crewline("watch", "--json", code=3).json["cost_micros"] > 0


@pytest.mark.rule("CL-58")
def test_a_price_is_shown_as_it_was_set(client, crewline, workspace):
    prices = ["--input-price", "1.125", "--output-price", "0.00001"]
    crewline("model", "add", "openai-compatible/own", *prices)

    page = client.get(f"/w/{workspace.id}/settings/catalogue")
    for shown in (text_of(page), crewline("model", "list").out):
        assert re.search(r"\$1\.125\W+\$0\.00001\b", shown)


@pytest.mark.rule("CL-58", "RN-084")
def test_work_is_told_in_the_same_words(client, job, bound_model):
    bound_model.script(write(), DONE, agent="dev-*")
    bound_model.script(objection(verdict="needs_user_decision"), agent="qa-*")

    def on_page(path):
        return text_of(client.get(f"/p/{job.project.id}/{path}"))

    job.task("--budget", "4.125")
    assert "budget $4.125" in job.said
    assert "of $4.125" in on_page("deliveries")
    assert "Waiting for you" in job.said and "Waiting for you" in on_page("deliveries")

    job("budget", "set", "2", "--area", "dev")
    for shown in (job("budget", "list").out, on_page("settings/budgets")):
        assert "the dev area" in shown.lower()

    job("gates", "overrule", "T-1", "--reason", "It is fine.")
    assert job.status() == "awaiting_merge"
    assert "Ready to merge" in job.said and "Ready to merge" in on_page("deliveries")
    pages = on_page("inbox"), on_page(f"pulls/{job.payloads('pr.opened')[0].id}")
    assert all(re.search(r"QA\W+overruled\W+SecOps\W+passed", page) for page in pages)
    for shown in (job("gates", "verdicts", "T-1").out, job("inbox").out, *pages):
        assert re.search(rf"QA\W+overruled by {job.owner.name}", shown, re.IGNORECASE)
        assert re.search(r"SecOps\W+approved", shown, re.IGNORECASE)
