"""Works out how to build and test a repository from its files alone: nothing is run."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from crewline.gates.v1.environment_pb2 import ProjectEnvironment

from . import ci, devcontainer, native, node, others, python, services
from .candidates import candidates
from .devcontainer import Devcontainer
from .plan import Project
from .repository import MAX_FILES_OF_A_KIND, Repository, by_depth, is_aside, looks_like_test

_ANYWHERE = (
    r"package\.json",
    r"pyproject\.toml|setup\.(py|cfg)|Pipfile|tox\.(ini|toml)|noxfile\.py|pytest\.ini",
    r"[\w-]*requirements[\w.-]*\.txt|requirements/[\w-]+\.txt",
    r"CMakeLists\.txt",
    r"meson\.build|meson_options\.txt|meson\.options|Makefile(\.am)?",
    r"\.(python-version|nvmrc|node-version|tool-versions)|\.?mise\.toml|runtime\.txt"
    r"|pnpm-(workspace|lock)\.yaml|\.pre-commit-config\.yaml|\.gitlab-ci\.yml",
    r"\.env(\.[\w.]+)?|Dockerfile[\w.-]*",
    r"[\w-]*(test|start|lint|check|install|ci)[\w-]*\.sh|scripts?/(test|lint|check|install)",
)
_IN_HIDDEN_FOLDERS = (
    ci.WORKFLOW,
    r"\.github/actions/.*/action\.ya?ml|\.(github|ci)/.*\.sh",
    rf"{devcontainer.DEVCONTAINER}|\.devcontainer/.*(\.ya?ml|\.env)",
)


@dataclass(frozen=True)
class Discovery:
    candidates: list[ProjectEnvironment]
    """Best first, and at least one. With no suite, it still has toolchains, services and setup."""
    has_tests: bool
    """Some files look like tests."""
    devcontainer: Devcontainer | None
    python_modules: list[str]


def wanted(paths: Collection[str]) -> list[str]:
    """The files whose text `discover` needs: of each kind, those nearest the root."""
    every = sorted(filter(str.isprintable, paths), key=by_depth)
    own = [path for path in every if not is_aside(path)]
    kinds = [(own, rf"(.*/)?({name})") for name in _ANYWHERE]
    kinds += [(own, services.COMPOSE), *((every, pattern) for pattern in _IN_HIDDEN_FOLDERS)]
    found = (list(filter(re.compile(kind).fullmatch, among)) for among, kind in kinds)
    return sorted({path for each in found for path in each[:MAX_FILES_OF_A_KIND]})


def discover(paths: Collection[str], texts: Mapping[str, str]) -> Discovery:
    repository = Repository(paths, texts)
    jobs = ci.jobs(repository)
    projects = [
        *python.projects(repository, jobs),
        *node.projects(repository, jobs),
        *native.projects(repository, jobs),
    ]
    projects += others.projects(repository, nested="" not in _tested(projects))
    if not _tested(projects):
        projects += native.make(repository)
    if _tested(projects):
        for plan in (plan for plans in projects for plan in plans if plan.awaits_tests):
            plan.suites = []
    has_tests = any(map(looks_like_test, repository.paths))
    found = candidates(repository, projects, jobs)
    return Discovery(
        found, has_tests, devcontainer.find(repository), python.own_modules(repository)
    )


def _tested(projects: list[Project]) -> set[str]:
    """The folders that have a suite."""
    best = (plans[0] for plans in projects if not plans[0].awaits_tests)
    return {suite.folder for plan in best for suite in plan.suites}
