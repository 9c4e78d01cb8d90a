"""The platform's own time for an agent's step, what a provider can cache, and fifty agents."""

import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import orjson
import psutil

from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.gates.v1 import workspaces_pb2, workspaces_pb2_grpc
from crewline_standin import Request, StandIn
from forges.folders import Folder
from harness import Cluster
from harness.cli import Crewline
from harness.deliveries import APPROVE, DONE, terminal
from harness.model import bind
from harness.people import new_user

PROCESSES = ("execution", "git", "gates", "llm-gateway", "backlog", "postgres", "nats")
STEPS = 59  # A dev agent has 60 replies, and the last is its report.
AGENTS, STEPS_OF_EACH = 50, 10
AWAITS_THE_USER = 3


class Bench:
    def __init__(self, cluster: Cluster, model: StandIn, scratch: Path) -> None:
        self.cluster, self.model, self.scratch = cluster.start("execution"), model, scratch
        self.owner = new_user(cluster)
        workspaces = self.owner.client(workspaces_pb2_grpc.WorkspaceServiceStub)
        request = workspaces_pb2.CreateWorkspaceRequest(name="benchmark")
        workspace = workspaces.CreateWorkspace(request).workspace
        bind(model, self.owner, workspace, "anthropic", prices=(0.3, 1.5, 0.03, 0.375))
        self.crewline = Crewline(cluster, self.owner, scratch)
        model.script(APPROVE, agent="qa-*")

    def project(self, name: str, files: int) -> str:
        sources = {f"src/p{n // 100}/m{n}.py": f"def f{n}():\n    pass\n" for n in range(files)}
        folder = Folder.new(self.scratch / name, sources)
        create = ("project", "create", name, "--repo", folder.path, "--test-command", "true")
        return self.crewline(*create, "--json").json["id"]

    def script(self, match: str, steps: int, seen: list[tuple[float, Request]]) -> None:
        def reply(request: Request) -> object:
            seen.append((time.perf_counter(), request))
            return terminal(f"echo {request.turn} > count.txt") if request.turn < steps else DONE

        self.model.script(*[reply] * (steps + 1), agent="dev-*", match=match)

    def family(self, name: str) -> list[psutil.Process]:
        parent = psutil.Process(self.cluster.process(name).pid)
        return [parent, *parent.children(recursive=True)]

    def cpu(self) -> Counter[str]:
        """In ms. What a service's children used counts once they have ended."""
        used: Counter[str] = Counter()
        for name in PROCESSES:
            for process in self.family(name):
                with suppress(psutil.Error):
                    user, system, *children = process.cpu_times()[:4]
                    used[name] += round((user + system) * 1000)
                    used[f"{name}'s children"] += round(sum(children) * 1000)
        return used

    def memory(self) -> Counter[str]:
        """In MB, with each service's children."""
        used: Counter[str] = Counter()
        for name in PROCESSES:
            for process in self.family(name):
                with suppress(psutil.Error):
                    used[name] += round(process.memory_full_info().pss / 1e6)
        return used


def steps(bench: Bench, files: int, target_ms: int) -> bool:
    name, seen = f"files-{files}-of", []
    bench.project(name, files)
    bench.script(name, STEPS, seen)
    task = ("task", f"Count in {name}.", "-p", name, "--auto")
    marks = [bench.model.hold(agent="dev-*", turn=turn) for turn in (1, STEPS)]
    command, cpu = bench.crewline.spawn(*task), []
    for mark in marks:
        mark.wait(timeout=600)
        cpu.append(bench.cpu())
        mark.release()
    said = command.communicate()
    assert command.returncode == AWAITS_THE_USER, said

    times = [(after - before) * 1000 for (before, _), (after, _) in pairwise(seen)]
    assert len(times) == STEPS
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    early, late = statistics.median(times[1:11]), statistics.median(times[-10:])
    share = repeated_share([request for _, request in seen[:40]])
    print(f"{files:,} files")
    print(f"  a step: median {median:.0f} ms (target {target_ms}), p95 {slow:.0f} ms")
    used = [
        f"{who} {ms / (STEPS - 1):.0f}" for who, ms in (cpu[1] - cpu[0]).most_common() if ms > STEPS
    ]
    print(f"  its CPU in ms: {', '.join(used)}")
    print(f"  steps 2 to 11: {early:.0f} ms; the last ten: {late:.0f} ms (target: within a fifth)")
    print(f"  request bytes that repeat the last request's start: {share:.1%} (target 90%)")
    return median <= target_ms and late <= 1.2 * early and share >= 0.9


def repeated_share(requests: list[Request]) -> float:
    marks = re.compile(rb',"cache_control":\{[^}]*\}')
    bodies = [marks.sub(b"", orjson.dumps(request.body)) for request in requests]
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(bodies))  # noqa: RUF071
    return repeated / sum(map(len, bodies))


def crowd(bench: Bench) -> bool:
    projects, seen = [bench.project(f"crowd-{n}", 20) for n in range(AGENTS)], []
    bench.script("as a crowd", STEPS_OF_EACH, seen)
    deliveries = bench.owner.client(DeliveryServiceStub)
    before, together = bench.memory(), bench.model.hold(agent="dev-*", turn=1)
    for project in projects:
        request = pb.StartDeliveryRequest(
            project_id=project, kind=pb.DELIVERY_KIND_TASK, text="Count as a crowd.", automatic=True
        )
        deliveries.StartDelivery(request)
    together.wait(AGENTS, timeout=600)
    together.release()

    started, peak, statuses = time.perf_counter(), before, Counter()
    while projects:
        time.sleep(1)
        peak = max(peak, bench.memory(), key=Counter.total)
        while projects:
            found = deliveries.GetDelivery(pb.GetDeliveryRequest(project_id=projects[-1])).delivery
            if found.status == pb.DELIVERY_STATUS_WORKING:
                break
            statuses[found.status] += 1
            projects.pop()
    took, ready = time.perf_counter() - started, statuses[pb.DELIVERY_STATUS_AWAITING_MERGE]
    repeats = len(seen) - AGENTS * (STEPS_OF_EACH + 1)
    logs = "".join(map(bench.cluster.log, PROCESSES))
    errors = re.findall('.*(?:"level": ?"error"|"step failed").*', logs)
    print(f"{AGENTS} agents at once, {STEPS_OF_EACH} steps each, then tests, QA and scanners")
    print(f"  {ready} await their merge after {took:.0f} s; {repeats} model calls repeated")
    print(f"  {len(errors)} errors", *errors[:3], sep="\n    ")
    print(f"  memory (PSS): {before.total()} MB before, {peak.total()} MB at most")
    print("  " + ", ".join(f"{name} {used}" for name, used in peak.most_common()))
    return (ready, repeats, errors) == (AGENTS, 0, [])


def main() -> int:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    cluster = Cluster()
    try:
        with tempfile.TemporaryDirectory() as scratch, StandIn() as model:
            os.environ["CREWLINE_HOME"] = scratch
            bench = Bench(cluster, model, Path(scratch))
            met = [steps(bench, 20, 100), steps(bench, 20_000, 300), crowd(bench)]
            return 0 if all(met) else 1
    finally:
        cluster.close()


if __name__ == "__main__":
    sys.exit(main())
