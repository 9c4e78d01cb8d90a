"""The linters and type checkers that a Python project's CI and pre-commit hooks run."""

import re
import shlex
from collections.abc import Iterator, Sequence

from .ci import Job
from .plan import Plan, commands
from .python_packages import Needs, Packages, install
from .repository import items, string, strings, within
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
_DROPPED = re.compile(r"--(fix|no-fix|unsafe-fixes|check|diff|watch|exit-non-zero|install-types).*")


def add(plan: Plan, packages: Packages, needs: Needs, jobs: Sequence[Job], workspace: str) -> None:
    """Each checker once, as it is first run, and installed if the project doesn't list it."""
    folder = packages.folder
    hooks = list(_hooks(packages))
    found: dict[str, Step] = {}
    for step in (*(step for job in jobs for step in job.steps), *(step for step, _ in hooks)):
        checker = next((name for name in _CHECKERS if f"{step.line} ".startswith(f"{name} ")), "")
        ours = step.folder == folder or (step.folder == workspace and within(folder, workspace))
        if checker and ours and known(step.line) and "--exit-zero" not in step.call:
            found.setdefault(checker, step)
    pinned = {step.call[0]: requirements for step, requirements in hooks if requirements}
    names = packages.names(needs)
    missing = []
    for checker, step in found.items():
        words = [word for word in step.call if not _DROPPED.fullmatch(word)]
        words += _CHECKERS[checker]
        line = " ".join(w if re.fullmatch(r"[\w./*-]+", w) else shlex.quote(w) for w in words)
        plan.checks += commands(step.folder, line)
        missing += [] if words[0] in names else pinned.get(words[0]) or words[:1]
    plan.setup += commands(folder, install(list(dict.fromkeys(missing))))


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
                skip = ["--extend-exclude=.venv"] if tool == "flake8" else []
                words = (*checker.split(), *strings(hook, "args"), *skip, ".")
                requirement = f"{tool}=={version[1]}" if version else tool
                plugins = [p for p in strings(hook, "additional_dependencies") if p[0].isalpha()]
                yield Step(words, packages.folder), [requirement, *plugins]
