"""A round of pruning beside the other writers of a repository."""

import asyncio
import hashlib
import os
import time
from types import SimpleNamespace

import pytest

from crewline.common.v1.identity_pb2 import Caller, Scope
from crewline.git.v1.transfer_pb2 import UploadLfsObjectRequest, UploadRequest
from crewline_common.errors import CrewlineError
from crewline_common.ids import new_id
from crewline_git.store import pruning
from crewline_git.store.runner import Git
from crewline_git.store.storage import Storage
from crewline_git.transfer import Transfers
from forges.folders import Folder

pytestmark = pytest.mark.rule("CL-251")


class Project:
    def __init__(self, root):
        self.id, self.root, self.storage = new_id("prj"), root / "kept", Storage(root / "kept")
        self.caller = Caller(scope=Scope(project_id=self.id))
        self.transfers = Transfers(SimpleNamespace(storage=self.storage), None, 2**20)
        self.folder = Folder.new(root / "work", {})

    async def upload(self, commit, name, revisions="", **more):
        data = revisions and self.folder.bytes("bundle", "create", "-q", "-", revisions)
        request = UploadRequest(commit=commit, keep_as=name, data=data or b"", **more)
        await self.transfers.upload(stream(request), self.caller)

    async def upload_lfs(self, text):
        """Gives its pointer."""
        oid = hashlib.sha256(text.encode()).hexdigest()
        request = UploadLfsObjectRequest(oid=oid, data=text.encode())
        await self.transfers.upload_lfs_object(stream(request), self.caller)
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"

    def lfs_contents(self):
        return {file.read_text() for file in self.root.glob("*/lfs/objects/*/*/*")}

    def age(self):
        for path in (*self.root.glob("*/objects/*/*"), *self.root.glob("*/lfs/objects/*/*/*")):
            os.utime(path, (time.time() - 3 * pruning.ROUND_SECONDS,) * 2)

    async def prune(self):
        await pruning.prune(self.storage, self.id, [])
        for each in self.root.iterdir():
            assert each.suffix == ".git"
            Folder(each).git("fsck", "--connectivity-only")


async def stream(*requests):
    for request in requests:
        yield request


@pytest.fixture
async def project(tmp_path):
    await (project := Project(tmp_path)).storage.prepare()
    return project


@pytest.fixture
async def discarded(project):
    """The repository, a commit that it keeps, and one on top that was discarded long ago."""
    kept, dropped = project.folder.commit({"a": "a"}), project.folder.commit({"b": "b"})
    await project.upload(dropped, "checkpoint", "HEAD")
    await project.upload(kept, "checkpoint")
    project.age()
    return await project.storage.open(project.id), kept, dropped


@pytest.fixture
def after(monkeypatch):
    """Has something happen as soon as a git command has first ended."""
    real, waiting = Git.run, {}

    async def run(git, *args, **options):
        result = await real(git, *args, **options)
        if then := waiting.pop(args[0], None):
            await asyncio.wait_for(then(), 60)
        return result

    monkeypatch.setattr(Git, "run", run)
    return waiting.__setitem__


@pytest.mark.rule("CL-255")
async def test_a_round_waits_for_an_upload_and_holds_up_no_other_meanwhile(project, discarded):
    bare, _, revived = discarded
    sending, sent = asyncio.Event(), asyncio.Event()

    async def slowly():
        yield UploadRequest(commit=revived, keep_as="slow")
        sending.set()
        await sent.wait()

    uploading = asyncio.create_task(project.transfers.upload(slowly(), project.caller))
    await sending.wait()
    a_round = asyncio.create_task(project.prune())
    await asyncio.wait([a_round], timeout=0.5)
    await asyncio.wait_for(project.upload(discarded[1], "quick"), 60)
    sent.set()
    await asyncio.gather(uploading, a_round)

    assert await bare.find(revived) == [revived]


@pytest.mark.rule("CL-255")
async def test_what_is_written_during_a_round_neither_waits_nor_goes(project, discarded, after):
    bare, kept, dropped = discarded
    project.folder.git("reset", "--hard", kept)
    written = [project.folder.commit({"c": "c"})]

    async def write():
        await project.upload(written[0], "checkpoint", f"{kept}..HEAD")
        async with bare.lock, bare.mirroring:
            written.append(await bare.commit_file(kept, "d", "d", "In no ref"))

    after("gc", write)
    await project.prune()

    assert await bare.find(kept, *written, dropped) == [kept, *written, None]
    with pytest.raises(CrewlineError, match="has no commit"):
        await project.upload(dropped, "checkpoint")


@pytest.mark.rule("CL-255")
@pytest.mark.parametrize("way", ["ref", "pack", "loose"])
async def test_a_round_gives_up_when_new_work_builds_on_what_it_would_delete(
    project, discarded, after, way
):
    bare, kept, dropped = discarded

    async def build():
        if way == "ref":
            await project.upload(dropped, "revived")
        elif way == "pack":
            project.folder.commit({"c": "c"})
            await project.upload(kept, "checkpoint", f"{dropped}..HEAD")
        else:
            await bare.git.run("commit-tree", "-p", dropped, f"{kept}^{{tree}}")

    after("gc", build)
    with pytest.raises(CrewlineError, match="New work needs"):
        await project.prune()
    await project.prune()

    assert await bare.find(dropped) == [dropped]


@pytest.mark.rule("CL-256")
async def test_an_lfs_object_goes_only_with_its_last_pointer(project, after):
    names = ("history", "tip", "submodule", "discarded", "resent", "named late")
    pointers = {name: await project.upload_lfs(name) for name in names}
    folder = project.folder
    module = folder.commit({"a": pointers["submodule"]})
    await project.upload(module, "", "HEAD", submodule=True)
    folder.git("checkout", "--orphan", "own")
    _, tip, dropped = (folder.commit({"a": pointers[n]}) for n in ("history", "tip", "discarded"))
    await project.upload(dropped, "checkpoint", "HEAD")
    await project.upload(tip, "checkpoint")
    project.age()
    await project.upload_lfs("resent")
    folder.git("reset", "--hard", tip)
    late = folder.commit({"a": pointers["named late"]})

    after("cat-file", lambda: project.upload(late, "late", f"{tip}..HEAD"))
    await project.prune()
    assert project.lfs_contents() == set(names)

    await project.upload(tip, "late")
    await project.prune()
    assert project.lfs_contents() == set(names) - {"discarded"}
