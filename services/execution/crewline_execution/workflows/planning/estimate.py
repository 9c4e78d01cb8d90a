"""What a plan is likely to cost. docs/planning.md gives the method."""

import asyncio
from collections.abc import Sequence
from statistics import mean

from crewline.gates.v1.actions_pb2 import ExecutionPlan
from crewline.llm.v1.chat_pb2 import CheckModelResponse
from crewline.llm.v1.reports_pb2 import GetDeliverySpendRequest
from crewline_execution.deliveries import records
from crewline_execution.runs.work import Work
from crewline_execution.workflows.caps import assumed_cost

DELIVERIES = 10
# Assumed of a task with its review.
_TOKENS = {"fresh": 20_000, "cached": 100_000, "written": 6_000}


async def add_to(plan: ExecutionPlan, work: Work, models: Sequence[CheckModelResponse]) -> None:
    """`models` are the dev agents'."""
    known = await _merged_task_costs(work)
    each = mean(known or [assumed_cost(model, **_TOKENS) for model in models])
    # Trying the assembled application counts as one more task.
    tasks = sum(module.tasks for module in plan.modules) + 1
    ceiling = plan.dev_ceiling_micros + plan.qa_ceiling_micros
    plan.likely_cost_micros, plan.likely_cost_tasks = min(round(each * tasks), ceiling), len(known)


async def _merged_task_costs(work: Work) -> list[int]:
    spends = await asyncio.gather(
        *(
            work.peers.reports.GetDeliverySpend(
                GetDeliverySpendRequest(project_id=work.project_id, delivery_id=each)
            )
            for each in await records.latest_merged(work.db, work.project_id, DELIVERIES)
        )
    )
    return [
        line.spend.cost_micros
        for spend in spends
        for line in spend.tasks
        if line.name.startswith("T-") and not line.spend.unpriced_calls
    ]
