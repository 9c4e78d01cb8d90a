"""The one place where git is started."""

import asyncio
import base64
import os
import signal
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

CHUNK_BYTES = 256 * 1024
MAX_COMPLAINT_BYTES = 4000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

# Mistakes that old versions of git left in real histories, and that harm no checkout.
HARMLESS_FLAWS = (
    "badDate",
    "badEmail",
    "badFilemode",
    "badName",
    "badTimezone",
    "missingEmail",
    "missingNameBeforeEmail",
    "missingSpaceBeforeDate",
    "missingSpaceBeforeEmail",
    "zeroPaddedDate",
    "zeroPaddedFilemode",
)

_CONFIG = {
    "credential.helper": "",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    # A repository's .gitattributes must not hide a change from a diff or steer a merge.
    "attr.tree": EMPTY_TREE,
    # A redirect would carry the token to a host that nobody named.
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
    "fetch.fsckObjects": "true",
    **{f"fetch.fsck.{flaw}": "ignore" for flaw in HARMLESS_FLAWS},
    "core.fsync": "objects,pack-metadata,reference",
    "core.filesRefLockTimeout": "10000",
    "core.packedRefsTimeout": "10000",
    "gc.auto": "0",
    "maintenance.auto": "false",
    # Together these keep git's memory flat, however large the repository.
    "core.bigFileThreshold": "8m",
    "core.deltaBaseCacheLimit": "32m",
    "core.packedGitLimit": "64m",
    "core.packedGitWindowSize": "16m",
    "pack.deltaCacheSize": "32m",
    "pack.threads": "1",
    "pack.windowMemory": "32m",
}

_INHERITED = (
    *("PATH", "TMPDIR", "GIT_EXEC_PATH", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"),
)

_ENVIRONMENT = {
    "HOME": os.devnull,
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "http:https",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_AUTHOR_NAME": "Crewline",
    "GIT_AUTHOR_EMAIL": "crewline@localhost",
    "GIT_COMMITTER_NAME": "Crewline",
    "GIT_COMMITTER_EMAIL": "crewline@localhost",
}


@dataclass(frozen=True)
class Login:
    """What a forge wants to see on git's HTTP requests."""

    username: str
    token: str = field(repr=False)

    @property
    def encoded(self) -> str:
        return base64.b64encode(f"{self.username}:{self.token}".encode()).decode()

    def hidden_in(self, text: str) -> str:
        return text.replace(self.encoded, "***").replace(self.token, "***")


class GitError(Exception):
    """Git exited with a status that the caller didn't expect. The message is git's own."""


@dataclass(frozen=True)
class Git:
    """Runs git on one repository, blind to the host's configuration and credentials."""

    directory: Path
    login: Login | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    async def text(self, *args: str, stdin: bytes | AsyncIterable[bytes] = b"") -> str:
        _, output = await self.run(*args, stdin=stdin)
        return output.decode(errors="replace").rstrip("\n")

    def using(self, **variables: str) -> "Git":
        return replace(self, variables={**self.variables, **variables})

    async def holds(self, *args: str) -> bool:
        """For the commands that answer yes or no by their exit status."""
        status, _ = await self.run(*args, expect=(0, 1))
        return status == 0

    async def run(
        self, *args: str, stdin: bytes | AsyncIterable[bytes] = b"", expect: tuple[int, ...] = (0,)
    ) -> tuple[int, bytes]:
        async with self._start(args, stdin, expect) as (process, stdout):
            output = await stdout.read()
        assert process.returncode is not None
        return process.returncode, output

    async def head(self, limit: int, *args: str) -> tuple[bytes, bool]:
        """The first `limit` bytes of the output, and whether there were more."""
        async with self.output(*args) as stdout:
            try:
                return (await stdout.readexactly(limit + 1))[:limit], True
            except asyncio.IncompleteReadError as short:
                return short.partial, False

    @asynccontextmanager
    async def output(
        self, *args: str, stdin: bytes = b"", expect: tuple[int, ...] = (0,)
    ) -> AsyncIterator[asyncio.StreamReader]:
        """The output as it comes. Leaving before its end stops git."""
        async with self._start(args, stdin, expect) as (_, stdout):
            yield stdout

    @asynccontextmanager
    async def _start(
        self, args: tuple[str, ...], stdin: bytes | AsyncIterable[bytes], expect: tuple[int, ...]
    ) -> AsyncIterator[tuple[asyncio.subprocess.Process, asyncio.StreamReader]]:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *("git", *args),
            env=self._environment(),
            # Elsewhere git might take the files around it for the repository's own.
            cwd="/",
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            limit=CHUNK_BYTES,
            start_new_session=True,
        )
        assert process.stdin and process.stdout and process.stderr
        feeding = asyncio.create_task(_feed(process.stdin, stdin))
        complaint = asyncio.create_task(_last_words(process.stderr))
        try:
            yield process, process.stdout
            if process.stdout.at_eof():
                status = await process.wait()
                if feeding.done():
                    feeding.result()
                if status not in expect:
                    said = await complaint or f"git {args[0]} exited with status {status}"
                    raise GitError(self.login.hidden_in(said) if self.login else said)
        finally:
            feeding.cancel()
            await _stop(process, process.stdout)

    def _environment(self) -> dict[str, str]:
        config = dict(_CONFIG)
        if self.login:
            config["http.extraHeader"] = f"Authorization: Basic {self.login.encoded}"
        return {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **_ENVIRONMENT,
            **self.variables,
            "GIT_DIR": str(self.directory),
            "GIT_CONFIG_COUNT": str(len(config)),
            **{f"GIT_CONFIG_KEY_{i}": key for i, key in enumerate(config)},
            **{f"GIT_CONFIG_VALUE_{i}": value for i, value in enumerate(config.values())},
        }


async def _feed(stdin: asyncio.StreamWriter, data: bytes | AsyncIterable[bytes]) -> None:
    try:
        if isinstance(data, bytes):
            if not stdin.is_closing():
                stdin.write(data)
            return
        async for chunk in data:
            if stdin.is_closing():
                return
            stdin.write(chunk)
            # Git stopped reading; its exit status and its own words say why.
            with suppress(ConnectionError):
                await stdin.drain()
    finally:
        stdin.close()


async def _last_words(stderr: asyncio.StreamReader) -> str:
    tail = b""
    while chunk := await stderr.read(CHUNK_BYTES):
        tail = (tail + chunk)[-MAX_COMPLAINT_BYTES:]
    return tail.decode(errors="replace").strip()


async def _stop(process: asyncio.subprocess.Process, stdout: asyncio.StreamReader) -> None:
    if process.returncode is None:
        # SIGTERM, so that git removes its lock files.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    await stdout.read()
    await process.wait()
