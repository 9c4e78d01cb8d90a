"""Submodules and Git LFS files in a worktree. The path from a user's repository is tested apart."""

import hashlib
import shutil

import pytest

from crewline.git.v1.transfer_pb2 import LfsFile, ListExternalsResponse, Submodule
from crewline_common.lfs import pointer_in
from crewline_execution.sandbox import Author
from crewline_execution.sandbox.jails.unconfined import Unconfined
from harness.environments import environment

pytestmark = pytest.mark.rule("CL-42")

TRACKED = {".gitattributes": "*.dat filter=lfs merge=lfs -text\n"}
ROWS = "".join(f"{number}\n" for number in range(9))


@pytest.fixture(autouse=True)
def lfs(origin):
    """Gives the origin externals, and returns what stores an LFS object and gives its pointer."""
    objects = {}

    async def externals(project_id, commit):
        found = ListExternalsResponse()
        for line in origin.git("ls-tree", "-r", commit).decode().splitlines():
            _, kind, name, path = line.split(maxsplit=3)
            if kind == "commit":
                found.submodules.append(Submodule(path=path, commit=name))
            elif pointer := pointer_in(origin.read(commit, path)):
                missing = "" if pointer.oid in objects else "Lost."
                found.lfs_files.append(LfsFile(path=path, oid=pointer.oid, missing=missing))
        return found

    async def download_lfs(project_id, oid, file):
        file.write_bytes(objects[oid])

    async def upload_lfs(project_id, oid, file):
        objects[oid] = file.read_bytes()

    def store(text):
        objects[oid := hashlib.sha256(text.encode()).hexdigest()] = text.encode()
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"

    origin.externals, origin.download_lfs, origin.upload_lfs = externals, download_lfs, upload_lfs
    origin.lfs_objects = objects
    origin.content = lambda commit, path: objects[
        pointer_in(origin.read(commit, path)).oid
    ].decode()
    return store


def linking(origin, parent, commit):
    """A commit on `parent` with a submodule at deps/lib."""
    script = "commit refs/heads/main\nmark :1\ncommitter A <a@localhost> 1700000000 +0000\ndata 0\n"
    script += f"from {parent}\nM 160000 {commit} deps/lib\nM 644 inline .gitmodules\ndata 0\n"
    made = origin.git(
        "fast-import", "--quiet", "--force", stdin=f"{script}\nget-mark :1\n".encode()
    )
    return made.decode().strip()


@pytest.fixture
def linked(origin):
    return linking(origin, origin.commit({"a": ""}), origin.commit({"version": "1\n"}))


@pytest.mark.parametrize("confined", [True, False])
async def test_an_edit_is_committed_as_a_pointer_and_outlives_the_disk(
    new_sandbox, machine_toolchains, origin, lfs, data_dir, confined
):
    lost = lfs("x").replace("sha256:2", "sha256:0")
    plain = b"\0Never in LFS."
    files = {"a.dat": lfs("a\n"), "plain.dat": plain, "lost.dat": lost, "empty.dat": ""}
    base = origin.commit(TRACKED | files)
    sandbox = new_sandbox(None if confined else Unconfined(machine_toolchains))
    worktree = await sandbox.worktree("T-1", environment(), base, base)
    await worktree.edit_file("a.dat", "a", "b")
    await worktree.run("printf 'n\\0ew' >'new one.dat'; touch -d yesterday *.dat")

    saved = await worktree.checkpoint("c")

    changed = origin.git("diff-tree", "-r", "--name-only", base, saved)
    assert changed == b"a.dat\nnew one.dat\n"
    await sandbox.close()
    shutil.rmtree(data_dir)
    again = await new_sandbox().worktree("T-1", environment(), saved, base)
    assert (await again.run("cat a.dat; tr '\\0' - <new*")).output == "b\nn-ew"
    assert (await again.run("git checkout -q a.dat; cat a.dat")).output == "a\n"


@pytest.mark.rule("CL-256")
async def test_content_that_the_git_service_has_pruned_is_sent_again(sandbox, origin, lfs):
    base = origin.commit(TRACKED | {"a.dat": lfs("a\n")})
    for name in ("discarded", "later"):
        origin.lfs_objects.pop(hashlib.sha256(b"b\n").hexdigest(), None)
        worktree = await sandbox.worktree(name, environment(), base, base)
        await worktree.run("echo b >a.dat")

        assert origin.content(await worktree.checkpoint(name), "a.dat") == "b\n"


async def test_two_edits_of_an_lfs_file_merge_by_their_content(sandbox, origin, lfs):
    base = origin.commit(TRACKED | {"a.dat": lfs(ROWS), "b.dat": lfs("b\n")})
    other = origin.commit({"a.dat": lfs(f"top\n{ROWS}"), "b.dat": lfs("theirs\n")}, base)
    worktree = await sandbox.worktree("T-1", environment(), base, base)
    await worktree.run("echo end >>a.dat; echo mine >b.dat")

    assert await worktree.merge(base, other) == ["b.dat"]

    saved = await worktree.checkpoint("c")
    assert origin.content(saved, "a.dat") == f"top\n{ROWS}end\n"
    assert {"mine", "theirs"} <= set(origin.content(saved, "b.dat").split())


async def test_an_attribute_hides_nothing_from_the_scanners(sandbox, origin, lfs):
    old = "import os\nos.system(input())\n"
    base = origin.commit({".gitattributes": "*.py filter=lfs\n", "a.py": lfs(old)})
    commit = origin.commit({"a.py": lfs(f"{old}eval(input())\n")}, base)
    assert [finding.line for finding in await sandbox.scan(environment(), base, commit)] == [3]


@pytest.mark.parametrize("command", ["mv deps elsewhere", "mv deps gone; echo x >deps"])
async def test_no_command_takes_a_submodule_out_of_a_commit(sandbox, origin, linked, command):
    worktree = await sandbox.worktree("T-1", environment(), linked, linked)
    await worktree.run(f"{command}; echo x >a")

    made = await worktree.commit("Work", Author("A", "a@localhost"), [linked], "c")

    assert origin.git("diff-tree", "-r", "--name-only", linked, made.commit) == b"a\n"
    assert "submodules are the user's to change" in (await worktree.run("true")).output


async def test_a_merge_moves_a_submodule_or_puts_files_in_its_place(sandbox, origin, linked):
    moved = linking(origin, linked, origin.commit({"version": "2\n"}))
    vendored = origin.commit({"deps/lib": None, "deps/lib/version": "3\n"}, moved)
    worktree = await sandbox.worktree("T-1", environment(), linked, linked)
    look = "cat deps/lib/version; touch deps/lib/version 2>/dev/null || echo read-only"
    assert (await worktree.run(look)).output == "1\nread-only\n"

    assert await worktree.merge(linked, moved) == []
    assert (await worktree.run(look)).output == "2\nread-only\n"
    assert await worktree.merge(moved, vendored) == []
    assert (await worktree.run(f"{look}; ls -A deps/lib")).output == "3\nversion\n"
    assert origin.git("diff-tree", vendored, await worktree.checkpoint("c")) == b""


async def test_a_worktree_that_is_taken_over_keeps_its_submodules(new_sandbox, linked):
    first = new_sandbox()
    await (await first.worktree("T-1", environment(), linked, linked)).run("mv deps elsewhere")
    await first.close()
    worktree = await new_sandbox().worktree("T-1", environment(), linked, linked)
    assert "Read-only" in (await worktree.run("cat deps/lib/version && touch deps/lib/x")).output
