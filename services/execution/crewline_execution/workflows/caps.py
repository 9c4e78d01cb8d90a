"""What a task may cost, and so what a plan can."""

from collections.abc import Collection

from crewline.backlog.v1.tasks_pb2 import Task
from crewline.llm.v1.chat_pb2 import CheckModelResponse
from crewline.llm.v1.limits_pb2 import (
    LIMIT_KIND_TASK,
    LIMIT_KIND_TASK_QA,
    LimitKind,
    SetLimitRequest,
)
from crewline_common.money import MICROS_PER_USD
from crewline_execution.loop.sizing import OUTPUT_TOKENS
from crewline_execution.roster import BUDGETED_STEPS
from crewline_execution.runs.work import Work

DEFAULT_TASK_CAP_MICROS = 500_000
# A module's first task also sets the module up.
FIRST_TASK_MULTIPLIER = 2
# For all rounds of trying the application. What goes back is under its task's own caps.
ACCEPTANCE_MULTIPLIER = 2

# An average step of a task that uses all of its steps, in tokens.
_CACHED, _FRESH, _WRITTEN = 30_000, 1_000, 500
# Assumed of a model that reasons: it writes so many times as much.
_REASONING_MULTIPLIER = 3
_CENT = MICROS_PER_USD // 100


def task_cap(plain_cap: int, *, first_in_module: bool) -> int:
    return plain_cap * (FIRST_TASK_MULTIPLIER if first_in_module else 1)


def dev_ceiling(tasks_per_module: Collection[int], plain_cap: int) -> int:
    firsts = sum(count > 0 for count in tasks_per_module)
    others = sum(tasks_per_module) - firsts
    return others * plain_cap + firsts * task_cap(plain_cap, first_in_module=True)


def qa_ceiling(tasks: int, plain_cap: int) -> int:
    return (tasks + ACCEPTANCE_MULTIPLIER) * plain_cap


def assumed_cost(model: CheckModelResponse, *, cached: int, fresh: int, written: int) -> int:
    """What so many tokens cost on the model, with the reasoning that goes with them."""
    prices = model.prices
    read = prices.cache_read if prices.HasField("cache_read") else prices.input
    output = written * (_REASONING_MULTIPLIER if model.reasons else 1)
    inputs = cached * read + fresh * (prices.cache_write or prices.input)
    return (inputs + output * prices.output) // 1_000_000


def cap_for_model(model: CheckModelResponse) -> int:
    """The default cap, raised to what a task's steps cost on this model, in whole cents."""
    step = assumed_cost(model, cached=_CACHED, fresh=_FRESH, written=_WRITTEN)
    # The last call is admitted only if its worst case fits too.
    last_hold = 2 * _CACHED * model.prices.input + OUTPUT_TOKENS * model.prices.output
    micros = BUDGETED_STEPS * step + last_hold // 1_000_000
    return max(DEFAULT_TASK_CAP_MICROS, -(-micros // _CENT) * _CENT)


async def register(work: Work, task: Task, plain_cap: int) -> None:
    dev_cap = task_cap(plain_cap, first_in_module=task.first_in_module)
    await _set(work, LIMIT_KIND_TASK, task.key, dev_cap)
    await _set(work, LIMIT_KIND_TASK_QA, task.key, plain_cap)


async def register_acceptance(work: Work, plain_cap: int) -> None:
    await _set(work, LIMIT_KIND_TASK_QA, work.delivery.id, ACCEPTANCE_MULTIPLIER * plain_cap)


async def _set(work: Work, kind: LimitKind.ValueType, subject: str, micros: int) -> None:
    """A cap that the user has raised stays. With none, the delivery's is the only one."""
    request = SetLimitRequest(
        project_id=work.project_id,
        kind=kind,
        subject_id=subject,
        limit_micros=micros,
        only_if_absent=True,
    )
    if micros:
        await work.peers.limits.SetLimit(request)
