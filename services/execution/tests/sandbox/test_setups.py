"""Real suites, with dependencies from a company mirror that has its own certificate."""

import json
import subprocess
import threading
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from crewline.gates.v1.environment_pb2 import Command
from crewline_execution.sandbox import FileToolError, Network
from crewline_execution.sandbox.jails.bubblewrap import Bubblewrap
from crewline_execution.sandbox.jails.unconfined import Unconfined
from crewline_execution.sandbox.setup import setups
from harness.environments import environment
from harness.mirror import Mirror

pytestmark = pytest.mark.rule("CL-38")


@pytest.fixture
def mirror(tmp_path):
    with Mirror(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.rule("CL-25", "CL-33")
async def test_a_python_suite_runs_with_dependencies_that_no_agent_could_write(
    sandbox, origin, mirror
):
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        mirror.add_installed(name)
    mirror.add_wheel("vat", "1.0", {"vat.py": "RATE = 20\n"})
    base = origin.commit(
        {
            "requirements.txt": "vat\n",
            "test_old.py": "import missing\n",
            "test_vat.py": "import vat\ndef test_rate(): assert vat.RATE == 20\n"
            "def test_new_rate(): assert vat.RATE == 21\n",
        }
    )
    env = mirror.environment(
        "python3 -m venv .venv && pip install -q -r requirements.txt pytest", "python -m pytest"
    )
    assert await sandbox.check_toolchain(env) == []
    worktree = await sandbox.worktree("T-1", env, base, base)
    await worktree.set_up()
    downloads = len(mirror.requests)

    tampered = await worktree.run(
        "sed -i s/20/21/ .venv/lib/*/site-packages/vat.py; pytest -q -k new test_vat.py"
    )
    await worktree.write_file("test_old.py", "import also_missing\n")
    checkpoint = await worktree.checkpoint("c")
    report = await sandbox.run_tests(env, checkpoint)

    assert "1 passed" in tampered.output
    assert (report.passed, report.no_tests) == (False, False)
    assert report.failed_ids == ("test_old.py", "test_vat.py::test_new_rate")
    assert origin.files(checkpoint) == origin.files(base)
    assert len(mirror.requests) == downloads


@pytest.mark.rule("CL-25", "CL-33")
async def test_a_node_suite_runs_and_a_second_task_reuses_its_dependencies(sandbox, origin, mirror):
    mirror.add_npm_package("vat", "exports.rate = 20")
    manifest = {"scripts": {"test": "node --test"}, "dependencies": {"vat": "1.0.0"}}
    test = "require('node:test')('rate', () => require('assert').equal(require('vat').rate, 21))"
    base = origin.commit({"package.json": json.dumps(manifest), "vat.test.js": test})
    env = mirror.environment("npm install", "npm test")

    assert (await sandbox.run_tests(env, base)).failed_ids == ("vat.test.js::rate",)
    worktree = await sandbox.worktree("T-2", env, base, base)
    await worktree.edit_file("vat.test.js", "21", "20")
    checkpoint = await worktree.checkpoint("c")

    assert (await sandbox.run_tests(env, checkpoint)).passed
    assert mirror.requests == ["/vat", "/vat.tgz"]
    assert origin.files(checkpoint) == origin.files(base)


@pytest.mark.rule("CL-33")
async def test_a_mirror_needs_the_grant_the_listing_and_the_certificate(new_worktree, mirror):
    mirror.pages["/"] = b"served"
    fetch = f"python3 -Sc 'import urllib.request as r; print(r.urlopen(\"{mirror.url}\").read())'"
    trusted = {"ca_certificate": mirror.certificate}

    listed = await new_worktree(mirrors=[mirror.url], **trusted)
    assert (await listed.run(fetch, network=Network.ANY_HOST)).output == "b'served'\n"
    assert "Connection refused" in (await listed.run(fetch)).output
    untrusted = await new_worktree(mirrors=[mirror.url])
    assert (
        "CERTIFICATE_VERIFY_FAILED" in (await untrusted.run(fetch, network=Network.ANY_HOST)).output
    )
    assert mirror.requests == ["/"]


RECORD = "mkdir -p deps; cat requirements.txt >deps/list; echo $RANDOM$RANDOM >~/stamp"


async def test_setup_runs_again_only_when_a_manifest_changes(new_worktree, origin):
    worktree = await new_worktree({"requirements.txt": "one\n"}, setup=RECORD)

    async def after(command):
        await worktree.run(command)
        await worktree.checkpoint("c")
        return (await worktree.run("cat deps/list ~/stamp")).output.split()

    first = await after("true")
    assert await after("touch a.py") == first
    second = await after("echo two >requirements.txt")
    assert second[0] == "two"
    assert second[1] != first[1]
    assert await after("echo one >requirements.txt") == first
    assert origin.files(await worktree.checkpoint("c")) == ["a.py", "requirements.txt"]


async def test_projects_dont_share_what_setup_installed(sandbox, origin):
    commit = origin.commit({"requirements.txt": ""})
    env = environment(RECORD, "cat ~/stamp")

    ours = await sandbox.run_tests(env, commit)
    theirs = await sandbox.run_tests(replace(env, project_id="prj_2"), commit)

    assert ours.output != theirs.output


async def test_a_setup_that_builds_the_code_never_serves_an_old_build(sandbox, origin):
    env = environment("mkdir build; cp src/* build", "cat build/a")
    old = origin.commit({"src/a": "old"})

    assert (await sandbox.run_tests(env, old)).output == "old"
    assert (await sandbox.run_tests(env, origin.commit({"src/a": "new"}, old))).output == "new"


GENERATE = {"Makefile": "setup:\n\tsh tools/generate\n", "src/code": "", "schemas/a": "a"}


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("cat schemas/a >made", {"schemas/a": "b"}),
        ("cat schemas/* >made", {"schemas/b": "b"}),
        ("find schemas -type f | sort >made", {"schemas/deep/er/b": "b"}),
        ("git ls-files >made", {"src/more": ""}),
        ("test -e src/extra; echo $? >made", {"src/extra": ""}),
        ("test -e schemas/a; echo $? >made", {"schemas/a": None}),
        ("git describe --always >made", {"src/code": "new"}),
        ("git rev-parse HEAD >made", {}),
        ("cat schemas/a >>src/code; ln -s src/code made", {"schemas/a": "b"}),
    ],
)
async def test_what_is_tested_is_what_a_fresh_clone_would_make(
    sandbox, origin, tmp_path, script, change
):
    env = environment(["echo $RANDOM$RANDOM >~/stamp", "make -s setup"], "cat ~/stamp made")
    base = origin.commit({**GENERATE, "tools/generate": script})
    commit = origin.commit(change, base)
    fresh = subprocess.check_output(
        f"git clone -qb main {origin.folder} c && cd c && make -s setup && cat made",
        shell=True,
        cwd=tmp_path,
        text=True,
    )

    stamp, before = (await sandbox.run_tests(env, base)).output.split("\n", 1)
    again, after = (await sandbox.run_tests(env, commit)).output.split("\n", 1)

    assert before != after == fresh
    assert (again == stamp) == (None not in change.values())


async def test_a_change_that_setup_never_looked_at_costs_no_setup(sandbox, origin):
    env = environment("make -s setup; git config core.hooksPath .husky; git diff", "cat made")
    base = origin.commit({**GENERATE, "tools/generate": "cat schemas/a >made; date +%N >>made"})

    before = await sandbox.run_tests(env, base)
    after = await sandbox.run_tests(env, origin.commit({"src/code": "new"}, base))

    assert after.output == before.output


async def test_with_no_access_times_any_change_runs_setup_again(sandbox, origin, monkeypatch):
    monkeypatch.setattr(
        "crewline_execution.sandbox.setup.inputs._keeps_access_times", lambda _: False
    )
    env, base = environment("date +%N >made", "cat made"), origin.commit({"src/a": ""})

    before = await sandbox.run_tests(env, base)
    after = await sandbox.run_tests(env, origin.commit({"src/a": "new"}, base))

    assert after.output != before.output


async def test_a_worktree_follows_what_setup_generates_and_commits_none_of_it(new_worktree, origin):
    script = "cat schemas/a >made; echo generated >src/code"
    files = {**GENERATE, "tools/generate": script}
    worktree = await new_worktree(files, setup="make -s setup")
    assert (await worktree.run("cat made")).output == "a"

    await worktree.write_file("schemas/a", "b")
    await worktree.checkpoint("c")

    assert (await worktree.run("cat made")).output == "b"
    checkpoint = await worktree.checkpoint("c")
    assert origin.files(checkpoint) == sorted(files)
    assert origin.read(checkpoint, "src/code") == b""


async def test_with_no_sandbox_what_setup_did_isnt_committed_either(
    new_sandbox, machine_toolchains, origin
):
    sandbox = new_sandbox(Unconfined(machine_toolchains))
    base = origin.commit({"code": "", "dropped": "", "edited": ""})
    env = environment("mkdir deps; echo made | tee a.lock deps/a >code; rm dropped")
    worktree = await sandbox.worktree("T-1", env, base, base)
    await worktree.write_file("edited", "mine")
    await worktree.write_file("new", "mine")

    assert (await worktree.run("cat a.lock deps/a")).output == "made\nmade\n"

    checkpoint = await worktree.checkpoint("c")
    files = {path: origin.read(checkpoint, path) for path in origin.files(checkpoint)}
    assert files == {"code": b"", "dropped": b"", "edited": b"mine", "new": b"mine"}


async def test_a_worktree_is_set_up_again_over_read_only_dependencies(new_worktree):
    setup = "mkdir -p deps/a ~/a; cat requirements.txt | tee deps/a/b >~/a/b; chmod -R a-w deps ~/a"
    worktree = await new_worktree({"requirements.txt": "one"}, setup=setup)
    await worktree.run("printf two >requirements.txt")
    await worktree.checkpoint("c")

    assert (await worktree.run("cat deps/a/b ~/a/b")).output == "twotwo"


async def test_a_search_never_says_that_a_shared_file_has_no_match(new_worktree):
    worktree = await new_worktree(setup="mkdir vendor; echo needle | tee vendor/{1..99}")
    await worktree.set_up()

    with pytest.raises(FileToolError, match="Use grep in the terminal"):
        await worktree.search("needle", "vendor/1")


@pytest.mark.parametrize("overlays", [True, False])
async def test_dependencies_are_shared_and_no_worktree_sees_anothers_changes(
    sandbox, origin, data_dir, monkeypatch, overlays
):
    if not overlays:
        monkeypatch.setattr(Bubblewrap, "has_layers", AsyncMock(return_value=False))
    steps = [
        Command(command="mkdir node_modules; touch node_modules/{1..99}", folder="web"),
        "cd web/node_modules; echo library >large; rm 1; echo home >~/kept",
    ]
    env = environment(steps, "cat web/node_modules/large ~/kept; ls web/node_modules/1*0")
    base = origin.commit({"web/a": ""})
    one, other = [await sandbox.worktree(name, env, base, base) for name in "ab"]

    await one.run("echo mine >web/node_modules/new; rm web/node_modules/10")
    await one.write_file("web/node_modules/large", "edited")
    seen = await other.run("cat web/node_modules/large; ls web/node_modules | wc -l")

    assert (await one.run("cat web/node_modules/large")).output == "edited"
    assert seen.output.split() == ["library", "99"]
    assert await other.read_file("web/node_modules/large") == "1\tlibrary"
    report = await sandbox.run_tests(env, await one.checkpoint("c"))
    assert report.output.split() == ["library", "home", "web/node_modules/10"]
    assert len(list(data_dir.rglob("99"))) == (1 if overlays else 2)
    removed = await other.run("rm -rf web/node_modules; ls web/node_modules 2>/dev/null")
    assert ("are mounts" in removed.output, "99" in removed.output) == (overlays, False)


async def test_pruning_keeps_every_layer_that_a_worktree_stands_on(
    sandbox, origin, data_dir, monkeypatch
):
    monkeypatch.setattr(setups, "KEPT_FOR_EACH_PROJECT", 1)
    monkeypatch.setattr(setups, "_IN_USE_SECONDS", -60)
    base = origin.commit({})
    worktree = await sandbox.worktree("T", environment(["touch ~/a", "touch ~/b"]), base, base)
    await worktree.set_up()
    for step in ("touch old", "touch new"):
        await sandbox.set_up(environment(step), base, Network.KNOWN_HOSTS)

    await sandbox.prune(["T"])

    assert len(list(data_dir.glob("setups/*/*"))) == 3
    assert (await worktree.run("ls ~")).output.split() == ["a", "b"]


async def test_a_failed_setup_is_told_to_the_model_and_fails_the_tests(sandbox, origin):
    env = environment("cat requirements.txt", "true")
    base = origin.commit({})
    worktree = await sandbox.worktree("T-1", env, base, base)

    told = await worktree.run("touch requirements.txt")
    report = await sandbox.run_tests(env, base)

    assert told.exit_code == 0
    assert "`cat requirements.txt`, failed" in told.output
    assert (report.passed, report.setup_failed) == (False, True)
    assert "No such file" in report.output
    assert (await sandbox.run_tests(env, await worktree.checkpoint("c"))).passed


async def test_a_worktree_whose_setup_failed_gets_it_once_another_run_has(sandbox, origin, mirror):
    fetch = f"import urllib.request as r; r.urlretrieve('{mirror.url}/a', 'library')"
    env = mirror.environment(f'python3 -Sc "{fetch}"', "true")
    base = origin.commit({})
    worktree = await sandbox.worktree("T-1", env, base, base)
    assert "404" in (await worktree.run("true")).output

    mirror.pages["/a"] = b"served"
    await sandbox.run_tests(env, base)

    assert (await worktree.run("cat library")).output == "served"


async def test_a_missing_toolchain_is_named(sandbox):
    env = environment("cd web && A=1 no-such-npm install && made-by-setup", "also-made")

    assert await sandbox.check_toolchain(env) == ["no-such-npm"]
    assert await sandbox.check_toolchain(environment("", "no-such-go test")) == ["no-such-go"]


async def test_an_agent_is_told_when_setup_has_replaced_what_it_installed(sandbox, origin, mirror):
    mirror.pages["/a"] = b"served"
    base = origin.commit({"requirements.txt": "one\n"})
    worktree = await sandbox.worktree("T-1", mirror.environment(RECORD, "true"), base, base)
    fetch = f"import urllib.request as r; r.urlretrieve('{mirror.url}/a', 'deps/mine')"
    await worktree.run(f'python3 -Sc "{fetch}"', network=Network.ANY_HOST)
    await worktree.write_file("requirements.txt", "two\n")
    await worktree.checkpoint("c")

    assert "packages that you installed yourself are gone" in (await worktree.run("true")).output


@pytest.mark.rule("CL-221")
async def test_frozen_dependencies_leave_an_agent_no_way_to_the_registry(sandbox, origin, mirror):
    mirror.pages |= {"/library": b"old", "/fixed": b"the answer"}
    fetch = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'"
    build = f"cp source built; test ! -s more || {fetch} {mirror.url}/fixed >>built || true"
    base = origin.commit({"wanted": "library", "source": "one\n", "more": ""})
    steps = [f"{fetch} {mirror.url}/$(cat wanted) >installed", build]
    env = replace(mirror.environment(steps, "cat installed built"), frozen_at=base)
    answer = origin.commit({"wanted": "fixed", "source": "two\n", "more": "yes"}, base)

    assert (await sandbox.run_tests(env, answer)).output.split() == ["b'old'", "two"]
    worktree = await sandbox.worktree("T-1", env, answer, base)
    assert (await worktree.run(f"{fetch} {mirror.url}/fixed", network=Network.ANY_HOST)).exit_code
    assert len(mirror.requests) == 1
