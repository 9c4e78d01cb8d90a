"""Deletes the objects that nothing refers to any more, in rounds.

A round deletes only what the round before had found unreferenced already. It waits until all the
work that was under way then has ended, because work names commits that no ref holds, such as the
result on a merge card.
"""

import os
import time
from collections.abc import Sequence

from crewline_git.store.bare import Bare
from crewline_git.store.collecting import collect_garbage, object_files
from crewline_git.store.lfs import LfsObjects, stored_pointers
from crewline_git.store.storage import Storage

ROUND_SECONDS = 14 * 24 * 3600
# Restoring a backup gives the files new times, in any order.
_SLACK_SECONDS = 24 * 3600
_LAST_ROUND = "pruned"
_RECORDED = "refs/recorded/"


def is_due(bare: Bare, busy_since: float) -> bool:
    """`busy_since` is when the oldest unfinished work began, or now."""
    return _last_round(bare) < min(busy_since, time.time() - ROUND_SECONDS)


async def prune(storage: Storage, project_id: str, recorded: Sequence[str]) -> None:
    """The `recorded` commits are kept for good, where the repository has them."""
    bare = await storage.open(project_id)
    began, expiry = time.time(), _last_round(bare) - _SLACK_SECONDS
    commits = {found for each in recorded for found in await bare.find(each) if found}
    orders = "".join(f"update {_RECORDED}{commit} {commit}\n" for commit in commits)
    await bare.git.run("update-ref", "--stdin", stdin=orders.encode())
    repositories = [bare, await storage.submodules(project_id)]
    # What is referenced now goes into a new pack, and so counts as written after `began`.
    for each in repositories:
        await collect_garbage(each, expiry)
    await _prune_lfs(storage.lfs(project_id), repositories, expiry)
    (mark := bare.directory / _LAST_ROUND).touch()
    os.utime(mark, (began, began))


async def _prune_lfs(objects: LfsObjects, repositories: Sequence[Bare], expiry: float) -> None:
    """An object lasts as long as any pointer to it, even one that is itself waiting to go."""
    if not objects.older_than(expiry):
        return
    searched = [object_files(each.directory) for each in repositories]
    named = {pointer.oid for each in repositories for pointer in await stored_pointers(each)}
    # Whoever has brought a pointer since may have been told that its object is here.
    if searched == [object_files(each.directory) for each in repositories]:
        for oid in objects.older_than(expiry) - named:
            objects.path(oid).unlink()


def _last_round(bare: Bare) -> float:
    """Before the first, when the repository was made: no object is older than that."""
    mark = bare.directory / _LAST_ROUND
    return (mark if mark.exists() else bare.directory / "config").stat().st_mtime
