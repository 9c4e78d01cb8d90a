"""`git gc`, without making a repository's writers wait for it.

It can take an hour, and isn't safe beside a writer, who may build on any object that it finds. So
it runs on a copy made of hard links, whose packs then take the place of the repository's.
"""

import asyncio
import shutil
from collections.abc import Collection
from pathlib import Path

from crewline_common.errors import wrong_state
from crewline_git.store.bare import Bare, sync
from crewline_git.store.runner import Git, GitError, to_its_end

COPY_SUFFIX = ".collecting"


async def collect_garbage(bare: Bare, expiry: float) -> None:
    """Deletes the unreferenced objects that were last written before `expiry`."""
    copy = Git(bare.directory.with_suffix(COPY_SUFFIX))
    async with bare.repacking:
        try:
            async with bare.alone():
                copied = await _copy(bare, copy.directory)
            await copy.run("gc", "--quiet", "--cruft", f"--prune=@{int(expiry)} +0000")
            async with bare.alone():
                await _catch_up(bare, copy, object_files(bare.directory) - copied)
                await to_its_end(_swap(bare, copy.directory, copied))
        finally:
            await asyncio.to_thread(shutil.rmtree, copy.directory, ignore_errors=True)


def object_files(repository: Path) -> set[Path]:
    """Its loose objects, and its packs with their indexes, from the repository's folder."""
    patterns = ("objects/??/[0-9a-f]*", "objects/pack/pack-*")
    return {path.relative_to(repository) for each in patterns for path in repository.glob(each)}


async def _copy(bare: Bare, copy: Path) -> set[Path]:
    await Git(copy).run("init", "--bare", "--quiet", "--template=")
    _, refs = await bare.git.run("for-each-ref", "--format=%(objectname) %(refname)")
    (copy / "packed-refs").write_bytes(refs)
    _link(bare, copy, files := object_files(bare.directory))
    return files


def _link(bare: Bare, copy: Path, files: Collection[Path]) -> None:
    (copy / "shallow").write_text("".join(f"{commit}\n" for commit in bare.shallow()))
    for file in files:
        (copy / file).parent.mkdir(exist_ok=True)
        if not (copy / file).exists():
            (copy / file).hardlink_to(bare.directory / file)


async def _catch_up(bare: Bare, copy: Git, new: Collection[Path]) -> None:
    """Gives the copy what was written meanwhile. Raises unless it has all that those refer to."""
    _link(bare, copy.directory, new)
    needed = (await bare.git.text("for-each-ref", "--format=%(objectname)")).split()
    for file in new:
        if file.suffix == ".idx":
            entries = await bare.git.text("show-index", stdin=(bare.directory / file).read_bytes())
            needed += [entry.split()[1] for entry in entries.splitlines()]
        elif not file.suffix:
            needed.append(file.parent.name + file.name)
    walk = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
    try:
        await copy.run(*walk, stdin="".join(f"{name}\n" for name in needed).encode())
    except GitError as error:
        raise wrong_state(f"New work needs something that would have gone: {error}") from None


async def _swap(bare: Bare, copy: Path, copied: set[Path]) -> None:
    """A pack counts while it has its index, so a crash at any point leaves every object there."""
    kept = object_files(copy)
    for file in sorted(kept, key=lambda file: file.suffix == ".idx"):
        (copy / file).replace(bare.directory / file)
    await sync(bare.directory / "objects/pack")
    for file in sorted(copied - kept, key=lambda file: file.suffix != ".idx"):
        await asyncio.to_thread((bare.directory / file).unlink)
    await bare.git.run("pack-refs", "--all")
