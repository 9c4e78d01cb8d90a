"""What a reviewer should be told about a change, whatever its author says."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..git.diffs import FileChange

_LINE_CHARACTERS = 500

_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|tests?\.\w+)$"
    r"|([._-](test|spec)|[a-z]Tests?)\.\w+$"
)
_TEST = re.compile(
    r"""\bdef\ (test\w*) | \bfunc\ (Test\w+) | \b(?:it|test)[( ]\s*['"`](.+?)['"`]
    | (\#\[(?:\w+::)?test\] | @Test\b)""",
    re.VERBOSE,
)
_CHECK = re.compile(r"\b(assert\w*|expect|raises|t\.(Error|Fatal)f?)\b")
_SKIP = re.compile(
    r"""\bmark\.(skip|skipif|xfail)\b | \bpytest\.(skip|xfail|importorskip|exit)\(
    | @(unittest\.)?(skip\w*|expectedFailure)\b | \b[sS]kipTest\b | __test__\s*=\s*False
    | \b(it|test|describe|suite|t|this)\.(skip\w*|only|todo|failing|Skip\w*)\b
    | ^\s*(x(it|test|describe)|f(it|describe))[( ]\s*['"`] | \{\s*(skip|todo|only):
    | \#\[ignore | @(Disabled|Ignore)\b | ^//go:build\ ignore | \bos\._exit\(""",
    re.VERBOSE,
)
# A row of `=` alone also underlines a heading.
_CONFLICT = re.compile(r"(<{7}|>{7}|\|{7})( |$)")
_CI_FILE = re.compile(
    r"""^( \.github/(workflows|actions)/ | \.(gitea|forgejo)/workflows/ | \.gitlab/ci/
    | \.(circleci|buildkite|woodpecker|ci)/ )
    | (^|/)( [^/]*\.gitlab-ci | \.travis | \.drone | \.woodpecker | \.?appveyor | azure-pipelines
    | bitbucket-pipelines | cloudbuild )\.ya?ml$ | (^|/)Jenkinsfile[^/]*$""",
    re.VERBOSE,
)


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def weakened_tests(changes: Sequence[FileChange], counted: Collection[str] = ()) -> list[str]:
    """What the diff alone shows. In the `counted` files, a runner has told what ran."""
    written = _tests(line for each in changes if _runs(each.path) for line in each.added.values())
    return [
        f"{change.path} {' and '.join(doings)}."
        for change in changes
        if (doings := list(_doings(change, written, change.old_path in counted)))
    ]


def unseen_content(changes: Sequence[FileChange]) -> list[str]:
    paths = [change.path for change in changes if change.lfs]
    listed = ", ".join(paths[:5]) + ", ..." * (len(paths) > 5)
    return [f"The diff shows only the Git LFS pointer of {listed}."] if paths else []


def conflict_markers(changes: Sequence[FileChange]) -> list[str]:
    """The first new one in each file, as `path:line`."""
    marked = {
        change.path: [n for n, line in change.new_lines().items() if _CONFLICT.match(line)]
        for change in changes
    }
    return [f"{path}:{lines[0]}" for path, lines in marked.items() if lines]


def changed_ci(changes: Sequence[FileChange]) -> list[str]:
    """The paths of the CI configuration that the change touches."""
    paths = {path for change in changes for path in (change.path, change.old_path)}
    return sorted(filter(_CI_FILE.search, paths))


def _doings(change: FileChange, written: Counter[str], counted: bool) -> Iterator[str]:
    added, removed = change.added.values(), change.removed
    if not _runs(change.old_path):
        return
    if change.blob and _count(_CHECK, removed) > _count(_CHECK, added) and not _tests(removed):
        yield "removes assertions"
    if counted:
        return
    # A test that turns up in another file was moved.
    if lost := _tests(removed) - written:
        yield f"deletes {_some(list(lost.elements()))}"
    elif not (change.blob or _tests(removed)) and is_test(change.path.rpartition("/")[2]):
        yield "is deleted"
    if _test_marks(change.path) < _test_marks(change.old_path):
        yield f"was {change.old_path}, and may no longer run as a test"
    if _count(_SKIP, added) > _count(_SKIP, removed):
        yield "skips tests"


def _runs(path: str) -> bool:
    """Rust keeps tests beside the code."""
    return is_test(path) or path.endswith(".rs")


def _test_marks(path: str) -> int:
    return is_test(path) + is_test(path.rpartition("/")[2])


def _tests(lines: Iterable[str]) -> Counter[str]:
    found = (_TEST.search(line) for line in _live(lines))
    return Counter(next(filter(None, match.groups())) for match in found if match)


def _count(pattern: re.Pattern[str], lines: Iterable[str]) -> int:
    return sum(bool(pattern.search(line)) for line in _live(lines))


def _live(lines: Iterable[str]) -> Iterator[str]:
    return (
        line[:_LINE_CHARACTERS] for line in lines if not re.match(r"\s*(#(?!\[)|//(?!go:))", line)
    )


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
    return f"{len(names)} test{'s' * (len(names) > 1)} ({listed})"
