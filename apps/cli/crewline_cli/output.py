"""What commands print. Text from a model, a command or a repository stays text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from contextvars import ContextVar
from typing import Annotated, Any, TextIO

import typer

from crewline_cli.errors import UsageError

_NUMBER = re.compile(r"[-~<]?\$?[\d,.]+ ?[%kM+]?")
_document: ContextVar[TextIO | None] = ContextVar("document", default=None)


def reserve_stdout(context: typer.Context, wanted: bool = True) -> bool:
    # A group that takes the flag may pass it on to its command.
    if wanted and _document.get() is None:
        token = _document.set(sys.stdout)
        context.call_on_close(lambda: _document.reset(token))
        context.with_resource(redirect_stdout(sys.stderr))
    return wanted


Json = Annotated[
    bool, typer.Option("--json", callback=reserve_stdout, help="Print one JSON document.")
]
"""With this flag only `emit` reaches stdout. Whatever else is printed goes to stderr."""


def safe(text: object) -> str:
    """The text, with whatever a terminal would obey written out as an escape."""
    from crewline_common.visible import visible

    return visible(str(text))


def one_line(text: object) -> str:
    """For a title or a name, which mustn't be able to pose as a line of ours."""
    return re.sub(r"\s*\n\s*|\t", " ", safe(text).strip())


def say(text: object = "") -> None:
    print(safe(text), flush=True)


def note(text: object) -> None:
    """Progress, warnings and errors: on stderr, so that they stay out of a pipe."""
    print(safe(text), file=sys.stderr, flush=True)


def say_result(text: str) -> None:
    """On stdout, even if that is reserved."""
    print(safe(text), file=_document.get() or sys.stdout, flush=True)


def emit(document: object) -> None:
    """Prints a command's JSON document, which may hold protobuf messages at any depth."""
    from crewline_cli.documents import plain

    text = json.dumps(document, indent=2, default=plain)
    print(text, file=_document.get() or sys.stdout, flush=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
    """Prints aligned columns, numbers to the right, or `empty` if there are no rows."""
    from rich.cells import cell_len

    body = [[one_line("" if cell is None else cell) for cell in row] for row in rows]
    if not body:
        say(empty or "None.")
        return
    columns = []
    for column in zip([header.upper() for header in headers], *body, strict=True):
        width = max(map(cell_len, column))
        numeric = all(_NUMBER.fullmatch(cell) for cell in column[1:] if cell not in ("", "-"))
        pads = [" " * (width - cell_len(cell)) for cell in column]
        pairs = zip(pads, column, strict=True) if numeric else zip(column, pads, strict=True)
        columns.append(["".join(pair) for pair in pairs])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def interactive() -> bool:
    """Whether a person is there to answer a question."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def read_secret(what: str) -> str:
    """Typed unseen, or piped in, so that it stays out of the shell's history."""
    if interactive():
        return str(typer.prompt(what[0].upper() + what[1:], hide_input=True, err=True))
    if not (secret := sys.stdin.read().removeprefix("\ufeff").strip()):
        raise UsageError(f"Standard input was empty. Pipe the {what} in.")
    return secret
