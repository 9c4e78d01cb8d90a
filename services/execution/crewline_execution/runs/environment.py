"""What a project's commands run with: its settings, and the limits in its module map."""

from collections.abc import Sequence

from crewline.backlog.v1.artifacts_pb2 import GetArchitectureRequest
from crewline.gates.v1.environment_pb2 import Command
from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline_execution.peers import Peers
from crewline_execution.sandbox import Environment


async def environment_of(peers: Peers, project_id: str, settings: ProjectSettings) -> Environment:
    found = await peers.artifacts.GetArchitecture(GetArchitectureRequest(project_id=project_id))
    stored, modules = settings.environment, found.architecture.modules
    given_setup, given_tests = settings.HasField("setup_command"), settings.HasField("test_command")
    return Environment(
        project_id=project_id,
        toolchains=tuple(stored.toolchains),
        services=tuple(stored.services),
        setup=as_steps(settings.setup_command) if given_setup else tuple(stored.setup),
        suites=as_steps(settings.test_command) if given_tests else tuple(stored.suites),
        # They need what the stored setup installs.
        checks=() if given_setup else tuple(stored.checks),
        variables={**stored.variables, **settings.variables},
        mirrors=tuple(settings.mirrors),
        hosts=tuple(settings.hosts),
        ca_certificate=settings.ca_certificate,
        command_timeout_seconds=settings.command_timeout_seconds,
        max_timeout_seconds=max(Environment.max_timeout_seconds, settings.command_timeout_seconds),
        output_limit_bytes=settings.output_limit_bytes,
        cpus=sum(module.cpus for module in modules),
        memory_mb=sum(module.memory_mb for module in modules),
        pids_limit=sum(module.pids_limit for module in modules),
    )


def as_steps(command: str) -> Sequence[Command]:
    return (Command(command=command),) if command.strip() else ()
