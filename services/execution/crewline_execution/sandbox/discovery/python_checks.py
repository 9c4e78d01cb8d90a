"""The linters and type checkers that a Python project's CI and pre-commit hooks run."""

import re
import shlex
from collections.abc import Iterator, Sequence

from crewline.gates.v1.environment_pb2 import Command

from .ci import Job
from .python_packages import Needs, Packages
from .repository import items, string, strings
from .shell import Step, known, steps

# For each, the arguments that make it report, and not rewrite.
_CHECKERS = {
    "ruff check": ["--no-fix"],
    "ruff format": ["--check"],
    "black": ["--check"],
    "isort": ["--check-only"],
    "flake8": [],
    "pylint": [],
    "mypy": [],
    "ty check": [],
}
_HOOKS = {"ruff": "ruff check", "ruff-check": "ruff check", "ruff-format": "ruff format"}
_HOOKS |= {name: name for name in ("black", "isort", "flake8")}
_DROPPED = re.compile(
    r"--(fix|no-fix|unsafe-fixes|check|diff|watch|exit-non-zero|install-types|non-inter|show-fix).*"
)


def checks(packages: Packages, jobs: Sequence[Job], workspace: str) -> tuple[list[Command], Needs]:
    """Each checker once, as it is first run, and what it needs beside the tests' packages."""
    hooks = list(_hooks(packages))
    pinned = {step.call[0]: requirements for step, requirements in hooks if requirements}
    found: dict[str, Command] = {}
    recipe: list[Step] = []
    tools = []
    for job in (*(job.steps for job in jobs), *([step] for step, _ in hooks)):
        for index, step in enumerate(job):
            checker = next(
                (each for each in _CHECKERS if f"{step.line} ".startswith(f"{each} ")), ""
            )
            ours = step.folder in (packages.folder, workspace) and "--exit-zero" not in step.call
            if checker and checker not in found and ours and known(step.line):
                found[checker] = Command(command=_command(step, checker), folder=step.folder)
                tools.append(step.call[0])
                recipe += job[:index]
    needs = packages.installed_by(recipe)
    for tool in dict.fromkeys(tools):
        if tool not in packages.names(needs) and not packages.add_list_with(tool, needs):
            needs.packages += pinned.get(tool, [tool])
    return list(found.values()), needs


def _command(step: Step, checker: str) -> str:
    size = len(checker.split())
    arguments = [word for word in step.call[size:] if not _DROPPED.fullmatch(word)]
    if checker == "flake8" and not any("exclude" in word for word in arguments):
        arguments.insert(0, "--extend-exclude=.venv")
    quoted = (word if re.fullmatch(r"[\w./*-]+", word) else shlex.quote(word) for word in arguments)
    return " ".join([checker, *_CHECKERS[checker], *quoted])


def _hooks(packages: Packages) -> Iterator[tuple[Step, list[str]]]:
    """pre-commit clones its hooks and rewrites files, so the tools behind them run in its place."""
    config = packages.repository.yaml(".pre-commit-config.yaml")
    for source in items(config, "repos")[:50]:
        version = re.fullmatch(r"v?(\d[\d.]*)", string(source, "rev"))
        for hook in items(source, "hooks")[:50]:
            if strings(hook, "stages") == ["manual"]:
                continue
            if string(source, "repo") == "local":
                if string(hook, "pass_filenames") == "false":
                    yield from ((step, []) for step in steps(string(hook, "entry")))
            elif checker := _HOOKS.get(string(hook, "id")):
                tool = checker.split()[0]
                words = (*checker.split(), *strings(hook, "args"), ".")
                requirement = f"{tool}=={version[1]}" if version else tool
                plugins = [p for p in strings(hook, "additional_dependencies") if p[0].isalpha()]
                yield Step(words, packages.folder), [requirement, *plugins]
