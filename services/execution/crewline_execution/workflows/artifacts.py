"""Artifacts that code writes when the outcome happens, so that no model can leave one out."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.json_format import MessageToDict

from crewline.backlog.v1 import artifacts_pb2 as pb
from crewline_execution.runs.work import Work


async def emit_artifact(
    work: Work, artifact_type: str, payload: Mapping[str, Any], request_id: str = ""
) -> None:
    request = pb.EmitArtifactsRequest(
        project_id=work.project_id, request_id=request_id or work.request_id(artifact_type)
    )
    request.artifacts.add(type=artifact_type).payload.struct_value.update(payload)
    await work.peers.artifacts.EmitArtifacts(request)


async def newest(
    work: Work, artifact_type: str, *, story_key: str = "", task_key: str = ""
) -> dict[str, Any]:
    """Its payload, which is empty if there is none."""
    request = pb.ListArtifactsRequest(
        project_id=work.project_id,
        types=[artifact_type],
        story_key=story_key,
        task_key=task_key,
        newest=True,
    )
    found = (await work.peers.artifacts.ListArtifacts(request)).artifacts
    return MessageToDict(found[0].payload) if found else {}
