"""What a sandbox is running just now, for whoever waits."""

import time

from .jails.output import Capture

_COMMAND_CHARACTERS = 60


class Progress:
    def __init__(self) -> None:
        self.start("")

    def start(self, doing: str, output: Capture | None = None) -> None:
        self._doing, self._output, self._since = " ".join(doing.split()), output, time.monotonic()

    def line(self) -> str:
        """What runs, for how long, and the last that it said."""
        if not self._doing:
            return ""
        doing = self._doing[:_COMMAND_CHARACTERS] + "…" * (len(self._doing) > _COMMAND_CHARACTERS)
        said = self._output.last_line() if self._output else ""
        return " · ".join(filter(None, (doing, f"{time.monotonic() - self._since:.0f} s", said)))
