"""The boundary beneath a local sandbox: what a process can see and write."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..toolchains import Toolchains
from .processes import Launch

WORKSPACE = "/workspace"
TMP = "/tmp"
HOME = f"{TMP}/home"


@dataclass(frozen=True)
class Mount:
    outside: Path
    inside: str
    writable: bool = False
    layers: Sequence[Path] = ()
    """Folders that show through, the lowest first. `outside` then holds only the changes."""


class Jail(Protocol):
    confined: bool
    """Whether a process has files and a network of its own, at the same paths every time."""
    toolchains: Toolchains
    bash: str

    async def probe(self) -> None:
        """Raises `SandboxUnavailableError`, with the user's choices, if commands can't run."""

    async def has_layers(self) -> bool:
        """Whether a mount may have `layers`."""

    def place(self, mount: Mount) -> str:
        """Where a process finds the mount."""

    def launch(
        self,
        argv: Sequence[str],
        mounts: Sequence[Mount],
        variables: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        toolchains: Toolchains | None = None,
    ) -> AbstractContextManager[Launch]:
        """Starts in the first mount. With no `toolchains` it has only what git needs."""
