"""How a command ends."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    BLOCKED = 4


class CommandError(Exception):
    """Ends the command with one message, which says what happened and what to do."""

    exit_code = ExitCode.FAILED


class UsageError(CommandError):
    """What was typed can't be right, whatever the state of the install."""

    exit_code = ExitCode.USAGE
