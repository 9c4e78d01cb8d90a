import os

import pytest

from crewline.git.v1.transfer_pb2_grpc import TransferServiceStub
from crewline_common.clients import connect_async
from crewline_execution.sandbox import Author, Environment
from crewline_execution.sandbox.git.transfer import GitCommits


@pytest.mark.rule("CL-31")
async def test_work_on_a_shallow_clone_moves_between_machines(
    cluster, crewline, project, folder, tmp_path, new_sandbox
):
    base = folder.commit({"large": os.urandom(1_500_000)})
    folder.git("clone", "--depth=1", f"file://{folder.path}", tmp_path / "shallow")
    crewline("repo", "adopt", tmp_path / "shallow")
    channel = connect_async("git", cluster.address("git"), cluster.token("execution"))
    commits, env = GitCommits(TransferServiceStub(channel)), Environment(project.id)

    one, other = (new_sandbox(folder=tmp_path / name, commits=commits) for name in "ab")
    here = await one.worktree("T-1", env, base, base)
    written = await here.run("head -c 2500000 /dev/urandom >new; cksum large new")
    checkpoint = await here.checkpoint("checkpoints/run")
    there = await other.worktree("T-1", env, checkpoint, base)

    assert (await there.run("cksum large new")).output == written.output
    assert (await there.run("git log --format=%H")).output == f"{base}\n"
    arguments = ("Add new", Author("dev", "dev@localhost"), [base], "work/run")
    assert await there.commit(*arguments) == await here.commit(*arguments)
    await channel.close()
