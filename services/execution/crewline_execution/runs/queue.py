"""Starts runs and makes them runnable. Each transaction is one from `Platform.changing`."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from crewline.common.v1.identity_pb2 import Scope
from crewline_common.database import Database, Row, Transaction, notify
from crewline_common.ids import new_id
from crewline_execution.runs.tables import mail, runs

TOPIC = "runs"
AGENT = "agent"

Condition = sa.ColumnElement[bool]


def placed(scope: Scope, run_id: str) -> dict[str, Any]:
    """The columns that put a run in a scope."""
    own = Scope()
    own.CopyFrom(scope)
    own.run_id = run_id
    fields = ("project_id", "delivery_id", "session_id", "agent", "area", "task_key")
    return {"scope": own} | {field: getattr(scope, field) for field in fields}


async def start(
    tx: Transaction,
    kind: str,
    key: str,
    scope: Scope,
    state: Mapping[str, Any],
    parent_id: str = "",
) -> str:
    """Starts the run for this key, unless there is one. Gives its id either way."""
    run_id = new_id("run")
    new = insert(runs).values(id=run_id, key=key, kind=kind, state=state, parent_id=parent_id)
    await tx.execute(new.values(placed(scope, run_id)).on_conflict_do_nothing())
    await notify(tx, TOPIC)
    return str(await tx.scalar(sa.select(runs.c.id).where(runs.c.key == key)))


async def wake(tx: Transaction, *which: Condition) -> None:
    """A run that is in the middle of a step looks again before it parks."""
    due = sa.case((runs.c.running, runs.c.due), else_=sa.func.now())
    woken = runs.update().where(~runs.c.finished, *which).values(woken=True, due=due)
    if (await tx.execute(woken)).rowcount:
        await notify(tx, TOPIC)


async def post(tx: Transaction, run_id: str, text: str, **revision: str) -> None:
    await tx.execute(mail.insert().values(run_id=run_id, text=text, **revision))
    await wake(tx, runs.c.id == run_id)


async def finish(tx: Transaction, *which: Condition) -> None:
    """Raising the fence stops a worker that holds one of them."""
    await tx.execute(
        runs.update()
        .where(~runs.c.finished, *which)
        .values(finished=True, fence=runs.c.fence + 1, due=None, running=False, has_slot=False)
        .values(awaits="", ask=None, budget=None, draft="")
    )


async def find(db: Database, *which: Condition) -> list[Row]:
    return list(await db.run(sa.select(runs).where(*which).order_by(runs.c.create_time, runs.c.id)))


async def has_mail(db: Database, run_id: str) -> bool:
    return bool(await db.run(sa.select(mail.c.id).where(mail.c.run_id == run_id).limit(1)))
