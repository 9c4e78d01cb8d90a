"""What a release stored opens in every later version. `make released` adds a release's file."""

import json
import time
from pathlib import Path

import pytest

from harness import run_process
from harness.deliveries import APPROVE, DONE, TEST_PLAN, write
from harness.planning import hand_off, module_map, plan, script_acceptance, stories, story
from harness.small_task import approve_the_merge

RELEASED = Path(__file__).parent / "released"
VERSIONS = sorted({"0.1.0", *(file.stem for file in RELEASED.glob("*.zip"))})
IDLE_SECONDS = 2
# Each project of an unfinished install, and what it waits for.
WAITS = {
    "blocked": "task_blocked",
    "failing": "task_blocked",
    "asking": "terminal",
    "disputed": "verdict",
    "talking": "ready",
    "planned": "execution_plan",
    "capped": "budget",
}


@pytest.fixture
def local(real_programs, monkeypatch):
    monkeypatch.setenv("CREWLINE_IDLE_MINUTES", str(IDLE_SECONDS / 60))
    yield run_process
    run_process("down")


@pytest.mark.parametrize("version", VERSIONS)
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


@pytest.mark.parametrize("version", VERSIONS)
def test_work_that_a_release_left_waiting_goes_on_to_its_merge(local, version, model):
    model.script([stories(story("Greet", "R-1")), hand_off()], agent="po")
    model.script([module_map("core"), hand_off()], agent="architect")
    model.script(plan(core=1), agent="dev-lead")
    model.script([write(), DONE], agent="dev-[!l]*", repeat=True)
    model.script(TEST_PLAN, agent="qa-strategy")
    model.script(APPROVE, agent="qa-*")
    script_acceptance(model)
    local("restore", RELEASED / "unfinished" / f"{version}.zip")
    local("provider", "set", "openai-compatible", "--base-url", model.url)

    for project, wait in WAITS.items():
        local("resume", "-p", project, code=None)
        decided = {}
        while local("watch", "-p", project, "--json", code=None).json["status"] != "merged":
            item = local("inbox", "-p", project, "--json").json[0]
            assert item["id"] not in decided, item["summary"]
            decided[item["id"]] = item["type"]
            if item["type"] == "budget":
                local("answer", item["id"], "5", "-p", project, code=None)
            else:
                local("approve", item["id"], "-p", project, code=None)
        first, *_, last = decided.values()
        assert (first, last) == (wait, "git_merge")


def lost(then, now, path=""):
    """Where what was shown has gone or changed. A field may have been added anywhere."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [each for key in then for each in lost(then[key], now.get(key), f"{path}/{key}")]
    if isinstance(then, list) and isinstance(now, list):
        return lost(dict(enumerate(then)), dict(enumerate(now)), path)
    return [] if then == now else [f"{path}: {then!r} is now {now!r}"]


@pytest.mark.parametrize("file", sorted(RELEASED.glob("configured/*.zip")), ids=lambda f: f.stem)
def test_what_a_release_showed_of_a_project_is_still_shown(local, file):
    local("restore", file)
    then = json.loads(file.with_suffix(".json").read_text())
    now = {command: local(*command.split(), "--json").json for command in then}
    assert lost(then, now) == []
