"""Which task a request to revise a delivery goes to."""

import re

import sqlalchemy as sa

from crewline_common.database import Row, Transaction
from crewline_execution.runs.tables import runs
from crewline_execution.workflows.changes import task

PREFACE = "The user has looked at the result, and asks for this:"


async def task_to_revise(tx: Transaction, delivery_id: str, text: str = "") -> Row | None:
    """The run of the task that the text names, or else of the one whose work is newest."""
    theirs = runs.c.delivery_id == delivery_id, runs.c.kind == task.KIND, ~runs.c.finished
    newest_first = sa.select(runs).where(*theirs).order_by(runs.c.stage_time.desc())
    flows = {run.task_key: run for run in await tx.execute(newest_first)}
    named = (flows[key] for key in re.findall(r"\bT-\d+\b", text) if key in flows)
    return next(named, next(iter(flows.values()), None))
