"""The sandbox's caches give back what nothing has used for long, and work goes on without it."""

import os
import time

import pytest

from crewline.gates.v1.environment_pb2 import Toolchain
from crewline_common import fetching
from crewline_execution.sandbox import Network
from crewline_execution.sandbox.toolchains import Toolchains, pruning
from crewline_execution.sandbox.toolchains.choosing import Request, Search
from harness.environments import environment

pytestmark = pytest.mark.rule("CL-251")


def age(days, *paths):
    for path in paths:
        os.utime(path, (time.time() - days * 24 * 3600,) * 2)


async def test_what_waiting_work_stands_on_outlasts_a_restart_and_the_rest_goes(
    new_sandbox, origin, data_dir, registries
):
    for name in ("kept", "old"):
        registries.conda(name, "1.0")
    kept, old = (
        environment(f"{name} >~/made", toolchains=[Toolchain(name=name)])
        for name in ("kept", "old")
    )
    base, first = origin.commit({}), new_sandbox()
    await (await first.worktree("T", kept, base, base)).run("true")
    await first.set_up(old, base, Network.KNOWN_HOSTS)
    await first.prune(["T"])
    await first.close()
    tools = data_dir.with_name("tools") / "toolchains"
    (unmarked := tools / "earlier@1.0").mkdir()
    (unmarked / ".complete").touch()
    for name in ("old", "new"):
        (data_dir / f"images/sha256-{name}").mkdir(parents=True)
    age(31, unmarked / ".complete", data_dir / "images/sha256-old")
    age(31, *tools.rglob(".used"), *data_dir.glob("setups/*/*"))

    await (second := new_sandbox()).prune(["T"])

    assert {each.name for each in tools.glob("[!.]*")} == {"kept@1.0", "earlier@1.0"}
    assert not (tools / ".cache/packages").exists()
    assert [each.name for each in data_dir.glob("images/*")] == ["sha256-new"]
    assert len(list(data_dir.glob("setups/*/*"))) == 1
    worktree = await second.worktree("T", kept, base, base)
    assert (await worktree.run("kept; cat ~/made")).output.split() == ["1.0", "1.0"]
    assert not (await second.set_up(old, base, Network.KNOWN_HOSTS)).failure


async def test_a_busy_projects_commits_start_afresh_and_its_setup_stays(sandbox, origin, data_dir):
    env, commit = environment("touch made", "test -e made"), origin.commit({})
    await sandbox.run_tests(env, commit)
    age(31, data_dir / "commits/prj_1/config")
    await sandbox.prune([])
    assert len(list(data_dir.glob("*/prj_1"))) == 2

    age(2, data_dir / "commits/prj_1")
    await sandbox.prune([])

    assert list(data_dir.glob("*/prj_1")) == [data_dir / "setups/prj_1"]
    assert (await sandbox.run_tests(env, commit)).passed


async def test_a_file_that_the_git_service_has_pruned_can_be_written_again(sandbox, origin):
    base = origin.commit({"README.md": "Hello\n"})
    await sandbox.tree("prj_1", base)
    await sandbox.tree("prj_1", origin.commit({"draft": "Discarded.\n"}, base))
    origin.git("update-ref", "refs/heads/main", base)
    origin.git("gc", "--quiet", "--prune=now")
    worktree = await sandbox.worktree("T", environment(), base, base)

    await worktree.write_file("draft", "Discarded.\n")

    assert origin.read(await worktree.checkpoint("c"), "draft") == b"Discarded.\n"


async def test_an_mcp_server_loses_its_old_downloads_and_nothing_else(sandbox, data_dir, tmp_path):
    downloads = [".npm/_cacache/index", ".cache/uv/CACHEDIR.TAG"]
    own = [".npm/_npx/1/memory.json", ".cache/browser/cookies", "token"]
    homes = data_dir / "programs"
    for home in (homes / "old", homes / "new", homes / "running", tmp_path / "outside"):
        for file in (home / name for name in downloads + own):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        age(31 * (home.name != "new"), *home.rglob("*"))
    (homes / "linked").mkdir()
    (homes / "linked/.npm").symlink_to(tmp_path / "outside/.npm")

    async with sandbox.programs.running("running", ["cat"], environment(), []):
        await sandbox.programs.prune_downloads()

    def left(home):
        return [name for name in downloads + own if (home / name).exists()]

    assert left(homes / "old") == own
    for home in (homes / "new", homes / "running", tmp_path / "outside"):
        assert left(home) == downloads + own


def test_a_toolchain_that_is_chosen_as_it_is_about_to_be_pruned_stays(tmp_path, monkeypatch):
    for prefix in (tmp_path / "tool@1.0", tmp_path / "tool@2.0"):
        for folder in ("bin", "package"):
            (prefix / folder).mkdir(parents=True)
        for file in ("package/package.json", ".complete", ".used"):
            (prefix / file).write_text("{}")
    age(31, *tmp_path.glob("*/.used"))
    request, discard = Request.of(Toolchain(name="tool", version="1")), fetching.discard

    def chosen_meanwhile(*arguments):
        Search(request, Toolchains(path="", shared=()), tmp_path, "", print).run()
        return discard(*arguments)

    monkeypatch.setattr(fetching, "discard", chosen_meanwhile)
    pruning.prune(tmp_path, [], 30 * 24 * 3600)

    assert [mark.parent.name for mark in tmp_path.glob("*/.complete")] == ["tool@1.0"]
