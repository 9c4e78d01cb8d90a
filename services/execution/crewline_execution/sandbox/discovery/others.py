"""Languages whose own tool knows how to fetch and to test."""

from collections.abc import Iterator

from crewline.gates.v1.environment_pb2 import Toolchain

from .plan import MAX_PROJECTS, Plan, Project, commands
from .repository import Repository, join, parents

# For each manifest: its toolchains, setup and suite.
_TOOLS = {
    "go.mod": (["go"], "go mod download", "go test ./..."),
    "Cargo.toml": (["rust"], "cargo fetch", "cargo test --offline --no-fail-fast"),
    "Gemfile": (
        ["ruby"],
        "bundle config set path vendor/bundle && bundle install",
        "bundle exec rake",
    ),
    # Maven and Gradle find out what the tests need only by running them.
    "pom.xml": (["maven"], "mvn -B -q test -Dmaven.test.failure.ignore", "mvn -B -o test"),
    "gradlew": (
        ["openjdk"],
        "./gradlew --no-daemon testClasses && (./gradlew --no-daemon test || true)",
        "./gradlew --no-daemon --offline test",
    ),
    "composer.json": (["php", "composer"], "composer install", "vendor/bin/phpunit"),
}
# These are also kept for a site's generator or for publishing, by projects in other languages.
_TESTS = {"Gemfile": r"(.*/)?(test|spec)/.*\.rb", "composer.json": r".*Test\.php"}


def projects(repository: Repository, *, nested: bool) -> Iterator[Project]:
    """Below the root, such a manifest is often a binding's or a tool's, so it counts on request."""
    for manifest, (tools, setup, suite) in _TOOLS.items():
        folders = repository.projects(manifest.replace(".", r"\."))
        outermost = [folder for folder in folders if set(parents(folder)).isdisjoint(folders)]
        for folder in outermost[:MAX_PROJECTS]:
            if nested or not folder:
                toolchains = [Toolchain(name=name, source=join(folder, manifest)) for name in tools]
                plan = Plan(toolchains, commands(folder, setup), suites=commands(folder, suite))
                plan.awaits_tests = manifest in _TESTS and not repository.matching(_TESTS[manifest])
                yield [plan]
