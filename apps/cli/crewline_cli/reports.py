"""What `spend` and `usage` share: the period and place that they cover, and their exports."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

import typer

from crewline.llm.v1 import reports_pb2 as pb
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.install import Install
from crewline_cli.output import one_line
from crewline_cli.projects import choose_project, list_projects, project_flag
from crewline_common.spend import first_of_last_days

Since = Annotated[
    str, typer.Option(metavar="DAY", help="From this UTC day: 2026-03-31, 2026-03, today or 7d.")
]
Until = Annotated[str, typer.Option(metavar="DAY", help="Up to this day, included.")]
OneProject = Annotated[str | None, project_flag("Its name or id. Default: the whole workspace.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def write_json(records: Iterable[Mapping[str, Any]]) -> None:
    """As they come, since a ledger may not fit in memory."""
    opening = "["
    for record in records:
        print(opening, json.dumps(record), sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def write_csv(records: Iterable[Mapping[str, Any]]) -> None:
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


def one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise UsageError("Give --csv or --json, not both.")


def find_the_work(install: Install, project: str | None) -> None:
    """Moves to the workspace of the project in question, such as the demo's."""
    if project:
        choose_project(install, project)
    elif len(install.workspaces) > 1 and not list_projects(install):
        with suppress(CommandError):
            choose_project(install, None)


def place(install: Install, project: str | None) -> dict[str, Any]:
    if project:
        return {"project_id": choose_project(install, project).id}
    return {"workspace_id": install.workspace.id}


def period_of(since: str, until: str) -> pb.Period:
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
            day = first_of_last_days(abs(int(text[:-1])))
        elif text.count("-") == 1:
            first = datetime.strptime(text, "%Y-%m").date()
            return first, (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        else:
            day = datetime.strptime(text, "%Y-%m-%d").date()
    except (ValueError, OverflowError):
        message = f"{typed[:40]!r} isn't a day. Write 2026-03-31, 2026-03, today or 7d."
        raise UsageError(message) from None
    return day, day
