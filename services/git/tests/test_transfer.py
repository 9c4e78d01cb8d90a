"""Commits in and out as bundles."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crewline.git.v1.transfer_pb2 import DownloadRequest, ForgetRequest, UploadRequest
from crewline.git.v1.transfer_pb2_grpc import TransferServiceStub
from crewline_git.store.bare import WRITES_BETWEEN_REPACKS
from forges.folders import Folder
from forges.team import refused
from harness import eventually


@pytest.fixture(autouse=True)
def _adopted(crewline, project, folder):
    crewline("repo", "adopt", folder.path)


def upload(team, commit, data, keep_as="checkpoints/run"):
    team.transfer.Upload(
        iter([UploadRequest(commit=commit, keep_as=keep_as, data=data, **team.id)])
    )


def downloaded(team, ref, haves=()):
    parts = team.transfer.Download(DownloadRequest(ref=ref, haves=haves, **team.id))
    return b"".join(part.data for part in parts)


def test_a_download_leaves_out_what_the_caller_has(team, folder):
    first, large = folder.head, folder.commit({"large": os.urandom(300_000)})
    small = folder.commit({"small": "x"})
    team.upload(folder)
    assert len(downloaded(team, small, [first, "f" * 40])) > 300_000
    assert 0 < len(downloaded(team, small, [large])) < 1000
    assert downloaded(team, large, [small]) == b""


def test_a_bundle_that_is_cut_incomplete_or_unsafe_is_refused(team, folder):
    folder.commit({"a": "a"})
    commit = folder.commit({"b": "b"})
    whole = folder.bytes("bundle", "create", "-q", "-", "HEAD")
    last_only = folder.bytes("bundle", "create", "-q", "-", "HEAD~1..HEAD")
    blob = folder.git("rev-parse", "HEAD:a")
    tree = folder.git("mktree", input=f"100644 blob {blob}\t.git\n".encode())
    folder.git("branch", "unsafe", folder.git("commit-tree", "-m", "Unsafe", tree))
    unsafe = folder.bytes("bundle", "create", "-q", "-", "unsafe")
    for data in (whole[:-30], last_only, unsafe, b"Not a bundle"):
        with refused("INVALID_ARGUMENT", "bundle"):
            upload(team, commit, data)
    with refused("NOT_FOUND", commit):
        upload(team, commit, b"")


def test_a_private_name_is_no_branch_and_lasts_until_it_is_released(team, folder, crewline):
    for name in ("checkpoints/a/1", "checkpoints/a/2", "checkpoints/ab"):
        upload(team, folder.head, b"", name)
    assert len(crewline("repo", "branches", "--json").json["branches"]) == 1
    team.transfer.Forget(ForgetRequest(names=["checkpoints/a", "unknown"], **team.id))
    assert downloaded(team, "checkpoints/ab")
    with refused("NOT_FOUND"):
        downloaded(team, "checkpoints/a/2")


@pytest.mark.rule("CL-40")
def test_eight_tasks_at_once_do_not_collide_on_locks(team, tmp_path, crewline):
    def task(number):
        worktree = Folder.new(tmp_path / f"task-{number}", {})
        return team.work(worktree, f"crewline/T-{number}", {f"{number}.py": "x"})

    with ThreadPoolExecutor(8) as pool:
        commits = list(pool.map(task, range(8)))
    branches = crewline("repo", "branches", "--json").json["branches"]
    assert [each["commit"] for each in branches[:-1]] == commits


def test_packs_are_rolled_up_and_keep_what_no_name_holds(team, folder, cluster):
    script = "".join(
        f"commit refs/heads/b{n}\ncommitter T <t@example.com> {n + 1} +0000\ndata 0\n"
        for n in range(WRITES_BETWEEN_REPACKS)
    )
    folder.git("fast-import", "--quiet", input=script.encode())
    commits = folder.git("for-each-ref", "--format=%(objectname)", "refs/heads/b*").split()
    for commit in commits:
        pack = folder.bytes("pack-objects", "--stdout", "--revs", input=f"{commit}\n".encode())
        upload(team, commit, f"# v2 git bundle\n{commit} HEAD\n\n".encode() + pack)
    packs = cluster.data_dir("git") / "repositories" / f"{team.project.id}.git/objects/pack"
    eventually(lambda: len(list(packs.glob("*.pack"))) < 10)
    assert downloaded(team, commits[0])


def test_a_viewer_downloads_and_only_a_maintainer_uploads(user, project, folder):
    request = UploadRequest(project_id=project.id, commit=folder.head, keep_as="x")
    with refused("PERMISSION_DENIED"):
        user("developer").client(TransferServiceStub).Upload(iter([request]))
    download = DownloadRequest(project_id=project.id)
    assert next(user("viewer").client(TransferServiceStub).Download(download)).commit == folder.head
    with refused("NOT_FOUND"):
        next(user().client(TransferServiceStub).Download(download))
