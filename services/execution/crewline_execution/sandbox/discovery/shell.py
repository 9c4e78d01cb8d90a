"""Takes a script apart into its simple commands, as far as can be done without running it."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .repository import join

MAX_SCRIPT_CHARACTERS = 20_000
UNKNOWN = "$?"
"""Stands for a value that is only known when the script runs."""

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-?])([^${}]*))?\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_WHICH = re.compile(r"(?:`|\$\()(?:which|command -v) ([\w.-]+)[`)]")
_SUBSTITUTION = re.compile(r"`[^`\n]*`|\$\([^()\n]*\)")
_PREFIXES = {"then", "else", "do", "{", "sudo", "time", "exec", "env", "cross-env", "xvfb-run"}
_LAUNCHERS = {
    *((tool, "run") for tool in ("uv", "poetry", "pdm", "pipenv", "hatch", "rye", "coverage")),
    *((tool, "exec") for tool in ("npm", "pnpm", "yarn")),
    *(("uvx",), ("npx",), ("bunx",), ("python", "-m"), ("python", "-Im")),
}
_LAUNCHER_OPTIONS = {
    *("--with", "--group", "--only-group", "--extra", "--python", "--package", "--from"),
    *("--env-file", "--source", "--rcfile", "--include", "--omit"),
}


@dataclass(frozen=True)
class Step:
    """One simple command."""

    words: tuple[str, ...]
    folder: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def call(self) -> tuple[str, ...]:
        """The program and its arguments, without the likes of `uv run` and `python -m`."""
        words = self.words
        while words:
            program = re.sub(r"^(python|pip)[\d.]+$", r"\1", words[0])
            program = posixpath.basename(program) if "bin/" in program else program
            words = (program, *words[1:])
            if program == "python" and words[1:2] in (("-W",), ("-X",)):
                words = (program, *words[3:])
            elif program == "python" and re.fullmatch(r"-([WX].+|[bBIu]+)", "".join(words[1:2])):
                words = (program, *words[2:])
            elif size := next((n for n in (1, 2) if words[:n] in _LAUNCHERS), 0):
                words = words[size:]
                while words and words[0].startswith("-"):
                    words = words[2 if words[0] in _LAUNCHER_OPTIONS else 1 :]
            else:
                break
        return words

    @property
    def line(self) -> str:
        """For matching, not for running."""
        return " ".join(self.call)


def known(text: str) -> bool:
    return "$" not in text


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in `$NAME` and `${NAME:-default}`, and leaves what it has no value for."""

    def value(match: re.Match[str]) -> str:
        given = variables.get(match[1] or match[2])
        if not given and match[3] == "-":
            return match[4]
        return match[0] if given is None or len(given) > 1000 else given

    return _VARIABLE.sub(value, text[:MAX_SCRIPT_CHARACTERS])


def values(words: Sequence[str], *options: str) -> list[str]:
    """What is given for these options, as `-o value` or `--option=value`."""
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in options:
            found.append(value if equals else following)
    return found


def steps(script: str, folder: str = "", variables: Mapping[str, str] | None = None) -> list[Step]:
    """Follows `cd` and `export`. Both branches of a condition are listed."""
    found, exported = [], dict(variables or {})
    for words in _commands(script):
        own = dict(exported)
        exports = words[0] == "export"
        words = [each for word in words[exports:] for each in _fields(word, {"PWD": "."} | own)]
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if assignment := _ASSIGNMENT.fullmatch(words.pop(0)):
                own[assignment[1]] = assignment[2]
        if exports or not words:
            exported = own
        elif words[0] in ("cd", "pushd"):
            folder = join(folder, words[-1]) if known(words[-1]) else folder
        else:
            found.append(Step(tuple(words), folder, own))
    return found


def _fields(word: str, variables: Mapping[str, str]) -> list[str]:
    """A variable that stands alone usually holds a list, such as of folders."""
    expanded = expand(word, variables)
    return expanded.split() if _VARIABLE.fullmatch(word) else [expanded]


def _commands(script: str) -> Iterator[list[str]]:
    script = script[:MAX_SCRIPT_CHARACTERS].replace("\\\n", " ")
    for line in _SUBSTITUTION.sub(UNKNOWN, _WHICH.sub(r"\1", script)).splitlines():
        lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        with suppress(ValueError):
            for word in (*lexer, ";"):
                if word and not word.strip("<>&") and word.strip("&"):
                    words.append(">")
                elif word and not word.strip(";&|()"):
                    if command := words[: [*words, ">"].index(">")]:
                        yield command
                    words = []
                else:
                    words.append(word)
