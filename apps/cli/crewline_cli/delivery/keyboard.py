"""Reads what is typed at the terminal, while something else is kept an eye on."""

import os
import select
import sys
import termios
from collections.abc import Callable

from rich.console import Console

LOOK_SECONDS = 1.0
PASTE_SECONDS = 0.05


def forget_typeahead() -> None:
    """A key pressed before a card was shown mustn't decide it."""
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def read_text(console: Console, prompt: str, meanwhile: Callable[[], object]) -> str:
    """One line, or all the lines of a paste. Raises EOFError on Ctrl-D."""
    console.print(prompt, end="", style="bold")
    while not _typed_within(LOOK_SECONDS):
        meanwhile()
    typed = b""
    while _typed_within(PASTE_SECONDS) and (more := os.read(sys.stdin.fileno(), 65536)):
        typed += more
    if not typed:
        console.print()
        raise EOFError
    return typed.decode(errors="replace").strip()


def _typed_within(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])
