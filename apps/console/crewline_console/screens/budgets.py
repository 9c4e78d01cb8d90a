"""Budgets and caps."""

from collections.abc import Sequence

from aiohttp import web

from crewline.llm.v1 import limits_pb2 as pb
from crewline_console.visit import PROJECT, WORKSPACE, Screens, Visit

# Each task has two caps, which would bury these. One that is reached comes to the inbox.
_LISTED = [
    pb.LIMIT_KIND_WORKSPACE,
    pb.LIMIT_KIND_PROJECT,
    pb.LIMIT_KIND_SESSION,
    pb.LIMIT_KIND_AREA,
    pb.LIMIT_KIND_DELIVERY,
    pb.LIMIT_KIND_TOKEN,
]

screens = Screens()


async def list_limits(visit: Visit) -> Sequence[pb.Limit]:
    request = pb.ListLimitsRequest(**visit.where, kinds=_LISTED)
    return (await visit.peers.limits.ListLimits(request)).limits


@screens.get(f"{PROJECT}/settings/budgets", f"{WORKSPACE}/settings/budgets")
async def budgets(visit: Visit) -> web.Response:
    limits = await list_limits(visit)
    kind = pb.LIMIT_KIND_PROJECT if visit.project.id else pb.LIMIT_KIND_WORKSPACE
    own = next((limit for limit in limits if limit.kind == kind), None)
    others = [limit for limit in limits if limit.kind != kind]
    return await visit.page("budgets.html", own=own, others=others)


@screens.post(f"{PROJECT}/settings/budgets", f"{WORKSPACE}/settings/budgets")
async def set_limit(visit: Visit) -> web.Response:
    form, limits = visit.form, visit.peers.limits
    kind, subject = form.choice("kind", pb.LimitKind), form.text("subject")
    if form.ticked("remove"):
        await limits.RemoveLimit(
            pb.RemoveLimitRequest(**visit.where, kind=kind, subject_id=subject)
        )
        return visit.done("The limit is gone.")
    await limits.SetLimit(
        pb.SetLimitRequest(
            **visit.where,
            kind=kind,
            subject_id=subject,
            limit_micros=form.micros("amount"),
            policy=form.choice("policy", pb.LimitPolicy),
            monthly=form.ticked("monthly") if form.texts("monthly") else None,
        )
    )
    return visit.done("Saved.")
