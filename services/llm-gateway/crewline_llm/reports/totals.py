"""Running totals of the ledger, by day and by month, so that no report reads the ledger itself.

A call only queues its row. The queue is summed every few seconds and before every report, which
keeps the sums off the path of a call and still exact.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array

from crewline.common.v1.identity_pb2 import Scope
from crewline_common.database import Database, Row, lock
from crewline_llm.metering.tables import unsummed
from crewline_llm.reports.questions import Question
from crewline_llm.reports.tables import MEASURES, totals

_BY_DAY = ("day", "own_day")
_DATE = array([sa.func.to_char(totals.c.start, "YYYY-MM-DD")])
_DEAREST_FIRST = sa.text("cost_micros DESC"), sa.text("labels")
_KEY = ", ".join(column.name for column in totals.primary_key)
_SUMS = [sa.cast(sa.func.sum(totals.c[name]), sa.BigInteger).label(name) for name in MEASURES]

_ADD = sa.text(f"""
    WITH taken AS (DELETE FROM unsummed RETURNING id),
    alike AS (
        SELECT workspace_id, project_id, delivery_id, session_id, task_key, credential_id,
            actor_kind, actor_id, actor_name, provider, model_name,
            coalesce(upstream_provider, provider) AS upstream,
            CAST(created_at AT TIME ZONE 'UTC' AS date) AS day,
            {", ".join(f"coalesce(sum({each}), 0) AS {name}" for name, each in MEASURES.items())}
        FROM token_usage WHERE id = ANY(ARRAY(SELECT id FROM taken))
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
    )
    INSERT INTO totals ({_KEY}, actor_name, {", ".join(MEASURES)})
    SELECT dimension, workspace_id, place.project_id, within, grain, start, labels,
        max(CASE WHEN dimension LIKE '%actor' THEN actor_name ELSE '' END),
        {", ".join(f"sum({name})" for name in MEASURES)}
    FROM alike,
        LATERAL (VALUES (''), (project_id)) AS place (project_id),
        LATERAL (VALUES ('day', day), ('month', CAST(date_trunc('month', day) AS date)))
            AS span (grain, start),
        LATERAL (VALUES
            ('day', '', ARRAY[''], grain = 'day'),
            ('model', '', ARRAY[model_name], true),
            ('provider', '', ARRAY[provider], true),
            ('upstream', '', ARRAY[upstream], true),
            ('project', '', ARRAY[alike.project_id], true),
            ('actor', '', ARRAY[actor_id, actor_kind], true),
            ('delivery', '', ARRAY[delivery_id], true),
            ('key', '', ARRAY[to_char(day, 'YYYY-MM'), provider, coalesce(credential_id, ''),
                actor_kind], place.project_id = ''),
            ('series', '', ARRAY[provider, upstream, model_name, actor_kind,
                CASE WHEN actor_kind IN ('agent', 'system') THEN actor_id ELSE '' END],
                place.project_id = '' AND grain = 'month'),
            ('own_day', actor_id, ARRAY[''],
                actor_kind = 'user' AND place.project_id <> '' AND grain = 'day'),
            ('own_session', actor_id, ARRAY[session_id],
                actor_kind = 'user' AND place.project_id <> ''),
            ('delivery_actor', delivery_id, ARRAY[actor_id, actor_kind],
                delivery_id <> '' AND place.project_id <> '' AND grain = 'month'),
            ('delivery_task', delivery_id, ARRAY[task_key],
                delivery_id <> '' AND place.project_id <> '' AND grain = 'month')
        ) AS line (dimension, within, labels, kept)
    WHERE kept
    GROUP BY 1, 2, 3, 4, 5, 6, 7
    ON CONFLICT ({_KEY}) DO UPDATE SET actor_name = excluded.actor_name,
        {", ".join(f"{name} = totals.{name} + excluded.{name}" for name in MEASURES)}
""")


async def catch_up(db: Database) -> None:
    """Afterwards the totals hold every row that was committed before."""
    if await db.run(sa.select(unsummed).limit(1)):
        async with db.transaction() as tx:
            await lock(tx, "totals")
            await tx.execute(_ADD)


async def lines(
    db: Database, scope: Scope, question: Question, max_deliveries: int | None = None
) -> dict[str, list[Row]]:
    """Each dimension's lines, dearest first, from one snapshot. A day's label is its date."""
    period, parts = question.period, []
    for dimension in question.dimensions:
        by_day = dimension in _BY_DAY
        spans = [("day", period.first, period.last + timedelta(1))] if by_day else period.spans()
        labels = _DATE if by_day else totals.c.labels
        during = (
            (totals.c.grain == grain) & (totals.c.start >= first) & (totals.c.start < end)
            for grain, first, end in spans
        )
        parts.append(
            sa.select(totals.c.dimension, labels.label("labels"), *_SUMS)
            .add_columns(sa.func.max(totals.c.actor_name).label("actor_name"))
            .filter_by(dimension=dimension, within=question.within)
            .filter_by(workspace_id=scope.workspace_id, project_id=scope.project_id)
            .where(sa.or_(*during))
            .group_by(totals.c.dimension, totals.c.start if by_day else totals.c.labels)
            .order_by(*_DEAREST_FIRST)
            .limit(max_deliveries if dimension == "delivery" else None)
        )
    await catch_up(db)
    found = defaultdict(list)
    for row in await db.run(sa.select(sa.union_all(*parts).subquery()).order_by(*_DEAREST_FIRST)):
        found[row.dimension].append(row)
    return found


async def series(db: Database) -> Sequence[Row]:
    """All that was ever spent, by provider, upstream, model, kind of actor and agent."""
    await catch_up(db)
    everything = sa.select(totals.c.labels, *_SUMS).filter_by(dimension="series")
    return await db.run(everything.group_by(totals.c.labels))
