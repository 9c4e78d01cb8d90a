"""Times listing, coverage and claiming over gRPC, in a project of 10,000 tasks."""

import os
import statistics
import sys
import time

from crewline.gates.v1.projects_pb2 import CreateProjectRequest
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.gates.v1.workspaces_pb2 import CreateWorkspaceRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from harness import eventually
from harness.backlog import COMPLETE, Planner
from harness.cluster import Cluster
from harness.people import new_user

RULES, STORIES, TASKS = 1000, 2000, 10_000
MODULES = [f"module{number}" for number in range(10)]
ROUNDS = 40
TARGET_MS = 100
TEXT = "Store the link with its deadline, refuse a date in the past, and test both cases. " * 4


def fill(po):
    """In each module a task waits for the one before it, so only one is free at a time."""
    po.modules(*MODULES)
    for start in range(0, RULES, 200):
        po.rules(*(f"Rule {number}" for number in range(start, start + 200)))
    stories = [
        COMPLETE | {"title": f"Story {n}", "description": TEXT, "rule_keys": [f"R-{n % RULES + 1}"]}
        for n in range(STORIES)
    ]
    for start in range(0, STORIES, 200):
        po.CreateStories(stories=stories[start : start + 200])
    size = TASKS // len(MODULES)
    for index, module in enumerate(MODULES):
        tasks = [
            {
                "title": f"Task {n} of {module}",
                "description": TEXT,
                "module": module,
                "story_key": f"S-{(index * size + n) * STORIES // TASKS + 1}",
                "depends_on": [f"#{n}"] if n else [],
            }
            for n in range(size)
        ]
        po.CreateTasks(tasks=tasks)


def report(name, call, check, after=lambda result: None):
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        result = call()
        times.append((time.perf_counter() - started) * 1000)
        assert check(result), name
        after(result)
    median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"| {name} | {median:.0f} | {p95:.0f} |")
    return p95


def main(cluster):
    owner = new_user(cluster)
    workspaces, projects = owner.client(WorkspaceServiceStub), owner.client(ProjectServiceStub)
    workspace = workspaces.CreateWorkspace(CreateWorkspaceRequest(name="bench")).workspace
    request = CreateProjectRequest(workspace_id=workspace.id, name="large")
    project = projects.CreateProject(request).project
    po = Planner(cluster.agent(project, "po", delivery_id="dlv_1", session_id="ses_1"), project)
    fill(po)
    po.claim(MODULES[0])
    unpublished = "SELECT (SELECT count(*) FROM events) - (SELECT max(number) FROM cursors) AS n"
    eventually(lambda: cluster.sql("backlog", unpublished)[0]["n"] == 0, timeout=300)

    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.\n")
    print("| Call | Median, ms | 95th percentile, ms |\n|---|---|---|")
    slowest = max(
        report(f"List all {TASKS:,} tasks", po.ListTasks, lambda r: len(r.tasks) == TASKS),
        report(
            f"List all {STORIES:,} stories", po.ListStories, lambda r: len(r.stories) == STORIES
        ),
        report(f"Coverage of {RULES:,} rules", po.ListRules, lambda r: r.covered == RULES),
        report("A story with its rules", lambda: po.GetStory(key="S-7"), lambda r: r.rules),
        report(
            "Claim a task",
            lambda: po.claim(MODULES[-1]),
            lambda task: task.key,
            after=lambda task: po.move(task.key, "done"),
        ),
        report("Claim, when all must wait", lambda: po.claim(MODULES[0]), lambda t: not t.key),
    )
    print(f"\nThe target is {TARGET_MS} ms: {'met' if slowest < TARGET_MS else 'missed'}.")
    return 0 if slowest < TARGET_MS else 1


if __name__ == "__main__":
    running = Cluster()
    try:
        sys.exit(main(running))
    finally:
        running.close()
