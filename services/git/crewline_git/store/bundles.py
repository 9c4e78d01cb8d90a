"""Commits in and out as git bundles, streamed: a short text header, then a pack.

The header is read and written here, so that the pack flows straight through one git process
and is never held whole in memory or copied on disk.
"""

import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from pathlib import Path

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError, invalid
from crewline_git.store.bare import Bare, sync
from crewline_git.store.child import CHUNK_BYTES
from crewline_git.store.runner import HARMLESS_FLAWS, GitError

MAX_HEADER_BYTES = 1024 * 1024

_SIGNATURES = (b"# v2 git bundle\n", b"# v3 git bundle\n")
_STRICT = "--strict=" + ",".join(f"{flaw}=ignore" for flaw in HARMLESS_FLAWS)


async def receive(
    bare: Bare, bundle: AsyncIterator[bytes], shallow: Sequence[str], max_bytes: int
) -> None:
    """Stores a bundle's objects, all or none. Each must be sound and have what it refers to."""
    start = await _skip_header(bundle)
    if start is None:
        return

    async def pack() -> AsyncIterator[bytes]:
        yield start
        async for chunk in bundle:
            yield chunk

    index = ("index-pack", "--stdin", "--fix-thin", _STRICT, f"--max-input-size={max_bytes}")
    known = bare.shallow()
    claimed = sorted(set(shallow) - set(known))
    try:
        if claimed:
            with tempfile.NamedTemporaryFile("w") as boundary:
                print(*known, *claimed, sep="\n", file=boundary, flush=True)
                await bare.git.using(GIT_SHALLOW_FILE=boundary.name).run(*index, stdin=pack())
            await _record_boundary(bare, claimed)
        else:
            await bare.git.run(*index, stdin=pack())
    except GitError as error:
        if "exceeds maximum allowed size" in str(error):
            raise CrewlineError(
                Reason.REASON_TOO_LARGE,
                f"An upload holds {max_bytes // 2**20:,} MiB at most. Adopt a shallow clone, "
                "or raise CREWLINE_MAX_UPLOAD_BYTES.",
            ) from error
        raise invalid(f"The bundle was refused: {error}") from error
    await sync(bare.directory / "objects" / "pack")
    bare.note_new_pack()


async def send(bare: Bare, commit: str, have: Sequence[str]) -> AsyncGenerator[bytes, None]:
    """A bundle whose HEAD is `commit`, without what is reachable from the commits in `have`."""
    prerequisites = "".join(f"-{known}\n" for known in have)
    yield _SIGNATURES[0] + f"{prerequisites}{commit} HEAD\n\n".encode()
    revisions = "".join([f"{commit}\n", *(f"^{known}\n" for known in have)]).encode()
    async with bare.git.output(
        *("pack-objects", "--stdout", "--revs", "--thin", "--delta-base-offset", "--quiet"),
        stdin=revisions,
    ) as pack:
        while chunk := await pack.read(CHUNK_BYTES):
            yield chunk


async def _skip_header(bundle: AsyncIterator[bytes]) -> bytes | None:
    """Reads past the header and returns the pack's first bytes, or None if nothing was sent."""
    seen = b""
    async for chunk in bundle:
        seen += chunk
        header, found, start = seen.partition(b"\n\n")
        if found and header.startswith(_SIGNATURES):
            return start
        if found or len(seen) > MAX_HEADER_BYTES:
            break
    if seen:
        raise invalid("The upload is not a git bundle.")
    return None


async def _record_boundary(bare: Bare, claimed: Sequence[str]) -> None:
    """Marks as shallow only the claimed commits that really lack a parent here."""
    cut = []
    for commit in filter(None, await bare.find(*claimed)):
        header, _, _ = (await bare.git.text("cat-file", "commit", commit)).partition("\n\n")
        parents = [line[7:] for line in header.split("\n") if line.startswith("parent ")]
        if not all(await bare.find(*parents)):
            cut.append(commit)
    if cut:
        await sync(_extend_shallow(bare, cut), bare.directory)


def _extend_shallow(bare: Bare, commits: Sequence[str]) -> Path:
    draft = bare.directory / "shallow.lock"
    draft.write_text("".join(f"{commit}\n" for commit in sorted({*bare.shallow(), *commits})))
    return draft.replace(bare.directory / "shallow")
