"""What a project's commands run with: its settings, and the limits in its module map."""

from crewline.backlog.v1.artifacts_pb2 import GetArchitectureRequest
from crewline.gates.v1.projects_pb2 import GetProjectRequest
from crewline_execution.peers import Peers
from crewline_execution.sandbox import Environment


async def environment_of(peers: Peers, project_id: str) -> Environment:
    project = await peers.projects.GetProject(GetProjectRequest(project_id=project_id))
    found = await peers.artifacts.GetArchitecture(GetArchitectureRequest(project_id=project_id))
    settings, modules = project.project.settings, found.architecture.modules
    return Environment(
        project_id=project_id,
        setup_command=settings.setup_command,
        test_command=settings.test_command,
        variables=dict(settings.variables),
        mirrors=tuple(settings.mirrors),
        ca_certificate=settings.ca_certificate,
        command_timeout_seconds=settings.command_timeout_seconds,
        max_timeout_seconds=max(Environment.max_timeout_seconds, settings.command_timeout_seconds),
        output_limit_bytes=settings.output_limit_bytes,
        cpus=sum(module.cpus for module in modules),
        memory_mb=sum(module.memory_mb for module in modules),
        pids_limit=sum(module.pids_limit for module in modules),
    )
