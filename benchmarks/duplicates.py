"""Calibrates the semantic duplicate check on real embeddings, through the gateway.

    python benchmarks/duplicates.py [MODEL]

MODEL is one of fastembed's, which downloads it on first use.
"""

import sys
from itertools import combinations
from pathlib import Path

import yaml

from crewline.gates.v1.projects_pb2 import CreateProjectRequest
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.gates.v1.workspaces_pb2 import CreateWorkspaceRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline.llm.v1.chat_pb2 import EmbedRequest
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline_backlog.duplicates.similarity import cosine, threshold_for, unit
from harness.backlog import Planner
from harness.cli import Crewline
from harness.cluster import Cluster
from harness.people import new_user, unique

MODEL = sys.argv[1] if len(sys.argv) > 1 else "Xenova/all-MiniLM-L6-v2"
SETS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())


def rows_of(products):
    return [row for rows in products.values() for row in rows]


def measure(products, similarity, threshold):
    """Precision and recall on the pairs, and how many of all distinct titles' pairs would warn."""
    rows = rows_of(products)
    found = sum(similarity(title, repeat) >= threshold for title, repeat, _ in rows)
    wrong = sum(similarity(title, other) >= threshold for title, _, other in rows)
    distinct = [
        similarity(*pair) >= threshold
        for rows in products.values()
        for pair in combinations([each for title, _, other in rows for each in (title, other)], 2)
    ]
    return found / max(found + wrong, 1), found / len(rows), f"{sum(distinct)} of {len(distinct)}"


def f_half(precision, recall):
    """Weighs precision twice: a false warning may make a model drop a real rule."""
    return 1.25 * precision * recall / (0.25 * precision + recall or 1)


def main(cluster):
    owner = new_user(cluster)
    workspaces, projects = owner.client(WorkspaceServiceStub), owner.client(ProjectServiceStub)
    workspace = workspaces.CreateWorkspace(CreateWorkspaceRequest(name="bench")).workspace
    Crewline(cluster, owner, ".")("model", "use", f"fastembed/{MODEL}", "--embedding", "--enable")

    def new_project():
        request = CreateProjectRequest(workspace_id=workspace.id, name=unique("project"))
        return projects.CreateProject(request).project

    titles = [title for products in SETS.values() for row in rows_of(products) for title in row]
    request = EmbedRequest(project_id=new_project().id, inputs=titles)
    embedded = owner.client(ChatServiceStub).Embed(request, timeout=600).vectors
    vectors = {title: unit(vector.values) for title, vector in zip(titles, embedded, strict=True)}

    def similarity(one, other):
        return cosine(vectors[one], vectors[other])

    best = max(
        (hundredths / 100 for hundredths in range(50, 96)),
        key=lambda threshold: f_half(*measure(SETS["calibration"], similarity, threshold)[:2]),
    )
    print(f"{MODEL}: the best F0.5 on the calibration pairs is at {best:.2f}.\n")
    print("| Pairs | Threshold | Precision | Recall | Distinct pairs that warn |")
    print("|---|---|---|---|---|")
    for name, products in SETS.items():
        for threshold in sorted({best, 0.80}):
            precision, recall, noise = measure(products, similarity, threshold)
            label = f"{2 * len(rows_of(products))} {name}"
            print(f"| {label} | {threshold:.2f} | {precision:.2f} | {recall:.2f} | {noise} |")

    warned = 0
    for rows in SETS["held out"].values():
        planner = Planner(owner, new_project())
        planner.rules(*(title for title, _, _ in rows))
        for number, outcome in enumerate(planner.rules(*(repeat for _, repeat, _ in rows)), 1):
            warned += any(f"may repeat R-{number} " in text for text in outcome.warnings)
    total = len(rows_of(SETS["held out"]))
    print(f"\nAt {threshold_for(MODEL):.2f} the service warned of {warned} of {total} repeats.")


if __name__ == "__main__":
    running = Cluster()
    try:
        main(running)
    finally:
        running.close()
