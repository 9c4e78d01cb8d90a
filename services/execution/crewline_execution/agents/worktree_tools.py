"""The tools of an agent that has a worktree."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from crewline.gates.v1 import actions_pb2 as actions
from crewline_execution.runs.tools import Result, Tool, ToolError
from crewline_execution.runs.turn import Turn
from crewline_execution.runs.work import allowed
from crewline_execution.sandbox import FileToolError, Network, Worktree
from crewline_execution.text import one_line

CUT_OFF = (
    "The platform restarted while this command was running, so its output is lost and it was not "
    "run again. Your files are as they were before it. Run it again if you still need it."
)


class Terminal(Tool):
    """Runs a bash command in the repository's root, in a sandbox, and gives its output.

    Each call is a new shell with no terminal and no input. A server that you start with `&` keeps
    running: send its output to a file in /tmp. Long output is cut in the middle. Use the file tools
    to read and change files.
    """

    command: str = Field(min_length=1)
    timeout_seconds: float | None = Field(None, gt=0)
    """For a command that needs less or more time than usual."""
    network: bool = False
    """Network is off unless you ask, as for installing a package. Asking may need approval."""

    async def use(self, turn: Turn) -> Result:
        work = turn.work
        confined = work.platform.sandbox.confined
        command = actions.Terminal(
            command=self.command, network=self.network, unsandboxed=not confined
        )
        action = await _permission(turn, actions.Proposal(terminal=command))
        if turn.state.command_started == work.step:
            await work.finish_action(action, "It was cut off by a restart.")
            return Result(CUT_OFF, failed=True)
        worktree = await turn.worktree()
        turn.state.command_started = work.step
        async with turn.saving(ends_step=False, activity=f"terminal {self.gist()}"):
            pass
        network = Network.ANY_HOST if self.network else Network.NONE
        outcome = await worktree.run(self.command, self.timeout_seconds, network)
        await turn.checkpoint(worktree, work.finish_action(action))
        status = f"\n[exit code {outcome.exit_code}]" if outcome.exit_code else ""
        return Result(
            (outcome.output + status).strip(),
            failed=bool(outcome.exit_code),
            raw_bytes=outcome.raw_bytes,
        )


class ReadFile(Tool):
    """Gives a file's lines, numbered, a page at a time, or a folder's entries."""

    path: str
    offset: int | None = None
    """The first line to show, from 1."""
    limit: int | None = None
    """How many lines."""

    async def use(self, turn: Turn) -> str:
        return await (await turn.worktree()).read_file(self.path, self.offset, self.limit)


class Search(Tool):
    """Finds the lines that match a regular expression, in the files that git doesn't ignore."""

    pattern: str
    path: str | None = None
    """A folder or file to keep to."""

    async def use(self, turn: Turn) -> str:
        return await (await turn.worktree()).search(self.pattern, self.path)


class WriteFile(Tool):
    """Creates a file, with its folders, or replaces all of one. For part of one, use edit_file."""

    path: str
    content: str

    async def use(self, turn: Turn) -> str:
        return await _change(
            turn, self.path, lambda files: files.write_file(self.path, self.content)
        )


class EditFile(Tool):
    """Replaces one piece of a file, and leaves the rest as it is."""

    path: str
    old: str
    """The exact text, without line numbers, with enough around it to occur only once."""
    new: str

    async def use(self, turn: Turn) -> str:
        return await _change(
            turn, self.path, lambda files: files.edit_file(self.path, self.old, self.new)
        )


READING = (ReadFile, Search)


async def _permission(turn: Turn, proposal: actions.Proposal) -> actions.Action:
    action = await turn.work.decided(proposal)
    if not allowed(action):
        who = "The user" if action.HasField("decider") else "Policy"
        raise ToolError(f"{who} denied this, so it didn't happen. The reason: {action.reason}")
    return action


async def _change(turn: Turn, path: str, change: Callable[[Worktree], Awaitable[str]]) -> str:
    action = await _permission(turn, actions.Proposal(write_file=actions.WriteFile(path=path)))
    worktree = await turn.worktree()
    try:
        told = await change(worktree)
    except FileToolError as error:
        await turn.work.finish_action(action, one_line(str(error), 300))
        raise
    await turn.checkpoint(worktree, turn.work.finish_action(action))
    return told
