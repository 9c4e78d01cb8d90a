"""Which model answers for whom, and the picker that changes it."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND
from crewline.gates.v1.areas_pb2 import ListAreasRequest
from crewline.llm.v1 import bindings_pb2 as pb
from crewline.llm.v1.catalog_pb2 import ListModelsRequest
from crewline.llm.v1.reports_pb2 import DIMENSION_ACTOR, GetSpendRequest, Spend
from crewline_console.peers import unless
from crewline_console.roles import least_role
from crewline_console.screens.catalogue import switch_model, usable_first
from crewline_console.visit import PROJECT, WORKSPACE, Screens, Visit

MODELS = [f"{scope}/settings/models" for scope in (PROJECT, WORKSPACE)]
PICKER = [f"{path}/pick" for path in MODELS]
OPTIONS = [f"{path}/options" for path in MODELS]
OUTSIDE_AREAS = [
    *("creative", "po", "architect", "secops", "appsec", "ux-designer", "staff"),
    *("context-manager", "psychologist", "anamnesis"),
]
# The gateway refuses a model without tool calling at these levels.
NEED_TOOLS = ("agent", "area")

screens = Screens()


@dataclass(frozen=True)
class Slot:
    level: str
    subject: str
    resolved: pb.ResolveBindingResponse

    @property
    def own(self) -> pb.Binding:
        """What is bound at this very level, whether or not it is in effect."""
        return self.resolved.chain[-1].binding

    @property
    def own_model(self) -> str:
        return self.own.model

    @property
    def least_role(self) -> str:
        """To change it. The other agents follow `creative`."""
        return "developer" if self.level == "agent" and self.subject != "creative" else "maintainer"


@screens.get(*MODELS)
async def models(visit: Visit) -> web.Response:
    wanted = [("project" if visit.project.id else "workspace", "")]
    if visit.project.id:
        request = ListAreasRequest(project_id=visit.project.id)
        for area in (await visit.peers.areas.ListAreas(request)).areas:
            agents = dict.fromkeys([area.lead, *area.members])
            wanted += [("area", area.name), *(("agent", agent) for agent in agents)]
        wanted += [("agent", agent) for agent in OUTSIDE_AREAS]
    slots = await asyncio.gather(*(_slot(visit, level, subject) for level, subject in wanted))
    return await visit.page("models.html", slots=slots, spent=await _spent_by_agent(visit))


@screens.get(*PICKER)
async def picker(visit: Visit) -> web.Response:
    form = visit.form
    form.choice("level", pb.BindingLevel)
    level = form.text("level")
    fit_only = form.ticked("fit") if form.texts("fit") else level in NEED_TOOLS
    slot, listed = await asyncio.gather(
        _slot(visit, level, form.text("subject")),
        visit.peers.catalog.ListModels(ListModelsRequest(**visit.where)),
    )
    current = slot.own_model or slot.resolved.binding.model
    fit = [model for model in listed.models if model.supports_tool_calling or not fit_only]
    return await visit.page(
        "picker.html",
        slot=slot,
        fit_only=fit_only,
        current=current,
        spares=[each.id for each in listed.models if each.active and each.id != current],
        hides_current=any(model.id == current and model not in fit for model in listed.models),
        models=usable_first(each for each in fit if form.text("q").lower() in each.id.lower()),
    )


@screens.post(*MODELS)
async def bind(visit: Visit) -> web.Response:
    form, bindings = visit.form, visit.peers.bindings
    level, subject = form.choice("level", pb.BindingLevel), form.text("subject")
    if form.ticked("inherit"):
        request = pb.RemoveBindingRequest(**visit.where, level=level, subject=subject)
        # One that inherits already is as it was asked to be.
        await unless(bindings.RemoveBinding(request), REASON_NOT_FOUND)
        return visit.done(f"{subject or 'It'} inherits its model.")
    if form.ticked("switch_on"):
        await switch_model(visit, form.text("model"), active=True)
    await bindings.SetBinding(
        pb.SetBindingRequest(**visit.where, level=level, subject=subject, model=form.text("model"))
    )
    return visit.done(go_to=f"{visit.base}/settings/models")


@screens.post(*OPTIONS)
async def set_options(visit: Visit) -> web.Response:
    form = visit.form
    level = form.choice("level", pb.BindingLevel)
    slot = await _slot(visit, form.text("level"), form.text("subject"))
    request = pb.SetBindingRequest(
        **visit.where,
        level=level,
        subject=slot.subject,
        model=slot.own_model or form.text("model"),
        reasoning=form.choice("reasoning", pb.Reasoning),
        fallbacks=pb.SetBindingRequest.Fallbacks(models=filter(None, form.texts("fallback"))),
    )
    await visit.peers.bindings.SetBinding(request)
    return visit.done(go_to=f"{visit.base}/settings/models")


async def _slot(visit: Visit, level: str, subject: str) -> Slot:
    request = pb.ResolveBindingRequest(
        **visit.where,
        agent=subject if level == "agent" else "",
        area=subject if level == "area" else "",
        tools=level in NEED_TOOLS,
    )
    return Slot(level, subject, await visit.peers.bindings.ResolveBinding(request))


async def _spent_by_agent(visit: Visit) -> dict[str, Spend] | None:
    """None for someone who may not know."""
    if not visit.project.id or visit.role < least_role("llm.ReportService.GetSpend"):
        return None
    request = GetSpendRequest(**visit.where, dimensions=[DIMENSION_ACTOR])
    lines = (await visit.peers.reports.GetSpend(request)).actors
    return {line.actor.id: line.spend for line in lines}
