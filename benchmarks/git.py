"""The git service: reading 50,000 files, a checkpoint's upload, and moving 500 MB."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from crewline.gates.v1 import projects_pb2, projects_pb2_grpc, workspaces_pb2, workspaces_pb2_grpc
from crewline.git.v1 import code_pb2, code_pb2_grpc
from crewline.git.v1.transfer_pb2 import DownloadRequest, UploadRequest
from crewline.git.v1.transfer_pb2_grpc import TransferServiceStub
from forges.folders import Folder
from harness import Cluster
from harness.cli import Crewline, run_process
from harness.people import new_user

FILES = 50_000
LINES = 40
ROUNDS = 5
CHECKPOINTS = 200
MB = 10**6
MAX_READ_SECONDS = 1
MAX_GROWTH_MB = 150


class Bench:
    def __init__(self, cluster: Cluster, scratch: Path) -> None:
        self.cluster, self.scratch = cluster.start("git"), scratch
        self.owner = new_user(cluster)
        self.environment = Crewline(cluster, self.owner, scratch).environment()
        request = workspaces_pb2.CreateWorkspaceRequest(name="benchmark")
        workspaces = self.owner.client(workspaces_pb2_grpc.WorkspaceServiceStub)
        self.workspace = workspaces.CreateWorkspace(request).workspace

    def project(self, name: str) -> projects_pb2.Project:
        request = projects_pb2.CreateProjectRequest(workspace_id=self.workspace.id, name=name)
        return (
            self.owner.client(projects_pb2_grpc.ProjectServiceStub).CreateProject(request).project
        )

    def crewline(self, *arguments: object) -> None:
        run_process(*arguments, env=self.environment)


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median(action: Callable[[], object]) -> float:
    return statistics.median(seconds(action) for _ in range(ROUNDS))


def imported(path: Path, commits: Iterator[Iterator[tuple[str, bytes]]]) -> Folder:
    """A bare repository with these commits on `main`."""
    Folder(path.parent).git("init", "--quiet", "--bare", "--initial-branch=main", path)
    command = ["git", "-C", path, "fast-import", "--quiet", "--depth=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:
        for files in commits:
            importer.stdin.write(b"commit refs/heads/main\ncommitter B <b@b> 1 +0000\ndata 0\n")
            for name, content in files:
                importer.stdin.write(f"M 100644 inline {name}\ndata {len(content)}\n".encode())
                importer.stdin.write(content)
    return Folder(path)


def sources(numbers: range, seed: int) -> Iterator[tuple[str, bytes]]:
    chance, words = random.Random(seed), [f"word{n}" for n in range(3000)]
    for n in numbers:
        lines = [" ".join(chance.choices(words, k=5)) for _ in range(LINES)]
        yield f"p{n // 1000}/m{n // 20 % 50}/f{n}.py", "\n".join([*lines, f"only_{n}\n"]).encode()


def reading(bench: Bench) -> bool:
    commits = [sources(range(FILES), 1), sources(range(0, FILES, 250), 2)]
    folder, project = imported(bench.scratch / "many.git", iter(commits)), bench.project("many")
    bench.crewline("repo", "adopt", folder.path, "-p", project.name)
    code, ours = bench.owner.client(code_pb2_grpc.CodeServiceStub), {"project_id": project.id}
    last, base = f"only_{FILES - 1}", folder.git("rev-parse", "HEAD~1")
    found = code.Search(code_pb2.SearchRequest(query=last, **ours))
    assert (len(found.matches), found.files_scanned, found.truncated) == (1, FILES, False)
    reads = {
        "tree": (["tree"], code.GetTree, code_pb2.GetTreeRequest(**ours)),
        "tree, recursive": (
            ["tree", "-r"],
            code.GetTree,
            code_pb2.GetTreeRequest(recursive=True, **ours),
        ),
        "file": (
            ["file", "p9/m0/f9000.py"],
            code.GetFile,
            code_pb2.GetFileRequest(path="p9/m0/f9000.py", **ours),
        ),
        "search, every file": (
            ["search", last],
            code.Search,
            code_pb2.SearchRequest(query=last, **ours),
        ),
        "diff of 200 files": (
            ["diff", "main", "--base", base],
            code.GetDiff,
            code_pb2.GetDiffRequest(base=base, **ours),
        ),
    }
    print(f"{FILES:,} files{'RPC':>20}{'command':>10}")
    met = True
    for name, (arguments, rpc, request) in reads.items():
        called = median(lambda rpc=rpc, request=request: rpc(request))
        typed = median(lambda words=arguments: bench.crewline("code", *words, "-p", project.name))
        print(f"  {name:22}{called * 1000:5.0f} ms{typed * 1000:7.0f} ms")
        met &= typed < MAX_READ_SECONDS
    checkpoints(bench, project, folder)
    return met


def checkpoints(bench: Bench, project: projects_pb2.Project, folder: Folder) -> None:
    transfer = bench.cluster.agent(project, "dev", fence=1, run_id="run").client(
        TransferServiceStub
    )
    times = []
    for n in range(CHECKPOINTS):
        script = (
            "commit refs/heads/main\ncommitter B <b@b> 1 +0000\ndata 0\nfrom refs/heads/main^0\n"
            f"M 100644 inline p0/m0/step.py\ndata 9\nstep {n:03}\n"
        )
        folder.git("fast-import", "--quiet", input=script.encode())
        request = UploadRequest(
            project_id=project.id, commit=folder.head, keep_as="checkpoints/run"
        )
        request.data = folder.bytes("bundle", "create", "--quiet", "-", "HEAD~1..HEAD")
        times.append(seconds(lambda request=request: transfer.Upload(iter([request]))) * 1000)
    slow = statistics.quantiles(times, n=100)[94]
    print(f"  a checkpoint's upload: median {statistics.median(times):.0f} ms, p95 {slow:.0f} ms")


def resident(pid: int) -> int:
    """Of a process and its children, mapped packs included."""
    total, parent = 0, psutil.Process(pid)
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            # Until it runs its own program, a child shows its parent's memory.
            if process is parent or process.name() == "git":
                total += process.memory_info().rss
    return total


@contextmanager
def peak(pid: int) -> Iterator[list[int]]:
    samples, done = [resident(pid)], threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):
            while not done.wait(0.05):
                samples.append(resident(pid))

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def moving(bench: Bench) -> bool:
    def contents() -> Iterator[tuple[str, bytes]]:
        yield "model.bin", os.urandom(250 * MB)
        yield from ((f"assets/{n}.bin", os.urandom(MB)) for n in range(250))

    folder, project = (
        imported(bench.scratch / "large.git", iter([contents()])),
        bench.project("large"),
    )
    transfer = bench.cluster.service("execution").client(TransferServiceStub)
    service, client = bench.cluster.process("git").pid, []

    def upload() -> None:
        command = Crewline(bench.cluster, bench.owner, bench.scratch)
        adopting = command.spawn("repo", "adopt", folder.path, "-p", project.name)
        with peak(adopting.pid) as samples:
            complaint = adopting.communicate()[1]
        assert adopting.returncode == 0, complaint
        client.append(max(samples))

    def download() -> None:
        parts = transfer.Download(DownloadRequest(project_id=project.id))
        assert sum(len(part.data) for part in parts) > 500 * MB

    print("500 MB, half of it in one file")
    met = True
    for move in (upload, download):
        with peak(service) as samples:
            took = seconds(move)
        before, most = samples[0] / MB, max(samples) / MB
        print(
            f"  {move.__name__:10}{took:5.1f} s; service and its git: {before:.0f} → {most:.0f} MB"
        )
        met &= most - before < MAX_GROWTH_MB
    print(f"  the uploading command and its git: {client[0] / MB:.0f} MB")
    return met


def main() -> int:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    cluster = Cluster()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CREWLINE_HOME"] = scratch
            bench = Bench(cluster, Path(scratch))
            return 0 if all([reading(bench), moving(bench)]) else 1
    finally:
        cluster.close()


if __name__ == "__main__":
    sys.exit(main())
