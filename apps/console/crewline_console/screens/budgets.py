"""Budgets and caps."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_UNAVAILABLE
from crewline.execution.v1.deliveries_pb2 import ListDeliveriesRequest
from crewline.execution.v1.sessions_pb2 import ListSessionsRequest
from crewline.gates.v1.tokens_pb2 import ListProjectTokensRequest
from crewline.llm.v1 import limits_pb2 as pb
from crewline_common.money import exact_dollars
from crewline_common.spend import token_name
from crewline_console.overview import Overview
from crewline_console.peers import unless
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
_AS_IT_WAS = pb.LIMIT_POLICY_UNSPECIFIED

screens = Screens()


async def list_limits(visit: Visit, overview: Overview) -> Sequence[pb.Limit]:
    """A delivery that has ended has its cap on the page of deliveries."""
    request = pb.ListLimitsRequest(**visit.where, kinds=_LISTED)
    limits = (await visit.peers.limits.ListLimits(request)).limits
    current = {delivery.id for delivery in overview.deliveries}
    return [
        each for each in limits if each.kind != pb.LIMIT_KIND_DELIVERY or each.subject_id in current
    ]


async def read_names(visit: Visit) -> dict[str, str]:
    """Of the project's tokens, deliveries and sessions, by their ids."""
    if not (project_id := visit.project.id):
        return {}
    peers = visit.peers
    tokens, deliveries, sessions = await asyncio.gather(
        peers.tokens.ListProjectTokens(ListProjectTokensRequest(project_id=project_id)),
        unless(
            peers.deliveries.ListDeliveries(ListDeliveriesRequest(project_id=project_id)),
            REASON_UNAVAILABLE,
        ),
        unless(
            peers.sessions.ListSessions(ListSessionsRequest(project_id=project_id)),
            REASON_UNAVAILABLE,
        ),
    )
    names = {each.id: each.title for each in (deliveries.deliveries if deliveries else ())}
    for session in sessions.sessions if sessions else ():
        opened = f"{session.create_time.ToDatetime():%b %-d}"
        names[session.id] = f"{names.get(session.delivery_id, 'Advice')}, {opened}"
    for token in tokens.tokens:
        revoked = " (revoked)" * token.HasField("revoke_time")
        names[token.id] = token_name(token.name, token.id) + revoked
    return names


@screens.get(f"{PROJECT}/settings/budgets", f"{WORKSPACE}/settings/budgets")
async def budgets(visit: Visit) -> web.Response:
    overview = await visit.overview()
    limits, names = await asyncio.gather(list_limits(visit, overview), read_names(visit))
    kind = pb.LIMIT_KIND_PROJECT if visit.project.id else pb.LIMIT_KIND_WORKSPACE
    own = next((limit for limit in limits if limit.kind == kind), None)
    others = [limit for limit in limits if limit.kind != kind]
    return await visit.page("budgets.html", overview=overview, own=own, others=others, names=names)


@screens.post(f"{PROJECT}/settings/budgets", f"{WORKSPACE}/settings/budgets")
async def set_limit(visit: Visit) -> web.Response:
    form, limits = visit.form, visit.peers.limits
    kind, subject = form.choice("kind", pb.LimitKind), form.text("subject")
    if form.ticked("remove"):
        await limits.RemoveLimit(
            pb.RemoveLimitRequest(**visit.where, kind=kind, subject_id=subject)
        )
        return visit.done("The limit is gone.")
    if form.changed("amount") or not form.text("amount"):
        micros = form.micros("amount")
    else:
        request = pb.GetLimitRequest(**visit.where, kind=kind, subject_id=subject)
        micros = (await limits.GetLimit(request)).limit.limit_micros
    saved = await limits.SetLimit(
        pb.SetLimitRequest(
            **visit.where,
            kind=kind,
            subject_id=subject,
            limit_micros=micros,
            policy=form.choice("policy", pb.LimitPolicy) if form.changed("policy") else _AS_IT_WAS,
            monthly=form.ticked("monthly") if form.changed("monthly") else None,
        )
    )
    return visit.done(f"Saved: {exact_dollars(saved.limit.limit_micros)}.")
