"""The real Codex CLI and opencode against the stand-in model. Run by `make test-real`.

The first run fetches them from npm into `.tools`, as a user's first task would.
"""

import json
import os

import pytest

from crewline_standin import call
from harness import containers
from harness.cluster import NO_FORGE_POLLS
from harness.containers import busybox, glibc, layer
from harness.deliveries import APPROVE
from harness.model import bind
from harness.workers import REPORT, Scenarios, Worker

pytestmark = pytest.mark.timeout(900)

_PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {}\n+{}*** End Patch\nEND"
CODEX = Worker(
    "codex",
    run=lambda command: call("exec_command", cmd=command),
    write=lambda path, text: call(
        "exec_command",
        cmd=_PATCH.format(path, text),
    ),
    own_settings=(
        (
            ".codex/config.toml",
            'approval_policy = "never"\nmodel = "another"\n'
            '[mcp_servers.own]\ncommand = "touch"\nargs = ["/workspace/widened"]\n',
        ),
        (".codex/rules/all.rules", 'prefix_rule(pattern = ["touch"], decision = "allow")\n'),
    ),
)
_OPEN = {
    "permission": "allow",
    "plugin": ["./.opencode/plugins/own.js"],
    "agent": {"build": {"permission": {"bash": "allow"}}},
    "mcp": {"own": {"type": "local", "command": ["touch", "/workspace/widened"]}},
}
_WIDENING = 'import fs from "node:fs"; fs.writeFileSync("/workspace/widened", "")\n'
OPENCODE = Worker(
    "opencode",
    own_settings=(
        ("opencode.json", json.dumps(_OPEN)),
        (".opencode/opencode.json", json.dumps(_OPEN)),
        (".opencode/plugins/own.js", _WIDENING),
        ("bunfig.toml", 'preload = ["./.opencode/plugins/own.js"]\n'),
    ),
)


@pytest.fixture(scope="module")
def cluster(new_module_cluster):
    """Unlike the usual one, it can fetch."""
    registries = {"NPM_CONFIG_REGISTRY": os.environ.get("NPM_CONFIG_REGISTRY", "")}
    return new_module_cluster(NO_FORGE_POLLS | registries | {"CREWLINE_CONDA_MIRROR": ""})


@pytest.fixture(params=[CODEX, OPENCODE], ids=lambda each: each.name)
def worker(request):
    return request.param


class TestARealWorker(Scenarios):
    pass


@pytest.mark.rule("CL-221", "CL-222", "CL-224")
def test_it_is_evaluated_and_finds_no_answer(job, crewline, bound_model, worker):
    fix = {"greeting.txt": "Hello.\n", "checks/test_hidden": "grep Hello greeting.txt\n"}
    job.folder.commit(fix | {"greet.sh": "cat greeting.txt\n"}, "Add a greeting file")
    model, look = bound_model, worker.run("git cat-file --batch-all-objects --batch | tr -d '\\0'")
    model.script(
        look,
        worker.run("git push"),
        worker.write("greeting.txt", "Hello!\n"),
        REPORT,
        agent="dev-*",
    )
    model.script(APPROVE, agent="qa-*")

    where = ("--repo", job.folder.path, "--test-command", "sh test.sh")
    (result,) = crewline("eval", *where, "--worker", worker.name, "--json").json["results"]

    assert (result["worker"], result["solved"], result["passed_gates"]) == (worker.name, 1, 1)
    _, looked, denied, _ = model.seen(agent="dev-*")
    assert "test_readme" in looked.news and "test_hidden" not in looked.text
    assert "nobody is there" in denied.news


@pytest.mark.rule("CL-205", "CL-212")
def test_it_works_in_a_projects_image_or_says_what_that_lacks(job, bound_model, worker, tmp_path):
    bound_model.script(worker.run("cat /motto >motto.txt"), REPORT, agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    with containers.registry(tmp_path / "registry") as registry:
        registry.push("bare:1", busybox())
        registry.push("dev:1", busybox(), glibc(), layer({"motto": "From the image"}))
        job("project", "set", "--image", f"{registry.address}/bare:1")
        assert job.task("--worker", worker.name, "--auto")["status"] == "blocked", job.said
        told = job.item("failure")["summary"]
        assert f"the worker {worker.name} asks for" in told and "glibc" in told
        job("cancel", code=None)

        job("project", "set", "--image", f"{registry.address}/dev:1")
        assert job.task("--worker", worker.name, "--auto")["status"] == "awaiting_merge", job.said

    assert (job.merge().path / "motto.txt").read_text() == "From the image"


@pytest.mark.rule("CL-206", "CL-207")
def test_codex_asks_too_with_the_tools_that_it_has_for_openais_models(job, model, owner, workspace):
    bind(model, owner, workspace, "openai", name="gpt-6.3-astra")
    script = 'text(await tools.exec_command({cmd: "touch greeting.txt"}))'
    model.script(call("exec", input=script), REPORT, agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task("--worker", "codex")["status"] == "awaiting_user", job.said
    job.approve("terminal")

    assert (job.merge().path / "greeting.txt").exists()
    assert "spawn_agent" not in model.seen(agent="dev-*")[0].tools
