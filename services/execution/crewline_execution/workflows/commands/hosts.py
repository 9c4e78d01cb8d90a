"""Which hosts a command may reach once an agent has had a hand in it.

They are those seen in runs that no agent wrote, and those that the user has allowed by name.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline_common.environments import as_script, as_steps
from crewline_execution.runs import inbox
from crewline_execution.runs.cancelling import unless_cancelled
from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Network, SetupReport
from crewline_execution.workflows import asks

# How each package manager fetches one known package, which shows where its packages come from.
_FETCHES = {
    r"pip3?|uv|poetry|pdm|pipenv|pipx|tox|nox": "python3 -m pip download --no-deps six"
    " || uv pip install --target . six || { python3 -m venv . && bin/pip download --no-deps six; }",
    r"npm|npx|pnpm|bun": "npm pack semver",
    r"yarn": "echo {} >package.json; touch yarn.lock; yarn add semver",
    r"cargo": "cargo init --name trial --vcs none && cargo add libc && cargo fetch",
    r"go": "go mod init trial && go get golang.org/x/sync",
    r"gem|bundle": "gem fetch rake",
    r"mvn|mvnw|gradle|gradlew": "mvn -B -q dependency:get -Dartifact=junit:junit:4.13.2",
    r"composer": "composer require -n psr/log",
}


async def set_up(work: Work, commit: str) -> SetupReport:
    """Runs the project's setup. It may wait for the user to allow a host."""
    settings = await work.project.settings()
    users_own = commit == work.delivery.base_commit and not _agent_wrote_setup(settings)
    network = Network.ANY_HOST if users_own else Network.KNOWN_HOSTS
    while True:
        environment = await work.project.environment()
        async with showing_progress(work) as progress:
            report = await work.sandbox.set_up(environment, commit, network, progress)
        if users_own:
            await _remember(work, report.reached)
        if not (report.refused and await allow(work, report.refused, as_script(environment.setup))):
            return report


async def allow(work: Work, refused: Sequence[str], command: str) -> bool:
    """Whether the command is worth another try: the project now knows a host that it lacked."""
    await learn(work, command)
    if not set(refused).isdisjoint((await work.project.settings(anew=True)).hosts):
        return True
    host = refused[0]
    if inbox.ask(work, asks.host(host, command), about=host).decision != "approved":
        return False
    await _remember(work, [host])
    return True


async def learn(work: Work, command: str) -> None:
    """Learns where the package managers that the command names get their packages."""
    for names, fetch in _FETCHES.items():
        if work.delivery.base_commit and re.search(rf"(?<![\w.-])({names})\s", f"{command} "):
            step = f'export HOME="$(mktemp -d)"; cd "$(mktemp -d)"; {fetch}'
            # An agent may have written the environment's variables, but not the project's own.
            variables = dict((await work.project.settings()).variables)
            trial = replace(
                await work.project.environment(), setup=as_steps(step), variables=variables
            )
            base = work.delivery.base_commit
            async with unless_cancelled(work):
                report = await work.sandbox.set_up(trial, base, Network.ANY_HOST)
            await _remember(work, report.reached)


def _agent_wrote_setup(settings: ProjectSettings) -> bool:
    if settings.HasField("setup_command") and settings.setup_command:
        written = settings.setup_command == settings.agents_setup_command
        return written or settings.environment.by_agent
    return settings.environment.by_agent


async def _remember(work: Work, hosts: Iterable[str]) -> None:
    known = (await work.project.settings(anew=True)).hosts if hosts else ()
    if new := set(hosts) - set(known):
        await work.project.change_settings(hosts=sorted({*known, *new}))
