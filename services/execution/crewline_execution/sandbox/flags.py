"""What a reviewer should be told about a change, whatever its author says."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from .diffs import FileChange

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
_RUNNER_FILE = re.compile(
    r"""(^|/)( conftest\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | \.coveragerc
    | (site|user)customize\.py | (pytest|unittest)(\.py|/__(init|main)__\.py) | \.mocharc[^/]*
    | (jest|vitest|playwright|karma|cypress|ava)\.(config|conf|setup|workspace)\.\w+ | \.rspec
    | phpunit\.xml[^/]* | (run[-_]?tests?|tests?)\.sh | (\.venv|node_modules)/.* )$""",
    re.VERBOSE,
)
_SHARED_FILE = re.compile(
    r"""(^|/)( pyproject\.toml | setup\.cfg | package\.json | \.npmrc | Makefile | [jJ]ustfile
    | Rakefile | Cargo\.toml | pom\.xml | build\.gradle[^/]* | vite\.config\.\w+ )$""",
    re.VERBOSE,
)
_RUNNER_SETTING = re.compile(
    r"""\[tool[.:]pytest | pytest11 | --(ignore|deselect) | script-shell | \b(auto|skip)[tT]ests\b
    | ^\s*(addopts|testpaths|norecursedirs|python_(files|classes|functions)|harness|test)\s*=
    | "(pre|post)?test[\w:-]*"\s*: | "(jest|test[A-Z]\w+)"\s*:\s*[\[{] | ^\s*(test|check)\s*:
    | ^\t.*(test|jest|mocha) | surefire""",
    re.VERBOSE,
)
_CI_FILE = re.compile(
    r"""^( \.github/(workflows|actions)/ | \.(gitea|forgejo)/workflows/ | \.gitlab/ci/
    | \.(circleci|buildkite|woodpecker|ci)/ )
    | (^|/)( [^/]*\.gitlab-ci | \.travis | \.drone | \.woodpecker | \.?appveyor | azure-pipelines
    | bitbucket-pipelines | cloudbuild )\.ya?ml$ | (^|/)Jenkinsfile[^/]*$""",
    re.VERBOSE,
)


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def weakened_tests(changes: Sequence[FileChange]) -> list[str]:
    """A sentence for each file in which tests are deleted, skipped or run differently."""
    written = _tests(line for each in changes if _runs(each.path) for line in each.added.values())
    return [
        f"{change.path} {' and '.join(doings)}."
        for change in changes
        if (doings := list(_doings(change, written)))
    ]


def unseen_content(changes: Sequence[FileChange]) -> list[str]:
    paths = [change.path for change in changes if change.lfs]
    listed = ", ".join(paths[:5]) + ", ..." * (len(paths) > 5)
    return [f"The diff shows only the Git LFS pointer of {listed}."] if paths else []


def changed_ci(changes: Sequence[FileChange]) -> list[str]:
    """The paths of the CI configuration that the change touches."""
    paths = {path for change in changes for path in (change.path, change.old_path)}
    return sorted(filter(_CI_FILE.search, paths))


def _doings(change: FileChange, written: Counter[str]) -> Iterator[str]:
    added = [line[:_LINE_CHARACTERS] for line in change.added.values()]
    removed = [line[:_LINE_CHARACTERS] for line in change.removed]
    if _runs(change.old_path):
        # A test that turns up in another file was moved.
        if lost := _tests(removed) - written:
            yield f"deletes {_some(list(lost.elements()))}"
        elif (
            change.blob and _count(_CHECK, removed) > _count(_CHECK, added) and not _tests(removed)
        ):
            yield "removes assertions"
        if _test_marks(change.path) < _test_marks(change.old_path):
            yield f"was {change.old_path}, and may no longer run as a test"
    if _runs(change.path) and _count(_SKIP, added) > _count(_SKIP, removed):
        yield "skips tests"
    differing = {line.rstrip(", ") for line in added} ^ {line.rstrip(", ") for line in removed}
    if any(map(_RUNNER_FILE.search, (change.path, change.old_path))) or (
        _SHARED_FILE.search(change.path) and _count(_RUNNER_SETTING, differing)
    ):
        yield "changes how the tests run"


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
