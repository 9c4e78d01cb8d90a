"""How long each spend report takes, over gRPC, on a ledger of five million rows."""

import argparse
import os
import statistics
import sys
import time
from datetime import UTC, datetime, timedelta

import psycopg

from crewline.gates.v1 import projects_pb2, projects_pb2_grpc, workspaces_pb2, workspaces_pb2_grpc
from crewline.llm.v1 import reports_pb2 as pb
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from harness import Cluster, eventually
from harness.people import new_user

TARGET_MS = 100
DAYS = 730
PROJECTS = 20
CALLS_PER_DELIVERY = 500
CHUNK_ROWS = 100_000
REPEATS = 21

# A delivery has one project, ten tasks and ten callers, and one of those is a person.
LOAD = """
    WITH written AS (
        INSERT INTO token_usage (
            id, created_at, workspace_id, project_id, delivery_id, session_id, area, task_key,
            run_id, actor_kind, actor_id, actor_name, provider, model_name, upstream_provider,
            outcome, duration_ms, input_tokens, output_tokens, cached_input_tokens, estimated,
            cost_micros, input_price, output_price, price_implicit
        )
        SELECT 'use_' || lpad(n::text, 24, '0'), now() - (%(rows)s - n) * %(step)s, %(workspace)s,
            (%(projects)s::text[])[delivery %% %(project_count)s + 1], 'dlv_' || delivery,
            'ses_' || delivery, 'dev', 'T-' || caller, 'run_' || n / 50,
            CASE caller WHEN 0 THEN 'user' ELSE 'agent' END,
            CASE caller WHEN 0 THEN %(user)s ELSE 'dev-' || (delivery + caller) %% 59 END, '',
            (ARRAY['openrouter', 'anthropic', 'openai'])[model %% 3 + 1], 'model-' || model,
            CASE model %% 3 WHEN 0 THEN 'upstream-' || (delivery + caller) %% 11 END,
            'ok', 900, 1000 + n %% 9000, n %% 700, n %% 1000, n %% 997 = 0,
            3 * (1000 + n %% 9000) + 15 * (n %% 700), 3000000, 15000000, false
        FROM generate_series(%(first)s::int, %(last)s::int) AS n,
            LATERAL (SELECT n / %(each)s AS delivery, n / 50 %% 10 AS caller) AS who,
            LATERAL (SELECT (delivery * 7 + caller) %% 31 AS model) AS what
        RETURNING id
    )
    INSERT INTO unsummed SELECT id FROM written
"""


def load(cluster, rows, workspace, projects, user):
    """The rows are queued as a call's would be, and the gateway sums them itself."""
    values = {
        "rows": rows,
        "step": timedelta(days=DAYS) / rows,
        "each": CALLS_PER_DELIVERY,
        "workspace": workspace,
        "projects": projects,
        "project_count": len(projects),
        "user": user,
    }
    for first in range(0, rows, CHUNK_ROWS):
        last = min(first + CHUNK_ROWS, rows) - 1
        cluster.sql("llm-gateway", LOAD, values | {"first": first, "last": last})
    eventually(lambda: not cluster.sql("llm-gateway", "TABLE unsummed LIMIT 1"), 1800)
    # Millions of rows at once leave the queue full of dead ones, which years of calls wouldn't.
    with psycopg.connect(cluster.database_url("llm-gateway"), autocommit=True) as connection:
        connection.execute("VACUUM unsummed")


def questions(reports, workspace, project):
    """Each report's name, and a call that gives its cost in all."""
    today = datetime.now(UTC).date()
    month = pb.Period(first_day=str(today - timedelta(days=30)))
    ragged = pb.Period(first_day=str(today - timedelta(400)), last_day=str(today - timedelta(40)))
    whole, deliveries = {"workspace_id": workspace}, {"dimensions": [pb.DIMENSION_DELIVERY]}

    def spend(**fields):
        return lambda: reports.GetSpend(pb.GetSpendRequest(**fields)).total.cost_micros

    def keys():
        lines = reports.GetKeySpend(pb.GetKeySpendRequest(**whole)).lines
        return sum(line.total.cost_micros for line in lines)

    def latest():
        pages = reports.ListUsage(pb.ListUsageRequest(**whole, last=50))
        return sum(row.usage.cost_micros for page in pages for row in page.rows)

    delivery = pb.GetDeliverySpendRequest(project_id=project, delivery_id="dlv_0")
    mine = pb.GetMySpendRequest(project_id=project)
    return {
        "workspace, all time, six splits": spend(**whole),
        "workspace, a year that starts mid-month": spend(**whole, period=ragged),
        "workspace, 30 days": spend(**whole, period=month),
        "one project, all time": spend(project_id=project),
        "by delivery, 30 days": spend(**whole, **deliveries, period=month),
        "the dearest 500 deliveries of all time": spend(**whole, **deliveries),
        "by key and month": keys,
        "one delivery": lambda: reports.GetDeliverySpend(delivery).total.cost_micros,
        "a member's own": lambda: reports.GetMySpend(mine).total.cost_micros,
        "summary": lambda: reports.GetSummary(pb.GetSummaryRequest(**whole)).cost_micros,
        "the latest 50 rows": latest,
    }


def measure(cluster, rows):
    owner = new_user(cluster)
    workspaces = owner.client(workspaces_pb2_grpc.WorkspaceServiceStub)
    workspace = workspaces.CreateWorkspace(workspaces_pb2.CreateWorkspaceRequest(name="big"))
    workspace = workspace.workspace.id
    create = owner.client(projects_pb2_grpc.ProjectServiceStub).CreateProject
    projects = [
        create(projects_pb2.CreateProjectRequest(workspace_id=workspace, name=f"p{n}")).project.id
        for n in range(PROJECTS)
    ]
    asked = questions(owner.client(ReportServiceStub), workspace, projects[0])
    load(cluster, rows, workspace, projects, owner.id)

    (ledger,) = cluster.sql("llm-gateway", "SELECT count(*), sum(cost_micros) FROM token_usage")
    for name in ("workspace, all time, six splits", "by key and month"):
        if (total := asked[name]()) != ledger["sum"]:
            sys.exit(f"{name}: {total} micro-USD, but the ledger has {ledger['sum']}.")
    print(f"{ledger['count']:,} rows, load average {os.getloadavg()[0]:.1f}\n")
    print(f"{'report':42}{'median ms':>10}{'slowest':>10}")
    medians = []
    for name, ask in asked.items():
        times = []
        for _ in range(REPEATS):
            started = time.perf_counter()
            ask()
            times.append((time.perf_counter() - started) * 1000)
        medians.append(statistics.median(times))
        print(f"{name:42}{medians[-1]:10.1f}{max(times):10.1f}")
    return max(medians)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    cluster = Cluster()
    try:
        slowest = measure(cluster, rows)
    finally:
        cluster.close()
    if slowest > TARGET_MS:
        sys.exit(f"Missed the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
