"""Prunes what can be made again, and what was discarded."""

from datetime import timedelta

import sqlalchemy as sa
import structlog

from crewline.common.v1.errors_pb2 import REASON_UNAVAILABLE
from crewline.git.v1.upkeep_pb2 import PruneRequest
from crewline_common.errors import CrewlineError
from crewline_execution.deliveries.tables import UNFINISHED, deliveries
from crewline_execution.platform import Platform
from crewline_execution.runs import queue
from crewline_execution.workflows.tables import test_reports

REPORTS_KEPT_FOR = timedelta(days=30)
# A round that is cut off starts again from nothing, and no work waits for one.
REPOSITORY_SECONDS = 24 * 3600

_BUSY_SINCE = sa.func.min(deliveries.c.create_time).filter(UNFINISHED)

log = structlog.get_logger()


async def prune_sandbox(platform: Platform) -> None:
    unfinished = await queue.find(platform.db, finished=False)
    await platform.sandbox.prune({run.id for run in unfinished})


async def prune_projects(platform: Platform) -> None:
    projects = sa.select(deliveries.c.project_id, _BUSY_SINCE).group_by(deliveries.c.project_id)
    for project_id, busy_since in await platform.db.run(projects):
        stale = test_reports.c.create_time < (busy_since or sa.func.now()) - REPORTS_KEPT_FOR
        await platform.db.run(test_reports.delete().filter_by(project_id=project_id).where(stale))
        request = PruneRequest(project_id=project_id, busy_since=busy_since)
        try:
            await platform.peers.upkeep.Prune(request, timeout=REPOSITORY_SECONDS)
        except CrewlineError as error:
            if error.reason == REASON_UNAVAILABLE:
                raise
            log.warning("repository not pruned", project=project_id, error=error.message)
