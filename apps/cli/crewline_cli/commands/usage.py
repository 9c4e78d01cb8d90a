"""`crewline usage`: the ledger's rows."""

from itertools import chain
from typing import Annotated, Any

import typer

from crewline.llm.v1 import reports_pb2 as pb
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_cli.documents import plain
from crewline_cli.install import connect
from crewline_cli.output import note, table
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
    write_json,
)
from crewline_common.money import dollars

app = typer.Typer()

ROWS_SHOWN = 50


@app.command()
def usage(
    project: OneProject = None,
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
    one_format(as_csv, as_json)
    period, install = period_of(since, until), connect()
    find_the_work(install, project)
    cut = not (last or as_csv or as_json)
    request = pb.ListUsageRequest(
        period=period, last=ROWS_SHOWN if cut else last or 0, **place(install, project)
    )
    pages = install.stub(ReportServiceStub).ListUsage(request)
    rows = chain.from_iterable(page.rows for page in pages)
    if as_json:
        write_json(map(_flat_row, rows))
    elif as_csv:
        write_csv(map(_flat_row, rows))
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
