"""`watch`, `revise`, `pause`, `resume`, `cancel`, `unblock` and `rearm`."""

from typing import Annotated

import typer

from crewline.backlog.v1.tasks_pb2 import UnblockTaskRequest
from crewline.backlog.v1.tasks_pb2_grpc import TaskServiceStub
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.execution.v1.runs_pb2 import RearmAgentRequest
from crewline.execution.v1.runs_pb2_grpc import RunServiceStub
from crewline.execution.v1.timeline_pb2 import WEIGHT_PROGRESS, TimelineFilter
from crewline_cli.delivery.client import ProjectClient, patiently
from crewline_cli.delivery.ending import attend
from crewline_cli.delivery.handover import Attach, read_attachments
from crewline_cli.delivery.typed import read_argument
from crewline_cli.output import Json, emit, one_line, say
from crewline_cli.projects import ProjectOption
from crewline_common.ids import new_id
from crewline_common.money import exact_dollars

RECENT_ENTRIES = 20

app = typer.Typer()

DeliveryOption = Annotated[
    str,
    typer.Option(
        "--delivery",
        metavar="ID",
        show_default=False,
        help="Default: the newest unfinished run or task, or else the newest.",
    ),
]


@app.command()
def watch(
    project: ProjectOption = None, delivery_id: DeliveryOption = "", as_json: Json = False
) -> None:
    """Follow the work as it happens, and decide what comes up. Ctrl-C detaches.

    With no terminal, it returns as soon as nothing can move without you. Exits with 0 when merged,
    3 when it waits for you, and 4 when it is blocked.
    """
    client = ProjectClient.of(project)
    delivery = client.delivery(delivery_id)
    heading = f"Project {client.project.name} · {one_line(delivery.title)}"
    if delivery.kind != pb.DELIVERY_KIND_PROMOTION:
        heading += f" · budget {exact_dollars(client.cap(delivery.id).limit_micros)}"
    say(heading)
    wanted = TimelineFilter(delivery_id=delivery.id, least_weight=WEIGHT_PROGRESS)
    recent = client.latest(wanted, RECENT_ENTRIES)
    attend(client, delivery, as_json, after=recent[0].number - 1 if recent else 0)


@app.command()
def revise(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to change, or @file.")],
    task: Annotated[
        str,
        typer.Option(metavar="KEY", help="Default: the task that the text names, or the newest."),
    ] = "",
    attach: Attach = None,
    project: ProjectOption = None,
    delivery_id: DeliveryOption = "",
    as_json: Json = False,
) -> None:
    """Send the work back to the agent that did it, and follow it as `watch` does.

    A paused delivery stays paused.
    """
    text, attachments = read_argument(text, "request"), read_attachments(attach)
    client = ProjectClient.of(project)
    after = client.last_number()
    request = pb.ReviseDeliveryRequest(
        project_id=client.project.id,
        delivery_id=delivery_id,
        text=text,
        task_key=task,
        attachments=attachments,
        request_id=new_id("req"),
    )
    revised = patiently(client.install.stub(DeliveryServiceStub).ReviseDelivery, request)
    say(f"Sent {revised.task_key or 'it'} back.")
    if revised.delivery.status == pb.DELIVERY_STATUS_PAUSED:
        say("The delivery stays paused. Its agent reads this once you resume it.")
    attend(client, revised.delivery, as_json, after)


@app.command()
def pause(
    project: ProjectOption = None, delivery_id: DeliveryOption = "", as_json: Json = False
) -> None:
    """Stop the work where it is. Steps that are under way finish, and are kept."""
    client = ProjectClient.of(project)
    request = pb.PauseDeliveryRequest(project_id=client.project.id, delivery_id=delivery_id)
    delivery = client.install.stub(DeliveryServiceStub).PauseDelivery(request).delivery
    say(f"Paused: {one_line(delivery.title)}\n`crewline resume {client.flag}` carries on.")
    if as_json:
        emit(delivery)


@app.command()
def resume(
    project: ProjectOption = None, delivery_id: DeliveryOption = "", as_json: Json = False
) -> None:
    """Carry on after a pause, and try again whatever had failed."""
    client = ProjectClient.of(project)
    request = pb.ResumeDeliveryRequest(project_id=client.project.id, delivery_id=delivery_id)
    delivery = client.install.stub(DeliveryServiceStub).ResumeDelivery(request).delivery
    say(f"Resumed: {one_line(delivery.title)}\n{_how_to_follow(client)}")
    if as_json:
        emit(delivery)


@app.command()
def cancel(
    project: ProjectOption = None, delivery_id: DeliveryOption = "", as_json: Json = False
) -> None:
    """End the work without a merge. What was done stays in the repository."""
    client = ProjectClient.of(project)
    request = pb.CancelDeliveryRequest(project_id=client.project.id, delivery_id=delivery_id)
    delivery = client.install.stub(DeliveryServiceStub).CancelDelivery(request).delivery
    say(f"Cancelled: {one_line(delivery.title)}")
    if delivery.head_commit:
        say(f"`crewline diff {client.flag} --delivery {delivery.id}` shows what was done.")
    if as_json:
        emit(delivery)


@app.command()
def unblock(
    task: Annotated[str, typer.Argument(metavar="TASK", help="Its key, such as T-3.")],
    hint: Annotated[str, typer.Option(help="The agent reads this. May be @file.")] = "",
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Start again, not from the work so far.")
    ] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Let an agent try a blocked task again."""
    client = ProjectClient.of(project)
    request = UnblockTaskRequest(
        project_id=client.project.id,
        key=task,
        hint=hint and read_argument(hint, "hint"),
        from_scratch=from_scratch,
        request_id=new_id("req"),
    )
    unblocked = patiently(client.install.stub(TaskServiceStub).UnblockTask, request).task
    say(f"Unblocked {unblocked.key}: {one_line(unblocked.title)}\n{_how_to_follow(client)}")
    if as_json:
        emit(unblocked)


@app.command()
def rearm(
    agent: Annotated[str, typer.Argument(help="Such as dev-api.")],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Put a dev agent back to work, after too many of its tasks in a row were blocked."""
    client = ProjectClient.of(project)
    request = RearmAgentRequest(project_id=client.project.id, agent=agent)
    rearmed = client.install.stub(RunServiceStub).RearmAgent(request).agent
    say(f"{rearmed.name} may claim tasks again.\n{_how_to_follow(client)}")
    if as_json:
        emit(rearmed)


def _how_to_follow(client: ProjectClient) -> str:
    return f"`crewline watch {client.flag}` follows the work."
