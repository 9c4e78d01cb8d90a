"""A project's settings for its sandboxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Environment:
    """What a project's commands run with. A limit of zero is no limit."""

    project_id: str
    setup_command: str = ""
    test_command: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    mirrors: Sequence[str] = ()
    """URLs or `host[:port]`s that the proxy lets through even at a private address."""
    ca_certificate: str = ""
    """PEM text, trusted beside the machine's own certificates."""
    command_timeout_seconds: float = 120
    """For a command that asks for no time limit of its own."""
    max_timeout_seconds: float = 1800
    """The most that a command may ask for, and what setup and the tests get."""
    output_limit_bytes: int = 32 * 1024
    cpus: float = 0
    memory_mb: int = 0
    pids_limit: int = 0
