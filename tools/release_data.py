"""Makes this version's installs for `tests/integration/released/`, which later versions must open.

One has a task that merged and one that awaits approval. One has work that stopped at each kind of
wait. One has a project with much configured, and beside it what the commands showed of that. Their
secrets protect nothing else.
"""

import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from crewline_standin import StandIn, call
from harness import run_process
from harness.deliveries import APPROVE, DONE, objection, terminal, write
from harness.outside import forgetful_mcp_server, webhook
from harness.planning import ADR, hand_off, module_map, plan, rules, stories, story
from harness.small_task import adopting, approve_the_merge, start_a_task, use_standin

RELEASED = Path(__file__).resolve().parent.parent / "tests" / "integration" / "released"
SHOWN = [
    *("project show", "policy export", "budget list", "model explain", "mcp list", "notify list"),
    *("backlog", "log", "usage"),
]


def finished(model, scratch):
    start_a_task(run_process, model, scratch / "done")
    approve_the_merge(run_process, "done")
    start_a_task(run_process, model, scratch / "waiting")


def unfinished(model, scratch):
    model.script(objection(verdict="needs_user_decision"), agent="qa-*")
    for name, replies in {
        "blocked": [write(), call("report_blocked", reason="Which language?")],
        "failing": [call("read_file", path="missing.txt")] * 5,
        "asking": [terminal("touch greeting.txt")],
        "disputed": [write(), DONE],
    }.items():
        model.script(*replies, agent="dev-main", match=f"A {name} task")
        run_process("task", f"A {name} task", *adopting(scratch / name), code=None)

    model.script(rules("It greets"), "A greeter.", agent="creative")
    model.script([stories(story("Greet", "R-1")), hand_off()], agent="po")
    model.script([module_map("core"), call("propose_adr", **ADR), hand_off()], agent="architect")
    model.script(plan(core=1), agent="dev-lead")
    for name in ("talking", "planned", "capped"):
        run_process("project", "create", name, *adopting(scratch / name))
        run_process("project", "set", "-p", name, "--task-cap", "0.01" if name == "capped" else "1")
        delegated = ["--yes"] * (name == "capped")
        run_process("run", "A greeter", "-p", name, "--auto", *delegated, code=None)
    (ready,) = run_process("inbox", "-p", "planned", "--json").json
    run_process("approve", ready["id"], "-p", "planned", code=None)
    run_process("watch", "-p", "planned", code=None)


def configured(model, scratch):
    run_process("project", "create", "shop", *adopting(scratch / "shop"))
    settings = ["--variable", "CURRENCY=€", "--history", "merges", "--host", "example.com"]
    run_process("project", "set", *settings, "--worker-command", "ours=our-agent --acp")
    run_process("policy", "deny", "Terminal(make deploy)")
    run_process("budget", "set", "50")
    prices = ["--input-price", "1", "--output-price", "5", "--context", "100000", "--tools"]
    run_process("model", "add", spare := "openai-compatible/spare", *prices, "--vision")
    run_process("model", "use", "openai-compatible/standin", "--reasoning=low", "--fallback", spare)

    for task, path in {"T-1": "one.txt", "T-2": "two.txt"}.items():
        model.script(write(path), DONE, agent="dev-*", task=task)
    model.script(APPROVE, agent="qa-*")
    model.script("In `test.sh:1`.", agent="reader")
    (tasks := scratch / "tasks.md").write_text("- One\n- Two\n")
    run_process("task", "--each", tasks, "--attach", tasks, "--auto", code=3)
    run_process("approve", *(merge["id"] for merge in run_process("inbox", "--json").json))
    run_process("watch")
    run_process("ask", "Where are the tests?")

    # Last, so that nothing is ever sent to these addresses once their servers are gone.
    with webhook() as hook, forgetful_mcp_server() as server:
        run_process("notify", "add", f"json://{hook.address}/hook")
        run_process("mcp", "add", "docs", f"http://{server.address}/mcp", "-H", "X-Team: shop")

    shown = {command: run_process(*command.split(), "--json").json for command in SHOWN}
    file = RELEASED / "configured" / f"{version('crewline')}.json"
    file.write_text(json.dumps(shown, separators=(",", ":")) + "\n")


def keep(fill, folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, StandIn() as model:
        # No key or server of whoever runs this may end up in the file.
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ |= {"PATH": path, "HOME": scratch, "CREWLINE_HOME": f"{scratch}/home"}
        try:
            use_standin(run_process, model)
            fill(model, Path(scratch))
        finally:
            run_process("down")
        run_process("backup", folder / f"{version('crewline')}.zip", "--force")


if __name__ == "__main__":
    keep(finished, RELEASED)
    keep(unfinished, RELEASED / "unfinished")
    keep(configured, RELEASED / "configured")
