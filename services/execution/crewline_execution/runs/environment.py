"""What a project's commands run with: its settings, and the limits in its module map."""

from crewline.backlog.v1.artifacts_pb2 import GetArchitectureRequest
from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline_common.environments import effective
from crewline_execution.peers import Peers
from crewline_execution.sandbox import Environment


async def environment_of(peers: Peers, project_id: str, settings: ProjectSettings) -> Environment:
    found = await peers.artifacts.GetArchitecture(GetArchitectureRequest(project_id=project_id))
    parts, modules = effective(settings), found.architecture.modules
    return Environment(
        project_id=project_id,
        toolchains=tuple(parts.toolchains),
        services=tuple(parts.services),
        setup=tuple(parts.setup),
        suites=tuple(parts.suites),
        checks=tuple(parts.checks),
        variables=dict(parts.variables),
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
