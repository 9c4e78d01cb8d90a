"""Searching a commit's text files, within limits on folders, files, bytes, matches and time."""

import asyncio
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field

from crewline.git.v1.code_pb2 import Match, SearchRequest, SearchResponse
from crewline_common.errors import invalid
from crewline_git.code.files import shown_path
from crewline_git.store.child import CHUNK_BYTES
from crewline_git.store.runner import Git, GitError

MAX_QUERY_CHARS = 1000
MAX_MATCHES = 500
MAX_LINE_CHARS = 400
CHARS_BEFORE_A_MATCH = 80
MAX_PATHS = 100
MAX_FOLDERS = 50_000
MAX_FILES = 200_000
MAX_FILE_BYTES = 4 * 2**20
MAX_TOTAL_BYTES = 2**30
MAX_LISTING_BYTES = 32 * 2**20
MAX_SECONDS = 10
# Git's threads queue for its object store, so the files are shared out between processes.
MAX_PROCESSES = min(os.cpu_count() or 1, 4)
LEAST_FILES_PER_PROCESS = 2000

_FILE = re.compile(rb"100\d+ blob (\w+) +(\d+)\t([^\0]+)\0|[^\0]+\0")
_HIT = re.compile(rb"([^\0]+)\0(\d+)\0(\d+)\0(.*)\n")


@dataclass
class _Selection:
    blobs: list[tuple[bytes, bytes]] = field(default_factory=list)
    """The path and id of each file to search, in order."""
    paths: list[bytes] = field(default_factory=list)
    """Of those, and of the ones that are skipped."""
    skipped: int = 0
    cut: bool = False


@dataclass
class _Share:
    """The files that one process searches, and how far it has come."""

    blobs: list[tuple[bytes, bytes]]
    matches: list[Match] = field(default_factory=list)
    last_path: bytes = b""
    finished: bool = False

    @property
    def scanned(self) -> int:
        return sum(self.finished or path <= self.last_path for path, _ in self.blobs)


async def search(git: Git, commit: str, path: str, request: SearchRequest) -> SearchResponse:
    if not 0 < len(request.query) <= MAX_QUERY_CHARS or re.search(r"[\0\n]", request.query):
        raise invalid(f"Search for one line of text, of 1 to {MAX_QUERY_CHARS} characters.")
    listing, cut = await git.head(MAX_LISTING_BYTES, "ls-tree", "-zlr", commit, "--", path or ".")
    selection = await asyncio.to_thread(_select, listing)
    blobs = selection.blobs
    size = max(len(blobs) // MAX_PROCESSES + 1, LEAST_FILES_PER_PROCESS)
    shares = [_Share(blobs[start : start + size]) for start in range(0, len(blobs), size)]
    searches = [asyncio.create_task(_grep(git, share, request)) for share in shares]
    response = SearchResponse(
        commit=commit, files_skipped=selection.skipped, truncated=cut or selection.cut
    )
    deadline = asyncio.get_running_loop().time() + MAX_SECONDS
    try:
        if request.paths:
            try:
                async with asyncio.timeout_at(deadline):
                    paths = await _matching_paths(git, selection.paths, request)
                response.paths.extend(paths[:MAX_PATHS])
                response.truncated |= len(paths) > MAX_PATHS
            except TimeoutError:
                response.truncated = True
        for share, searching in zip(shares, searches, strict=True):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await searching
            response.matches.extend(share.matches)
            response.files_scanned += share.scanned
            if not share.finished or len(response.matches) > MAX_MATCHES:
                response.truncated = True
                break
    finally:
        for searching in searches:
            searching.cancel()
        await asyncio.gather(*searches, return_exceptions=True)
    del response.matches[MAX_MATCHES:]
    return response


def _select(listing: bytes) -> _Selection:
    selection, folders, total = _Selection(), set(), 0
    for blob, size, path in _FILE.findall(listing, 0, listing.rfind(b"\0") + 1):
        if not blob:
            continue
        selection.paths.append(path)
        if int(size) > MAX_FILE_BYTES:
            selection.skipped += 1
            continue
        folders.add(path.rpartition(b"/")[0])
        total += int(size)
        if (
            len(selection.blobs) == MAX_FILES
            or len(folders) > MAX_FOLDERS
            or total > MAX_TOTAL_BYTES
        ):
            selection.cut = True
            break
        selection.blobs.append((path, blob))
    return selection


async def _matching_paths(git: Git, paths: list[bytes], request: SearchRequest) -> list[str]:
    """Git searches the list as it does any file, so that the query means the same for both."""
    listing = b"".join(path.replace(b"\n", b" ") + b"\n" for path in paths)
    with tempfile.TemporaryDirectory() as scratch:
        git = git.using(GIT_OBJECT_DIRECTORY=scratch)
        blob = await git.text("hash-object", "-w", "--stdin", stdin=listing)
        share = _Share([(b"paths", blob.encode())])
        await _grep(git, share, request)
    return [shown_path(paths[match.line - 1]) for match in share.matches]


async def _grep(git: Git, share: _Share, request: SearchRequest) -> None:
    """An index of its own is the way to hand `git grep` an exact list of files."""
    options = ["--perl-regexp" if request.regex else "--fixed-strings", "-e", request.query]
    if request.ignore_case:
        options.append("--ignore-case")
    with tempfile.TemporaryDirectory() as scratch:
        git = git.using(GIT_INDEX_FILE=f"{scratch}/index", LC_ALL="C.UTF-8")
        entries = b"".join(b"100644 %s\t%s\0" % (blob, path) for path, blob in share.blobs)
        await git.run("update-index", "-z", "--index-info", stdin=entries)
        try:
            async with git.output(
                "grep", "--cached", "--threads=1", "-Inz", "--column", *options, expect=(0, 1)
            ) as output:
                await _collect(output, share)
        except GitError as error:
            if not request.regex:
                raise
            cause = str(error).rpartition("': ")[2].removeprefix("fatal: ").rstrip(".")
            raise invalid(f"That regular expression can't be used: {cause}.") from error


def _around(line: bytes, column: int) -> str:
    """`column` counts bytes, from 1."""
    text = line.decode(errors="replace").removesuffix("\r")
    if len(text) <= MAX_LINE_CHARS:
        return text
    before = len(line[: column - 1].decode(errors="replace"))
    if before > CHARS_BEFORE_A_MATCH:
        text = f"…{text[before - CHARS_BEFORE_A_MATCH :]}"
    return text if len(text) <= MAX_LINE_CHARS else f"{text[: MAX_LINE_CHARS - 1]}…"


async def _collect(output: asyncio.StreamReader, share: _Share) -> None:
    unread = b""
    while chunk := await output.read(CHUNK_BYTES):
        unread, start = unread + chunk, 0
        while hit := _HIT.match(unread, start):
            share.last_path, start = hit[1], hit.end()
            path, text = shown_path(hit[1]), _around(hit[4], int(hit[3]))
            share.matches.append(Match(path=path, line=int(hit[2]), text=text))
            if len(share.matches) > MAX_MATCHES:
                return
        unread = unread[start:]
    share.finished = True
