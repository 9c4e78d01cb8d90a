"""Wires the backlog's features."""

from pydantic import Field

from crewline.backlog.v1 import artifacts_pb2, stories_pb2, tasks_pb2
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline_backlog.artifacts.rpcs import Artifacts
from crewline_backlog.duplicates.semantic import SemanticCheck
from crewline_backlog.stories.rpcs import Stories
from crewline_backlog.tasks.rpcs import Tasks
from crewline_common.service import Service
from crewline_common.settings import ServiceSettings


class Settings(ServiceSettings):
    duplicate_threshold: float | None = Field(None, gt=0, le=1)
    """The cosine from which two titles are reported as alike. Default: what suits the model."""


async def wire(service: Service[Settings]) -> None:
    projects = ProjectServiceStub(service.channel("gates"))
    semantic = SemanticCheck(
        service.db,
        service.gates,
        ChatServiceStub(service.channel("llm-gateway")),
        service.settings.duplicate_threshold,
    )
    service.serve(artifacts_pb2.DESCRIPTOR, Artifacts(service.db, projects, semantic))
    service.serve(stories_pb2.DESCRIPTOR, Stories(service.db, projects, semantic))
    service.serve(tasks_pb2.DESCRIPTOR, Tasks(service.db))
