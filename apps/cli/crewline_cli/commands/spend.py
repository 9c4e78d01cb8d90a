"""`crewline spend` and `crewline usage`: reports, and the ledger's rows."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum
from itertools import chain
from typing import Annotated, Any

import typer

from crewline.common.v1.identity_pb2 import ROLE_OWNER
from crewline.llm.v1 import reports_pb2 as pb
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_cli import spending
from crewline_cli.documents import plain
from crewline_cli.errors import UsageError
from crewline_cli.install import Install, connect
from crewline_cli.output import Json, emit, note, one_line, say, table
from crewline_cli.projects import ProjectOption, choose_project, list_projects
from crewline_common.money import dollars

app = typer.Typer()

ROWS_SHOWN = 50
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


Since = Annotated[
    str, typer.Option(metavar="DAY", help="From this UTC day: 2026-03-31, 2026-03, today or 7d.")
]
Until = Annotated[str, typer.Option(metavar="DAY", help="Up to this day, included.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


@app.command()
def spend(
    project: ProjectOption = None,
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
    _one_format(as_csv, as_json)
    period, install = _period(since, until), connect()
    reports, workspace_id = install.stub(ReportServiceStub), install.workspace.id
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
        _write_csv(
            {"by": part, "name": line.name, **spending.flat(line.spend)}
            for part, lines in parts.items()
            for line in lines
        )
    else:
        spending.draw(report, parts)


def _owns(install: Install, project: str | None) -> bool:
    return (choose_project(install, project) if project else install.workspace).role == ROLE_OWNER


def _owners_report(
    install: Install, project: str | None, by: list[By] | None, period: pb.Period
) -> tuple[pb.GetSpendResponse, dict[str, Any]]:
    kinds = (By.ACTOR if each == By.AGENT else each for each in by or ())
    asked = [pb.Dimension.Value(f"DIMENSION_{kind.name}") for kind in kinds]
    request = pb.GetSpendRequest(
        period=period, dimensions=asked, max_deliveries=MOST_DELIVERIES, **_place(install, project)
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
        _write_csv([plain(summary)])
    elif summary.calls:
        cost = ("~" if summary.estimated_cost_micros else "") + dollars(summary.cost_micros)
        calls, agents = spending.many(summary.calls, "call"), spending.many(summary.agents, "agent")
        say(f"This month: {cost}, {calls}, {agents}.")
    else:
        say("No spend yet this month.")


def _print_keys(lines: Iterable[pb.KeySpend], as_csv: bool, as_json: bool) -> None:
    parts = ("total", "agents", "people")
    if as_json:
        emit(lines)
    elif as_csv:
        _write_csv(
            {name: value for name, value in plain(line).items() if name not in parts}
            | {f"{part}_micros": getattr(line, part).cost_micros for part in parts}
            for line in lines
        )
    else:
        rows = (
            [
                line.month,
                line.provider,
                (line.credential_id or "-") + (" (removed)" if line.removed else ""),
                *(spending.cost(getattr(line, part)) for part in parts),
            ]
            for line in lines
        )
        table(["month", "provider", "key", *parts], rows, empty="No spend yet.")


@app.command()
def usage(
    project: ProjectOption = None,
    since: Since = "",
    until: Until = "",
    last: Annotated[
        int | None, typer.Option(min=1, max=2**31 - 1, metavar="N", help="Only the latest N.")
    ] = None,
    as_csv: Csv = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """List model calls, oldest first. ~ marks an estimate.

    --json and --csv give every row and every column, to set beside an invoice.
    """
    _one_format(as_csv, as_json)
    period, install = _period(since, until), connect()
    cut = not (last or as_csv or as_json)
    request = pb.ListUsageRequest(
        period=period, last=ROWS_SHOWN if cut else last or 0, **_place(install, project)
    )
    pages = install.stub(ReportServiceStub).ListUsage(request)
    rows = chain.from_iterable(page.rows for page in pages)
    if as_json:
        _write_json(map(_flat_row, rows))
    elif as_csv:
        _write_csv(map(_flat_row, rows))
    else:
        shown = [_table_row(row) for row in rows]
        headers = ["time (UTC)", "who", "model", "via", "in", "cached", "out", "cost", "ended"]
        table(headers, shown, empty="No calls yet.")
        if cut and len(shown) == ROWS_SHOWN:
            note(f"These are the latest {ROWS_SHOWN}. --last, --csv and --json give more.")


def _table_row(row: pb.UsageRow) -> list[str]:
    used, mark = row.usage, "~" if row.usage.estimated else ""
    return [
        f"{row.time.ToDatetime():%Y-%m-%d %H:%M:%S}",
        f"{row.actor.name or row.actor.id} {row.scope.task_key}",
        f"{used.provider}/{used.model_name}",
        used.upstream_provider,
        f"{mark}{used.input_tokens:,}",
        f"{used.cached_input_tokens:,}" if used.HasField("cached_input_tokens") else "-",
        f"{mark}{used.output_tokens:,}",
        "no price" if used.unpriced else mark + dollars(used.cost_micros),
        row.outcome,
    ]


def _flat_row(row: pb.UsageRow) -> dict[str, Any]:
    fields = plain(row)
    used, scope, actor, prices = (
        fields.pop(name) for name in ("usage", "scope", "actor", "prices")
    )
    return {
        "id": fields.pop("id"),
        "time": fields.pop("time"),
        **used,
        **{f"{name}_price": price for name, price in prices.items()},
        **fields,
        **{f"actor_{name}": value for name, value in actor.items()},
        **{name: value or None for name, value in scope.items() if name != "lead"},
    }


def _write_json(records: Iterable[Mapping[str, Any]]) -> None:
    """As they come, since a ledger may not fit in memory."""
    opening = "["
    for record in records:
        print(opening, json.dumps(record), sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _write_csv(records: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, record in enumerate(records):
        if not number:
            writer.writerow(record)
        writer.writerow(map(_cell, record.values()))


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")


def _place(install: Install, project: str | None) -> dict[str, Any]:
    if project:
        return {"project_id": choose_project(install, project).id}
    return {"workspace_id": install.workspace.id}


def _period(since: str, until: str) -> pb.Period:
    return pb.Period(
        first_day=str(_days(since)[0]) if since else "",
        last_day=str(_days(until)[1]) if until else "",
    )


def _days(typed: str) -> tuple[date, date]:
    """The first and the last day of what was typed."""
    text, today = typed.strip().lower(), datetime.now(UTC).date()
    try:
        if text in ("today", "yesterday"):
            day = today - timedelta(days=text == "yesterday")
        elif text.endswith("d"):
            day = today - timedelta(days=abs(int(text[:-1])))
        elif text.count("-") == 1:
            first = datetime.strptime(text, "%Y-%m").date()
            return first, (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        else:
            day = datetime.strptime(text, "%Y-%m-%d").date()
    except (ValueError, OverflowError):
        message = f"{typed[:40]!r} isn't a day. Write 2026-03-31, 2026-03, today or 7d."
        raise UsageError(message) from None
    return day, day
