"""What a release stored opens in every later version. `make released` adds a release's file."""

import time
from pathlib import Path

import pytest

from harness import run_process
from harness.small_task import approve_the_merge

RELEASED = Path(__file__).parent / "released"
IDLE_SECONDS = 2


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setenv("CREWLINE_IDLE_MINUTES", str(IDLE_SECONDS / 60))
    yield run_process
    run_process("down")


@pytest.mark.parametrize("version", sorted({"0.1.0", *(f.stem for f in RELEASED.glob("*.zip"))}))
def test_a_released_install_opens_and_finishes_its_work(local, version, model, tmp_path):
    local("restore", RELEASED / f"{version}.zip")
    local("provider", "set", "openai-compatible", "--base-url", model.url)
    done = local("watch", "-p", "done", "--json").json
    assert done["status"] == "merged"
    assert done["cost_micros"] > 0
    bound = local("model", "explain", "-p", "done", "--json").json["model"]
    assert bound["active"] and bound["prices"]["output"] > 0
    assert local("model", "prices", bound["id"], "--json").json

    time.sleep(2 * IDLE_SECONDS)  # A stack with unfinished work isn't idle.
    assert local("status", "--json").json["state"] == "ready"

    assert local("watch", "-p", "waiting", "--json", code=3).json["paused"]
    approve_the_merge(local, "waiting")
    local("clone", tmp_path / "clone", "-p", "waiting")
    assert (tmp_path / "clone" / "greeting.txt").read_text() == "Hello.\n"
