"""Tells a change's tests, and whatever runs them, from the code that they test."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto

from crewline.gates.v1.environment_pb2 import Command

from ..git.diffs import FileChange
from ..git.store import Store
from ..jails.output import as_text
from .flags import is_test

MAX_SCRIPTS = 100


class Role(Enum):
    TESTS = auto()
    """Or their data, or what they share."""
    CODE_WITH_TESTS = auto()
    SETTINGS = auto()
    """A runner finds it by its name."""
    SCRIPT = auto()
    """The test command names it, or it holds what that command stands for."""
    CALLED = auto()
    """The test command reaches it, either to run the tests or as the thing to test."""


_TEST_DATA = re.compile(r"(^|/)(testdata|__snapshots__|__mocks__|__fixtures__)/|\.snap$")
_SETTINGS = re.compile(
    r"""(^|/)( conftest\.py | \.?pytest\.(ini|toml) | GNUmakefile
    | (site|user)customize\.py | (pytest|unittest)(\.py|/__(init|main)__\.py) | \.mocharc[^/]*
    | (jest|vitest|playwright|karma|cypress|ava)\.(config|conf|setup|workspace)\.\w+ | \.rspec
    | setupTests\.\w+ | phpunit\.xml[^/]* | (\.venv|node_modules)/.* )$""",
    re.VERBOSE,
)
# These serve the build too, so only the lines that changed can tell.
_SHARED = re.compile(
    r"""(^|/)( pyproject\.toml | setup\.cfg | package\.json | \.npmrc | Makefile | [jJ]ustfile
    | Rakefile | Cargo\.toml | \.cargo/config(\.toml)? | pom\.xml | build\.gradle[^/]*
    | tox\.ini | vite\.config\.\w+ | CMakeLists\.txt | meson\.build )$""",
    re.VERBOSE,
)
_SETTING = re.compile(
    r"""\[tool[.:]pytest | pytest11 | --(ignore|deselect) | script-shell | \b(auto|skip)[tT]ests\b
    | ^\s*(addopts|testpaths|norecursedirs|python_(files|classes|functions)|harness|test|runner)\s*=
    | "(pre|post)?test[\w:-]*"\s*: | "(jest|test[A-Z]\w+)"\s*:\s*[\[{] | ^\s*(test|check)\s*:
    | ^\t.*(test|jest|mocha) | surefire | WILL_FAIL | should_fail""",
    re.VERBOSE,
)
_SCRIPT = re.compile(r"\.(sh|bash|zsh|bats|mk)$|(^|/)\.?(scripts?|tools|ci|hack)/")
_READS = {
    **dict.fromkeys(("make", "MAKE"), ("Makefile", "GNUmakefile", "makefile")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile"),
    "rake": ("Rakefile",),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
}
_RUN_AS_A_PROGRAM = re.compile(
    r"(?:\b(?:(?:ba|z)?sh|python[\d.]*|node|tsx|ruby|perl|php)\s+(?:-\w+\s+)*|(?<![\w.])\./)"
    r"([\w./-]+)"
)
_RUST_TESTS = re.compile(rb"^#\[cfg\(test\)\]\s+mod \w+ \{", re.MULTILINE)


async def roles_in(
    store: Store, suites: Sequence[Command], base: str, commit: str, changes: Sequence[FileChange]
) -> dict[str, Role]:
    """Each changed path that isn't plainly code. A renamed file has both its paths."""
    before, after = await store.listing(base), await store.listing(commit)
    reached = await _reached(store, suites, before)
    roles: dict[str, Role] = {}
    for change in changes:
        for path in filter(None, (change.old_path, change.path)):
            role = _by_name(path, change, reached.get(path))
            if path.endswith(("package.json", ".rs")) and path in before and path in after:
                role = _by_content(path, role, *await store.read([before[path], after[path]]))
            if role:
                roles[path] = role
    return roles


def with_tests_of(code: bytes, other: bytes) -> bytes:
    """Rust keeps a module's tests at the end of its file."""
    return _split(code)[0] + _split(other)[1]


def _split(source: bytes) -> tuple[bytes, bytes]:
    start = match.start() if (match := _RUST_TESTS.search(source)) else len(source)
    return source[:start], source[start:]


def _by_name(path: str, change: FileChange, reached: Role | None) -> Role | None:
    if _SETTINGS.search(path):
        return Role.SETTINGS
    if reached is Role.SCRIPT and not is_test(path):
        return Role.SCRIPT
    if is_test(path) or _TEST_DATA.search(path):
        return Role.TESTS
    added, removed = (
        {line[:500].rstrip(", ") for line in lines}
        for lines in (change.added.values(), change.removed)
    )
    # A new package brings a manifest of its own, which has no say over the old tests.
    matters = change.old_path or not path.endswith(("package.json", "Makefile", "Cargo.toml"))
    if matters and _SHARED.search(path) and any(map(_SETTING.search, added ^ removed)):
        return Role.SETTINGS
    return reached


def _by_content(path: str, role: Role | None, old: bytes, new: bytes) -> Role | None:
    if path.endswith(".rs"):
        return role or (Role.CODE_WITH_TESTS if _split(old)[1] != _split(new)[1] else None)
    same_scripts = _scripts(old).items() <= _scripts(new).items()
    return None if role is Role.CALLED and same_scripts else role


def _scripts(manifest: bytes) -> dict[str, str]:
    with suppress(ValueError, RecursionError, AttributeError):
        return {name: str(each) for name, each in json.loads(manifest).get("scripts", {}).items()}
    return {}


async def _reached(
    store: Store, suites: Sequence[Command], files: dict[str, str]
) -> dict[str, Role]:
    """The scripts that the commands name, and those that these name in turn."""
    by_name: defaultdict[str, list[str]] = defaultdict(list)
    for path in files:
        by_name[posixpath.basename(path)].append(path)
    reached = {
        path: Role.SCRIPT if _SCRIPT.search(path) else Role.CALLED
        for suite in suites
        for path in _named(suite.command, by_name)
    }
    unread = list(reached)
    while unread and len(reached) < MAX_SCRIPTS:
        texts = {
            "\n".join(_scripts(content).values()) if path.endswith(".json") else as_text(content)
            for path, content in zip(
                unread, await store.read([files[path] for path in unread]), strict=True
            )
        }
        unread = sorted({path for text in texts for path in _named(text, by_name)} - set(reached))
        reached |= dict.fromkeys(unread, Role.CALLED)
    return reached


def _named(text: str, by_name: defaultdict[str, list[str]]) -> Iterator[str]:
    """By a file's last name alone, since a script changes folder and puts paths together."""
    programs = {posixpath.basename(word) for word in _RUN_AS_A_PROGRAM.findall(text)}
    programs |= {f"{name.rpartition('.')[2]}.py" for name in re.findall(r" -m ([\w.]+)", text)}
    for name in {*re.findall(r"[\w.-]+", text), *programs}:
        yield from (path for read in _READS.get(name, ()) for path in by_name[read])
        yield from (path for path in by_name[name] if name in programs or _SCRIPT.search(path))
