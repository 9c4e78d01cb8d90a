"""Reads results from a runner's output, for a run that left no structured report."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from ..results import Counts, Status, TestResult
from .reports import Run

_LINE_CHARACTERS = 1000

_WORDS = {
    **dict.fromkeys(("ok", "pass", "passed", "passing", "xpassed"), Status.PASSED),
    **dict.fromkeys(
        ("fail", "failed", "failing", "failure", "failures", "error", "errors", "cancelled"),
        Status.FAILED,
    ),
    **dict.fromkeys(
        ("skip", "skipped", "skips", "ignored", "pending", "todo", "xfailed", "disabled"),
        Status.SKIPPED,
    ),
}
_CUT = r"^!+ (stopping after|Interrupted)"
_NONE_RAN = re.compile(
    r"\bno tests ran\b|^Ran 0 tests|^No tests? (files )?(were )?(found|defined)|no test specified"
    r"|\[no test files\]|Missing script: \"?test",
    re.MULTILINE,
)
_MORE_FAILED = re.compile(
    r"^⎯+ (Unhandled (Error|Rejection)|Startup Error)|^FAIL Required test coverage"
    r"|^Jest: .*\bthreshold\b|^ERROR: Coverage for .* does not meet",
    re.MULTILINE,
)


def read(output: str, reported: Collection[str]) -> list[Run]:
    """Leaves out what the `reported` runners may have printed, so that a test counts once."""
    if not {"ctest", "meson"}.isdisjoint(reported):
        return []
    text = "\n".join(line[:_LINE_CHARACTERS].rstrip() for line in output.split("\n"))
    if whole := [*_ctest(text)]:
        return whole
    covered = {*reported, *(each for runner in reported for each in _ALSO_PRINTS.get(runner, ()))}
    return [run for name, reader in _READERS.items() if name not in covered for run in reader(text)]


def says_none_ran(output: str) -> bool:
    return bool(_NONE_RAN.search(output))


def says_more_failed(output: str) -> bool:
    """Something that is no test: an error outside them all, or a threshold of coverage."""
    return bool(_MORE_FAILED.search(output))


def _lines(pattern: str, text: str) -> list[re.Match[str]]:
    return list(re.finditer(pattern, text, re.MULTILINE))


@dataclass(frozen=True)
class _Summary:
    """A runner that ends on its totals, and names only the tests that fail."""

    runner: str
    totals: str
    failure: str = r"(?!)"

    def __call__(self, text: str) -> Iterator[Run]:
        if found := _lines(self.totals, text):
            counts: Counter[Status] = Counter()
            for match in found:
                counts.update(_totals(match[0]))
            names = list(dict.fromkeys("".join(m.groups()) for m in _lines(self.failure, text)))
            # More names than failures means that some of them aren't tests.
            names = names if len(names) <= counts[Status.FAILED] else []
            counts[Status.FAILED] -= len(names)
            failed = [TestResult(name, Status.FAILED) for name in names]
            yield Run(self.runner, failed, Counts.of(counts.elements()), not _lines(_CUT, text))


def _totals(summary: str) -> Counter[Status]:
    summary = summary.lower().replace("expected failures", "skipped")
    summary = summary.replace("unexpected successes", "failed")
    pairs = [
        (word, number) for number, word in re.findall(r"(?<![\w.=])(\d{1,7}) ([a-z]+)", summary)
    ]
    pairs += re.findall(r"([a-z]+)(?:=|: )(\d{1,7})\b(?! [a-z])", summary)
    pairs += re.findall(r"ℹ ([a-z]+) (\d{1,7})", summary)
    counts: Counter[Status] = Counter()
    for word, number in pairs:
        if word in _WORDS:
            counts[_WORDS[word]] += int(number)
    for word, number in pairs:
        if word in ("test", "tests", "example", "examples", "runs") and not counts[Status.PASSED]:
            counts[Status.PASSED] = max(int(number) - counts.total(), 0)
    return counts


def _tap(text: str) -> Iterator[Run]:
    """A test that holds others counts too, unless Node says that it is only a suite."""
    if not _lines(r"^1\.\.\d+", text):
        return
    run, titles = Run("tap", finished=not _lines(r"^Bail out!", text)), list[tuple[int, str]]()
    line = r"^( *)(?:# Subtest: (.*)|(not )?ok(?: \d+)?(?: -)?(?: (.*))?|type: '(suite)')$"
    for indent, opened, failed, title, suite in (match.groups("") for match in _lines(line, text)):
        if suite:
            del run.tests[-1:]
            continue
        titles = [each for each in titles if each[0] < len(indent)]
        if opened:
            titles.append((len(indent), opened))
            continue
        name, _, directive = (f" {title}").partition(" # ")
        skipped = directive.lower().startswith(("skip", "todo"))
        status = Status.SKIPPED if skipped else Status.FAILED if failed else Status.PASSED
        path = [*(each for _, each in titles), name.strip() or "unnamed"]
        run.tests.append(TestResult(" > ".join(path), status))
    yield run


def _cargo(text: str) -> Iterator[Run]:
    headings = r"^ +(?:Running (?:unittests )?(\S+) \(.*?([^/]+)-\w+\)|Doc-tests (\S+))$"
    before, *parts = re.split(headings, text, flags=re.MULTILINE)
    if _lines(r"^test result: ", before):
        parts += None, None, "cargo", before  # Results count under a heading of any other form.
    for file, target, documented, part in zip(*(parts[n::4] for n in range(4)), strict=True):
        named = _lines(
            r"^test (.+?)(?: \(line \d+\))?( - [\w ]+)? \.\.\. (ok|FAILED|ignored)", part
        )
        prefix = f"{documented} " if documented else f"{target} {file} "
        tests = [TestResult(prefix + each[1], _WORDS[each[3].lower()]) for each in named]
        # Doctests run in several batches, each with its totals.
        totals = _lines(r"^test result: .*", part)
        counts = sum((_totals(each[0]) for each in totals), Counter[Status]())
        counts.subtract(test.status for test in tests)
        finished = len(totals) >= len(_lines(r"^running \d+ tests?$", part))
        yield Run("cargo", tests, Counts.of(counts.elements()), finished)


def _ctest(text: str) -> Iterator[Run]:
    tests = []
    for match in _lines(r"^ *\d+/\d+ Test +#\d+: (.+?) \.+ *(?:\*\*\*)?(.+?) +[\d.]+ sec$", text):
        skipped = match[2] in ("Skipped", "Not Run (Disabled)")
        failed = Status.SKIPPED if skipped else Status.FAILED
        tests.append(TestResult(match[1], Status.PASSED if match[2] == "Passed" else failed))
    if tests:
        yield Run("ctest", tests)


def _go(text: str) -> Iterator[Run]:
    if found := _lines(r"^ *--- (PASS|FAIL|SKIP): (\S+) \(", text):
        yield Run("go", [TestResult(each[2], _WORDS[each[1].lower()]) for each in found])


def _automake(text: str) -> Iterator[Run]:
    """Its TAP driver adds a number, which moves, and a title. Without its totals, that is a log."""
    totalled = _lines(r"^# TOTAL: +\d", text)
    name = r"(\S+)(?: \d+)?( .*?)??(?: # .*)?" if totalled else r"([\w./+-]+)()"
    found = _lines(rf"^(X?PASS|X?FAIL|SKIP|ERROR): {name}$", text)
    known = {"PASS": Status.PASSED, "SKIP": Status.SKIPPED, "XFAIL": Status.SKIPPED}
    if tests := [TestResult(m[2] + (m[3] or ""), known.get(m[1], Status.FAILED)) for m in found]:
        yield Run("automake", tests)


_ALSO_PRINTS = {"pytest": ("unittest",), "node": ("tap",), "jest": ("tap",), "mocha": ("tap",)}
_SUMMARIES = (
    _Summary(
        "pytest",
        r"^=* ?\d+ (passed|failed|skipped|errors?|x\w+)\b.* in [\d.]+ ?s.*$",
        r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - .*)?$",
    ),
    _Summary(
        "unittest",
        r"^Ran \d+ tests? in \S+\n\n(OK|FAILED).*",
        r"^(?:FAIL|ERROR): (\w+ \([\w.]+\))",
    ),
    _Summary("node", r"^ℹ pass \d+(\nℹ \w+ \d+){4}", r"^ *✖ (.+) \([\d.]+ms\)$"),
    _Summary("jest", r"^Tests: +\d.* total$", r"^ {2}● (?!Console$|Test suite failed)(.+)$"),
    _Summary("vitest", r"^ +Tests {2}\d.*\)$", r"^ ?FAIL +(\S+\.[cm]?[jt]sx? > .+)"),
    _Summary("mocha", r"^ {2}\d+ passing \(\w+\)(\n {2}\d+ (pending|failing))*$"),
    _Summary("rspec", r"^\d+ examples?, \d+ failures?.*", r"^rspec \S+ # (.+)$"),
    _Summary(
        "minitest",
        r"^\d+ runs, \d+ assertions, .*",
        # A spec's tests are numbered, and the numbers move.
        r"^(?: +\d+\) )?(?:Failure|Error):\n(.+?#test_)(?:\d{4}_)?(.*?)(?: \[\S+:\d+\])?:$",
    ),
)
_READERS: dict[str, Callable[[str], Iterator[Run]]] = {
    **{summary.runner: summary for summary in _SUMMARIES},
    "tap": _tap,
    "cargo": _cargo,
    "go": _go,
    "automake": _automake,
}
