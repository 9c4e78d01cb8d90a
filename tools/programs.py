"""Makes the programs that the checks run available in `.tools/bin`, without root.

One that is installed is used as it is. `python tools/programs.py [NAME…]` gets the named ones, or
all that `make test` needs.
"""

import asyncio
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from crewline.gates.v1.environment_pb2 import Toolchain
from crewline_common.chromium import Chromium
from crewline_common.fetching import FetchError
from crewline_execution.sandbox import ToolchainError, toolchains
from crewline_stack import StackError
from crewline_stack.packages import install_command
from crewline_stack.programs import BUBBLEWRAP, Program

TOOLS = Path(__file__).resolve().parent.parent / ".tools"


def from_conda_forge(executable: str, package: str = "") -> Program:
    package = package or executable
    return Program(executable, f"conda install -c conda-forge {package}", conda=(package,))


def from_debian(executable: str, *packages: str) -> Program:
    return Program(executable, install_command(packages[0]), debian=packages)


FOR_TESTS = [
    BUBBLEWRAP,
    from_conda_forge("buf"),
    from_conda_forge("gitea"),
    from_conda_forge("grpcurl"),
    from_conda_forge("jq"),
    from_conda_forge("kustomize"),
    from_debian("docker-registry", "docker-registry"),
    from_debian("umoci", "umoci"),
    from_conda_forge("skopeo"),
    from_debian("pgbouncer", "pgbouncer"),
    from_debian("prometheus", "prometheus"),
    from_debian("promtool", "prometheus"),
]
SERVERS = [Toolchain(name=name) for name in ("postgresql", "redis-server", "mysql-server")]
"""What the tests of projects' services run."""
MCP_SERVER = "@modelcontextprotocol/server-everything@2026.8.31"
GRAFANA_TYPES = [
    "@grafana/schema@12.1.0",  # The version of Grafana in deploy/k8s.
    "@grafana/grafana-foundation-sdk@0.0.21",
    "ts-json-schema-generator@2.4.0",
]
ON_DEMAND = [
    from_conda_forge("etcd"),
    from_conda_forge("kube-apiserver", "kubernetes-server"),
    from_conda_forge("kubectl", "kubernetes-client"),
    from_conda_forge("llama-server", "llama.cpp[build=cpu*]"),
    from_conda_forge("ollama", "ollama[build=cpu*]"),
]


def provide(program: Program) -> None:
    link = TOOLS / "bin" / program.executable
    if link.exists():
        return
    found = program.require(TOOLS)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(found)


def provide_chromium() -> None:
    """The one that agents get, with a launcher for the console's tests."""
    launcher, command = TOOLS / "bin" / "chromium", Chromium(TOOLS).command()
    launcher.unlink(missing_ok=True)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    # Playwright's own driver needs this library, which a minimal system lacks too.
    (TOOLS / "lib").mkdir(exist_ok=True)
    for library in TOOLS.glob("browser/chromium/usr/lib/*/libatomic.so.1"):
        if not (TOOLS / "lib" / library.name).exists():
            shutil.copy(library, TOOLS / "lib")


def provide_mcp_server() -> None:
    """The protocol's reference server."""
    folder = TOOLS / "server-everything"
    if not (folder / "node_modules/.package-lock.json").exists():
        npm_install(folder, MCP_SERVER)


def provide_grafana_schema() -> None:
    """Grafana publishes its schema as TypeScript, and the tests want it as JSON."""
    folder, types = TOOLS / "grafana", Path(__file__).with_name("grafana_dashboard.ts")
    source, made_from = f"// {GRAFANA_TYPES}\n{types.read_text()}", folder / "made-from"
    if made_from.exists() and made_from.read_text() == source:
        return
    npm_install(folder, *GRAFANA_TYPES)
    shutil.copy(types, folder)
    options = {
        "module": "esnext",
        "moduleResolution": "bundler",
        "strict": True,
        "skipLibCheck": True,
    }
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    generate = ["node_modules/.bin/ts-json-schema-generator", "--tsconfig=tsconfig.json"]
    generate += [f"--path={types.name}", "--type=CrewlineDashboard"]
    subprocess.run(
        [*generate, "--expose=none", "--out=dashboard.schema.json"], cwd=folder, check=True
    )
    made_from.write_text(source)


def npm_install(folder: Path, *packages: str) -> None:
    if not shutil.which("npm"):
        sys.exit("The tests need Node 20 or later, with npm. Install them, and run this again.")
    install = ["npm", "install", "--loglevel=error", "--ignore-scripts", "--prefix", str(folder)]
    subprocess.run([*install, *packages], check=True)


if __name__ == "__main__":
    known = {program.executable: program for program in FOR_TESTS + ON_DEMAND}
    try:
        for program in [known[name] for name in sys.argv[1:]] or FOR_TESTS:
            provide(program)
        if not sys.argv[1:]:
            provide_chromium()
            asyncio.run(toolchains.Toolbox(TOOLS, toolchains.discover()).provide(SERVERS))
            provide_mcp_server()
            # The tests' images are made of it, so an installed one that isn't static won't do.
            from_debian("busybox", "busybox-static").fetch(TOOLS / "busybox")
            provide_grafana_schema()
    except (FetchError, StackError, ToolchainError) as error:
        sys.exit(str(error))
