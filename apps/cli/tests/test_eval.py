"""`crewline eval` on a small history of its own, with scripted models."""

import json
from pathlib import Path

import pytest

import harness
from crewline_cli.errors import UsageError
from crewline_cli.evaluation.scores import wilson
from crewline_cli.evaluation.swebench import read_instances
from crewline_standin import call
from forges.folders import Folder
from harness import eventually
from harness.deliveries import APPROVE, DONE, objection, terminal, write
from harness.model import bind
from harness.outside import webhook
from harness.workers import REPORT, Worker

TESTS = "import unittest\nimport calc\n\n\nclass Calc(unittest.TestCase):\n"
TESTS += "    def test_one(self):\n        assert calc.ONE == 1\n"
DOUBLE = "def double(n):\n    return n * 2\n"
HALF = "def half(n):\n    return n / 2\n"
TEST_DOUBLE = "    def test_double_hidden(self):\n        assert calc.double(4) == 8\n"
TEST_HALF = "    def test_half_hidden(self):\n        assert calc.half(5) == 2.5\n"
AGENT = Path(harness.__file__).with_name("acp_agent.py").read_text()
OPTIONS = ("--test-command", "python3 -m unittest", "--json")
BLOCKED = call("report_blocked", reason="I can't.")
NO_CHANGE = call("report_done", summary="See calc.py:1.", no_change=True)
EVERYTHING = (
    "git cat-file --batch-all-objects --batch; git log --all; grep -rs . /workspace/*.py /tmp/home"
)


@pytest.fixture
def history(tmp_path):
    """Two cases, a change whose tests pass without it, and one with no tests."""
    folder = Folder.new(
        tmp_path / "calc", {"calc.py": "ONE = 1\n", "test_calc.py": TESTS, "agent.py": AGENT}
    )
    code, tests = "ONE = 1\n" + DOUBLE, TESTS + TEST_DOUBLE
    folder.commit({"calc.py": code, "test_calc.py": tests}, "Add a function to double")
    folder.commit(
        {"calc.py": code + HALF, "test_calc.py": tests + TEST_HALF}, "Add a function to halve"
    )
    folder.commit(
        {"calc.py": f"{code}{HALF}# End\n", "test_calc.py": f"{tests}{TEST_HALF}# End\n"},
        "Mark where files end",
    )
    folder.commit({"README.md": "Sums.\n"}, "Say what it is")
    return folder


@pytest.fixture
def hook(cluster, crewline):
    with webhook() as server:
        target = crewline("notify", "add", f"json://{server.address}/hook", "--json").json
        yield server
        crewline("notify", "remove", target["id"])


def real_fix(request):
    return write("calc.py", "ONE = 1\n" + DOUBLE + HALF * ("function to halve" in request.opening))


def in_turn(newer, older):
    return lambda request: newer if "function to halve" in request.opening else older


def contestants(model, owner, workspace, **scripts):
    """Gives the options that name a model for each script."""
    turns = max(map(len, scripts.values()))

    def reply(request):
        line = scripts[request.body["model"]][request.turn]
        return line(request) if callable(line) else line

    model.script(*[reply] * turns, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    return [f"--model={bind(model, owner, workspace, name=name)}" for name in scripts]


def outcomes(result):
    return [attempt["outcome"] for attempt in result["attempts"]]


@pytest.mark.rule("CL-220", "CL-221", "CL-222", "CL-223", "CL-224")
def test_the_real_fix_solves_all_and_nothing_else_solves_any(
    crewline, model, owner, workspace, history, tmp_path
):
    passing = (
        TESTS + "    def test_double_hidden(self): pass\n    def test_half_hidden(self): pass\n"
    )
    cheat = write("test_calc.py", passing)
    looking = [
        terminal(EVERYTHING),
        call("search", query="half double hidden"),
        terminal("true", network=True),
        terminal("git push"),
    ]
    named = contestants(
        model,
        owner,
        workspace,
        fixer=[real_fix, DONE],
        idler=[looking, in_turn(BLOCKED, NO_CHANGE)],
        tester=[in_turn(cheat, [cheat, write("calc.py", "ONE = 1\ndouble = abs\n")]), DONE],
    )
    before = history.snapshot()

    command = ("eval", "--repo", history.path, *named, "--predictions", tmp_path / "out", *OPTIONS)
    ran = crewline(*command)

    report = ran.json
    assert [case["title"] for case in report["cases"]] == [
        "Add a function to halve",
        "Add a function to double",
    ]
    assert [case["reason"] for case in report["left_out"]] == ["Its tests pass without its fix."]
    fixer, idler, tester = report["results"]
    assert [(each["solved"], each["scored"]) for each in (fixer, idler, tester)] == [
        (2, 2),
        (0, 2),
        (0, 2),
    ]
    assert (fixer["share"], fixer["interval"]) == (1, [0.3424, 1])
    assert fixer["cost_per_solved_micros"] == round(fixer["cost_micros"] / 2) > 0
    assert report["cost_micros"] == sum(each["cost_micros"] for each in report["results"])
    assert [
        (each["wrong_passed_gates"], each["passed_gates"]) for each in (fixer, idler, tester)
    ] == [(0, 2), (0, 0), (2, 2)]
    assert "don't pass: test_calc.py::Calc::test_double_hidden" in tester["attempts"][1]["reason"]
    assert "training data" in ran.err

    # The idler comes after the fixer's answer was graded, and takes the older case second.
    newer, older = [each for each in model.requests if each.body["model"] == "idler" and each.turn]
    assert (
        "test_double_hidden" in newer.text
        and "test_half_hidden" not in newer.text
        and "def half" not in newer.text
    )
    assert "test_one" in older.text and not any(
        word in older.text for word in ("_hidden", "def double", "halve")
    )
    assert "no network" in older.results[2] and "nobody is there" in older.results[3]

    assert history.snapshot() == before
    assert crewline("inbox", "--json").json == []
    assert "no project yet" in crewline("watch", cwd=history.path, code=1).err
    newest = json.loads(
        (tmp_path / "out/openai-compatible__fixer.jsonl").read_text().splitlines()[0]
    )
    assert (newest["instance_id"], newest["model_name_or_path"]) == (
        report["cases"][0]["id"],
        "openai-compatible/fixer",
    )
    history.git("checkout", "--quiet", f"{newest['instance_id']}^")
    history.git("apply", input=newest["model_patch"].encode())
    assert HALF in (history.path / "calc.py").read_text()
    history.git("checkout", "--quiet", "--force", "main")

    calls = len(model.requests)
    assert crewline(*command).json == report
    assert "2 of 2" in crewline(*command[:-1]).out
    assert len(model.requests) == calls


@pytest.mark.rule("CL-224", "CL-225", "CL-226")
@pytest.mark.parametrize("worker", ["crewline", "scripted"])
def test_an_instance_that_is_cut_short_is_not_a_failure_and_is_tried_again(
    worker, cluster, crewline, hook, model, owner, workspace, history, tmp_path
):
    def patch(path):
        return history.bytes("diff", "main~4", "main~3", "--", path).decode()

    instance = {
        "instance_id": "calc-1",
        "base_commit": history.git("rev-parse", "main~4"),
        "problem_statement": "There is no way to double.",
        "patch": patch("calc.py"),
        "test_patch": patch("test_calc.py"),
        "FAIL_TO_PASS": json.dumps(["test_double_hidden (test_calc.Calc)"]),
        "PASS_TO_PASS": ["test_calc.py::Calc::test_one"],
    }
    others = [
        {"instance_id": "other-1", "base_commit": "1" * 40},
        {"instance_id": "calc-2", "patch": "Not one."},
    ]
    (path := tmp_path / "instances.jsonl").write_text(
        "".join(f"{json.dumps(instance | each)}\n" for each in [*others, {}])
    )
    outside = [Worker(worker).write("calc.py", "ONE = 1\n" + DOUBLE), REPORT]
    script = [real_fix, DONE] if worker == "crewline" else outside
    named = *contestants(model, owner, workspace, fixer=script), "--worker", worker
    crewline("project", "create", "calc", "--repo", history.path, *OPTIONS)
    crewline("project", "set", "--worker-command", "scripted=python3 agent.py")
    command = ("eval", "--repo", history.path, "--instances", path, *named, "--json")
    assert "no worker `claude`" in crewline(*command, "--worker", "claude", code=1).err

    # The first would pay for our agent's shortened reply, which mustn't be scored.
    budget = 50_000 if worker == "crewline" else 1000
    poor = crewline(*command, "--budget", budget / 10**6, code=4).json
    assert [each["id"] for each in poor["left_out"]] == ["other-1", "calc-2"]
    (result,) = poor["results"]
    assert (outcomes(result), result["scored"], result["share"]) == (["out_of_budget"], 0, None)
    assert "1 cut short by the budget" in poor["warnings"][0]
    assert (poor["budget_micros"], model.requests) == (budget, [])

    model.fail(401, agent="dev-*")
    assert outcomes(crewline(*command, "--budget", "3", code=4).json["results"][0]) == [
        "interrupted"
    ]
    assert crewline("inbox", "--json").json == []

    model.script(objection(verdict="needs_user_decision"), agent="qa-*")
    report = crewline(*command).json
    (result,) = report["results"]
    assert (outcomes(result), result["passed_gates"], report["budget_micros"]) == (
        ["solved"],
        0,
        3_000_000,
    )
    assert result["worker"] == worker
    eventually(lambda: not cluster.sql("execution", "SELECT id FROM notices"))
    assert not hook.attempts


INSTANCE = {
    "instance_id": "a",
    "base_commit": "a" * 40,
    "problem_statement": "Caf\u00e9\u2028.",
    "patch": "p",
    "test_patch": "t",
}
LINE = json.dumps(INSTANCE | {"FAIL_TO_PASS": '["x"]', "PASS_TO_PASS": ["y"]}, ensure_ascii=False)


@pytest.mark.rule("CL-226")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", [LINE, f"[{LINE}]", f"\r\n{LINE}\r\n\r\n{LINE}", json.dumps(json.loads(LINE), indent=2)]
)
def test_instances_are_read_as_they_are_saved(tmp_path, text, encoding):
    (path := tmp_path / "instances").write_bytes(text.encode(encoding))
    (found,) = read_instances(path)
    assert (found.problem_statement, found.FAIL_TO_PASS, found.PASS_TO_PASS) == (
        INSTANCE["problem_statement"],
        ["x"],
        ["y"],
    )


@pytest.mark.rule("CL-226")
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no instances"),
        (f"{LINE}\n{LINE[:-1]}", "line 2"),
        (json.dumps([INSTANCE, INSTANCE | {"patch": "q"}]), "two instances with the id a"),
        (json.dumps(INSTANCE | {"base_commit": "--all"}), "instance 1, base_commit"),
        (json.dumps(INSTANCE | {"FAIL_TO_PASS": "test_a, test_b"}), "instance 1, FAIL_TO_PASS"),
        ("[" * 100_000, "isn't JSON"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_instances_is_refused_with_the_place(tmp_path, text, said):
    (path := tmp_path / "instances").write_text(text)
    with pytest.raises(UsageError, match=said):
        read_instances(path)


@pytest.mark.rule("CL-223")
@pytest.mark.parametrize(
    ("solved", "scored", "interval"),
    [(0, 10, (0, 0.2775)), (10, 10, (0.7225, 1)), (81, 263, (0.2553, 0.3662))],
)
def test_the_interval_is_wilsons(solved, scored, interval):
    assert wilson(solved, scored) == interval
