"""What a project's agents may do unasked, and how many work at once."""

from aiohttp import web

from crewline.gates.v1.areas_pb2 import ListAreasRequest, SetAreaLimitRequest
from crewline.gates.v1.policy_pb2 import Decision, GetPolicyRequest, SetPermissionRequest
from crewline_console.screens.general import SETTINGS
from crewline_console.visit import Screens, Visit

screens = Screens()


@screens.get(f"{SETTINGS}/permissions")
async def permissions(visit: Visit) -> web.Response:
    found = await visit.peers.policy.GetPolicy(GetPolicyRequest(project_id=visit.project.id))
    return await visit.page("permissions.html", policy=found.policy)


@screens.post(f"{SETTINGS}/permissions")
async def set_permission(visit: Visit) -> web.Response:
    request = SetPermissionRequest(
        project_id=visit.project.id,
        entry=visit.form.text("entry"),
        only_if_absent=visit.form.ticked("new"),
    )
    if not visit.form.ticked("remove"):
        request.decision = visit.form.choice("decision", Decision)
    await visit.peers.policy.SetPermission(request)
    return visit.done("Saved." if request.decision else "Removed.")


@screens.get(f"{SETTINGS}/areas")
async def areas(visit: Visit) -> web.Response:
    listed = await visit.peers.areas.ListAreas(ListAreasRequest(project_id=visit.project.id))
    return await visit.page("areas.html", areas=listed.areas)


@screens.post(f"{SETTINGS}/areas")
async def set_area_limit(visit: Visit) -> web.Response:
    request = SetAreaLimitRequest(
        project_id=visit.project.id,
        area=visit.form.text("area"),
        max_parallel=visit.form.count("max_parallel"),
    )
    await visit.peers.areas.SetAreaLimit(request)
    return visit.done("Saved.")
