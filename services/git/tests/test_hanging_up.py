"""A caller that hangs up, as a killed worker does, leaves the repository usable."""

import asyncio
import subprocess

from crewline_git.store.runner import Git


async def test_a_ref_update_that_has_begun_ends_and_leaves_no_lock(tmp_path):
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path], check=True)
    git = Git(tmp_path)
    blob = await git.text("hash-object", "-w", "--stdin", stdin=b"x")
    for number in range(40):
        update = asyncio.ensure_future(git.run("update-ref", f"refs/kept/{number}", blob))
        await asyncio.sleep(number / 10_000)
        update.cancel()
        await asyncio.wait([update])

    assert sorted(int(path.name) for path in tmp_path.glob("refs/kept/*")) == list(range(40))
