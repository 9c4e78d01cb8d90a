"""The stages that a pull request passes, as the gate registry has them."""

from dataclasses import dataclass
from typing import Literal

from crewline.gates.v1 import verdicts_pb2 as pb
from crewline_common.wording import gate_approved

State = Literal["passed", "overruled", "current", "failed", "ahead"]


@dataclass(frozen=True)
class Stage:
    label: str
    state: State


@dataclass(frozen=True)
class Review:
    pipeline: pb.Pipeline
    stages: list[Stage]


def review(
    pipeline: pb.Pipeline, *, asked: bool = False, merged: bool = False, closed: bool = False
) -> Review:
    """`asked`: a merge that holds it awaits the user."""
    declared = list(pipeline.stages)
    approval: State = "current" if asked else "ahead"
    if pipeline.state == pb.PIPELINE_STATE_AWAITING_USER and not closed:
        approval = "passed" if merged else "current"
    elif merged or closed:
        # It will never be asked for: a task that lands on its delivery's branch needs none.
        declared = [stage for stage in declared if stage.gate]
    stages = [
        Stage(each.label, _state(pipeline, each.gate, merged or closed) if each.gate else approval)
        for each in declared
    ]
    return Review(pipeline, stages)


def _state(pipeline: pb.Pipeline, gate: pb.Gate.ValueType, ended: bool) -> State:
    if pipeline.awaited == gate and not ended:
        return "current"
    given = [verdict for verdict in pipeline.verdicts if verdict.gate == gate]
    if not given:
        return "ahead"
    if given[-1].ruling != pb.RULING_APPROVED:
        return "failed"
    return "passed" if gate_approved(given[-1]) else "overruled"
