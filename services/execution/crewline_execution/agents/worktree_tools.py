"""The tools of an agent that has a worktree."""

import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from pathlib import PurePosixPath
from posixpath import normpath

from pydantic import Field

from crewline.gates.v1 import actions_pb2 as actions
from crewline_common.environments import as_script
from crewline_execution.agents.browsing import notice_server
from crewline_execution.agents.project_index import best_passages
from crewline_execution.loop.tools import Call, Result, ToolError, permission, toolset
from crewline_execution.loop.turn import Turn
from crewline_execution.runs import approvals
from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.runs.progress import showing_progress
from crewline_execution.sandbox import FileToolError, Network, Worktree
from crewline_execution.states.agent import HostRefusal
from crewline_execution.text import one_line
from crewline_execution.workflows.commands import hosts

HOST_ALLOWED = "\n[The project now knows a host that this lacked. Run it again.]"
HOST_DENIED = "\n[The user keeps that host out. Do without it.]"


class Terminal(Call):
    """Runs a bash command in the repository's root, in a sandbox, and gives its output.

    Each call is a new shell with no terminal and no input. Long output is cut in the middle, and
    kept whole in a file. Use the file tools to read and change files.
    """

    command: str = Field(min_length=1)
    timeout_seconds: float | None = Field(None, gt=0)
    """For a command that needs less or more time than usual."""
    network: bool = False
    """Network is off unless you ask, as for installing a package. Asking may need approval."""
    background: bool = False
    """Leaves it running, as for a server. It then has no network."""

    unsafe_to_repeat = True
    _action: actions.Action
    _worktree: Worktree

    async def prepare(self, turn: Turn) -> Result | None:
        if self.network and turn.delivery.HasField("replay"):
            raise ToolError("This task has no network. Work with what is installed.")
        if self.background and self.network:
            raise ToolError("A command in the background has no network. Install first.")
        if turn.state.refusal:
            return await self._ask_about_hosts(turn, turn.state.refusal)
        command = actions.Terminal(
            command=self.command, network=self.network, unsandboxed=not turn.sandbox.confined
        )
        self._action = await permission(turn, actions.Proposal(terminal=command))
        if self._reach is Network.KNOWN_HOSTS:
            await hosts.learn(turn.work, self.command)
        self._worktree = await set_up_worktree(turn)
        return None

    @property
    def _reach(self) -> Network:
        """A person who has read the command decides where it may go."""
        if not self.network:
            return Network.NONE
        return Network.ANY_HOST if self._action.HasField("decider") else Network.KNOWN_HOSTS

    async def use(self, turn: Turn) -> Result:
        async with unless_cancelled(turn.work):
            if self.background:
                outcome = await self._worktree.start(self.command)
            else:
                outcome = await self._worktree.run(self.command, self.timeout_seconds, self._reach)
        await turn.checkpoint(self._worktree, approvals.finish(turn.work, self._action))
        status = f"\n[exit code {outcome.exit_code}]" if outcome.exit_code else ""
        text = (outcome.output + status).strip() + notice_server(turn, self._worktree)
        if not (outcome.exit_code and outcome.refused):
            return Result(text, failed=bool(outcome.exit_code), raw_bytes=outcome.raw_bytes)
        # Stored, because asking parks the run, and `prepare` must then find the output.
        turn.state.refusal = HostRefusal(hosts=list(outcome.refused), output=text)
        async with turn.saving(ends_step=False):
            pass
        return await self._ask_about_hosts(turn, turn.state.refusal)

    async def _ask_about_hosts(self, turn: Turn, refusal: HostRefusal) -> Result:
        known = await _allowed_host(turn, refusal.hosts, self.command)
        turn.state.refusal = None
        return Result(refusal.output + (HOST_ALLOWED if known else HOST_DENIED), failed=True)


class ReadFile(Call):
    """Gives a file's lines, numbered, a page at a time, a folder's entries, or an image."""

    path: str
    offset: int | None = None
    """The first line to show, from 1."""
    limit: int | None = None
    """How many lines."""

    async def use(self, turn: Turn) -> str | Result:
        worktree = await turn.worktree()
        if sight := await worktree.read_image(self.path):
            return Result(sight.text, sight.images)
        page = await worktree.read_file(self.path, self.offset, self.limit)
        return page + await _instructions_on_the_way(turn, self.path)


class Search(Call):
    """Finds the lines that match a regular expression, in the files that git doesn't ignore."""

    pattern: str = ""
    """Leave it out to list the files."""
    path: str | None = None
    """A folder, a file or a glob such as `src/**/*.{ts,tsx}`."""
    context: int = 0
    """Lines to show around each match."""
    query: str = ""
    """Plain words in place of a pattern, to get the code, docs, rules and decisions that fit."""

    def gist(self) -> str:
        return one_line(self.pattern or self.query)

    async def use(self, turn: Turn) -> str:
        found = []
        if self.pattern or not self.query:
            worktree = await turn.worktree()
            found.append(await worktree.search(self.pattern, self.path, self.context))
        if self.query:
            folder = re.sub(r"^/workspace/?|[^/]*[*?{].*", "", self.path or "")
            found.append(await best_passages(turn, turn.snapshot.checkpoint, self.query, folder))
        return "\n\n".join(found)


class WriteFile(Call):
    """Creates a file, with its folders, or replaces all of one. For part of one, use edit_file."""

    path: str
    content: str

    async def use(self, turn: Turn) -> str:
        return await _change(
            turn, self.path, lambda files: files.write_file(self.path, self.content)
        )


class EditFile(Call):
    """Replaces one piece of a file, and leaves the rest as it is."""

    path: str
    old: str
    """The exact text, without line numbers, with enough around it to occur only once."""
    new: str
    replace_all: bool = False

    async def use(self, turn: Turn) -> str:
        return await _change(
            turn,
            self.path,
            lambda files: files.edit_file(self.path, self.old, self.new, self.replace_all),
        )


TERMINAL = toolset(Terminal)
READING = toolset(ReadFile, Search)
WRITING = toolset(WriteFile, EditFile)


async def set_up_worktree(turn: Turn) -> Worktree:
    while True:
        worktree = await turn.worktree()
        async with showing_progress(turn.work) as progress:
            refused = (await worktree.set_up(progress)).refused
        setup = as_script((await turn.project.environment()).setup)
        if not await _allowed_host(turn, refused, setup):
            return worktree


async def _allowed_host(turn: Turn, refused: Sequence[str], command: str) -> bool:
    """The user is asked about a host once in a run."""
    if not (new := [host for host in refused if host not in turn.state.hosts_denied]):
        return False
    if not (known := await hosts.allow(turn.work, new, command)):
        turn.state.hosts_denied += new
    return known


async def _change(turn: Turn, path: str, change: Callable[[Worktree], Awaitable[str]]) -> str:
    action = await permission(turn, actions.Proposal(write_file=actions.WriteFile(path=path)))
    worktree = await turn.worktree()
    try:
        told = await change(worktree)
    except FileToolError as error:
        await approvals.finish(turn.work, action, one_line(str(error), 300))
        raise
    await turn.checkpoint(worktree, approvals.finish(turn.work, action))
    return told + await _instructions_on_the_way(turn, path)


async def _instructions_on_the_way(turn: Turn, path: str) -> str:
    """A folder's own instructions are given once, when the work first enters it."""
    parts = PurePosixPath(normpath(path).removeprefix("/workspace/")).parent.parts
    # Neither what lies outside the worktree nor a dependency speaks for the repository.
    if not {"/", "..", "node_modules", "site-packages", "vendor"}.isdisjoint(parts):
        return ""
    told, worktree = "", await turn.worktree()
    for folder in accumulate(parts, "{}/{}".format):
        if folder not in turn.state.instructed and (text := await worktree.instructions(folder)):
            turn.state.instructed.append(folder)
            told += f"\n\n[The repository's own instructions for {folder}/:]\n{text}"
    return told
