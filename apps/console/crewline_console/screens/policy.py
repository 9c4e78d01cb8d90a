"""A project's own settings, what its agents may do unasked, and how many work at once."""

from aiohttp import web
from google.protobuf.field_mask_pb2 import FieldMask

from crewline.gates.v1.areas_pb2 import ListAreasRequest, SetAreaLimitRequest
from crewline.gates.v1.policy_pb2 import Decision, GetPolicyRequest, SetPermissionRequest
from crewline.gates.v1.projects_pb2 import (
    LandingMode,
    ProjectSettings,
    StoryPromotion,
    UpdateSettingsRequest,
)
from crewline_console.visit import PROJECT, Screens, Visit

SETTINGS = f"{PROJECT}/settings"
COMMANDS = ("setup_command", "test_command", "start_command")

screens = Screens()


@screens.get(SETTINGS)
async def general(visit: Visit) -> web.Response:
    return await visit.page("general.html", settings=visit.project.settings)


@screens.post(SETTINGS)
async def update(visit: Visit) -> web.Response:
    form = visit.form
    settings = ProjectSettings(
        task_cap_micros=form.optional_micros("task_cap"),
        landing_mode=form.choice("landing_mode", LandingMode),
        story_promotion=form.choice("story_promotion", StoryPromotion),
        psychologist_enabled=form.ticked("psychologist_enabled"),
        anamnesis_enabled=form.ticked("anamnesis_enabled"),
    )
    paths = ["task_cap_micros", "landing_mode", "story_promotion"]
    paths += ["psychologist_enabled", "anamnesis_enabled"]
    # A command that was never set stays so, to be proposed. One that is emptied means "none".
    for name in COMMANDS:
        if form.text(name) != form.text(f"old_{name}"):
            setattr(settings, name, form.text(name))
            paths.append(name)
    await visit.peers.projects.UpdateSettings(
        UpdateSettingsRequest(
            project_id=visit.project.id, settings=settings, update_mask=FieldMask(paths=paths)
        )
    )
    return visit.done("Saved.")


@screens.get(f"{SETTINGS}/permissions")
async def permissions(visit: Visit) -> web.Response:
    found = await visit.peers.policy.GetPolicy(GetPolicyRequest(project_id=visit.project.id))
    return await visit.page("permissions.html", policy=found.policy)


@screens.post(f"{SETTINGS}/permissions")
async def set_permission(visit: Visit) -> web.Response:
    request = SetPermissionRequest(
        project_id=visit.project.id,
        entry=visit.form.text("entry"),
        decision=visit.form.choice("decision", Decision),
    )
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
