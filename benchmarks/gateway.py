"""The gateway beside the LiteLLM proxy, on one upstream: CPU, added latency and memory.

Crewline runs with a project token, a blocking budget and synced commits, and its figures cover
the gateway, gates, PostgreSQL and NATS. LiteLLM runs with a master key and no database.
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import aiohttp
import psutil
import uvloop

from crewline.gates.v1 import projects_pb2, projects_pb2_grpc, workspaces_pb2, workspaces_pb2_grpc
from crewline.llm.v1 import chat_pb2, chat_pb2_grpc, limits_pb2, limits_pb2_grpc
from crewline_common.clients import connect_async
from crewline_standin import Reply, StandIn
from harness import Cluster, eventually
from harness.model import bind, project_token
from harness.people import new_user

TOOLS = Path(os.environ["CREWLINE_TOOLS_DIR"])
LITELLM = "1.108.22"
LITELLM_KEY = "sk-benchmark-0123456789"
CONCURRENCY = 32
OPEN_STREAMS = 1000
ROUNDS = 3
TURN_CALLS = 30
REPLY = "word " * 50
PACE = 0.02
LATENCY_SHARE = 0.25
"""The most of LiteLLM's added latency that a lone whole reply or stream may add."""

SENTENCE = "The quick brown fox jumps over the lazy dog, then writes a test. "
PROMPT = SENTENCE * 4
LONG_PROMPT = SENTENCE * (400_000 // len(SENTENCE))

Call = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Scenario:
    name: str
    prompt: str = PROMPT
    stream: bool = False
    grpc: bool = False
    target: float = 0
    """How many times less CPU than LiteLLM."""


WHOLE = Scenario("whole reply", target=12)
STREAM = Scenario("50-chunk stream", stream=True, target=30)
LONG = Scenario("400 kB prompt", LONG_PROMPT)
SCENARIOS = [
    WHOLE,
    STREAM,
    Scenario("50 chunks, 20 ms apart", f"Slowly. {PROMPT}", stream=True),
    LONG,
    Scenario("50-chunk stream, gRPC", stream=True, grpc=True),
]


@dataclass
class Side:
    """Something that serves chat completions, and the processes that it takes."""

    url: str
    key: str
    pids: list[int]
    grpc_address: str = ""
    calls: int = 0

    def processes(self) -> list[psutil.Process]:
        roots = [psutil.Process(pid) for pid in self.pids]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def cpu_seconds(self) -> float:
        while all(map(psutil.pid_exists, self.pids)):
            # The time of one that has just ended has moved to its parent, so all are read again.
            with suppress(psutil.NoSuchProcess):
                return sum(sum(process.cpu_times()[:4]) for process in self.processes())
        raise RuntimeError(f"A process behind {self.url} has died.")

    def resident_mb(self) -> float:
        """Of the process that holds the streams."""
        return psutil.Process(self.pids[0]).memory_info().rss / 1e6

    def caller(self, session: aiohttp.ClientSession, scenario: Scenario) -> Call:
        if scenario.grpc and self.grpc_address:
            return self._over_grpc(scenario)
        messages = [{"role": "user", "content": scenario.prompt}]
        request = {"model": "default", "messages": messages, "stream": scenario.stream}
        body = json.dumps(request | {"max_tokens": 256}).encode()
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}

        async def call() -> None:
            async with session.post(
                f"{self.url}/chat/completions", data=body, headers=headers
            ) as r:
                self._check(await r.read())

        return call

    def _over_grpc(self, scenario: Scenario) -> Call:
        chat = chat_pb2_grpc.ChatServiceStub(connect_async("gateway", self.grpc_address, self.key))
        message = chat_pb2.Message(role=chat_pb2.MESSAGE_ROLE_USER, content=scenario.prompt)
        request = chat_pb2.ChatRequest(messages=[message], max_output_tokens=256)

        async def call() -> None:
            frames = [frame async for frame in chat.Chat(request)]
            self._check(frames[-1].reply.message.content.encode())

        return call

    def _check(self, reply: bytes) -> None:
        if reply.count(b"word ") != 50:
            raise RuntimeError(f"{self.url} answered {reply[-300:]!r}")
        self.calls += 1


async def cpu_ms(side: Side, call: Call, seconds: float) -> float:
    """CPU time for each call, with CONCURRENCY callers at work."""

    async def keep_calling() -> None:
        while time.monotonic() < deadline:
            await call()

    calls, cpu, deadline = side.calls, side.cpu_seconds(), time.monotonic() + seconds
    await asyncio.gather(*(keep_calling() for _ in range(CONCURRENCY)))
    return (side.cpu_seconds() - cpu) * 1000 / (side.calls - calls)


async def latency_ms(calls: list[Call], count: int = 300) -> list[tuple[float, float]]:
    """Each one's median and 99th percentile, a call at a time. They take turns, to share noise."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(count // TURN_CALLS):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(TURN_CALLS):
                started = time.perf_counter()
                await call()
                taken.append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(0.05)  # LiteLLM logs a call after it has answered.
    return [(statistics.median(each), statistics.quantiles(each, n=100)[-1]) for each in times]


async def memory_mb(side: Side, call: Call, model: StandIn) -> float:
    """With OPEN_STREAMS streams, each held in mid-reply."""
    hold = model.hold(after_frames=5)
    streams = asyncio.gather(*(call() for _ in range(OPEN_STREAMS)))
    await asyncio.to_thread(hold.wait, OPEN_STREAMS, 120)
    during = side.resident_mb()
    hold.release()
    await streams
    return during


async def compare(ours: Side, theirs: Side, model: StandIn, seconds: float) -> bool:
    met = True
    sides = (ours, theirs)
    unlimited, patient = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=900)
    async with aiohttp.ClientSession(connector=unlimited, timeout=patient) as session:
        for side in sides:
            for scenario in (WHOLE, STREAM):
                await cpu_ms(side, side.caller(session, scenario), 1)

        idle = [side.resident_mb() for side in sides]

        print(f"{'CPU ms a call':28}{'Crewline':>9}{'LiteLLM':>9}{'ratio':>8}")
        for scenario in SCENARIOS:
            calls = [(side, side.caller(session, scenario)) for side in sides]
            rounds = [[await cpu_ms(*each, seconds) for each in calls] for _ in range(ROUNDS)]
            we, they = map(statistics.median, zip(*rounds, strict=True))
            met &= they / we >= scenario.target
            goal = f"  (target {scenario.target}×)" if scenario.target else ""
            print(f"  {scenario.name:26}{we:9.2f}{they:9.2f}{they / we:7.1f}×{goal}", flush=True)

        print(f"{'Added ms, p50 and p99':28}{'Crewline':>18}{'LiteLLM':>18}")
        for scenario in (WHOLE, STREAM, LONG):
            callers = [side.caller(session, scenario) for side in (Side(model.url, "", []), *sides)]
            (direct, _), *taken = await latency_ms(callers)
            added = [ms - direct for pair in taken for ms in pair]
            share = added[0] / added[2]
            met &= share <= LATENCY_SHARE or not scenario.target
            goal = f"  (target {LATENCY_SHARE:.0%})" if scenario.target else ""
            figures = "".join(f"{ms:9.1f}" for ms in added)
            print(f"  {scenario.name:26}{figures}{share:7.0%}{goal}", flush=True)

        # Last, so that a swollen heap doesn't slow the rest.
        busy = [await memory_mb(side, side.caller(session, STREAM), model) for side in sides]
        print(f"{'Resident MB':28}{'Crewline':>9}{'LiteLLM':>9}")
        for name, (we, they) in (("idle", idle), (f"{OPEN_STREAMS:,} open streams", busy)):
            print(f"  {name:26}{we:9.0f}{they:9.0f}")
    return met


def start_crewline(cluster: Cluster, model: StandIn) -> Side:
    owner = new_user(cluster)
    workspaces = owner.client(workspaces_pb2_grpc.WorkspaceServiceStub)
    workspace = workspaces.CreateWorkspace(
        workspaces_pb2.CreateWorkspaceRequest(name="b")
    ).workspace
    new = projects_pb2.CreateProjectRequest(workspace_id=workspace.id, name="benchmark")
    project = owner.client(projects_pb2_grpc.ProjectServiceStub).CreateProject(new).project
    bind(model, owner, workspace, context=1_000_000)
    budget = limits_pb2.SetLimitRequest(
        project_id=project.id, kind=limits_pb2.LIMIT_KIND_PROJECT, limit_micros=10**11
    )
    owner.client(limits_pb2_grpc.LimitServiceStub).SetLimit(budget)
    pids = [cluster.process(name).pid for name in ("llm-gateway", "gates", "postgres", "nats")]
    url = f"{cluster.http_url('llm-gateway')}/v1"
    return Side(url, project_token(owner, project), pids, cluster.address("llm-gateway"))


@contextmanager
def litellm(model: StandIn, folder: Path) -> Iterator[Side]:
    """In an environment of its own, and told to reach nothing but the upstream."""
    home = TOOLS / f"litellm-{LITELLM}"
    if not (home / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = [home / "bin/pip", "install", "--quiet", f"litellm[proxy]=={LITELLM}"]
        subprocess.run(install, check=True)
    upstream = {"model": "openai/standin", "api_base": model.url, "api_key": "none"}
    config = folder / "litellm.yaml"
    config.write_text(
        json.dumps({"model_list": [{"model_name": "default", "litellm_params": upstream}]})
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        "PATH": os.defpath,
        "LITELLM_MASTER_KEY": LITELLM_KEY,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "AIOHTTP_CONNECTOR_LIMIT": "2000",
        "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "2000",  # It opens 500 streams at most by default.
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
        "LITELLM_TELEMETRY_DISABLED": "true",
    }

    def ready() -> bool:
        try:
            return urlopen(f"http://127.0.0.1:{port}/health/liveliness").status == 200
        except OSError:
            return False

    command = [home / "bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--keepalive_timeout", "600"]
    with subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.DEVNULL) as proxy:
        try:
            eventually(ready, timeout=180)
            yield Side(f"http://127.0.0.1:{port}/v1", LITELLM_KEY, [proxy.pid])
        finally:
            proxy.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="the length of a round")
    seconds = parser.parse_args().seconds
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))

    with ExitStack() as stack:
        model = stack.enter_context(StandIn(record=False))
        model.script(REPLY)
        model.script(Reply(REPLY, pace=PACE), match="Slowly.")
        cluster = Cluster()
        stack.callback(cluster.close)
        ours = start_crewline(cluster, model)
        theirs = stack.enter_context(litellm(model, cluster.home.root))
        print(f"LiteLLM {LITELLM}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
        met = uvloop.run(compare(ours, theirs, model, seconds))
        [ledger] = cluster.sql(
            "llm-gateway", "SELECT count(*) FROM token_usage WHERE NOT estimated"
        )
        print(f"{ours.calls:,} calls left {ledger['count']:,} exact rows.")
    return 0 if met and ledger["count"] == ours.calls else 1


if __name__ == "__main__":
    sys.exit(main())
