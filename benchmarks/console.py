"""Times pages in Chromium, for a project with 100,000 events and a merge of 5,000 lines."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from crewline.gates.v1.workspaces_pb2 import CreateWorkspaceRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline_standin import StandIn, call
from forges.folders import Folder
from harness.cli import Crewline
from harness.cluster import Cluster
from harness.model import bind
from harness.people import new_user

EVENTS, DIFF_LINES = 100_000, 5000
ROUNDS = 9
TARGET_MS = 1000
# Copies of the delivery's own events, so that kinds and sizes are mixed as they really are.
FILL = """
    WITH own AS (SELECT *, count(*) OVER () AS total FROM timeline WHERE project_id = %(project)s)
    INSERT INTO timeline
        (project_id, number, delivery_id, session_id, session_number, type, weight, event)
    SELECT project_id, number + copy * total, delivery_id, '', 0, type, weight, event
    FROM own, generate_series(1, %(events)s / (SELECT count(*)::int FROM own)) AS copy
"""
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def await_a_large_merge(crewline, model, folder):
    lines = "".join(
        f"item {n}: the quick brown fox jumps over <the> lazy dog\n" for n in range(DIFF_LINES)
    )
    model.script(
        call("write_file", path="large.txt", content=lines),
        call("report_done", summary="Added the list."),
        agent="dev*",
    )
    model.script(
        call("emit_qa_verdict", verdict="approved", summary="Fine.", items=[]), agent="qa*"
    )
    options = ["--repo", Folder.new(folder).path, "--test-command", "true", "--budget", "50"]
    return crewline("task", "Add the list", *options, "--auto", "--json", code=3).json["project_id"]


def report(page, name, path, selector, count):
    times, served = [], []
    for _ in range(ROUNDS):
        page.goto("/signin")
        started = time.perf_counter()
        page.goto(path)
        page.evaluate(PAINTED)
        times.append((time.perf_counter() - started) * 1000)
        served.append(page.evaluate("performance.getEntriesByType('navigation')[0].responseEnd"))
        assert page.evaluate(f"document.querySelectorAll({selector!r}).length") == count, name
    median = statistics.median(times)
    print(f"| {name} | {statistics.median(served):.0f} | {median:.0f} | {max(times):.0f} |")
    return median


def main(cluster, model, folder):
    cluster.start("console")
    owner = new_user(cluster)
    request = CreateWorkspaceRequest(name="bench")
    bind(
        model,
        owner,
        owner.client(WorkspaceServiceStub).CreateWorkspace(request).workspace,
        context=1_000_000,
    )
    crewline = Crewline(cluster, owner, folder)
    project = await_a_large_merge(crewline, model, folder / "checkout")
    cluster.sql("execution", FILL, {"project": project, "events": EVENTS})
    (stored,) = cluster.sql("execution", "SELECT count(*) FROM timeline")
    console = cluster.http_url("console")
    link = crewline("console", "--json", env={"CREWLINE_CONSOLE_URL": console}).json["url"]

    print(f"{stored['count']:,} events. Load average {os.getloadavg()[0]:.1f}.\n")
    print("| Page | Received, ms | Painted, ms | Slowest, ms |\n|---|---|---|---|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=console)
        page.goto(link)
        conversation = f"{page.locator('body').get_attribute('data-root')}/p/{project}"
        medians = [
            report(page, "Conversation, with the merge's card", conversation, "#feed > li", 150),
            report(
                page,
                "Conversation, halfway back",
                f"{conversation}?before=50000",
                "#feed > li",
                150,
            ),
            report(page, "Inbox, with the diff open", f"{conversation}/inbox", ".add", DIFF_LINES),
            report(page, "Board", f"{conversation}/board", ".task", 1),
        ]
    verdict = "met" if max(medians) <= TARGET_MS else "MISSED"
    print(f"\nThe target of {TARGET_MS} ms is {verdict}.")


if __name__ == "__main__":
    stack = Cluster()
    try:
        with StandIn() as server, tempfile.TemporaryDirectory() as scratch:
            main(stack, server, Path(scratch))
    finally:
        stack.close()
