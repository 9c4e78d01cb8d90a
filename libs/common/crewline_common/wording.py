"""What things are called, alike in a terminal, on a page and in a service's messages."""

from crewline.common.v1.errors_pb2 import Origin
from crewline.common.v1.identity_pb2 import ACTOR_KIND_USER
from crewline.gates.v1.verdicts_pb2 import RULING_APPROVED, Pipeline, Verdict
from crewline_common.enums import enum_word, field_word

MEND_EXTERNALS = (
    "Crewline takes what your checkout has, so if you gave it one, "
    "`git submodule update --init --recursive` or `git lfs pull` there may mend that."
)
# By the words of the enums. A value that isn't here is its word, with spaces.
_STATUSES = {"awaiting_user": "Waiting for you", "awaiting_merge": "Ready to merge"}
_CAUSES = {
    "infra": "a fault outside the work",
    "model": "the model gave up",
    "code": "a fault in the code",
    "policy": "a limit or a denial",
}
_LIMITED = {
    "workspace": "the workspace",
    "project": "the project",
    "area": "the {} area",
    "task": "{}",
    "task_qa": "QA on {}",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spaced(word: str) -> str:
    return word.replace("_", " ")


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves names and acronyms as they are."""
    return text[:1].upper() + text[1:]


def status_label(status: str) -> str:
    """Of a delivery."""
    return _STATUSES.get(status, capitalized(spaced(status)))


def cause(origin: Origin.ValueType) -> str:
    word = enum_word(Origin, origin)
    return _CAUSES.get(word, word)


def is_acceptance(kind: str, subject: str) -> bool:
    """Whether a limit is on trying a delivery's application."""
    return kind == "task_qa" and subject.startswith("dlv_")


def limited(kind: str, subject: str) -> str:
    """What a limit of this kind is on, such as `the dev area`."""
    return _LIMITED.get(kind, f"{spaced(kind)} {{}}").format(subject)


def gate_label(pipeline: Pipeline, verdict: Verdict) -> str:
    labels = (stage.label for stage in pipeline.stages if stage.gate == verdict.gate)
    return next(labels, field_word(verdict, "gate"))


def ruling(verdict: Verdict) -> str:
    if verdict.author.kind == ACTOR_KIND_USER:
        return f"overruled by {verdict.author.name}"
    return spaced(field_word(verdict, "ruling"))


def gate_approved(verdict: Verdict) -> bool:
    """An overruling lets a commit through, but the gate never approved it."""
    return verdict.ruling == RULING_APPROVED and verdict.author.kind != ACTOR_KIND_USER


def estimate_basis(merged_tasks: int) -> str:
    basis = counted(merged_tasks, "merged task") if merged_tasks else "the model's prices"
    return f"An estimate, from {basis}"
