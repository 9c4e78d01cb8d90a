"""A commit's state, derived from the verdicts. It is never stored."""

from collections.abc import Sequence

from crewline.gates.v1 import verdicts_pb2 as pb

# How often one gate may send a pull request back. The next time blocks it.
MAX_RETURNS = 3

# The gate that may rule in each state.
OWNERS = {
    pb.PIPELINE_STATE_AWAITING_QA: pb.GATE_QA,
    pb.PIPELINE_STATE_AWAITING_SECOPS: pb.GATE_SECOPS,
}
OVERRULABLE = (
    pb.PIPELINE_STATE_CHANGES_REQUESTED,
    pb.PIPELINE_STATE_NEEDS_USER_DECISION,
    pb.PIPELINE_STATE_BLOCKED,
)


def ruling_of(reported: pb.Verdict) -> pb.Ruling.ValueType:
    """An approval must agree with what was found. No other ruling ever becomes one."""
    if reported.ruling in (pb.RULING_NEEDS_USER_DECISION, pb.RULING_CHANGES_REQUESTED):
        return reported.ruling
    tests_failed = reported.gate == pb.GATE_QA and not reported.tests_passed
    rejected = tests_failed or any(finding.blocking for finding in reported.findings)
    return pb.RULING_CHANGES_REQUESTED if rejected else pb.RULING_APPROVED


def state_of(
    commit: str, verdicts: Sequence[pb.Verdict], *, target_protected: bool
) -> pb.PipelineState.ValueType:
    """`verdicts` are those of one attempt, on any of its commits, oldest first."""
    at = max((i for i, verdict in enumerate(verdicts) if verdict.commit == commit), default=None)
    if at is None:
        return pb.PIPELINE_STATE_AWAITING_QA
    last = verdicts[at]
    if last.ruling == pb.RULING_NEEDS_USER_DECISION:
        return pb.PIPELINE_STATE_NEEDS_USER_DECISION
    if last.ruling == pb.RULING_CHANGES_REQUESTED:
        returns = sum((v.gate, v.ruling) == (last.gate, last.ruling) for v in verdicts[:at])
        is_spent = returns >= MAX_RETURNS
        return pb.PIPELINE_STATE_BLOCKED if is_spent else pb.PIPELINE_STATE_CHANGES_REQUESTED
    if last.gate == pb.GATE_QA:
        return pb.PIPELINE_STATE_AWAITING_SECOPS
    return pb.PIPELINE_STATE_AWAITING_USER if target_protected else pb.PIPELINE_STATE_LANDING
