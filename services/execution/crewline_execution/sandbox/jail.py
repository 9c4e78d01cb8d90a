"""The boundary: what a process can see and write, as bubblewrap's arguments."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from crewline_common import bubblewrap

from .errors import SandboxError, SandboxUnavailableError
from .processes import Launch, output_of, readable
from .toolchains import SYSTEM_FOLDERS, Toolchains

WORKSPACE = "/workspace"
TMP = "/tmp"

# With `--as-pid-1`, every process of a command has ended by the time that bubblewrap does.
_ISOLATION = """
    --unshare-all --unshare-user --uid 1000 --gid 1000 --hostname sandbox --cap-drop ALL
    --die-with-parent --new-session --as-pid-1 --clearenv
""".split()  # noqa: SIM905

_DEVICES = ("--dev", "/dev", "--proc", "/proc")
_BARE_DEVICES = (
    "--dev-bind",
    "/dev/null",
    "/dev/null",
    "--dev-bind",
    "/dev/urandom",
    "/dev/urandom",
)

# What toolchains read in /etc. The rest of it, which may hold secrets, isn't there.
_SYSTEM_SETTINGS = """
    alternatives ca-certificates crypto-policies fonts java* ld.so.cache localtime maven mime.types
    os-release php pki/ca-trust pki/tls/certs protocols services ssl/certs ssl/openssl.cnf
""".split()  # noqa: SIM905

# Where an installation keeps a registry's address, and often its password.
_PRIVATE_SETTINGS = ("etc/npmrc", "pip.conf", ".condarc")

_OWN_SETTINGS = {
    "passwd": f"agent:x:1000:1000::{TMP}/home:/bin/bash\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


@dataclass(frozen=True)
class Mount:
    outside: Path
    inside: str
    writable: bool = False


class Jail:
    """Without `bwrap` nothing is confined, and every folder is where it is on the machine."""

    def __init__(self, bwrap: str | None, data_dir: Path, toolchains: Toolchains) -> None:
        self.confined = bwrap is not None
        self.toolchains = toolchains
        self.bash = toolchains.find("bash") or "/bin/bash"
        self._bwrap = bwrap and (shutil.which(bwrap) or bwrap)
        self._data_dir = data_dir
        self._furnishings = [*_DEVICES, *_settings(data_dir / "etc")]
        programs = [Path(toolchains.find("git") or "git"), Path(self.bash)]
        programs += [program.resolve() for program in programs]
        self._for_git = [
            path for path in toolchains.shared if any(p.is_relative_to(path) for p in programs)
        ]
        self._system = [
            argument
            for folder in filter(Path.exists, SYSTEM_FOLDERS)
            for argument in (
                ("--symlink", str(folder.readlink()), str(folder))
                if folder.is_symlink()
                else ("--ro-bind", str(folder), str(folder))
            )
        ]

    async def probe(self) -> None:
        if self.confined and sys.platform != "linux":
            raise SandboxUnavailableError(
                bubblewrap.explain("", "Commands can only be confined on Linux")
            )
        try:
            with self.launch([self.bash, "-c", "git --version"], [], {}) as launch:
                await output_of(launch, "run git in the sandbox")
        except SandboxError as error:
            raise SandboxUnavailableError(
                bubblewrap.explain(self._bwrap or "", str(error))
            ) from error

    def place(self, mount: Mount) -> str:
        """Where a process finds the mount."""
        return mount.inside if self.confined else str(mount.outside)

    @contextmanager
    def launch(
        self,
        argv: Sequence[str],
        mounts: Sequence[Mount],
        variables: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        bare: bool = False,
    ) -> Iterator[Launch]:
        """Starts in the first mount. `bare` has only what git needs, as mounts take time."""
        variables = {"PATH": self.toolchains.path, "LANG": "C.UTF-8", **variables}
        if not self._bwrap:
            yield Launch(argv, variables, mounts[0].outside if mounts else Path("/"), pass_fds)
            return
        options = [*_ISOLATION, *self._system, *(_BARE_DEVICES if bare else self._furnishings)]
        shared = self._for_git if bare else self.toolchains.shared
        for mount in mounts:
            options += "--bind" if mount.writable else "--ro-bind", str(mount.outside), mount.inside
        for path in shared:
            _clear_the_way(path, mounts)
            options += "--ro-bind-try", str(path), str(path)
        for path in [] if bare else _private_settings(shared):
            options += "--ro-bind", str(self._data_dir / "etc/empty"), str(path)
        if any(map(self._data_dir.is_relative_to, (*SYSTEM_FOLDERS, *shared))):
            options += "--tmpfs", str(self._data_dir), "--remount-ro", str(self._data_dir)
        options += "--remount-ro", "/", "--chdir", mounts[0].inside if mounts else "/"
        for name, value in variables.items():
            options += "--setenv", name, value
        if any("\0" in option for option in options):
            raise SandboxError("A variable of the project holds a NUL character. Remove it.")
        # In a file, the project's variables don't show in the machine's list of processes.
        with readable(os.fsencode("\0".join([*options, ""]))) as file:
            argv = [self._bwrap, "--args", str(file.fileno()), *argv]
            yield Launch(argv, pass_fds=[file.fileno(), *pass_fds])


def _settings(folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "empty").touch()
    options: list[str] = []
    for name, content in _OWN_SETTINGS.items():
        (folder / name).write_text(content)
        options += "--ro-bind", str(folder / name), f"/etc/{name}"
    for pattern in _SYSTEM_SETTINGS:
        for path in Path("/etc").glob(pattern):
            options += "--ro-bind-try", str(path), str(path)
    return options


def _private_settings(toolchains: Sequence[Path]) -> list[Path]:
    prefixes = (Path("/usr"), Path("/usr/local"), *toolchains)
    paths = (prefix / name for prefix in prefixes for name in _PRIVATE_SETTINGS)
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def _clear_the_way(toolchain: Path, mounts: Sequence[Mount]) -> None:
    """A toolchain under /tmp is mounted in a folder where a command could have left a link."""
    for mount in mounts:
        if mount.writable and toolchain.is_relative_to(mount.inside):
            step = mount.outside
            for part in toolchain.relative_to(mount.inside).parts:
                step /= part
                if step.is_symlink() or not step.is_dir():
                    step.unlink(missing_ok=True)
