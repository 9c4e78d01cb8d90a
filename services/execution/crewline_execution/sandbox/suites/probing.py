"""Puts probes into a sandbox, through which runners report each test however they are called.

A probe that has recorded a failure has its runner end with 0, so that the rest of `a && b`, or of a
Makefile's recipe, runs too. An exit code other than 0 is then about something else.
"""

import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..containers import lending
from ..errors import SandboxError
from ..jails.output import Capture
from ..shells.shell import Shell

_PROBES = Path(__file__).parent / "probes"
_REPORT_BYTES = 64 * 1024 * 1024
_SECONDS = 120
_PYTHONS = ("python", "python3", "pytest", "py.test", "coverage", "django-admin")

_FIND = 'find "$PWD" "$HOME" -maxdepth {depth} \\( -name node_modules -o -name .git \\) -prune -o'

# A wrapper stands only before a program that is there, and that no `.pth` file can reach.
_INSTALL = f"""
    unwanted=()
    for wrapper in "$own"/bin/*; do
        name=${{wrapper##*/}}
        if ! hash "$name" 2>/dev/null; then
            unwanted+=("$wrapper")
        elif [[ " {" ".join(_PYTHONS)} " == *" $name "* ]]; then
            found=${{BASH_CMDS[$name]:-$(type -P $name)}}
            [[ $name == python* || ! -L $found ]] || found=$(readlink -f "$found")
            venv=${{found%/*}}/../pyvenv.cfg
            [[ -e $venv && ! -w $venv ]] || unwanted+=("$wrapper")
        fi
    done
    rm -f "${{unwanted[@]}}"
    mkdir -p "$HOME"/.local/lib/python3.{{7..20}}/site-packages
    {_FIND.format(depth=9)} -type d -name site-packages -prune -print0 2>/dev/null |
    while IFS= read -rd '' site; do
        printf %s "$probe" >"$site/_crewline_probe.py" && printf %s "$loader" >"$site/crewline.pth"
    done 2>/dev/null
"""

# Prints each report after a NUL and its name.
_COLLECT = f"""
    {{
        find "$own" \\( -path '*/reports/*' -o -name 'ctest-*.xml' \\) -print0
        {_FIND.format(depth=10)} -name site-packages -prune -o -type f -newer "$own/node.cjs" \\( \\
            -path '*/meson-logs/testlog*.json' -o -path '*/surefire-reports/TEST-*.xml' -o \\
            -path '*/failsafe-reports/TEST-*.xml' -o -path '*/build/test-results/*/TEST-*.xml' \\
        \\) -print0
    }} 2>/dev/null | sort -zV | while IFS= read -rd '' file; do
        printf '\\0%s\\n' "$file"; cat "$file"
    done 2>/dev/null
"""
_NUL = "\N{SYMBOL FOR NULL}"


class Probes:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        tmp = shell.checkout.tmp
        self._outside = Path(tempfile.mkdtemp(prefix=".crewline-", dir=tmp.outside))
        self._inside = f"{shell.checkout.jail.place(tmp)}/{self._outside.name}"

    async def install(self, only: Iterable[str]) -> None:
        """The runners that can will run `only` these files, if any are given."""
        own = self._outside
        (own / "only").write_text("".join(f"{file}\n" for file in only))
        shutil.copytree(_PROBES, own, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for name in ("bin", "reports", "running", "site"):
            (own / name).mkdir()
        shutil.copy(own / "python.py", own / "site/_crewline_probe.py")
        (own / "sitecustomize.py").rename(own / "site/sitecustomize.py")
        for name, text in self._wrappers().items():
            (own / "bin" / name).write_text(text)
            (own / "bin" / name).chmod(0o755)
        loader = f"__import__('_crewline_probe').install({self._inside!r})"
        await self._run(
            _INSTALL,
            probe=(own / "python.py").read_text(),
            loader=f"import sys; sys.version_info >= (3, 7) and {loader}\n",
        )

    def _wrappers(self) -> dict[str, str]:
        own = lending.PYTHON if self._shell.toolchains.root else Path(sys.executable).resolve()
        python = [str(own), "-IS", f"{self._inside}/wrapper.py"]
        return {
            "node": (_PROBES / "node.sh").read_text(),
            **dict.fromkeys(_PYTHONS, (_PROBES / "python.sh").read_text()),
            **{
                name: f'#!/bin/sh\nexec {shlex.join([*python, name])} "$@"\n'
                for name in ("go", "cargo", "ctest")
            },
        }

    def around(self, command: str) -> str:
        wrappers = shlex.quote(f"{self._inside}/bin:")
        rspec = shlex.quote(f' -r "{self._inside}/rspec.rb"')
        for_ruby = f"! type -P ruby >/dev/null || export SPEC_OPTS=$SPEC_OPTS{rspec}"
        return f"PATH={wrappers}$PATH; {for_ruby}; {command}"

    async def reports(self) -> list[tuple[str, str]]:
        """The name and text of each. They are read inside, where a link leads nowhere."""
        if not self._shell.is_open:
            return []
        files = (await self._run(_COLLECT, outside=True)).split(_NUL)[1:]
        return [(name, text) for name, _, text in (file.partition("\n") for file in files)]

    async def _run(self, script: str, outside: bool = False, **variables: str) -> str:
        capture = Capture(_REPORT_BYTES)
        extra = {"own": self._inside, **variables}
        await self._shell.run(
            script, _SECONDS, extra=extra, capture=capture, doing="the tests", outside=outside
        )
        if capture.raw_bytes > _REPORT_BYTES:
            # A failure could be in the part that is cut, and its runner has ended with 0.
            raise SandboxError(
                f"A suite's reports are larger than {_REPORT_BYTES >> 20} MB. Split it into "
                "several, or give a test command that runs fewer tests."
            )
        return capture.text(_REPORT_BYTES)
