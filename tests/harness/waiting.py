"""Waiting for a condition instead of for a time."""

import time


def eventually(check, timeout=60):
    """Calls `check` until it gives something true, with no failed assertion, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        expired = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except AssertionError:
            if expired:
                raise
        if expired:
            raise AssertionError(f"Still {result!r} after {timeout} s.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
