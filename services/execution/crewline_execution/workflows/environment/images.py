"""Which image a project's commands run in. No registry is contacted until a person has agreed."""

from dataclasses import replace

from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_PREPARE
from crewline.gates.v1.environment_pb2 import PinnedImage
from crewline_common.image_names import ImageName
from crewline_execution.runs import inbox
from crewline_execution.runs.progress import showing_progress
from crewline_execution.runs.work import Work
from crewline_execution.sandbox.discovery.devcontainer import Devcontainer
from crewline_execution.workflows import asks

USER = "the project's settings"
INFRA = "the infra agent"


async def settle(work: Work, devcontainer: Devcontainer | None = None) -> None:
    """As a delivery starts. The user's choice stands, then infra's, then the repository's."""
    settings = await work.project.settings(anew=True)
    pinned = settings.pinned_image
    if settings.HasField("image"):
        if settings.image and (pinned.outdated or pinned.name != settings.image):
            await _pin(work, settings.image, USER)
    elif devcontainer and pinned.source != INFRA and work.sandbox.confined:
        decided = (pinned.name, *settings.declined_images)
        if devcontainer.image not in decided:
            await _offer(work, devcontainer, pinned.name)


async def propose(work: Work, name: str, source: str, caveat: str = "") -> bool:
    """Waits for a person, unless one has decided on it before. Raises `ImageError`."""
    settings = await work.project.settings(anew=True)
    if name == settings.pinned_image.name:
        return True
    if name in settings.declined_images:
        return False
    item = asks.image(name, ImageName.parse(name).registry, source, caveat)
    if inbox.ask(work, item, about=name).decision != "approved":
        await work.project.change_settings(declined_images=[*settings.declined_images, name])
        return False
    await _pin(work, name, source)
    return True


async def _offer(work: Work, found: Devcontainer, present: str) -> None:
    """Most repositories can be tested without it, so unattended work isn't stopped to ask."""
    if work.delivery.automatic or work.delivery.kind == DELIVERY_KIND_PREPARE:
        now, as_it_is = (f"stay in {present}", present) if present else ("run with no image", '""')
        await work.announce(
            "delivery.warning",
            f"{found.path} names the image {found.image}. Nobody has approved it, so commands "
            f"{now}. `crewline project set --image {found.image}` approves it, and "
            f"`--image {as_it_is}` keeps things as they are. Either ends this warning.",
        )
    else:
        await propose(work, found.image, found.path, found.caveat)


async def _pin(work: Work, name: str, source: str) -> None:
    environment = replace(await work.project.environment(), image=name)
    async with showing_progress(work) as progress:
        digest, programs = await work.sandbox.pin_image(environment, progress)
    pinned = PinnedImage(name=name, digest=digest, source=source, programs=programs)
    await work.project.change_settings(pinned_image=pinned)
    await work.announce("environment.stored", f"Commands run in the image {name}, at {digest}.")
