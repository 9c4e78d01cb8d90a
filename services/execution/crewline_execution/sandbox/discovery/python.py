"""Python projects: where they are, and how each is installed and tested."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from crewline.gates.v1.environment_pb2 import Command, Toolchain

from . import python_checks
from .ci import Job
from .pins import toolchain
from .plan import MAX_PROJECTS, Plan, Project, commands, exists, migrations
from .python_packages import Needs, Packages, install, package_name
from .recipes import follow
from .repository import (
    MAX_FILES_OF_A_KIND,
    Repository,
    in_tests,
    is_aside,
    join,
    parents,
    relative,
    strings,
    table,
    within,
)
from .shell import Step, known, steps

MANIFEST = r"pyproject\.toml|setup\.py|Pipfile|manage\.py|[\w-]*requirements[\w.-]*\.txt"

_OLDER, _NEWER = "3.9", ">=3.12"
_TEST = r"(.*/)?(test[^/]*|[^/]*_test)\.py"
_PYTEST_FINDS = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_RUNNER = re.compile(
    r"""(py\.?test | unittest | nose2 | (django|django-admin(\.py)?|(python\ )?\S*manage\.py)\ test
        | (python\ )?(\S*/)?(run_?tests|tests?)\.py)(\ |$)""",
    re.VERBOSE,
)
_KEPT_OPTIONS = {"-m", "-k", "-c", "-p", "--ds", "--ignore", "--deselect", "--import-mode"}
_SKIPPED_OPTIONS = {"--cov", "--cov-config", "--cov-report", "--rootdir", "--basetemp"}


def projects(repository: Repository, jobs: Sequence[Job]) -> Iterator[Project]:
    folders = [f for f in repository.projects(MANIFEST) if _is_project(Packages(repository, f))]
    tests: dict[str, list[str]] = {folder: [] for folder in folders}
    for path in repository.matching(_TEST):
        if not is_aside(path) and not re.search(r"(^|/)test(ing|utils?|case)\.py$", path):
            tests.setdefault(next((f for f in parents(path) if f in folders), ""), []).append(path)
    if "" not in folders and not _stand_alone(repository, tests.get("", [])):
        tests.pop("", None)
    for folder in sorted(tests, key=lambda folder: not tests[folder])[:MAX_PROJECTS]:
        yield _Project(Packages(repository, folder), tests[folder], jobs).plans()


def own_modules(repository: Repository) -> list[str]:
    """The names by which its own code is imported."""
    found = repository.matching(r"((.*/)?src/|lib/)?\w+/__init__\.py|(.*/)?src/\w+\.py")
    own = (path for path in found if not is_aside(path) and not in_tests(path))
    names = (posixpath.basename(re.sub(r"(/__init__)?\.py$", "", path)) for path in own)
    return [name for name in names if not name.startswith("__")][:MAX_FILES_OF_A_KIND]


def _is_project(packages: Packages) -> bool:
    """Not so a `pyproject.toml` that only configures tools, or a folder of requirements."""
    repository, folder = packages.repository, packages.folder
    if packages.has("setup.py") and not packages.has("__init__.py"):
        return True
    if {"project", "build-system"} & set(packages.pyproject):
        return True
    if table(packages.pyproject, "tool", "poetry"):
        return True
    above = folder and repository.nearest(posixpath.dirname(folder), "pyproject.toml", "setup.py")
    if above and Packages(repository, posixpath.dirname(above)).installable:
        return False
    listed = packages.requirement_files() or any(map(packages.has, ("Pipfile", "manage.py")))
    code = any(within(path, folder) for path in repository.matching(r".*\.py"))
    return bool(listed) and (code or not folder)


def _stand_alone(repository: Repository, tests: list[str]) -> bool:
    """With no manifest, a file's name must leave no doubt, and another language's scripts do."""
    others = ("CMakeLists.txt", "meson.build", "Cargo.toml", "go.mod")
    named = any(_PYTEST_FINDS.fullmatch(path) or path.endswith("tests.py") for path in tests)
    return named and not any(map(repository.__contains__, others))


class _Project:
    def __init__(self, packages: Packages, tests: list[str], jobs: Sequence[Job]) -> None:
        self.packages, self.tests, self.jobs = packages, tests, jobs
        self.repository, self.folder = packages.repository, packages.folder
        self.workspace = self._workspace()
        self.testing = [job for job in jobs if any(map(self._runs_tests, job.steps))][:1]
        own = ("tox", "nox", "make test")
        recipes = [job.steps for job in self.testing]
        recipes += (follow(self.repository, steps(command, self.folder)) for command in own)
        recipe = next((each for each in recipes if any(map(self._runs_tests, each))), [])
        self.runner = next(filter(self._runs_tests, recipe), None)
        self.before = recipe[: recipe.index(self.runner)] if self.runner else []

    def _workspace(self) -> str:
        """The folder of the lock and the virtual environment."""
        for folder in parents(self.folder):
            pyproject = self.repository.toml(join(folder, "pyproject.toml"))
            members = strings(pyproject, "tool", "uv", "workspace", "members")
            if any(fnmatchcase(self.folder, join(folder, each)) for each in members):
                return folder
        return self.folder

    def _runs_tests(self, step: Step) -> bool:
        if not _RUNNER.match(step.line):
            return False
        named = (join(step.folder, word) for word in step.call[1:] if not word.startswith("-"))
        ours = bool(self.folder) and any(within(path, self.folder) for path in named)
        return ours or (within(step.folder, self.folder) and self._has_tests_in(step.folder))

    def _has_tests_in(self, folder: str) -> bool:
        return folder == self.folder or any(within(path, folder) for path in self.tests)

    def plans(self) -> Project:
        """As the repository says; then with no lock, and only what tests need; then by custom."""
        packages = self.packages
        checks, full = python_checks.checks(packages, self.jobs, self.workspace)
        full += packages.installed_by(self.before)
        full += packages.customary(lean=False)
        lean = packages.installed_by(self.before)
        customary = packages.customary(lean=True)
        lean += replace(customary, files=[]) if lean.files else customary
        bare = customary == Needs() and not packages.installable and not packages.names(customary)
        plans = [
            self._plan(full, self.runner, locked=True),
            self._plan(lean, self.runner, locked=False),
            self._plan(customary, None, locked=False),
        ]
        plans[0].checks = checks
        if customary.files and not plans[0].toolchains[0].version:
            # Pinned packages install only on a Python of their own time, and none is named.
            plans[1].toolchains[0].version, plans[2].toolchains[0].version = _OLDER, _NEWER
        if bare and self.tests:
            # It needs nothing but pytest, so it may still be tested where nothing can be installed.
            suites = commands(self.folder, "python3 -m unittest")
            plans[-1] = Plan(toolchains=plans[0].toolchains[:1], suites=suites)
        return plans

    def _plan(self, needs: Needs, runner: Step | None, *, locked: bool) -> Plan:
        names = self.packages.names(needs)
        command = self._as_given(runner) if runner else self._customary(names)
        if "pytest" in command:
            needs.packages += sorted({"pytest", *self._plugins()} - names)
        python = toolchain(self.repository, "python", self.folder, self.testing)
        plan = Plan([python, Toolchain(name="uv")])
        plan.variables = runner.variables if runner else {}
        venv = self.folder
        # A plain `requirements.txt` beside a lock is an export of it.
        unlocked = install(
            replace(needs, files=[f for f in needs.files if f != "requirements.txt"])
        )
        if locked and join(self.workspace, "uv.lock") in self.repository:
            venv = self.workspace
            root = self.repository.toml(join(venv, "pyproject.toml"))
            others, own = self.packages.with_uv(needs, bool(table(root, "tool", "uv", "workspace")))
        elif locked and self.packages.has("poetry.lock"):
            plan.toolchains.append(Toolchain(name="poetry"))
            others, own = self.packages.with_poetry(needs)
        else:
            (others, own), unlocked = self.packages.with_pip(needs), ""
        plan.setup = commands(venv, others) + commands(self.folder, unlocked)
        plan.own_setup = commands(venv, own)
        plan.suites = self._suite(command, runner, venv)
        plan.awaits_tests = not (runner or self.tests or self._pytest_settings())
        return plan

    def _suite(self, command: str, runner: Step | None, venv: str) -> list[Command]:
        folder = runner.folder if runner and within(runner.folder, self.folder) else self.folder
        before = migrations(self.before, folder) if runner else []
        if venv not in ("", folder):
            before.insert(0, f'PATH="$PWD"/{shlex.quote(relative(venv, folder))}/.venv/bin:"$PATH"')
        return commands(folder, " && ".join([*before, command]))

    def _pytest_settings(self) -> str:
        texts = self.packages.text("pyproject.toml", "setup.cfg", "tox.ini")
        sections = re.findall(r"^\[(?:tool[.:])?pytest.*(?:\n(?!\[).*)*", texts, re.M)
        return "\n".join([*sections, self.packages.text("pytest.ini")]).strip()

    def _plugins(self) -> Iterator[str]:
        """Those without which pytest refuses its own settings."""
        settings = self._pytest_settings()
        signs = {"--cov": "cov", "DJANGO_SETTINGS_MODULE": "django", "asyncio_mode": "asyncio"}
        return (f"pytest-{name}" for sign, name in signs.items() if sign in settings)

    def _customary(self, names: set[str]) -> str:
        uses_pytest = self._pytest_settings() or "pytest-django" in map(package_name, names)
        if self.packages.has("manage.py") and not uses_pytest:
            return "python manage.py test"
        for script in ("runtests.py", "tests/runtests.py"):
            if self.packages.has(script) and not uses_pytest:
                return f"python {script}"
        return shlex.join(["python", "-m", "pytest", *self._test_paths()])

    def _test_paths(self) -> list[str]:
        """Nothing, where pytest finds the project's tests by itself, and no others."""
        if re.search(r"testpaths|python_files", self._pytest_settings()):
            return []
        found = [path for path in self.tests if _PYTEST_FINDS.fullmatch(path)]
        if not found:
            return [relative(path, self.folder) for path in self.tests[:50]]
        every = self.repository.matching(_PYTEST_FINDS.pattern)
        if len(found) == sum(within(path, self.folder) for path in every):
            return []
        return sorted({relative(path, self.folder).split("/")[0] for path in found})[:50]

    def _as_given(self, runner: Step) -> str:
        program, *arguments = runner.call
        if program in ("pytest", "py.test"):
            return shlex.join(["python", "-m", "pytest", *self._selection(runner)])
        if not within(runner.folder, self.folder):
            return self._customary(set())
        words = [word for word in arguments if known(word) and not word.startswith("--parallel")]
        if program.endswith(".py") and not program.startswith("django-admin"):
            return shlex.join(["python", program, *words])
        module = "django" if program.startswith("django") else program
        return shlex.join(["python", *([] if program == "python" else ["-m", module]), *words])

    def _selection(self, runner: Step) -> list[str]:
        """The arguments that choose tests, without those for reports, coverage and speed."""
        words = runner.call
        options: list[str] = []
        paths = []
        for before, word in itertools.pairwise(words):
            if before in _KEPT_OPTIONS and known(word):
                options += before, word
            elif word.startswith("-"):
                given = "=" in word and word.split("=")[0] in _KEPT_OPTIONS
                options += (
                    [word] if known(word) and (given or word.startswith("--doctest-")) else []
                )
            elif before not in _SKIPPED_OPTIONS and exists(self.repository, runner.folder, word):
                paths.append(word)
        if not within(runner.folder, self.folder):
            return self._test_paths()
        return [*options, *(paths or (self._test_paths() if runner.folder == self.folder else []))]
