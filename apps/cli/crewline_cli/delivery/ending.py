"""Stays with a delivery, then says how it stands and what to do next."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import NoReturn

import typer

from crewline.common.v1.errors_pb2 import Origin
from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.inbox_pb2 import InboxItem
from crewline.git.v1.repositories_pb2 import GetRepositoryRequest, Repository
from crewline.git.v1.repositories_pb2_grpc import RepositoryServiceStub
from crewline_cli.checkout import own_checkout
from crewline_cli.delivery.cards import MERGE, Cards
from crewline_cli.delivery.client import ProjectClient, patiently
from crewline_cli.delivery.decisions import Prompt
from crewline_cli.delivery.following import Follower
from crewline_cli.delivery.report import Report, build_report, print_report
from crewline_cli.delivery.text import line, new_console
from crewline_cli.errors import ExitCode
from crewline_cli.output import emit, interactive, note, one_line, safe, say, say_result
from crewline_common.branches import promotions
from crewline_common.enums import enum_word
from crewline_common.environments import setup_by_hand
from crewline_common.money import dollars
from crewline_common.wording import cause, status_label

INTERRUPTED = 130
EXIT_CODES = {
    pb.DELIVERY_STATUS_MERGED: ExitCode.DONE,
    pb.DELIVERY_STATUS_PREPARED: ExitCode.DONE,
    pb.DELIVERY_STATUS_ANSWERED: ExitCode.DONE,
    pb.DELIVERY_STATUS_UNCHANGED: ExitCode.DONE,
    pb.DELIVERY_STATUS_CANCELLED: ExitCode.FAILED,
    pb.DELIVERY_STATUS_BLOCKED: ExitCode.BLOCKED,
}


def attend(client: ProjectClient, delivery: pb.Delivery, as_json: bool, after: int = 0) -> NoReturn:
    """With a terminal, decisions are asked for as they come."""
    console = new_console()
    prompt = Prompt(client, console) if interactive() else None
    follower = Follower(Cards(client, console), delivery, prompt)
    waiting = follow_or_detach(follower, after)
    if not prompt:
        show_waiting(client, waiting)
    if follower.delivery.status == pb.DELIVERY_STATUS_ANSWERED:
        say()
        (say if as_json else say_result)(follower.delivery.answer)
    told = conclude(client, follower.delivery, waiting)
    if as_json:
        emit(told)
    raise typer.Exit(EXIT_CODES.get(follower.delivery.status, ExitCode.WAITING))


def follow_or_detach(follower: Follower, after: int) -> Sequence[InboxItem]:
    with detaching(follower.client):
        return follower.follow(after)


@contextmanager
def detaching(client: ProjectClient) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        project = client.flag
        note("\nDetached. The work goes on.")
        note(f"  Come back  crewline watch {project}")
        note(f"  Stop it    crewline pause {project}, or crewline cancel {project}")
        raise typer.Exit(INTERRUPTED) from None


def show_waiting(client: ProjectClient, waiting: Sequence[InboxItem]) -> None:
    cards = Cards(client, new_console(), most_diff_lines=0)
    for item in waiting:
        cards.show(item)
        cards.show_commands(item)


def conclude(
    client: ProjectClient, delivery: pb.Delivery, waiting: Sequence[InboxItem]
) -> dict[str, object]:
    """Prints how it stands, and gives the same as a document."""
    report = build_report(client, delivery)
    say()
    waits = delivery.status in (pb.DELIVERY_STATUS_AWAITING_USER, pb.DELIVERY_STATUS_PAUSED)
    preparing = delivery.kind == pb.DELIVERY_KIND_PREPARE
    promoting = delivery.kind == pb.DELIVERY_KIND_PROMOTION
    if (preparing or promoting) and (output := delivery.reason.partition("\n\n")[2]):
        say(f"{safe(output)}\n")
    brief = waits or promoting or delivery.kind == pb.DELIVERY_KIND_QUESTION
    if not brief and (report.total.spend.calls or not preparing):
        print_report(report)
        say()
    new_console().print(line((standing(delivery, report), "bold")))
    for label, command in _next_steps(client, delivery, waiting):
        say(f"  {label:<11}{one_line(command)}")
    return document(client, delivery, report, waiting)


def standing(delivery: pb.Delivery, report: Report) -> str:
    spend = report.total.spend
    cost = "about " * bool(spend.estimated_calls) + dollars(spend.cost_micros)
    price = "" if delivery.kind == pb.DELIVERY_KIND_PROMOTION else f", for {cost}"
    first_paragraph = delivery.reason.partition("\n\n")[0]
    reason = f" {first_paragraph}" if delivery.reason else ""
    label = status_label(enum_word(pb.DeliveryStatus, delivery.status))
    match delivery.status:
        case pb.DELIVERY_STATUS_PREPARED | pb.DELIVERY_STATUS_ANSWERED:
            return f"{label}, for {cost}.{reason}"
        case pb.DELIVERY_STATUS_UNCHANGED:
            return f"Nothing was changed, for {cost}. The agent's reason is above, unreviewed."
        case pb.DELIVERY_STATUS_CANCELLED if delivery.kind == pb.DELIVERY_KIND_PREPARE:
            return f"Not prepared, after {cost}.{reason}"
        case pb.DELIVERY_STATUS_CANCELLED if delivery.kind == pb.DELIVERY_KIND_PROMOTION:
            return f"{delivery.source_branch} wasn't promoted to {delivery.target_branch}.{reason}"
        case pb.DELIVERY_STATUS_MERGED:
            return f"{label} into {delivery.target_branch} as {delivery.merge_commit[:10]}{price}."
        case pb.DELIVERY_STATUS_AWAITING_MERGE:
            return f"{label}{price}. Nothing merges until you approve it."
        case pb.DELIVERY_STATUS_BLOCKED:
            return f"{label} ({cause(delivery.origin)}) after {cost}.{reason}"
        case pb.DELIVERY_STATUS_CANCELLED | pb.DELIVERY_STATUS_PAUSED:
            return f"{label} after {cost}.{reason}"
        case pb.DELIVERY_STATUS_WORKING:
            return f"The work goes on, at {cost} so far."
    return f"{label}, after {cost}."


def document(
    client: ProjectClient, delivery: pb.Delivery, report: Report, waiting: Sequence[InboxItem]
) -> dict[str, object]:
    paused = delivery.status == pb.DELIVERY_STATUS_PAUSED
    tests = {name: getattr(delivery.tests, name) for name in ("passed", "failed", "skipped")}
    return {
        **({"tests": tests} if delivery.kind == pb.DELIVERY_KIND_PREPARE else {}),
        "project": client.project.name,
        "project_id": client.project.id,
        "delivery_id": delivery.id,
        "status": "awaiting_user" if paused else enum_word(pb.DeliveryStatus, delivery.status),
        "paused": paused,
        "cost_micros": report.total.spend.cost_micros,
        "origin": enum_word(Origin, delivery.origin) or None,
        "reason": delivery.reason or None,
        "answer": delivery.answer or None,
        "citations": list(delivery.citations),
        "target_branch": delivery.target_branch,
        "merge_commit": delivery.merge_commit or None,
        "start_command": delivery.start_command or None,
        "inbox": [{"id": item.id, "type": item.type, "summary": item.summary} for item in waiting],
        "report": asdict(report),
    }


def _next_steps(
    client: ProjectClient, delivery: pb.Delivery, waiting: Sequence[InboxItem]
) -> list[tuple[str, str]]:
    project, merges = client.flag, [item.id for item in waiting if item.type == MERGE]
    match delivery.status:
        case pb.DELIVERY_STATUS_ANSWERED:
            return []
        case pb.DELIVERY_STATUS_UNCHANGED:
            return [("Disagree", f"crewline task TEXT {project}")]
        case pb.DELIVERY_STATUS_BLOCKED if delivery.kind == pb.DELIVERY_KIND_QUESTION:
            follow = f"crewline watch --delivery {delivery.id} {project}"
            return [("Decide", f"crewline inbox {project}"), ("Follow", follow)]
        case pb.DELIVERY_STATUS_WORKING:
            return [("Follow", f"crewline watch {project}")]
        case pb.DELIVERY_STATUS_MERGED:
            return _once_merged(client, delivery)
        case pb.DELIVERY_STATUS_AWAITING_MERGE if merges[1:]:
            return [
                ("Read them", f"crewline inbox {project}"),
                ("Try one", f"crewline try --task KEY {project}"),
                ("Merge all", f"crewline approve {' '.join(merges)}"),
            ]
        case pb.DELIVERY_STATUS_AWAITING_MERGE:
            revisable = delivery.kind != pb.DELIVERY_KIND_PROMOTION
            which = "--task KEY " * (delivery.listed_tasks > 1)
            return [
                ("Try it", f"crewline try {project}"),
                ("Clone it", f"crewline clone DIR --pending {project}"),
                *[("Change it", f"crewline revise TEXT {which}{project}")] * revisable,
                ("Decide", f"crewline inbox {project}"),
            ]
        case pb.DELIVERY_STATUS_PREPARED:
            return [
                ("See it", f"crewline project show {project}"),
                ("Use it", f"crewline task TEXT {project}"),
            ]
        case pb.DELIVERY_STATUS_CANCELLED if delivery.kind == pb.DELIVERY_KIND_PREPARE:
            return [
                ("Say how", f"crewline prepare --setup-command CMD --test-command CMD {project}")
            ]
        case pb.DELIVERY_STATUS_PAUSED:
            return [("Carry on", f"crewline resume {project}")]
        case pb.DELIVERY_STATUS_CANCELLED:
            return [("See it", f"crewline diff {project}")] if delivery.head_commit else []
    return [("Decide", f"crewline inbox {project}"), ("Follow", f"crewline watch {project}")]


def _once_merged(client: ProjectClient, delivery: pb.Delivery) -> list[tuple[str, str]]:
    request = GetRepositoryRequest(project_id=client.project.id)
    home = patiently(client.install.stub(RepositoryServiceStub).GetRepository, request).repository
    settings = client.settings()
    after = "" if delivery.on_origin else promotions(home).get(delivery.target_branch, "")
    steps = [
        ("Get it", _how_to_get(client, delivery, home)),
        ("Set it up", settings.start_command and setup_by_hand(settings)),
        ("Start it", settings.start_command),
        ("Promote it", after and f"crewline repo promote {shlex.quote(after)} {client.flag}"),
    ]
    return [(label, command) for label, command in steps if command]


def _how_to_get(client: ProjectClient, delivery: pb.Delivery, home: Repository) -> str:
    branch = shlex.quote(delivery.target_branch)
    if delivery.on_origin:
        return f"git switch {branch} && git pull origin {branch}"
    if not home.checkout_path or delivery.kind == pb.DELIVERY_KIND_PROMOTION:
        other = f"--branch {branch} " * (delivery.target_branch != home.work_branch)
        return f"crewline clone DIR {other}{client.flag}"
    own = own_checkout(client.install, home)
    elsewhere = own and own.target(home) != delivery.target_branch
    return f"git switch {branch} && " * bool(elsewhere) + f"crewline pull {client.flag}"
