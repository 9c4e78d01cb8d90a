"""No sandbox: a process has the user's own rights, and every folder is where it is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..toolchains import Toolchains
from .jail import Mount
from .processes import Launch


class Unconfined:
    confined = False

    def __init__(self, toolchains: Toolchains) -> None:
        self.toolchains = toolchains
        self.bash = toolchains.find("bash") or "/bin/bash"

    async def probe(self) -> None:
        pass

    async def has_layers(self) -> bool:
        return False

    def place(self, mount: Mount) -> str:
        return str(mount.outside)

    @contextmanager
    def launch(
        self,
        argv: Sequence[str],
        mounts: Sequence[Mount],
        variables: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        toolchains: Toolchains | None = None,
    ) -> Iterator[Launch]:
        variables = {"PATH": (toolchains or self.toolchains).path, "LANG": "C.UTF-8", **variables}
        yield Launch(argv, variables, mounts[0].outside if mounts else Path("/"), pass_fds)
