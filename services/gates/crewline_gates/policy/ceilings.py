"""What no setting lets run unasked. Each function gives the reason, or "" if there is none."""

from collections.abc import Sequence
from posixpath import basename

from crewline.gates.v1.actions_pb2 import Proposal
from crewline_gates.policy.permissions import COMMAND_KINDS, Entry, kind_of
from crewline_gates.shell import Reading, in_worktree, programs, shipping, show

# The types of action that are ceilings whatever their payload.
ALWAYS_ASKED = {
    "git_merge": "A merge into a protected branch always needs approval.",
    "instruction_patch": "A change to an agent's instructions always needs approval.",
    "parallelize": "Going beyond an area's limit always needs approval.",
    "raise_max_parallel": "Raising an area's limit always needs approval.",
}


def ceiling_of(proposal: Proposal, reading: Reading) -> str:
    match proposal.WhichOneof("type"):
        case "terminal":
            return _of_reading(reading) or (
                "There is no sandbox, so every command needs approval."
                if proposal.terminal.unsandboxed
                else ""
            )
        case "write_file":
            return _of_write(proposal.write_file.path)
        case "git_push" if proposal.git_push.branch_protected:
            return f"`{proposal.git_push.branch}` is protected, so a push always needs approval."
        case "git_push" if proposal.git_push.sends_ci_changes:
            return "It changes CI configuration, which the forge would run."
        case action_type:
            return ALWAYS_ASKED.get(action_type or "", "")


def ceiling_of_entry(entry: Entry) -> str:
    """For an entry that names a ceiling. A wider one may be stored, and stops short of them."""
    if entry.kind in COMMAND_KINDS and entry.words:
        return _of_command(entry.words)
    if entry.kind == "WriteFile" and entry.words:
        return _of_write(entry.words[0])
    return next((why for name, why in ALWAYS_ASKED.items() if kind_of(name) == entry.kind), "")


def _of_reading(reading: Reading) -> str:
    reasons = list(map(_of_command, reading.commands))
    if reading.outside:
        reasons.append(_leaves_worktree(reading.outside))
    reasons += map(_of_write, reading.writes)
    if reading.unreadable:
        reasons.append(f"It can't be read with certainty: {reading.unreadable}.")
    return next(filter(None, reasons), "")


def _of_command(words: Sequence[str]) -> str:
    if (verb := basename(words[0])) in programs.ELEVATORS:
        return f"`{verb}` always needs approval."
    if shipping.ships(list(words)):
        return f"`{show(words)}` pushes, merges, publishes or deploys, so it always needs approval."
    return ""


def _of_write(path: str) -> str:
    if (relative := in_worktree(path)) is None:
        return _leaves_worktree(path)
    return f"`{show([path])}` is git's own file." if ".git" in relative.lower().split("/") else ""


def _leaves_worktree(path: str) -> str:
    return f"`{show([path])}` is outside the worktree. Approving this doesn't widen the sandbox."
