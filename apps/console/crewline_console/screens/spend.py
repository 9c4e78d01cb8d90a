"""Where the money went. The report is an owner's, and anyone else's has their own calls."""

import asyncio
from collections.abc import Sequence
from datetime import date, timedelta

from aiohttp import web

from crewline.llm.v1 import reports_pb2 as pb
from crewline_common.spend import first_of_last_days
from crewline_console.roles import least_role
from crewline_console.screens.budgets import list_limits, read_names
from crewline_console.screens.projects import list_projects
from crewline_console.visit import PROJECT, WORKSPACE, Screens, Visit

SPANS = (7, 30, 90)

screens = Screens()


@screens.get(f"{PROJECT}/spend", f"{WORKSPACE}/spend")
async def spend(visit: Visit) -> web.Response:
    span = visit.form.count("days") if visit.form.count("days") in SPANS else 30
    first = first_of_last_days(span)
    days = [first + timedelta(later) for later in range(span)]
    period = pb.Period(first_day=days[0].isoformat())
    whole = visit.role >= least_role("llm.ReportService.GetSpend")
    overview = await visit.overview()
    report, limits, projects, keys, names = await asyncio.gather(
        _report(visit, period, whole),
        list_limits(visit, overview),
        list_projects(visit, visit.workspace.id),
        _keys(visit, period, whole),
        read_names(visit),
    )
    return await visit.page(
        "spend.html",
        overview=overview,
        span=span,
        spans=SPANS,
        whole=whole,
        report=report,
        days=_every_day(days, report.days) if report else [],
        limits=limits,
        keys=keys,
        names=names | {project.id: project.name for project in projects},
    )


async def _report(
    visit: Visit, period: pb.Period, whole: bool
) -> pb.GetSpendResponse | pb.GetMySpendResponse | None:
    """A member has a report only within a project."""
    if whole:
        return await visit.peers.reports.GetSpend(pb.GetSpendRequest(**visit.where, period=period))
    if visit.project.id:
        request = pb.GetMySpendRequest(project_id=visit.project.id, period=period)
        return await visit.peers.reports.GetMySpend(request)
    return None


async def _keys(visit: Visit, period: pb.Period, whole: bool) -> Sequence[pb.KeySpend]:
    if visit.project.id or not whole:
        return ()
    request = pb.GetKeySpendRequest(workspace_id=visit.workspace.id, period=period)
    return (await visit.peers.reports.GetKeySpend(request)).lines


def _every_day(days: list[date], lines: Sequence[pb.SpendLine]) -> list[tuple[date, pb.Spend]]:
    spent = {line.name: line.spend for line in lines}
    return [(day, spent.get(day.isoformat(), pb.Spend())) for day in days]
