"""The stages that a pull request passes, as the gate registry has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from crewline.gates.v1 import verdicts_pb2 as pb
from crewline.gates.v1.registry_pb2 import DeclaredGate

State = Literal["passed", "current", "failed", "ahead"]

# A gate's label, and whose verdict it shows. The last is the user's.
_STAGES = {
    "qa-verified": ("QA", pb.GATE_QA),
    "secops-secure": ("SecOps", pb.GATE_SECOPS),
    "infra-qa-verified": ("Infra QA", pb.GATE_QA),
    "infra-secops-secure": ("Infra SecOps", pb.GATE_SECOPS),
    "protected-merge": ("Your approval", pb.GATE_UNSPECIFIED),
}
_FULL = {
    "task": ["qa-verified", "secops-secure", "protected-merge"],
    "infra": ["infra-qa-verified", "infra-secops-secure", "protected-merge"],
}
_AWAITED = {
    pb.PIPELINE_STATE_AWAITING_QA: pb.GATE_QA,
    pb.PIPELINE_STATE_AWAITING_SECOPS: pb.GATE_SECOPS,
}


@dataclass(frozen=True)
class Stage:
    label: str
    state: State


@dataclass(frozen=True)
class Review:
    pipeline: pb.Pipeline
    stages: list[Stage]


def review(
    registry: Sequence[DeclaredGate] | None,
    pipeline: pb.Pipeline,
    *,
    asked: bool = False,
    merged: bool = False,
    closed: bool = False,
) -> Review:
    """`registry` is None if it can't be read. `asked`: a merge that holds it awaits the user."""
    kind = "infra" if pipeline.infra else "task"
    ids = _FULL[kind]
    if registry is not None:
        ids = [gate.id for gate in registry if kind in gate.pipelines and not gate.planned]
    labelled = [_STAGES[each] for each in ids if each in _STAGES]
    approval: State = "current" if asked else "ahead"
    if pipeline.state == pb.PIPELINE_STATE_AWAITING_USER and not closed:
        approval = "passed" if merged else "current"
    elif merged or closed:
        # It will never be asked for: a task that lands on its delivery's branch needs none.
        labelled = [(label, gate) for label, gate in labelled if gate]
    stages = [
        Stage(label, _state(pipeline, gate, merged or closed) if gate else approval)
        for label, gate in labelled
    ]
    return Review(pipeline, stages)


def _state(pipeline: pb.Pipeline, gate: pb.Gate.ValueType, ended: bool) -> State:
    if _AWAITED.get(pipeline.state) == gate and not ended:
        return "current"
    rulings = [verdict.ruling for verdict in pipeline.verdicts if verdict.gate == gate]
    if not rulings:
        return "ahead"
    return "passed" if rulings[-1] == pb.RULING_APPROVED else "failed"
