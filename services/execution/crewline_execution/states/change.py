"""A change on its way to a merge: a task, or a planning agent's documents."""

from enum import StrEnum, auto
from typing import Literal

from pydantic import BaseModel, Field

from crewline_common.database import Database
from crewline_execution.runs import queue
from crewline_execution.runs.queue import RunType
from crewline_execution.runs.run import Kind, Run
from crewline_execution.states.agent import Refused
from crewline_execution.states.feedback import Feedback


class ChangeStage(StrEnum):
    # How a task's change is made:
    QUEUED = auto()
    DEVELOP = auto()
    # How documents are:
    WRITE = auto()
    # What every change goes through:
    PUBLISH = auto()
    GATES = auto()
    LAND = auto()
    LANDED = auto()
    DONE = auto()
    # A task that has landed, and may yet be revised:
    SETTLED = auto()
    # A task that stops:
    BLOCK = auto()
    BLOCKED = auto()
    UNBLOCK = auto()
    LEAVE_OUT = auto()
    # Documents that stop:
    REJECTED = auto()


class Change(BaseModel):
    title: str = ""
    summary: str = ""
    branch: str = ""
    target: str = ""
    base: str = ""
    taken_in: str = ""
    """A commit of the user's branch that was merged into it."""
    commit: str = ""
    pull_request_id: str = ""
    merge_action: str = ""
    """The card on which its merge was last put to the user."""
    attempt: int = 0
    """A person who unblocks or revises the work starts the next, with all its rounds."""
    returns: int = 0
    scanned: dict[str, list[str]] = {}
    """The fingerprints of the blocking findings on each commit."""
    returned_for_secrets: bool = False
    accepted: list[str] = []
    """Fingerprints of the findings that the user has overruled."""
    warnings: list[str] = []
    test_warnings: list[str] = []
    """The flaky tests and overrulings of its last commit, which a later run needn't meet again."""
    edits_tests: dict[str, bool] = {}
    """Whether each of its pull requests was warned of for what it does to the tests."""
    objections: list[str] = []
    """The keys of what the tests and checks hold against it, while it is blocked for that."""
    overruled: dict[str, str] = {}
    """Those that a person has overruled, each with their name."""
    unchanged: str = ""
    """Why it needs no change, if it ended so."""
    merge_commit: str = ""
    landed: list[str] = []
    """Its pull requests that have merged. A revision of landed work is one more."""
    published: str = ""
    """The last commit on its branch whose changes its developer has."""
    pushed_onto: str = ""
    """Its developer's last commit, if someone has pushed to its branch since."""
    theirs: str = ""
    """The last commit of someone else's whose changes its developer has been given."""
    feedback: Feedback = Feedback()
    replies: dict[str, str] = {}
    """What its developer has said to comments on the forge, by their ids."""


class Documents(Change):
    files: dict[str, str]
    author_run: str
    objection: str = ""
    mendable: bool = True


class Unblocked(BaseModel):
    """The developer is told what stopped it, and what the user says."""

    kind: Literal["unblocked"] = "unblocked"


class Retried(BaseModel):
    """The work goes on at a stage without its developer, unless the user has something to add."""

    kind: Literal["retried"] = "retried"
    stage: ChangeStage


class CapRaised(BaseModel):
    """The developer goes on as if nothing had happened."""

    kind: Literal["cap_raised"] = "cap_raised"
    refusal: dict[str, str]
    """The metadata of the gateway's refusal."""


class Reopened(BaseModel):
    """It has landed, and is to be revised."""

    kind: Literal["reopened"] = "reopened"


Resume = Unblocked | Retried | CapRaised | Reopened


class Stop(BaseModel):
    """Why a task was last blocked."""

    reason: str = ""
    diagnosis: str = ""
    origin: int = 0
    stage: ChangeStage | None = None


class TaskState(Change):
    plain_cap_micros: int = 0
    """Zero where the delivery's cap is the task's."""
    story_key: str = ""
    dev_run: str = ""
    claims: int = 0
    unblocks: int = 0
    last_return: str = ""
    stop: Stop = Stop()
    hint: str = ""
    refused: Refused | None = None
    resume: Resume = Field(Unblocked(), discriminator="kind")
    """How it goes on when it is next claimed."""


TASK = RunType(Kind.TASK, ChangeStage.QUEUED, TaskState)
DOCUMENTS = RunType(Kind.DOCUMENTS, ChangeStage.WRITE, Documents)
TaskRun = Run[ChangeStage, TaskState]
ChangeRun = Run[ChangeStage, Change]


def read_change(run: Run[str, object]) -> ChangeRun:
    return TASK.read(run) if run.kind is Kind.TASK else DOCUMENTS.read(run)


async def changes_of(db: Database, delivery_id: str) -> list[ChangeRun]:
    found = await queue.find(db, delivery_id=delivery_id, kind=(Kind.TASK, Kind.DOCUMENTS))
    return [read_change(run) for run in found]
