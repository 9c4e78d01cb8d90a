"""The commands that activating execution allows."""

from crewline_gates.policy.permissions import Entry

_READS = """
    ls, pwd, find, cat, head, tail, grep, wc, echo, printf, rg, tree, sort, uniq, cut, tr, nl,
    diff, cmp, stat, file, du, basename, dirname, which, command -v, test, sed -n,
    git status, git diff, git log, git show, git for-each-ref, git ls-tree, git rev-parse,
    git ls-files, git grep, git blame, git merge-base,
    git branch -a, git branch -r, git branch -v, git branch -vv, git branch --list,
    git branch --show-current, git remote -v, git remote show, git worktree list, git config --get
"""

_BUILDS = """
    make test, make check, make build, make lint, make all,
    cargo test, cargo build, cargo check, cargo clippy, cargo fmt, go test, go build, go vet,
    mvn test, mvn compile, mvn verify, ./mvnw test, gradle test, gradle build, ./gradlew test,
    ./gradlew build, dotnet test, dotnet build, mix test, bundle exec rspec, bundle exec rake test,
    node --test, node --check, node --version, python --version, python3 --version,
    source .venv/bin/activate, . .venv/bin/activate
"""

# Each runner with each of its tools.
_TOOLS = {
    ("", ".venv/bin/", "uv run ", "poetry run "): [
        *(tools := ["pytest", "mypy", "ruff check", "ruff format", "flake8", "black", "tox"]),
        *(
            f"{python} -m {module}"
            for python in ("python", "python3")
            for module in [*tools, "unittest", "py_compile", "compileall"]
        ),
    ],
    ("npm ", "pnpm ", "yarn ", "bun "): [
        "test",
        "run test",
        "run build",
        "run lint",
        "run typecheck",
    ],
    ("pnpm ", "yarn "): ["build", "lint"],
    ("", "npx ", "node_modules/.bin/", "./node_modules/.bin/"): ["jest", "vitest", "tsc", "eslint"],
}


def _entries(commands: list[str]) -> tuple[Entry, ...]:
    return tuple(Entry("Terminal", tuple(command.split())) for command in commands)


READS = _entries(_READS.split(","))
BUILDS = _entries(
    _BUILDS.split(",")
    + [runner + tool for runners, tools in _TOOLS.items() for runner in runners for tool in tools]
)
USUAL = READS + BUILDS
