"""Real PostgreSQL and NATS, and services that start as real processes when a test asks."""

import atexit
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import psycopg
from psycopg.rows import dict_row

from crewline.common.v1.identity_pb2 import ACTOR_KIND_AGENT, Actor, Scope
from crewline.gates.v1.identity_pb2 import MintGrantRequest
from crewline.gates.v1.identity_pb2_grpc import IdentityServiceStub
from crewline_cli.install import Install
from crewline_stack.home import Home
from crewline_stack.launcher import Launcher
from crewline_stack.local import LocalStack, start_together
from crewline_stack.services import EVERYTHING, SERVICES, inherited, service_of
from harness.people import Identity

# A poll would take the fault that a test has laid for its own next request, or add to its count.
NO_FORGE_POLLS = {"CREWLINE_FORGE_POLL_SECONDS": "86400"}
# A project's toolchains come from what is installed, and nothing is fetched.
_NO_MIRRORS = dict.fromkeys(("CREWLINE_CONDA_MIRROR", "NPM_CONFIG_REGISTRY"), "file:///nonexistent")
# Every cluster of this process forks its services from one preloader.
_LAUNCHER = Launcher(inherited(os.environ | _NO_MIRRORS), Path("/"))
atexit.register(_LAUNCHER.close)
_RPC_COUNT = r'^crewline_rpc_requests_total.*/(\w+)".* (\S+)$'


def with_callees(names):
    """These services and the ones that they call, callees first."""
    needed = {each for name in names for each in (name, *EVERYTHING[name].calls)}
    return [name for name in EVERYTHING if name in needed]


def remove(folder):
    """An overlay leaves folders that even their owner can't read."""
    subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
    shutil.rmtree(folder, ignore_errors=True)


class Cluster:
    """Wherever a method takes a name, it is a service's, a replica's, `postgres` or `nats`."""

    def __init__(self, env=None):
        """`env` is given to every service."""
        _LAUNCHER.preload()
        self.home = Home(Path(tempfile.mkdtemp(prefix="crewline-test-")))
        self.stack = LocalStack(self.home, os.environ | _NO_MIRRORS, launcher=_LAUNCHER)
        self.nats_url = self.stack.nats_url
        self.owner_token = self.home.secret("owner_token")
        self._env = env or {}
        self._log_marks = {}
        self._halted = set()
        self.stack.start_servers()

    def close(self):
        for name in set(self.stack.processes) - {"postgres", "nats"}:
            self.kill(name)
        self.stack.stop()
        remove(self.home.root)

    def process(self, name):
        if name not in self.stack.processes:
            self.stack.add(name).environment |= self._env
        return self.stack.processes[name]

    def start(self, *names, env=None, callees=True):
        """Starts these services (all five by default) and those they call, unless they run.

        `env` is added to the named ones for good, and restarts them if it changes anything.
        """
        names = names or tuple(SERVICES)
        for name in names:
            process = self.process(name)
            if (changed := process.environment | (env or {})) != process.environment:
                process.stop()
                process.environment = changed
        services = [name for name in names if callees and name in (*SERVICES, "console")]
        processes = map(self.process, dict.fromkeys([*with_callees(services), *names]))
        stopped = [process for process in processes if not process.running]
        start_together(stopped)
        self._halted -= {process.name for process in stopped}
        return self

    def need(self, name):
        """Starts a service the first time. One that the test has stopped stays stopped."""
        if name not in self._halted and not self.process(name).running:
            self.start(name)

    def heal(self):
        """Brings back what the last test left stopped, but for replicas."""
        for name in ("postgres", "nats", *EVERYTHING):
            if name in self._halted:
                self.start(name, callees=False)

    def client(self, stub, token=None, at=None):
        """A blocking client, as the first owner by default. `at` names a replica or a service."""
        at = at or service_of(stub)
        self.need(at)
        return Install(
            dict.fromkeys(SERVICES, self.address(at)), self.owner_token if token is None else token
        ).stub(stub)

    def service(self, name):
        return Identity(self, self.token(name), name, name)

    def agent(self, project, name, fence=0, **scope):
        """An agent as execution presents it: with a grant for this scope."""
        request = MintGrantRequest(
            actor=Actor(kind=ACTOR_KIND_AGENT, id=name),
            scope=Scope(project_id=project.id, agent=name, **scope),
            fence=fence,
        )
        grant = self.service("execution").client(IdentityServiceStub).MintGrant(request)
        return Identity(self, grant.token, name, name)

    def stop(self, name):
        """Sends SIGTERM, waits, and returns the exit code."""
        self._halted.add(name)
        return self.process(name).stop()

    def kill(self, name):
        """Sends SIGKILL."""
        self._halted.add(name)
        self.process(name).kill()

    def restart(self, name, env=None):
        self.stop(name)
        self.start(name, env=env, callees=False)

    def replica(self, service, env=None):
        """Starts one more process of a service, with its own ports and folder. Returns its name."""
        count = sum(name.startswith(service) for name in self.stack.processes)
        name = f"{service}-{max(count, 1) + 1}"
        self.stack.add(service, name).environment |= self._env | (env or {})
        self.start(name)
        return name

    def wipe(self, name):
        """Kills a process and empties its data folder."""
        self.kill(name)
        remove(self.data_dir(name))
        self.data_dir(name).mkdir()

    def address(self, name):
        return self.stack.ports.address(name)

    def http_url(self, name):
        return f"http://{self.address(f'{name}/http')}"

    def metrics_url(self, name):
        return f"http://{self.address(f'{name}/metrics')}/metrics"

    def rpcs(self):
        """How many calls the five services have answered, by method."""
        counts = Counter()
        for name in SERVICES:
            with urlopen(self.metrics_url(name)) as page:
                for method, count in re.findall(_RPC_COUNT, page.read().decode(), re.M):
                    counts[method] += round(float(count))
        return counts

    def data_dir(self, name):
        return self.home.data(name)

    def token(self, service):
        return self.stack.service_token(service)

    def database_url(self, service=None):
        """A service's own URL, or the superuser's."""
        return self.stack.database_url(service) if service else self.stack.postgres.url()

    def sql(self, service, statement, parameters=None):
        """Runs one statement in a service's schema, as its role. Rows come as dicts."""
        with psycopg.connect(self.database_url(service), row_factory=dict_row) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def await_timeline(self, within=5):
        """Until execution has folded in the events so far, unless a test keeps it from that."""
        deadline = time.monotonic() + within
        with suppress(psycopg.Error):
            for service in ("gates", "llm-gateway", "git", "backlog"):
                total = self.sql(service, "SELECT count(*) FROM events")[0]["count"]
                folded = f"SELECT 1 FROM cursors WHERE name = '{service}' AND number >= {total}"
                while total and not self.sql("execution", folded) and time.monotonic() < deadline:
                    time.sleep(0.02)

    def log(self, name):
        return self.home.log(name).read_text(errors="replace")

    def new_log_lines(self):
        """What each process has written since the last call."""
        written = {}
        for path in self.home.root.glob("logs/*.log"):
            with path.open("rb") as log:
                log.seek(self._log_marks.get(path, 0))
                written[path.stem] = log.read().decode(errors="replace").splitlines()
                self._log_marks[path] = log.tell()
        return written
