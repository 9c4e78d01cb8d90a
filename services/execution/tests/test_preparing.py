"""A project's environment is worked out, proven and kept, by `prepare` and by a task."""

import json
import uuid

import psutil
import pytest

from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_PREPARE, StartDeliveryRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline_standin import Reply, Usage, call
from forges.folders import Folder
from harness import eventually
from harness.deliveries import APPROVE, DONE, terminal, write

pytestmark = pytest.mark.rule("CL-37", "CL-38")

PACKAGE = json.dumps({"scripts": {"test": "node --test"}})
READY = call("report_ready")


def node_test(name, check="true", skip=False):
    body = f"() => require('assert').ok({check})"
    return f"require('node:test')('{name}', {{skip: {json.dumps(skip)}}}, {body})\n"


def prepare(job, *options, code=0):
    return job.json("prepare", "--repo", job.folder.path, *options, code=code)


def needs_generating(job):
    """Nothing that is read says that the tests need a generated file."""
    job.folder.commit(
        {
            "package.json": PACKAGE,
            "a.test.js": "require('./made.js');" + node_test("made"),
            "notes/how.sh": "touch made.js\n",
        }
    )


def try_environment(*setup, **parts):
    steps = [{"command": command} for command in setup]
    return call("try_environment", setup=steps, suites=[{"command": "npm test"}], **parts)


def test_prepare_runs_every_suite_in_its_folder_with_no_model(job):
    plain = "!['NO_COLOR', 'TERM', 'PAGER', 'PYTHONUNBUFFERED'].some(name => name in process.env)"
    job.folder.commit(
        {
            "api/package.json": PACKAGE,
            "api/a.test.js": node_test("plain", plain) + node_test("later", skip=True),
            "web/package.json": PACKAGE,
            "web/b.test.js": node_test("here", "/web$/.test(process.cwd())") + node_test("old", 0),
        }
    )

    prepared = prepare(job)

    assert prepared["tests"] == {"passed": 2, "failed": 1, "skipped": 1}
    assert (prepared["project"], prepared["status"]) == (job.project.name, "prepared")
    assert "in web/: npm test" in job("project", "show").out
    assert job.json("inbox") == []


def test_the_users_commands_win_and_the_repositorys_pins_still_hold(job):
    job.folder.commit({"package.json": PACKAGE, "a.test.js": node_test("never", "false")})

    assert prepare(job, "--test-command", "sh test.sh")["tests"]["passed"] == 1

    job.folder.commit({".nvmrc": "99\n"})
    assert ".nvmrc" in prepare(job, code=1)["reason"]
    job("project", "set", "--toolchain", "node")
    assert prepare(job)["tests"]["passed"] == 1


def test_the_environment_is_worked_out_again_when_the_repository_says_more(job):
    job.folder.commit({"api/package.json": PACKAGE, "api/a.test.js": node_test("a")})
    assert prepare(job)["tests"]["passed"] == 1

    job.folder.commit({"web/package.json": PACKAGE, "web/b.test.js": node_test("b")})

    assert prepare(job)["tests"]["passed"] == 2


@pytest.mark.usefixtures("bound_model")
def test_another_test_command_of_the_users_gets_the_setup_that_it_needs(job, model):
    scripts = {"test": "node --test", "postinstall": "touch made.js"}
    job.folder.commit(
        {"package.json": json.dumps({"scripts": scripts, "dependencies": {"a": "file:a"}})}
    )
    job.folder.commit({"a/package.json": '{"name": "a", "version": "1.0.0"}'})
    prepare(job, "--test-command", "true")
    model.script([write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task("--auto", test="ls made.js && sh test.sh")["status"] == "awaiting_merge"


@pytest.mark.rule("CL-277")
@pytest.mark.parametrize(("module", "on_the_machine"), [("colorsys", True), ("only_ours", False)])
def test_the_users_command_gets_the_setup_if_it_could_test_an_installed_copy(
    job, module, on_the_machine
):
    package = json.dumps({"dependencies": {"a": "file:a"}})
    files = {"package.json": package, "a/package.json": '{"name": "a", "version": "1.0.0"}'}
    job.folder.commit(files | {f"src/{module}/__init__.py": "", "test/__init__.py": ""})

    prepare(job, "--test-command", "sh test.sh")

    assert ("Setup: npm install" in job.said) == on_the_machine


@pytest.mark.rule("CL-275")
@pytest.mark.parametrize("passing", [5, 1])
def test_another_install_is_tried_only_if_most_tests_fail(job, passing):
    tests = [node_test(f"t{n}", int(n < passing)) for n in range(passing + 4)]
    package = json.loads(PACKAGE) | {"dependencies": {"a": "file:a"}}
    files = {"package.json": json.dumps(package), "a.test.js": "".join(tests)}
    job.folder.commit(files | {"a/package.json": '{"name": "a", "version": "1.0.0"}'})

    assert prepare(job)["tests"] == {"passed": passing, "failed": 4, "skipped": 0}

    assert ("Trying another way" in job.said) == (passing < 4)


@pytest.mark.rule("CL-42", "CL-276")
def test_a_missing_submodule_is_on_the_timeline_and_the_tests_run_again_once_it_is_had(job):
    lib = Folder.new(job.folder.path.with_name("lib"), {"a.js": ""})
    tests = node_test("own") + node_test("lib", "require('./lib/a.js')")
    job.folder.commit({"package.json": PACKAGE, "a.test.js": tests})
    job.folder.link("lib", lib.head, "../lib")

    assert prepare(job)["tests"] == {"passed": 1, "failed": 1, "skipped": 0}

    assert job.said.count("Submodule lib can't be had") == 1
    assert "Submodule lib can't be had" in job("log").out
    job.folder.git("-c", "protocol.file.allow=always", "submodule", "update", "--init")
    assert prepare(job)["tests"] == {"passed": 2, "failed": 0, "skipped": 0}
    assert "can't be had" not in job.said


def test_a_service_can_be_added_as_a_command(job):
    fetch = "import urllib.request as r; r.urlopen('http://files:8123/README.md')"
    job.folder.commit({"checks/test_files": f'python3 -Sc "{fetch}"\n'})
    job("project", "set", "--service", "files:8123=python3 -Sm http.server 8123")

    assert prepare(job, "--test-command", "sh test.sh")["tests"]["passed"] == 2
    assert "isn't a service" in job("project", "set", "--service", "files", code=None).err


def test_with_no_model_prepare_gives_the_cause_and_a_later_one_tries_the_agent(job, request):
    needs_generating(job)

    failed = prepare(job, code=1)

    assert failed["tests"] == {"passed": 0, "failed": 0, "skipped": 0}
    assert "made.js" in job.said
    assert "needs a model" in job.said
    request.getfixturevalue("bound_model")
    request.getfixturevalue("model").script(
        try_environment("sh notes/how.sh"), READY, agent="setup"
    )
    assert prepare(job, "--auto")["tests"]["passed"] == 1


@pytest.mark.usefixtures("bound_model")
def test_the_setup_agent_tries_until_tests_run_and_the_user_confirms_once(job, model):
    needs_generating(job)
    model.script(
        [terminal("echo ruined >a.test.js; cat notes/*"), READY],
        try_environment("echo >a.test.js"),
        try_environment("true", variables={"not a name": ""}),
        try_environment("sh notes/how.sh", variables={"MODE": "test"}),
        terminal("echo $MODE; ls made.js"),
        READY,
        agent="setup",
    )
    model.script([write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task(test=None)["status"] == "awaiting_user"

    opening, early, changed, misnamed, ran, looked = model.seen(agent="setup")
    assert "made.js" in opening.news
    assert "No test ran" in early.news
    assert "must not change the repository: a.test.js" in changed.news
    assert "can't be a variable" in misnamed.news
    assert "On a fresh clone" in ran.news
    assert looked.results[-1] == "test\nmade.js"
    assert "sh notes/how.sh" in job.item("commands")["detail"]
    assert model.seen(agent="dev-*") == []

    job.approve("commands")
    merged = job.merge()
    job("pull")

    assert "ruined" not in (merged.path / "a.test.js").read_text()
    assert "Setup: `sh notes/how.sh`" in model.seen(agent="dev-*")[0].news
    job.folder.commit({"package.json": PACKAGE.replace("}}", '}, "engines": {"node": ">=16"}}')})
    assert prepare(job)["tests"]["passed"] == 1
    assert len(model.seen(agent="setup")) == 6


@pytest.mark.usefixtures("bound_model")
def test_the_setup_agent_is_told_the_credentials_that_it_must_give_again(job, model):
    needs_generating(job)
    compose = "services: {db: {image: postgres, environment: [POSTGRES_PASSWORD=open]}}"
    job.folder.commit({"compose.yaml": compose})
    model.script(call("report_blocked", reason="It needs a licence server."), agent="setup")

    prepare(job, code=1)

    assert "Variable of db: `POSTGRES_PASSWORD=open`" in model.seen(agent="setup")[0].news


@pytest.mark.usefixtures("bound_model")
def test_no_dev_work_is_paid_for_while_no_test_can_run_even_with_auto(job, model):
    needs_generating(job)
    model.script(call("report_blocked", reason="It needs a licence server."), agent="setup")

    assert job.task("--auto", test=None)["status"] == "awaiting_user"

    asked = job.item("baseline")
    assert "No test was seen to run" in asked["summary"]
    assert "It needs a licence server." in asked["detail"]
    assert "made.js" in asked["detail"]
    assert len(model.requests) == 1


@pytest.mark.usefixtures("bound_model")
@pytest.mark.parametrize("test", [None, "exit 3"])
def test_with_no_tests_or_a_broken_command_of_the_users_nothing_is_spent(job, model, test):
    job.folder.git("rm", "-r", "test.sh", "checks")
    job.folder.commit({})

    assert job.task("--auto", test=test)["status"] == "awaiting_user"

    assert job.item("baseline")
    assert model.requests == []


@pytest.mark.usefixtures("bound_model")
def test_the_setup_agent_stops_at_a_cap_of_its_own(job, model):
    needs_generating(job)
    dear = Reply(calls=(terminal("true"),), usage=Usage(input=100_000, output=10))
    model.script(dear, repeat=True, agent="setup")

    outcome = job.task("--auto", "--budget", "6", test=None)

    assert "The setup agent stopped." in job.item("baseline")["detail"]
    assert 0 < outcome["cost_micros"] < 2_500_000


def test_a_long_suite_shows_what_runs_for_how_long_and_its_last_line(job):
    command = "echo first; echo compiling parser.c; sleep 600"
    job("repo", "adopt", job.folder.path)
    job("project", "set", "--test-command", command)
    start = StartDeliveryRequest(project_id=job.project.id, kind=DELIVERY_KIND_PREPARE)
    job.owner.client(DeliveryServiceStub).StartDelivery(start)

    eventually(lambda: job.delivery().activity.endswith(" s · compiling parser.c"))

    assert job.delivery().activity.startswith(f"{command} · ")
    job("cancel")


@pytest.mark.rule("CL-33")
@pytest.mark.usefixtures("bound_model")
def test_an_agents_server_lives_between_its_commands_and_ends_with_its_turn(job, model):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    steps = [terminal(f"sleep {mark} & echo $! >/tmp/pid"), terminal("kill -0 $(cat /tmp/pid)")]
    model.script(steps, [write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    assert job.task("--auto")["status"] == "awaiting_merge", job.said

    assert model.seen(agent="dev-*")[1].results == ["(no output)"] * 2
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
