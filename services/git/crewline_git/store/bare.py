"""One project's bare repository: its refs, and commits made without a worktree."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from crewline_common.errors import invalid, not_found
from crewline_git.store.names import checked_ref, is_commit, private_ref
from crewline_git.store.resident import ResidentGit
from crewline_git.store.runner import Git, GitError

NO_COMMIT = "0" * 40
WRITES_BETWEEN_REPACKS = 64


class Bare:
    """Whatever is stored has all that it refers to."""

    branches = "refs/heads/"

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.git = Git(directory)
        self._finder = ResidentGit(self.git, "cat-file", "--batch-check=%(objectname)")
        self._mover = ResidentGit(self.git, "update-ref", "--stdin")
        # Held from looking at branches to moving them. Uploads and reads don't need it.
        self.lock = asyncio.Lock()
        # Held while the branches are made to match a forge's.
        self.mirroring = asyncio.Lock()
        self.mirrored_at = float("-inf")
        self._entrance = asyncio.Lock()
        self._uploads = 0
        self._writes = 0
        # Held by whatever replaces packs.
        self.repacking = asyncio.Lock()
        self._rolling_up: asyncio.Task[None] | None = None

    @cached_property
    def origin(self) -> "Bare":
        """The same objects, with the branches of the forge that the checkout was cloned from."""
        return _Origin(self)

    @asynccontextmanager
    async def uploading(self) -> AsyncIterator[None]:
        """Held from storing objects to setting their ref, by any number of uploads at once."""
        async with self._entrance:
            self._uploads += 1
        try:
            yield
        finally:
            self._uploads -= 1

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """For deleting objects: an upload, a fetch or a merge may build on any that it finds."""
        while True:
            async with self.lock, self.mirroring, self.origin.mirroring, self._entrance:
                if not self._uploads:
                    try:
                        yield
                        return
                    finally:
                        # They would go on finding objects in the deleted packs that they have open.
                        for side in (self, self.origin):
                            await side._finder.stop()
                            await side._mover.stop()
            # An upload can be long, and the others mustn't wait for it too.
            await asyncio.sleep(0.1)

    def branch_ref(self, branch: str) -> str:
        return self.branches + checked_ref(branch)

    async def find(self, *refs: str) -> list[str | None]:
        """The commit of each full ref name or commit id, or None where there is none."""
        if not refs:
            return []
        lookups = "".join(f"{ref}^{{commit}}\n" for ref in map(_one_word, refs))
        found = await self._finder.ask(lookups, len(refs))
        return [line if is_commit(line) else None for line in found]

    async def tip(self, branch: str) -> str | None:
        return (await self.find(self.branch_ref(branch)))[0]

    async def existing_tip(self, branch: str) -> str:
        if commit := await self.tip(branch):
            return commit
        raise not_found(f"The repository has no branch {branch!r}.")

    async def resolve(self, name: str) -> str:
        """The commit meant by a commit id, a branch, a private name or a tag."""
        checked_ref(name)
        meanings = [] if is_commit(name) else [self.branch_ref(name), private_ref(name)]
        for commit in await self.find(*meanings, name):
            if commit:
                return commit
        raise not_found(f"The repository has no branch, tag or commit {name!r}.")

    async def refs(self, folder: str, limit: int) -> dict[str, str]:
        """The commits of the refs in a folder such as `refs/heads/`, by their names within it."""
        fields = "--format=%(refname:strip=2) %(objectname)"
        listing = await self.git.text("for-each-ref", f"--count={limit}", fields, folder)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def set_ref(self, ref: str, commit: str, *, expected: str | None = None) -> None:
        """Moves a ref durably; with `expected`, only from there (NO_COMMIT if it is new)."""
        folders = [self.directory / folder for folder in Path(ref).parents[:-1]]
        missing = sum(not folder.exists() for folder in folders)
        words = map(_one_word, filter(None, [ref, f"{commit}^{{commit}}", expected]))
        try:
            await self._mover.ask(f"start\nupdate {' '.join(words)}\ncommit\n", 2)
        except GitError as error:
            if "invalid <new" in str(error):
                raise not_found(f"The repository has no commit {commit}.") from error
            if "exists; cannot create" in str(error):
                raise invalid(f"One name can't be the folder of another: {error}") from error
            raise
        await sync(*folders[: missing + 1])

    async def delete_refs(self, prefixes: Sequence[str]) -> None:
        """Deletes these refs and the ones below them."""
        if prefixes:
            _, orders = await self.git.run("for-each-ref", "--format=delete %(refname)", *prefixes)
            await self.git.run("update-ref", "--stdin", stdin=orders)

    async def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or await self.git.holds(
            "merge-base", "--is-ancestor", ancestor, commit
        )

    async def within(self, commit: str, others: Sequence[str]) -> bool:
        """Whether any of the others contains the commit."""
        revisions = "".join([f"{commit}\n", *(f"^{other}\n" for other in others)]).encode()
        return not await self.git.text("rev-list", "--max-count=1", "--stdin", stdin=revisions)

    async def merge_base(self, one: str, other: str) -> str | None:
        _, base = await self.git.run("merge-base", one, other, expect=(0, 1))
        return base.decode().strip() or None

    async def same_files(self, one: str, other: str) -> bool:
        return await self.git.holds("diff-tree", "--quiet", one, other)

    async def has_any(self, commit: str, *paths: str) -> bool:
        return bool(await self.git.text("ls-tree", commit, "--", *paths))

    async def read(self, blobs: Sequence[str]) -> list[bytes]:
        """The contents of small objects."""
        _, stream = await self.git.run("cat-file", "--batch", stdin="\n".join(blobs).encode())
        contents, position = [], 0
        for _ in blobs:
            start = stream.index(b"\n", position) + 1
            position = start + int(stream[position:start].split()[2]) + 1
            contents.append(stream[start : position - 1])
        return contents

    async def commit_file(self, parent: str | None, path: str, text: str, message: str) -> str:
        """A commit on top of `parent` that adds a text file. No branch moves."""
        with tempfile.TemporaryDirectory() as scratch:
            git = self.git.using(GIT_INDEX_FILE=f"{scratch}/index")
            await git.run("read-tree", parent or "--empty")
            blob = await git.text("hash-object", "-w", "--stdin", stdin=text.encode())
            await git.run("update-index", "--add", "--cacheinfo", "100644", blob, path)
            tree = await git.text("write-tree")
        parents = ("-p", parent) if parent else ()
        return await self.git.text("commit-tree", *parents, tree, stdin=f"{message}\n".encode())

    def shallow(self) -> list[str]:
        """The commits whose parents are missing, because they came from a shallow checkout."""
        path = self.directory / "shallow"
        return path.read_text().split() if path.exists() else []

    async def boundary(self, commit: str) -> list[str]:
        """The shallow commits at which this commit's history ends."""
        if not (shallow := set(self.shallow())):
            return []
        roots = await self.git.text("rev-list", "--max-parents=0", commit)
        return sorted(shallow.intersection(roots.split()))

    def note_new_pack(self) -> None:
        """Every upload adds a pack and every pack slows git, so they are rolled up now and then."""
        self._writes += 1
        if not self.repacking.locked() and self._writes >= WRITES_BETWEEN_REPACKS:
            self._writes = 0
            self._rolling_up = asyncio.create_task(self._roll_up())

    async def _roll_up(self) -> None:
        async with self.repacking:
            await self.git.run("repack", "-dnq", "--geometric=2")


class _Origin(Bare):
    branches = "refs/origin/"

    def __init__(self, own: Bare) -> None:
        super().__init__(own.directory)
        self._own = own
        self.lock = own.lock

    def note_new_pack(self) -> None:
        self._own.note_new_pack()


def _one_word(name: str) -> str:
    """Or it could pass for a further request."""
    if re.search(r"[\0- ]", name):
        raise invalid(f"{name[:80]!r} is not the name of a branch, tag or commit.")
    return name


async def sync(*paths: Path) -> None:
    """Git syncs the files that it writes, but not the folders that name them."""

    def flush() -> None:
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    await asyncio.to_thread(flush)
