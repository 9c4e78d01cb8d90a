"""What a decision costs: the pure function, its worst inputs, and a whole action over gRPC."""

import os
import statistics
import time
from contextlib import closing

import psutil

from crewline.common.v1.identity_pb2 import ROLE_MAINTAINER
from crewline.gates.v1 import actions_pb2 as pb
from crewline.gates.v1.actions_pb2_grpc import ActionServiceStub
from crewline.gates.v1.projects_pb2 import CreateProjectRequest
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.gates.v1.workspaces_pb2 import ListWorkspacesRequest
from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline_gates.policy.decision import Context, decide
from harness import Cluster

ORDINARY = "cd src && python -m pytest -q 2>&1 | tail -20"
STEPS = 500
# The longest commands that are still parsed: each piece, repeated, in each frame.
PIECES = [")", "$(", "${", '"$a"', "a&&", "a;", "a ", "{a,", "../", "a>", "<<E ", "\\\n"]
FRAMES = ["{}", "xargs {}", 'echo "{}"', "cat <<E\n{}\nE"]


def cpu_ms(command: str, repeats: int) -> float:
    proposal = pb.Proposal(terminal=pb.Terminal(command=command))
    context = Context(ROLE_MAINTAINER, activated=True)
    started = time.process_time()
    for _ in range(repeats):
        decide(proposal, context)
    return (time.process_time() - started) * 1000 / repeats


def whole_actions(cluster: Cluster) -> None:
    workspaces = cluster.client(WorkspaceServiceStub).ListWorkspaces(ListWorkspacesRequest())
    (workspace,) = workspaces.workspaces
    create = CreateProjectRequest(workspace_id=workspace.id, name="benchmark")
    project = cluster.client(ProjectServiceStub).CreateProject(create).project
    actions = cluster.agent(project, "dev-api", fence=1, run_id="run").client(ActionServiceStub)
    request = pb.ProposeActionRequest(
        project_id=project.id,
        proposal=pb.Proposal(terminal=pb.Terminal(command=ORDINARY)),
        delegation=pb.Delegation(user_id=workspace.key_holder_id, automatic=True),
    )
    gates = psutil.Process(cluster.process("gates").pid)
    latencies, cpu_before = [], sum(gates.cpu_times()[:2])
    for step in range(STEPS):
        request.request_id, started = str(step), time.perf_counter()
        action = actions.ProposeAction(request).action
        actions.FinishAction(pb.FinishActionRequest(project_id=project.id, action_id=action.id))
        latencies.append((time.perf_counter() - started) * 1000)
    cpu = (sum(gates.cpu_times()[:2]) - cpu_before) * 1000 / STEPS
    print(f"propose and finish: median {statistics.median(latencies):.1f} ms, {cpu:.1f} ms of CPU")


def main() -> None:
    longest = [frame.format(p * (64_000 // len(p))) for p in PIECES for frame in FRAMES]
    for name, milliseconds in {
        "an ordinary command": cpu_ms(ORDINARY, 2000),
        "1 MB": cpu_ms("echo " + "a" * 1_000_000, 100),
        "nested 1,000 deep": cpu_ms("echo " + "$(echo " * 1000 + ")" * 1000, 20),
        f"the slowest of {len(longest)} at 64 kB": max(cpu_ms(each, 1) for each in longest),
    }.items():
        print(f"{name}: {milliseconds:.2f} ms of CPU")
    with closing(Cluster()) as cluster:
        whole_actions(cluster)
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
