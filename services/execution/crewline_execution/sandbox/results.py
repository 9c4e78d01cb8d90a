"""What the sandbox reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """How a command ended."""

    exit_code: int
    output: str
    """Both streams, cut to the limit, with a note if the platform stopped the command."""
    raw_bytes: int
    timed_out: bool = False
    reached: tuple[str, ...] = ()
    """The public hosts that it connected to."""
    refused: tuple[str, ...] = ()
    """Those that it was kept from, since the project doesn't know them."""


@dataclass(frozen=True)
class SetupReport:
    """How a project's setup went."""

    failure: str = ""
    """The step that failed, and its output."""
    exit_code: int = 0
    reached: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


@dataclass(frozen=True)
class TestReport:
    """The platform's own run of a project's tests."""

    __test__ = False

    passed: bool
    exit_code: int
    output: str
    failed_ids: tuple[str, ...] = ()
    """Empty unless the runner's output names the tests that failed."""
    no_tests: bool = False
    """There is no test command, or it found nothing to run. `passed` is then false."""
    setup_failed: bool = False
    """The tests didn't run, and the output is the setup command's."""


@dataclass(frozen=True)
class SmokeReport:
    """Whether an application starts."""

    passed: bool
    summary: str
    output: str


@dataclass(frozen=True)
class Commands:
    """A project's commands. One that its manifests don't suggest is empty."""

    setup: str = ""
    test: str = ""
    start: str = ""


@dataclass(frozen=True, order=True)
class Finding:
    """What a scanner objects to in an added line. It never quotes a secret."""

    path: str
    line: int
    scanner: str
    rule: str
    message: str
    blocking: bool
    """False for what is only worth a look."""
    fingerprint: str
    """Stays the same when the line moves, so that an overruled finding is known again."""
