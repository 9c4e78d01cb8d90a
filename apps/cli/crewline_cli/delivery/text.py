"""Styled lines. What others wrote is passed as text, and never read as markup."""

from rich.console import Console
from rich.text import Text

from crewline.common.v1.identity_pb2 import ACTOR_KIND_SYSTEM
from crewline.execution.v1.timeline_pb2 import WEIGHT_PROBLEM, WEIGHT_PROGRESS, Entry
from crewline_cli.output import one_line, safe

MESSAGE = "message.sent"
PROSE_WIDTH = 100
GUTTER = "  │ "

Part = str | tuple[str, str]


def new_console() -> Console:
    """It follows `sys.stdout`, so with `--json` it writes to stderr."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def line(*parts: Part) -> Text:
    """Each part is a text, or a text and its style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((safe(text).replace("\n", " "), style) for text, style in styled))


def quote(console: Console, text: str, style: str = "") -> None:
    """Prints behind a bar, so that no line of it can pose as one of ours."""
    body = Text(safe(text).strip("\n"), style)
    width = min(console.width, PROSE_WIDTH) - len(GUTTER)
    lines = body.wrap(console, width, overflow="fold") if console.is_terminal else body.split()
    console.print(Text("\n").join(Text.assemble((GUTTER, "dim"), each) for each in lines))


def author(entry: Entry) -> str:
    actor, scope = entry.event.actor, entry.event.scope
    if actor.kind == ACTOR_KIND_SYSTEM or not actor.id:
        return scope.agent or "crewline"
    return one_line(actor.name or actor.id)


def print_entry(console: Console, entry: Entry, margin: str) -> None:
    who = author(entry)
    if entry.event.type == MESSAGE:
        agent = entry.event.scope.agent
        heading = f"{who} → {agent}" if agent and agent != who else who
        console.print(line((f"{margin}  ", "dim"), (heading, "bold cyan")))
        quote(console, entry.text)
        return
    style = {WEIGHT_PROBLEM: "yellow", WEIGHT_PROGRESS: ""}.get(entry.weight, "dim")
    first, _, rest = entry.text.strip().partition("\n")
    console.print(line((f"{margin}  ", "dim"), (f"{who:<12} ", "cyan"), (first, style)))
    if rest:
        quote(console, rest, style)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
