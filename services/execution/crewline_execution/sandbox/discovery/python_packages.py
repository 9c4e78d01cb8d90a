"""What a Python project needs installed, and the commands that install it."""

import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from .repository import Repository, Table, items, join, relative, string, strings, table, within
from .shell import Step, known, values

VENV = "uv venv -q --seed --allow-existing"

_TESTING = r"(unit[-_]?)?(tests?|testing)"
_DEVELOPMENT = r"dev|devel|develop|development|local"
_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(\[[\w, -]+\])? *([<>=!~;].*)?")
_INSTALLERS = re.compile(
    r"pip|uv|poetry.*|pdm|pipenv|hatch|tox.*|nox|codecov|coveralls|twine|build"
)
_OPTIONS_WITH_VALUE = {
    *("-r", "--requirement", "-c", "--constraint", "--group", "--extra", "-i", "--index-url"),
    *("--extra-index-url", "-f", "--find-links", "--python", "--only-binary", "--no-binary"),
    *("--upgrade-strategy", "--resolution", "--progress-bar"),
}


@dataclass
class Needs:
    """Files are named from the project's folder."""

    files: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)

    def __iadd__(self, other: "Needs") -> Self:
        for name, more in vars(other).items():
            setattr(self, name, list(dict.fromkeys([*getattr(self, name), *more])))
        return self


def package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


class Packages:
    def __init__(self, repository: Repository, folder: str) -> None:
        self.repository, self.folder = repository, folder
        self.pyproject = repository.toml(join(folder, "pyproject.toml"))
        self._poetry = table(self.pyproject, "tool", "poetry")

    def has(self, name: str) -> bool:
        return join(self.folder, name) in self.repository

    def text(self, *names: str) -> str:
        return "\n".join(self.repository.text(join(self.folder, name)) for name in names)

    @property
    def installable(self) -> bool:
        """With nothing said of how to build it, a project is a package only if it has `src`."""
        tools = table(self.pyproject, "tool")
        if self.has("setup.py"):
            return True
        if False in (self._poetry.get("package-mode"), table(tools, "uv").get("package")):
            return False
        if not (table(self.pyproject, "project") or self._poetry):
            return "build-system" in self.pyproject and self.has("setup.cfg")
        said = "build-system" in self.pyproject or "setuptools" in tools
        scripts = table(self.pyproject, "project", "scripts")
        return bool(said or scripts) or join(self.folder, "src") in self.repository.folders

    def installed_by(self, recipe: Sequence[Step]) -> Needs:
        asked = Needs()
        for step in recipe:
            self._add_installed(asked, step)
        extras = [name for name in self._extras() if {name, "*"} & set(asked.extras)]
        groups = [name for name in self._groups() if name in asked.groups]
        return Needs(asked.files, extras, groups, asked.packages)

    def customary(self, *, lean: bool) -> Needs:
        """What is named for tests, and for developers too unless that is enough and `lean`."""
        files, extras, groups = self.requirement_files(), self._extras(), self._groups()
        testing = any(re.fullmatch(_TESTING, name) for name in (*files.values(), *extras, *groups))
        usual = re.compile(_TESTING if lean and testing else f"{_TESTING}|{_DEVELOPMENT}").fullmatch
        return Needs(
            files=[file for file, name in files.items() if name in ("", "base") or usual(name)],
            extras=list(filter(usual, extras)),
            groups=list(filter(usual, groups)),
        )

    def add_list_with(self, package: str, needs: Needs) -> bool:
        """Adds the first group, extra or file that names the package, if one does."""
        for each in (
            self.customary(lean=False),
            *(Needs(groups=[name]) for name in self._groups()),
            *(Needs(extras=[name]) for name in self._extras()[:50]),
            *(Needs(files=[name]) for name in list(self.requirement_files())[:50]),
        ):
            if package in self.names(each):
                needs += each
                return True
        return False

    def _add_installed(self, needs: Needs, step: Step) -> None:
        words = step.words
        if not (within(self.folder, step.folder) or within(step.folder, self.folder)):
            return
        listed = ",".join(values(words, "--extra", "--extras", "-E"))
        needs.extras += re.split("[, ]", listed) + ["*"] * ("--all-extras" in words)
        needs.groups += ",".join(values(words, "--group", "--with", "-G")).split(",")
        if not re.match(r"(uv )?pip install ", step.line):
            return
        words = tuple(
            part for w in step.call for part in re.sub(r"^-r(?=.)", "-r\0", w).split("\0")
        )
        for file in values(words, "-r", "--requirement"):
            path = join(step.folder, file.strip())
            if (
                path in self.repository
                and within(path, self.folder)
                and path.endswith((".txt", ".in"))
            ):
                needs.files.append(relative(path, self.folder))
        words = words[words.index("install") :] if "install" in words else ()
        own = string(self.pyproject, "project", "name") or string(self._poetry, "name")
        for before, word in itertools.pairwise(words):
            if extras := re.fullmatch(r"\.[\w./-]*\[(.*)\]", word):
                needs.extras += re.split("[, ]", extras[1])
            elif (
                step.folder == self.folder
                and before not in _OPTIONS_WITH_VALUE
                and _REQUIREMENT.fullmatch(word)
                and known(word)
                and not word.endswith(("=", ".whl", ".gz"))
                and not _INSTALLERS.fullmatch(package_name(word))
                and package_name(word) != package_name(own)
                and join(step.folder, word) not in self.repository.folders
            ):
                needs.packages.append(word)

    def requirement_files(self) -> dict[str, str]:
        """Each with what it is for, such as `dev`."""
        prefix = re.escape(f"{self.folder}/") if self.folder else ""
        pattern = r"(tests?/)?([\w-]*requirements[\w.-]*|requirements/[\w-]+)\.txt"
        files = (relative(path, self.folder) for path in self.repository.matching(prefix + pattern))
        return {file: re.sub(r"requirements|\.txt", "", file).strip("-_./") for file in files}

    def _extras(self) -> list[str]:
        setup_cfg = self.repository.ini(join(self.folder, "setup.cfg"))
        in_setup = self.text("setup.py").lower().partition("extras")[2]
        return list({
            **table(self.pyproject, "project", "optional-dependencies"),
            **table(self.pyproject, "tool", "setuptools", "dynamic", "optional-dependencies"),
            **table(self._poetry, "extras"),
            **table(setup_cfg, "options.extras_require"),
            **dict.fromkeys(re.findall(r"""["']([\w-]+)["'](?: *:|\] *=)""", in_setup)),
        })  # fmt: skip

    def _groups(self) -> dict[str, list[str]]:
        """Every tool's way to list what only developers need."""
        tools = table(self.pyproject, "tool")
        standard = table(self.pyproject, "dependency-groups")
        pipfile = self.repository.toml(join(self.folder, "Pipfile"))
        groups: dict[str, list[str]] = {}
        for name, packages in (
            *((name, _included(standard, name, set())) for name in list(standard)[:50]),
            *((name, _listed(table(group, "dependencies")))
              for name, group in table(self._poetry, "group").items()),
            *((n, strings(g)) for n, g in table(tools, "pdm", "dev-dependencies").items()),
            ("dev", _listed(table(self._poetry, "dev-dependencies"))),
            ("dev", strings(tools, "uv", "dev-dependencies")),
            ("test", _listed({**table(pipfile, "packages"), **table(pipfile, "dev-packages")})),
            *(("test", strings(tools, "hatch", "envs", env, key))
              for env in ("default", "test", "hatch-test")
              for key in ("dependencies", "extra-dependencies")),
        ):  # fmt: skip
            if found := list(filter(_REQUIREMENT.fullmatch, packages)):
                groups.setdefault(name, []).extend(found)
        return groups

    def names(self, needs: Needs) -> set[str]:
        """The packages that are asked for by name."""
        lines = self.text(*needs.files).splitlines()
        lines += strings(self.pyproject, "project", "dependencies")
        for extra in needs.extras:
            lines += strings(self.pyproject, "project", "optional-dependencies", extra)
        return set(map(package_name, (*lines, *self._named(needs))))

    def _named(self, needs: Needs) -> list[str]:
        groups = self._groups()
        return [*(each for name in needs.groups for each in groups[name]), *needs.packages]

    def with_pip(self, needs: Needs) -> tuple[str, str]:
        """The commands that install other people's code, and then the project."""
        words = [word for file in needs.files for word in ("-r", file)]
        project = table(self.pyproject, "project")
        if project and not {"dependencies", "optional-dependencies"} & {
            *strings(project, "dynamic")
        }:
            extras = [e for e in needs.extras if e in table(project, "optional-dependencies")]
            words += "-r", "pyproject.toml", *(f"--extra={name}" for name in extras)
        words += _listed(table(self._poetry, "dependencies"))
        words += dict.fromkeys(self._named(needs))
        itself = f".[{','.join(needs.extras)}]" if needs.extras else "."
        return _and(VENV, _pip(words)), _pip(["-e", itself] if self.installable else [])

    def with_uv(self, needs: Needs, workspace: bool) -> tuple[str, str]:
        standard = table(self.pyproject, "dependency-groups")
        words = ["uv", "sync", "--frozen", "--inexact", *["--all-packages"] * workspace]
        words += (f"--extra={name}" for name in needs.extras)
        words += (f"--group={name}" for name in needs.groups if name in standard)
        return _and(VENV, shlex.join([*words, "--no-install-workspace"])), shlex.join(words)

    def with_poetry(self, needs: Needs) -> tuple[str, str]:
        words = ["poetry", "install", "--no-interaction", "--no-root"]
        words += (f"--extras={name}" for name in needs.extras)
        words += (f"--with={n}" for n in needs.groups if n in table(self._poetry, "group"))
        own = "poetry install --no-interaction --only-root" if self.installable else ""
        return _and(VENV, shlex.join(words)), own


def install(needs: Needs) -> str:
    """Its files and packages."""
    return _pip([*(word for file in needs.files for word in ("-r", file)), *needs.packages])


def _pip(words: Sequence[str]) -> str:
    return shlex.join(["uv", "pip", "install", *words]) if words else ""


def _and(*commands: str) -> str:
    return " && ".join(filter(None, commands))


def _included(groups: Table, name: str, seen: set[str]) -> Iterator[str]:
    seen.add(name)
    yield from strings(groups, name)
    for entry in items(groups, name):
        if (other := string(entry, "include-group")) and other not in seen and len(seen) < 50:
            yield from _included(groups, other, seen)


def _listed(packages: Table) -> Iterable[str]:
    """Poetry's and Pipenv's tables, as requirements."""
    for name, given in packages.items():
        elsewhere = {"path", "git", "url", "optional"} & set(table(given))
        if name != "python" and not elsewhere and _REQUIREMENT.fullmatch(name):
            extras = ",".join(strings(given, "extras"))
            yield name + (f"[{extras}]" if extras else "") + _specifier(given)


def _specifier(given: Any) -> str:
    version = (string(given) or string(given, "version")).replace(" ", "")
    if re.fullmatch(r"\d[\w.*]*", version):
        return f"=={version}"
    if loose := re.fullmatch(r"([~^])(\d+)(\.\d+)?[\w.]*", version):
        minor = loose[3] if loose[3] and (loose[1] == "~" or loose[2] == "0") else ""
        return f">={version[1:]},=={loose[2]}{minor}.*"
    return version if re.fullmatch(r"([<>=!~]=?[\w.*]+,?)+", version) else ""
