"""`crewline spend`: what was spent, and on what."""

from collections import ChainMap
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

from crewline.common.v1.identity_pb2 import ROLE_OWNER
from crewline.llm.v1 import reports_pb2 as pb
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_cli import spending
from crewline_cli.documents import plain
from crewline_cli.errors import UsageError
from crewline_cli.install import Install, connect
from crewline_cli.output import Json, emit, note, say, table
from crewline_cli.projects import choose_project, list_projects
from crewline_cli.reports import (
    Csv,
    OneProject,
    Since,
    Until,
    find_the_work,
    one_format,
    period_of,
    place,
    write_csv,
)
from crewline_cli.subjects import names_in
from crewline_common.enums import enum_number
from crewline_common.spend import PAYERS, cost, month_of
from crewline_common.wording import counted

app = typer.Typer()

MOST_DELIVERIES = 100_000


class By(StrEnum):
    DAY = "day"
    AGENT = "agent"
    ACTOR = "actor"
    MODEL = "model"
    PROVIDER = "provider"
    UPSTREAM = "upstream"
    PROJECT = "project"
    DELIVERY = "delivery"


@app.command()
def spend(
    project: OneProject = None,
    by: Annotated[
        list[By] | None, typer.Option(help="May be repeated. Default: day, agent and model.")
    ] = None,
    since: Since = "",
    until: Until = "",
    delivery: Annotated[
        str, typer.Option(metavar="ID", help="One delivery, by agent and by task.")
    ] = "",
    mine: Annotated[bool, typer.Option("--mine", help="Your own calls in a project.")] = False,
    keys: Annotated[bool, typer.Option("--keys", help="By provider key and month.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="This month, in a line.")] = False,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Report what the workspace has spent, or with -p one project. ~ marks an estimate.

    Anyone but an owner sees their own calls.
    """
    if sum(map(bool, (by, delivery, mine, keys, summary))) > 1:
        raise UsageError("Give only one of --by, --delivery, --mine, --keys and --summary.")
    if (delivery or summary) and (since or until):
        raise UsageError("--delivery and --summary have their own period.")
    one_format(as_csv, as_json)
    period, install = period_of(since, until), connect()
    find_the_work(install, project)
    reports, workspace_id = install.stub(ReportServiceStub), install.workspace.id
    if project and (summary or keys):
        note(f"This is the whole workspace {install.workspace.name}, not the project alone.")
    report: Any
    if summary:
        report = reports.GetSummary(pb.GetSummaryRequest(workspace_id=workspace_id))
        _print_summary(report, as_csv, as_json)
        return
    if keys:
        report = reports.GetKeySpend(
            pb.GetKeySpendRequest(workspace_id=workspace_id, period=period)
        )
        _print_keys(report.lines, as_csv, as_json)
        return
    if delivery:
        project_id = choose_project(install, project).id
        report = reports.GetDeliverySpend(
            pb.GetDeliverySpendRequest(project_id=project_id, delivery_id=delivery)
        )
        parts = {"agent": report.agents, "task": report.tasks}
    elif mine or not (by or _owns(install, project)):
        project_id = choose_project(install, project).id
        report = reports.GetMySpend(pb.GetMySpendRequest(project_id=project_id, period=period))
        parts = {"day": report.days, "session": report.sessions}
        note("Your own calls. Agents' calls are the workspace's.")
    else:
        report, parts = _owners_report(install, project, by, period)

    if as_json:
        emit(report)
    elif as_csv:
        write_csv(
            {"by": part, "name": line.name, **spending.flat(line.spend)}
            for part, lines in parts.items()
            for line in lines
        )
    else:
        spending.draw(report, parts, _titles(install, project, parts.get(By.DELIVERY, ())))


def _titles(install: Install, project: str | None, lines: Iterable[pb.SpendLine]) -> dict[str, str]:
    if not (ids := [line.name for line in lines]):
        return {}
    projects = [choose_project(install, project)] if project else list_projects(install)
    return dict(ChainMap(*(names_in(install, each.id, ids) for each in projects)))


def _owns(install: Install, project: str | None) -> bool:
    return (choose_project(install, project) if project else install.workspace).role == ROLE_OWNER


def _owners_report(
    install: Install, project: str | None, by: list[By] | None, period: pb.Period
) -> tuple[pb.GetSpendResponse, dict[str, Any]]:
    kinds = (By.ACTOR if each == By.AGENT else each for each in by or ())
    asked = [enum_number(pb.Dimension, kind.name) for kind in kinds]
    request = pb.GetSpendRequest(
        period=period, dimensions=asked, max_deliveries=MOST_DELIVERIES, **place(install, project)
    )
    report = install.stub(ReportServiceStub).GetSpend(request)
    if report.more_deliveries:
        note(f"These are the {MOST_DELIVERIES:,} dearest deliveries. Try a shorter period.")
    names = {each.id: each.name for each in list_projects(install)}
    lines = {
        By.DAY: report.days,
        By.AGENT: report.actors,
        By.ACTOR: report.actors,
        By.MODEL: report.models,
        By.PROVIDER: report.providers,
        By.UPSTREAM: report.upstreams,
        By.DELIVERY: report.deliveries,
        By.PROJECT: [
            pb.SpendLine(name=names.get(line.name, line.name), spend=line.spend)
            for line in report.projects
        ],
    }
    return report, {each: lines[each] for each in by or (By.DAY, By.AGENT, By.MODEL)}


def _print_summary(summary: pb.GetSummaryResponse, as_csv: bool, as_json: bool) -> None:
    if as_json:
        emit(summary)
    elif as_csv:
        write_csv([plain(summary)])
    elif summary.calls:
        calls, agents = counted(summary.calls, "call"), counted(summary.agents, "agent")
        say(f"This month: {cost(summary)}, {calls}, {agents}.")
    else:
        say("No spend yet this month.")


def _print_keys(lines: Iterable[pb.KeySpend], as_csv: bool, as_json: bool) -> None:
    parts = ("total", *PAYERS)
    if as_json:
        emit(lines)
    elif as_csv:
        write_csv(
            {
                f"{name}_micros" if name in parts else name: (
                    value["cost_micros"] if name in parts else value
                )
                for name, value in plain(line).items()
            }
            for line in lines
        )
    else:
        rows = (
            [
                month_of(line),
                line.provider,
                (line.credential_id or "-") + (" (removed)" if line.removed else ""),
                *(cost(getattr(line, part)) for part in parts),
            ]
            for line in lines
        )
        table(["month", "provider", "key", *parts], rows, empty="No spend yet.")
