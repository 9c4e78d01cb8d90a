"""The local stack: PostgreSQL, NATS and the services, as child processes under one folder."""

from crewline_cli.errors import CommandError


class StackError(CommandError):
    """The stack can't do what was asked."""
