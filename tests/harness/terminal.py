"""A command under a pseudo-terminal, as a person meets it."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
import time

_STYLE_OR_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r")


class Terminal:
    def __init__(self, crewline, *arguments, **options):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        self.process = crewline.spawn(
            *arguments,
            env={"TERM": "xterm-256color", "COLUMNS": "120"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            **options,
        )
        os.close(theirs)
        self.raw = b""
        self._seen = 0

    @property
    def text(self):
        return _STYLE_OR_CURSOR.sub("", self.raw.decode(errors="replace"))

    def expect(self, pattern, timeout=60):
        """Waits for the pattern, and returns all that was shown since the last one."""
        deadline = time.monotonic() + timeout
        while not (found := re.search(pattern, unseen := self.text[self._seen :])):
            assert self._read(deadline), f"No {pattern!r} in:\n{unseen[-3000:]}"
        self._seen += found.end()
        return unseen[: found.end()]

    def type(self, text):
        os.write(self._ours, text.encode())

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self._read(deadline):
            pass
        code = self.process.wait(timeout=5)
        os.close(self._ours)
        return code

    def _read(self, deadline):
        if not select.select([self._ours], [], [], max(deadline - time.monotonic(), 0))[0]:
            return False
        try:
            self.raw += (more := os.read(self._ours, 65536))
        except OSError:
            return False
        return bool(more) and time.monotonic() < deadline
