"""Follows a command into what it runs: a script, a Makefile's target, tox or nox."""

import ast
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice

from .repository import Repository, at, items, join, string, strings, table
from .shell import UNKNOWN, Step, steps, values

MAX_DEPTH = 4
MAX_STEPS = 500


def follow(repository: Repository, commands: Iterable[Step]) -> list[Step]:
    """Each command, and after it the commands that it runs."""
    return list(islice(_follow(repository, commands, MAX_DEPTH), MAX_STEPS))


def _follow(repository: Repository, commands: Iterable[Step], depth: int) -> Iterator[Step]:
    for step in commands:
        yield step
        if depth and step.call:
            inner = steps(_script(repository, step), step.folder, step.variables)
            yield from _follow(repository, inner, depth - 1)


def _script(repository: Repository, step: Step) -> str:
    program, *arguments = step.call
    named = [word for word in arguments if not word.startswith("-")]
    if program == "make":
        makefile = repository.text(join(step.folder, "Makefile"))
        return "\n".join(make_target(makefile, name) for name in named)
    if program == "tox":
        return _tox(repository, step.folder, "".join(values(arguments, "-e")[:1]))
    if program == "nox":
        sessions = values(arguments, "-s", "--session", "-e")
        return _nox(repository.text(join(step.folder, "noxfile.py")), sessions)
    path = join(step.folder, named[0] if program in ("bash", "sh") and named else program)
    if not re.search(r"(\.sh|/[\w-]+)$", path):
        return ""
    return repository.text(path)


def make_target(makefile: str, name: str) -> str:
    """The target as a script, or nothing if there is no such target."""
    makefile = makefile.replace("\\\n", " ")
    rule = re.search(rf"^{re.escape(name)} *:(?!=)([^#\n]*).*((?:\n\t.*)*)", makefile, re.M)
    if not rule:
        return ""
    macros = {"MAKE": "make"} | dict(re.findall(r"^(\w+) *[:?]?= *(.{0,200})$", makefile, re.M))
    script = f"make {rule[1]}" + re.sub(r"\n\t[@-]*", "\n", rule[2])
    return re.sub(r"\$[({](\w+)[)}]", lambda macro: macros.get(macro[1], ""), script)


def _tox(repository: Repository, folder: str, name: str) -> str:
    ini = repository.ini(join(folder, "tox.ini")) or repository.ini(join(folder, "setup.cfg"))
    toml = repository.toml(join(folder, "tox.toml")) or table(
        repository.toml(join(folder, "pyproject.toml")), "tool", "tox"
    )
    if "testenv" in ini:
        section = {**table(ini, "testenv"), **table(ini, f"testenv:{name}")}
        settings = {key: _unconditional(value) for key, value in section.items()}
    else:
        section = {**table(toml, "env_run_base"), **table(toml, "env", name)}
        settings = {key: strings(value) for key, value in section.items()}
        settings["commands"] = [shlex.join(strings(each)) for each in items(section, "commands")]
        settings["setenv"] = [f"{k}={string(v)}" for k, v in table(section, "set_env").items()]
    lines = [
        *(f"export {shlex.quote(re.sub(' *= *', '=', each, count=1))}"
          for each in settings.get("setenv", settings.get("set_env", []))),
        *(f"pip install {each if each.startswith('-') else shlex.quote(each)}"
          for each in settings.get("deps", [])),
        *(f"pip install .[{each.replace(' ', '')}]" for each in settings.get("extras", [])),
        *(f"pip install --group {each}" for each in settings.get("dependency_groups", [])),
        *(f"cd {each}" for each in settings.get("changedir", [])),
        *settings.get("commands", []),
    ]  # fmt: skip
    script = re.sub(r"\{(toxinidir|tox_root)\}", ".", "\n".join(lines))
    script = re.sub(r"\{(?:env_?python|basepython)\}", "python", script)
    script = re.sub(r"\{env_?bin_?dir\}/", "", script)
    script = re.sub(r"\{(?:posargs:?|env:\w+:)([^{}]*)\}", r"\1", script)
    return re.sub(r"\{[^{}]*\}", UNKNOWN, script)


def _unconditional(setting: str) -> list[str]:
    """A line such as `py38: mock` holds only for some of the environments."""
    lines = (line.split(" #")[0].strip() for line in setting.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not re.match(r"[\w!{},.-]+ ?:\s", line)]


def _nox(noxfile: str, sessions: list[str]) -> str:
    try:
        functions = [node for node in ast.parse(noxfile).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    names = [name.split("-")[0] for name in sessions] or ["test", "tests", "unit", "pytest"]
    body = [node for each in functions if each.name in names for node in ast.walk(each)]
    lines = []
    for call in sorted((n for n in body if isinstance(n, ast.Call)), key=lambda n: n.lineno):
        words = [string(at(vars(argument), "value")) or UNKNOWN for argument in call.args]
        method = getattr(call.func, "attr", "")
        if method in ("install", "run", "run_install", "run_always"):
            lines.append(shlex.join(["pip", "install", *words] if method == "install" else words))
    return "\n".join(filter(str.isprintable, lines))
