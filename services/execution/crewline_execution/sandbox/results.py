"""What the sandbox reports."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from enum import StrEnum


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
    online: bool = False
    """It connected to a host or a mirror."""


@dataclass(frozen=True)
class Missing:
    """Submodules and Git LFS files that can't be had."""

    paths: list[str]
    warnings: list[str]
    """Why, in words that may differ from one attempt to the next."""


@dataclass(frozen=True)
class Sight:
    """What a model is shown of an image or a page."""

    text: str
    images: Sequence[str] = ()
    """`data:` URLs, each small enough for any provider."""


@dataclass(frozen=True)
class SetupReport:
    """How a project's setup went."""

    failure: str = ""
    """The step that failed, and its output."""
    exit_code: int = 0
    reached: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    """The unknown hosts that the step which failed was kept from."""
    changed: tuple[str, ...] = ()
    """The repository's own files that it altered."""


class Status(StrEnum):
    """Where a test is reported more than once, the one that is listed last stands."""

    SKIPPED = "skipped"
    PASSED = "passed"
    FAILED = "failed"
    BROKEN = "broken"
    """Not a test, but a file or a fixture that failed, and kept its tests from running."""

    @property
    def is_failure(self) -> bool:
        return self in (Status.FAILED, Status.BROKEN)


@dataclass(frozen=True)
class TestResult:
    __test__ = False

    id: str
    status: Status
    file: str = ""
    """The file of tests that holds it, from the repository's root, if the runner tells."""


def each_once(tests: Iterable[TestResult]) -> tuple[TestResult, ...]:
    weight = list(Status).index
    once: dict[str, TestResult] = {}
    for test in tests:
        once[test.id] = max(once.get(test.id, test), test, key=lambda each: weight(each.status))
    return tuple(once.values())


@dataclass(frozen=True)
class Counts:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    @classmethod
    def of(cls, statuses: Iterable[Status]) -> "Counts":
        n = Counter(statuses)
        return cls(n[Status.PASSED], n[Status.FAILED] + n[Status.BROKEN], n[Status.SKIPPED])

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class SuiteReport:
    """One run of one command."""

    command: str
    folder: str
    exit_code: int
    """Where it can be had, what it would be if every test had passed."""
    output: str
    tests: tuple[TestResult, ...] = ()
    unnamed: Counts = field(default_factory=Counts)
    """Tests that a runner counted and didn't name."""
    exit_code_only: bool = False
    finished: bool = True
    """False if it was stopped, or a runner ended before its last test."""

    @property
    def counts(self) -> Counts:
        return Counts.of(test.status for test in self.tests) + self.unnamed

    @property
    def no_tests(self) -> bool:
        """pytest and unittest end with 5 when they find none, and others with 1."""
        found_none = not self.exit_code_only and self.counts == Counts()
        return found_none and self.finished and self.exit_code in (0, 1, 5)

    @property
    def passed(self) -> bool:
        return self.finished and not (self.exit_code or self.counts.failed or self.no_tests)


@dataclass(frozen=True)
class TestReport:
    """The platform's own run of a project's tests."""

    __test__ = False

    passed: bool
    exit_code: int
    output: str
    no_tests: bool = False
    """There is no test command, or it found nothing to run. `passed` is then false."""
    setup_failed: bool = False
    """The tests didn't run, and the output is the setup command's."""
    suites: tuple[SuiteReport, ...] = ()

    @classmethod
    def of(cls, suites: Sequence[SuiteReport]) -> "TestReport":
        ran = [suite for suite in suites if not suite.no_tests] or suites
        failing = [suite for suite in ran if not suite.passed]
        return cls(
            passed=not failing,
            exit_code=max(suite.exit_code or int(suite.counts.failed > 0) for suite in ran),
            output="\n".join(suite.output for suite in failing or ran),
            no_tests=all(suite.no_tests for suite in ran),
            suites=tuple(suites),
        )

    @property
    def tests(self) -> tuple[TestResult, ...]:
        return each_once(test for suite in self.suites for test in suite.tests)

    @property
    def counts(self) -> Counts:
        """All zero where only an exit code can be had."""
        named = Counts.of(test.status for test in self.tests)
        return sum((suite.unnamed for suite in self.suites), named)

    @property
    def failed_ids(self) -> tuple[str, ...]:
        return tuple(sorted(test.id for test in self.tests if test.status.is_failure))


@dataclass(frozen=True)
class SmokeReport:
    """Whether an application starts."""

    passed: bool
    summary: str
    output: str
    status: int = 0
    """Of its answer to `GET /`, if it gave one."""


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
