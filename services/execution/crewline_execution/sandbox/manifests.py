"""What a repository's manifests say about setting it up, testing it and starting it."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from .results import Commands

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")
_EXTRAS = "optional-dependencies"
_DEVELOPMENT = ("dev", "test", "tests", "testing")
_REQUIREMENTS = re.compile(r"((dev|test)[-_])?requirements([-_/](dev|tests?|testing|base))?\.txt")

READ = ("pyproject.toml", "package.json", "Makefile", "Procfile")
"""The files whose text `propose` needs."""


def propose(
    paths: Collection[str], texts: Mapping[str, str], installed: Callable[[str], object]
) -> Commands:
    """A repository in several languages gets the setup and the tests of each."""
    found = [*_python(paths, texts, installed), *_node(paths, texts)]
    found += [commands for manifest, commands in _OTHERS.items() if manifest in paths]
    make_test = "make test" if re.search(r"^test *:", texts.get("Makefile", ""), re.M) else ""
    web = re.search(r"^web: *(.*\S)", texts.get("Procfile", ""), re.M)
    return Commands(
        setup=" && ".join(each.setup for each in found if each.setup),
        test=_all_of([each.test for each in found if each.test]) or make_test,
        start=web[1] if web else next((each.start for each in found if each.start), ""),
    )


def _all_of(suites: list[str]) -> str:
    """Each runs even if another fails, since an old failure must not hide a new one."""
    if len(suites) < 2:
        return "".join(suites)
    return f"failed=0; {''.join(f'{suite} || failed=1; ' for suite in suites)}exit $failed"


_OTHERS = {
    "go.mod": Commands("go mod download", "go test ./..."),
    "Cargo.toml": Commands("cargo fetch", "cargo test --offline --no-fail-fast"),
    "Gemfile": Commands(
        "bundle config set path vendor/bundle && bundle install", "bundle exec rake"
    ),
    # Maven and Gradle find out what the tests need only by running them.
    "pom.xml": Commands("mvn -B -q test -Dmaven.test.failure.ignore", "mvn -B -o test"),
    "gradlew": Commands(
        "./gradlew --no-daemon testClasses && (./gradlew --no-daemon test || true)",
        "./gradlew --no-daemon --offline test",
    ),
    "composer.json": Commands("composer install", "vendor/bin/phpunit"),
}


def _python(
    paths: Collection[str], texts: Mapping[str, str], installed: Callable[[str], object]
) -> Iterator[Commands]:
    pyproject = _parse(tomllib.loads, texts.get("pyproject.toml", ""))
    project = _table(pyproject, "project")
    requirements = sorted(filter(_REQUIREMENTS.fullmatch, paths))
    package = bool(project or _table(pyproject, "tool", "poetry") or "setup.py" in paths)
    if not (package or requirements or any(map(_PYTHON_TEST.search, paths))):
        return
    extras = [name for name in _DEVELOPMENT if name in _table(project, _EXTRAS)]
    wanted = [word for file in requirements for word in ("-r", file)]
    lists = [*map(_table(pyproject, "dependency-groups").get, _DEVELOPMENT)]
    if package and _installable(paths, pyproject):
        wanted += "-e", f".[{','.join(extras)}]" if extras else "."
    else:
        lists += project.get("dependencies"), *map(_table(project, _EXTRAS).get, extras)
    for names in lists:
        wanted += (
            [name for name in names if isinstance(name, str)] if isinstance(names, list) else []
        )
    if "uv.lock" in paths and installed("uv"):
        setup = shlex.join(["uv", "sync", "--frozen", *(f"--extra={name}" for name in extras)])
        setup += " && uv pip install -q pytest"
    elif "poetry.lock" in paths and installed("poetry"):
        setup = "python3 -m venv .venv && poetry install && .venv/bin/pip install -q pytest"
    elif not wanted and installed("pytest"):
        setup = ""
    else:
        wanted += [] if "pytest" in wanted else ["pytest"]
        setup = f"python3 -m venv .venv && .venv/bin/pip install -q {shlex.join(wanted)}"
    django = "manage.py" in paths and "pytest.ini" not in paths
    django = django and not _table(pyproject, "tool", "pytest")
    test = "python3 manage.py test" if django else "python3 -m pytest"
    yield Commands(setup, test, next(_python_starts(paths, project), ""))


def _installable(paths: Collection[str], pyproject: Mapping[str, Any]) -> bool:
    """With nothing said of how to build it, a project is a package only if it keeps to `src`."""
    said = "build-system" in pyproject or _table(pyproject, "tool", "setuptools")
    scripts = _table(pyproject, "project", "scripts")
    return bool(said or scripts or "setup.py" in paths) or any(p.startswith("src/") for p in paths)


def _python_starts(paths: Collection[str], project: Mapping[str, Any]) -> Iterator[str]:
    if "manage.py" in paths:
        yield "python3 manage.py runserver"
    yield from map(shlex.quote, _table(project, "scripts"))
    for path in paths:
        if module := re.fullmatch(r"(?:src/)?(\w+)/__main__\.py", path):
            yield f"python3 -m {module[1]}"
    yield from (f"python3 {name}" for name in ("main.py", "app.py") if name in paths)


def _node(paths: Collection[str], texts: Mapping[str, str]) -> Iterator[Commands]:
    if "package.json" not in paths:
        return
    package = _parse(json.loads, texts.get("package.json", ""))
    scripts = _table(package, "scripts")
    needs = not package or any(map(package.get, ("dependencies", "devDependencies", "workspaces")))
    tool, setup = "npm", "npm install" if needs else ""
    for lock, (its_tool, its_setup) in {
        "package-lock.json": ("npm", "npm ci"),
        "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
        "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
        "bun.lock": ("bun", "bun install --frozen-lockfile"),
    }.items():
        if lock in paths:
            tool, setup = its_tool, its_setup
    has_tests = "test" in scripts and "no test specified" not in str(scripts["test"])
    test = "bun run test" if tool == "bun" else f"{tool} test"
    start = next((f"{tool} run {name}" for name in ("start", "dev") if name in scripts), "")
    yield Commands(setup, test if has_tests else "", start)


def _parse(parser: Callable[[str], Any], text: str) -> Mapping[str, Any]:
    """A broken manifest suggests nothing. Its own tool will say what is wrong with it."""
    try:
        return _table(parser(text))
    except (ValueError, RecursionError):
        return {}


def _table(value: Any, *keys: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        return {}
    return _table(value.get(keys[0]), *keys[1:]) if keys else value


_SHELL_WORDS = {
    *("cd", "export", "source", ".", "set", "unset", "exit", "exec", "eval", "command", "type"),
    *("if", "then", "else", "elif", "fi", "for", "while", "do", "done", "case", "esac", "time"),
}


def programs_needed(commands: Iterable[str]) -> list[str]:
    """The programs that must be there beforehand. Whatever runs after an install may come of it."""
    lexer = shlex.shlex(" ; ".join(commands), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    programs, starts = [], True
    try:
        for word in lexer:
            if word in ("&&", ";", "|", "("):
                starts = True
            elif word in ("install", "ci", "sync", "venv", "||", "<<"):
                break
            elif starts and not re.match(r"\w+=", word):
                starts = False
                programs += [word] if re.fullmatch(r"\w[\w.+-]*", word) else []
    except ValueError:
        pass
    return [program for program in dict.fromkeys(programs) if program not in _SHELL_WORDS]
