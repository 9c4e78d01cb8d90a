"""Joins one plan for each project, and the repository's services, into an environment."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from crewline.gates.v1.environment_pb2 import Command, ProjectEnvironment, Service, Toolchain

from . import services
from .ci import Job
from .plan import Plan, Project, commands
from .repository import Repository, join
from .shell import known

MAX_CANDIDATES = 3

# These describe CI's own machine, or would change where setup connects and what it installs.
_NOT_CARRIED_OVER = re.compile(
    r"""PATH|HOME|PWD|SHELL|CI|CC|CXX|PREFIX|TMPDIR|NODE_ENV|BASH_ENV|ENV|VIRTUAL_ENV
    | PYTHON_GIL | \w*_PROXY | \w*COLORS?
    | (LD|GITHUB|GH|CI|RUNNER|GIT|SSL|PIP|POETRY|NPM_CONFIG|PNPM|YARN|TOX|UV|DOCKER
      |COVERAGE)_\w*""",
    re.VERBOSE | re.IGNORECASE,
)
_RUNS_TESTS = re.compile(r"test|\b(tox|nox|jest|mocha|rspec|rake)\b")


def candidates(
    repository: Repository, projects: Sequence[Project], jobs: Sequence[Job]
) -> list[ProjectEnvironment]:
    """Each project's best plans, then its next. A project with no suite has one chance."""
    tested = [plans for plans in projects if plans[0].suites]
    choices = [[plans[0] for plans in projects]]
    for rank in range(MAX_CANDIDATES if tested else 0):
        choices.append([plans[min(rank, len(plans) - 1)] for plans in tested])
    needed, variables = _services(repository, jobs)
    found: list[ProjectEnvironment] = []
    for plans in choices:
        environment = _environment(plans, variables)
        environment.services.extend(needed)
        environment.setup.extend(_dotenv_copies(repository, environment, jobs))
        if environment not in found:
            found.append(environment)
    for environment in found:
        environment.sources.extend(sorted(repository.sources))
    return found[:MAX_CANDIDATES]


def _services(repository: Repository, jobs: Sequence[Job]) -> tuple[list[Service], dict[str, str]]:
    """CI knows what the tests need. Without its word, a compose file tells what the code does."""
    testing = [job for job in jobs if any(_RUNS_TESTS.search(step.line) for step in job.steps)]
    declared = [service for job in testing for service in job.services]
    scripts = ("\n".join(step.line for step in job.steps) for job in testing)
    composing = [each for each in scripts if re.search(r"^docker.compose ", each, re.M)]
    if declared or (testing and not composing):
        return services.distinct(declared), {}
    inside = all(re.search(r"^docker.compose .*\b(run|exec) ", each, re.M) for each in composing)
    found, variables = services.from_compose(repository, inside=inside)
    return services.distinct(found or services.from_scripts(repository)), variables


def _environment(plans: Sequence[Plan], variables: Mapping[str, str]) -> ProjectEnvironment:
    toolchains: dict[str, Toolchain] = {}
    for toolchain in (each for plan in plans for each in plan.toolchains):
        if not toolchains.setdefault(toolchain.name, toolchain).version:
            toolchains[toolchain.name] = toolchain
    shared = _carried_over(variables)
    for plan in reversed(plans):
        shared |= _carried_over(plan.variables)
    suites = []
    for plan in plans:
        own = [f"{k}={v}" for k, v in _carried_over(plan.variables).items() if shared[k] != v]
        export = f"export {shlex.join(own)} && " if own else ""
        suites += [Command(command=export + s.command, folder=s.folder) for s in plan.suites]
    setup = [step for plan in plans for step in plan.setup]
    setup += (step for plan in plans for step in plan.own_setup)
    return ProjectEnvironment(
        toolchains=toolchains.values(),
        setup=_distinct(setup),
        suites=_distinct(suites),
        checks=_distinct(check for plan in plans for check in plan.checks),
        variables=dict(sorted(shared.items())),
    )


def _carried_over(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and known(value)
        and not _NOT_CARRIED_OVER.fullmatch(name)
    }


def _distinct(found: Iterable[Command]) -> list[Command]:
    return list({(each.folder, each.command): each for each in found}.values())


def _dotenv_copies(
    repository: Repository, environment: ProjectEnvironment, jobs: Sequence[Job]
) -> Iterator[Command]:
    """Settings that everybody copies from an example, where CI does or services depend on them."""
    copies = {
        join(step.folder, step.call[2]): join(step.folder, step.call[1])
        for job in jobs
        for step in job.steps
        if re.fullmatch(r"cp \S+ (\S+/)?\.env[\w.]*", step.line) and len(step.call) == 3
    }
    folders = {"", *(suite.folder for suite in environment.suites)} if environment.services else ()
    for folder in sorted(folders):
        examples = (join(folder, name) for name in services.DOTENV_EXAMPLES)
        copies.setdefault(join(folder, ".env"), next(filter(repository.__contains__, examples), ""))
    for target, example in copies.items():
        if example in repository and target not in repository:
            yield from commands("", shlex.join(["cp", "--", example, target]))
