"""Cuts the tests off from the developer's keys, servers and data, and loads the harness."""

import os
import re
import signal
from pathlib import Path

import pytest

_TOOLS = Path(__file__).parent / ".tools"
_PRIVATE = re.compile(
    r"^(CREWLINE_|OTEL_|OLLAMA_|KUBERNETES_|PG)|(_KEY|_TOKEN|_SECRET|_BASE_URL|_API_BASE)$"
)

for name in list(filter(_PRIVATE.search, os.environ)):
    del os.environ[name]
os.environ.pop("PYTHONUNBUFFERED", None)  # It would hide output that a command never flushes.
os.environ["CREWLINE_TOOLS_DIR"] = str(_TOOLS)
os.environ["PATH"] += f"{os.pathsep}{_TOOLS / 'bin'}"
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = [
    "harness.fixtures",
    "forges.fixtures",
    "harness.model",
    "harness.deliveries",
    "harness.scheduling",
    "harness.workers",
]


@pytest.fixture(autouse=True)
def _scratch_home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CREWLINE_HOME", str(tmp_path_factory.mktemp("home")))
