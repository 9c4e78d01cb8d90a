"""Running totals of the ledger, by day and by month, so that no report reads the ledger itself.

A call only queues its row. The queue is summed every few seconds and before every report, which
keeps the sums off the path of a call and still exact.
"""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Scope
from crewline_common.database import Database, Row, lock
from crewline_llm.metering.tables import unsummed
from crewline_llm.reports.questions import Question
from crewline_llm.reports.tables import MEASURES, totals

_BY_DAY = ("day", "own_day")
_KEY = ", ".join(column.name for column in totals.primary_key)
_SUMS = ", ".join(f"CAST(sum({name}) AS bigint) AS {name}" for name in MEASURES)

# OFFSET 0 keeps each span an index scan of its own, whatever the planner guesses of the arrays.
_LINES = sa.text(f"""
    WITH found AS (
        SELECT part.* FROM unnest(
            CAST(:dimensions AS text[]), CAST(:grains AS text[]),
            CAST(:firsts AS date[]), CAST(:ends AS date[])
        ) AS span (asked, span_grain, first_day, end_day), LATERAL (
            SELECT * FROM totals
            WHERE dimension = asked AND workspace_id = :workspace_id AND project_id = :project_id
                AND within = :within AND grain = span_grain
                AND start >= first_day AND start < end_day
            OFFSET 0
        ) AS part
    ),
    dearest AS (
        SELECT labels[1] FROM found WHERE dimension = 'delivery'
        GROUP BY 1 ORDER BY sum(cost_micros) DESC LIMIT :max_deliveries
    )
    SELECT dimension, labels, {_SUMS}, max(actor_name) AS actor_name FROM found
    WHERE dimension <> 'delivery' OR labels[1] IN (TABLE dearest)
    GROUP BY dimension, labels ORDER BY cost_micros DESC, labels
""")
_SERIES = sa.text(f"SELECT labels, {_SUMS} FROM totals WHERE dimension = 'series' GROUP BY labels")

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
            ('day', '', ARRAY[to_char(day, 'YYYY-MM-DD')], grain = 'day'),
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
            ('own_day', actor_id, ARRAY[to_char(day, 'YYYY-MM-DD')],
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
    db: Database, scope: Scope, question: Question, max_deliveries: int | None = 0
) -> dict[str, list[Row]]:
    """Each dimension's lines, dearest first, from one snapshot.

    A line is its dimension, its labels, the measures in their order, and an actor's name.
    """
    spans = [
        (dimension, *span)
        for dimension in question.dimensions
        for span in question.period.spans(by_month=dimension not in _BY_DAY)
    ]
    dimensions, grains, firsts, ends = map(list, zip(*spans, strict=True))
    values = {
        "dimensions": dimensions,
        "grains": grains,
        "firsts": firsts,
        "ends": ends,
        "workspace_id": scope.workspace_id,
        "project_id": scope.project_id,
        "within": question.within,
        "max_deliveries": max_deliveries,
    }
    await catch_up(db)
    found = defaultdict(list)
    for row in await db.run(_LINES, values):
        found[row.dimension].append(row)
    return found


async def series(db: Database) -> Sequence[Row]:
    """All that was ever spent, by provider, upstream, model, kind of actor and agent."""
    await catch_up(db)
    return await db.run(_SERIES)
