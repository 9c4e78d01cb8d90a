"""Which task a request to revise a delivery goes to."""

import re
from collections import defaultdict
from collections.abc import Sequence

from crewline.execution.v1.runs_pb2 import Notice
from crewline_common.database import Transaction
from crewline_execution.runs import mail
from crewline_execution.runs.endings import Tried
from crewline_execution.runs.work import Work
from crewline_execution.states.change import TASK, TaskRun
from crewline_execution.text import bullets, one_line

PREFACE = "The user has looked at the result, and asks for this:"


async def task_to_revise(tx: Transaction, delivery_id: str, text: str = "") -> TaskRun | None:
    """The run of the task that the text names, or else of the one whose work is newest."""
    tasks = await TASK.find(tx, delivery_id=delivery_id, finished=False)
    tasks.sort(key=lambda run: run.stage_time, reverse=True)
    flows = {run.scope.task_key: run for run in tasks}
    named = (flows[key] for key in keys_in(text) if key in flows)
    return next(named, next(iter(flows.values()), None))


def keys_in(text: str) -> list[str]:
    return re.findall(r"\bT-\d+\b", text.upper())


async def send_failures_back(
    work: Work, tx: Transaction, failures: Sequence[Tried.Check], on_old_data: bool
) -> None:
    by_run: defaultdict[str, list[str]] = defaultdict(list)
    for check in failures:
        if task := await task_to_revise(tx, work.delivery.id, check.task):
            seen = f"\n  `{check.call}` gave: {check.quote}" if check.quote else ""
            by_run[task.id].append(f"{check.subject}: {check.note}{seen}")
    problem = "QA used the assembled application, and this fails."
    advice = "Mend it, in whichever module it lies, with a test where one can show it."
    if on_old_data:
        advice += " It ran on data that the merged version had stored: new data may not show it."
    for run_id, lines in by_run.items():
        await mail.post(tx, run_id, f"{problem} {advice}\n{bullets(lines)}")
        await work.record(tx, "task.returned", Notice(text=one_line(f"{problem} {lines[0]}", 300)))
