"""Reads a command of any form for what it may run and write. It is for where the sandbox is enough.

It doesn't follow the order of things: a variable may hold whatever it is ever set to, or nothing,
and the shell may be in any folder that it ever enters.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, product
from math import prod
from posixpath import basename

from crewline_gates.shell import arguments, paths, programs, shipping
from crewline_gates.shell.reading import Part, Reading
from crewline_gates.shell.splitter import (
    BREAK,
    VARIABLE,
    WORK_PER_WORD,
    Command,
    Findings,
    split,
    unquoted,
)
from crewline_gates.shell.syntax import UnreadableError
from crewline_gates.shell.words import COMPUTED, UNQUOTE, Word, expand_braces

MAX_FOLDERS = 64
MAX_SPELLINGS = 64
MAX_BRACE_CHARS = 1_000
# Past these, a variable counts as unknown.
MAX_VALUE_CHARS = 10_000
MAX_INDIRECTION = 5

_PRESET = {"HOME": "~", "PWD": ".", "TMPDIR": paths.TEMPORARY}
_DECLARERS = programs.names("export local declare typeset readonly env")
_READERS = programs.names("read mapfile readarray getopts")
_NONCHARACTERS = re.compile("[\ufdd0-\ufdef]")
_OPENING_ASSIGNMENTS = re.compile(r"(\s*+\w++=[\w./-]++ *+[;\n])++")
_LOOP = re.compile(r"\bfor (\w++) in ")
_OPEN_ENDED = re.compile(rf"{COMPUTED}|[*?]|\[[^][]+\]|\{{\}}")


def skim(command: str) -> Reading:
    skimmer, text = _Skimmer(), _NONCHARACTERS.sub("\ufffd", command)
    try:
        skimmer.script(text)
        skimmer.finish()
        if "$" in text:
            skimmer.reading.incidental = _if_assignments_are_skipped(text)
    except UnreadableError as error:
        skimmer.reading.unreadable = str(error)
    skimmer.reading.destructive = programs.is_destructive(command, skimmer.reading.commands)
    return skimmer.reading


def _if_assignments_are_skipped(text: str) -> list[Part]:
    """As in `[ -f dry ] && run=echo; $run git push`. Not for paths, or `$out/` would be `/`."""
    skimmer = _Skimmer(surely_set=_surely_set(text))
    skimmer.script(text)
    return skimmer.reading.parts


def _surely_set(text: str) -> set[str]:
    """The variables of loops, and those that the command opens by setting."""
    if "unset" in text:
        return set()
    opening = _OPENING_ASSIGNMENTS.match(text)
    return {*_LOOP.findall(text), *re.findall(r"(\w++)=", opening[0] if opening else "")}


class _Skimmer:
    def __init__(self, surely_set: set[str] | None = None) -> None:
        """Given `surely_set`, every other variable may also be empty."""
        self.reading = Reading()
        self._surely_set = surely_set
        self._findings = Findings()
        self._folders = {paths.WORKTREE}
        self._moves = self._lost = False
        # Text that the command prints, and that something may yet run.
        self._printed: list[str] = []
        self._touched: list[str] = []
        self._written: list[str] = []

    def script(self, text: str) -> None:
        with self._findings.nested():
            commands = split(text, self._findings)
            for command in commands:
                self._note_values(command.words)
            for command in commands:
                self._command(command)

    def finish(self) -> None:
        while self.reading.unnamed and self._printed:
            self.script(self._printed.pop().replace("\\n", "\n"))
        for path in dict.fromkeys(self._written):
            self._findings.spend(len(self._folders) * (len(path) + WORK_PER_WORD))
            places = sorted({paths.resolve(folder, path) for folder in self._folders})
            self.reading.writes += filter(None, map(paths.in_worktree, places))
            self.reading.unplaced |= self._lost and not path.startswith(("/", "~"))
            if not (any(map(paths.is_writable, places)) or COMPUTED in path or self._lost):
                self.reading.outside = self.reading.outside or path
        for word in dict.fromkeys(self._touched):
            if any(
                paths.is_withheld(path, at_root=not self._moves) for path in paths.named_by(word)
            ):
                self.reading.outside = self.reading.outside or word

    def _note_values(self, words: list[str]) -> None:
        values = self._findings.values
        match words:
            case ["for" | "select", name, "in", *items]:
                values[name] += [each for item in items for each in _with_braces_expanded(item)]
            case [verb, *rest] if verb in _DECLARERS:
                for word in rest:
                    self._findings.assign(word)
            case [verb, *rest] if (
                verb in _READERS or verb == "for" or words[:2] == ["printf", "-v"]
            ):
                for name in rest:
                    values[name].append(COMPUTED)
            case ["set", "--", *rest]:
                self._note_arguments(rest)
            case [verb, *rest] if verb in self._findings.functions:
                self._note_arguments(rest)

    def _note_arguments(self, words: list[str]) -> None:
        """After a `shift`, any of them may be the first."""
        for start in range(min(len(words), 4)):
            self._findings.values["@"].append(BREAK.join(words[start:]))
            for number, word in enumerate(words[start : start + 9], 1):
                self._findings.values[str(number)].append(word)

    def _command(self, command: Command) -> None:
        if command.words[:1] in (["for"], ["select"], ["[["]):
            return
        self._written += self._each(command.writes)
        self._touched += self._each(command.reads)
        self.reading.parts += [Part((setting,)) for setting in self._each(command.settings)]
        given = None if command.input is None else list(self._texts(command.input))
        if command.words[:1] in ([], ["cat"], ["tee"], ["xargs"]):
            self._printed += given or []
        for words in self._spellings(command.words):
            if words:
                self._note_paths(words)
                self._run(words, given)

    def _run(self, words: list[str], given: list[str] | None) -> None:
        self._findings.spend(sum(map(len, words)) + len(words) * WORK_PER_WORD)
        words = [programs.program(words[0]), *words[1:]]
        verb = basename(words[0])
        self.reading.parts.append(Part(tuple(words)))
        if _OPEN_ENDED.search(verb):
            self.reading.unnamed.append(_OPEN_ENDED.sub("*", verb)[:200])
        if words[0] == COMPUTED and (rest := list(dropwhile(COMPUTED.__eq__, words))):
            # It may be a wrapper, or nothing at all.
            self._run(rest, given)
        self._check_shipping(words)
        if verb in programs.SHELLS:
            self._shell(words[1:], given)
        else:
            self._builtin(verb, words[1:], given)
        more = [COMPUTED] * (verb in ("xargs", "parallel"))
        for start in programs.inner_starts(words):
            with self._findings.nested():
                if self._findings.assign(words[start]):
                    self.reading.parts.append(Part((words[start],)))
                elif not (words[start - 1].startswith("-") and _OPEN_ENDED.search(words[start])):
                    self._run(words[start:] + more, given)

    def _check_shipping(self, words: list[str]) -> None:
        if _OPEN_ENDED.search(basename(words[0])):
            if any(shipping.ships([tool, *words[1:3]]) for tool in ("git", "make")):
                raise UnreadableError("a program that may ship is known only once it runs")
        elif _may_be_any_name(shipping.subcommand(words)):
            raise UnreadableError(f"what `{basename(words[0])}` does is known only once it runs")

    def _builtin(self, verb: str, rest: list[str], given: list[str] | None) -> None:
        match verb:
            case "eval":
                self.script(" ".join(rest))
            case "trap":
                self.script(next((word for word in rest if not word.startswith("-")), ""))
            case "alias":
                self.reading.unnamed.append("*")
                self._printed += [word.partition("=")[2] for word in rest]
            case "source" | ".":
                self._script_file("".join(rest[:1]), given)
            case "cd" | "pushd":
                self._enter(next((word for word in rest if not word.startswith("-")), "~"))
            case "echo" | "printf":
                self._printed += [" ".join(w for w in rest if not w.startswith("-")), *rest]
            case _ if verb in _DECLARERS:
                self.reading.parts += [Part((word,)) for word in rest if "=" in word]

    def _shell(self, words: list[str], given: list[str] | None) -> None:
        at = 0
        while at < len(words) and words[at].startswith(("-", "+")):
            at += 2 if re.fullmatch(r"[-+][a-z]*[oO]|--(rcfile|init-file)", words[at]) else 1
        flags = "".join(word for word in words[:at] if re.fullmatch("-[a-zA-Z]+", word))
        if "c" in flags:
            self._note_arguments(words[at + 2 :])
            self._findings.values["0"] += words[at + 1 : at + 2]
            self.script("".join(words[at : at + 1]))
        elif "--version" not in words:
            self._script_file("" if "s" in flags else "".join(words[at : at + 1]), given)

    def _script_file(self, name: str, given: list[str] | None) -> None:
        """A file's commands aren't read, as no program's are. Those that the command gives are."""
        if name in ("", "/dev/stdin") and given is not None:
            for text in given:
                self.script(text)
        elif name in ("", COMPUTED) or name.startswith("/dev/"):
            self.reading.unnamed.append("*")

    def _enter(self, folder: str) -> None:
        if _OPEN_ENDED.search(folder) or len(self._folders) > MAX_FOLDERS or len(folder) > 1000:
            self._lost = True
        else:
            self._folders |= {paths.resolve(at, folder) for at in self._folders}

    def _note_paths(self, words: list[str]) -> None:
        text_at = arguments.text_arguments(words)
        self._touched += [word for at, word in enumerate(words) if at not in text_at]
        # A link's target is relative to the link.
        self._moves |= words[0] in ("cd", "pushd", "ln") or "-C" in words

    def _each(self, words: list[str]) -> list[str]:
        return [each for word in words for spelt in self._spellings([word]) for each in spelt]

    def _texts(self, text: str) -> Iterator[str]:
        return (each.translate(UNQUOTE).replace(BREAK, " ") for each in self._filled(text))

    def _spellings(self, words: list[str]) -> Iterator[list[str]]:
        """Each list of words that these may expand to."""
        expanded = (each for word in words for each in _with_braces_expanded(word))
        for text in self._filled(BREAK.join(expanded)):
            spelt = text.translate(UNQUOTE).split(BREAK)
            spelt = list(dropwhile("".__eq__, spelt))
            yield spelt
            if "" in spelt:
                # Unless it was quoted, an empty word is none.
                yield list(filter(None, spelt))

    def _filled(self, text: str, within: tuple[str, ...] = ()) -> list[str]:
        """The text with each choice of values for its variables."""
        used = list(dict.fromkeys(found["name"] for found in VARIABLE.finditer(text)))
        choices = [self._values(name, within) for name in used]
        while prod(map(len, choices)) > MAX_SPELLINGS:
            self._findings.spend(len(choices) * WORK_PER_WORD)
            self._printed += (most := max(choices, key=len))
            choices[choices.index(most)] = [COMPUTED]
        texts = [_fill(text, dict(zip(used, each, strict=True))) for each in product(*choices)]
        self._findings.spend(sum(len(each) + WORK_PER_WORD for each in texts))
        return texts

    def _values(self, name: str, within: tuple[str, ...]) -> list[str]:
        if name in within or len(within) >= MAX_INDIRECTION:
            return [COMPUTED]
        given = self._findings.values.get(name)
        written = dict.fromkeys(given or [_PRESET.get(name, COMPUTED)])
        if given and self._surely_set is not None and name not in self._surely_set:
            written[""] = None
        values = (each for value in written for each in self._filled(value, (*within, name)))
        return list(dict.fromkeys(v if len(v) <= MAX_VALUE_CHARS else COMPUTED for v in values))


def _may_be_any_name(word: str) -> bool:
    return Word(word, glob=bool(_OPEN_ENDED.search(word))).may_be_any_name


def _fill(text: str, values: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return unquoted(values[found["name"]]) if found["bare"] else values[found["name"]]

    return VARIABLE.sub(value, text)


def _with_braces_expanded(word: str) -> list[str]:
    with suppress(UnreadableError):
        return expand_braces(word) if len(word) <= MAX_BRACE_CHARS else [word]
    return [word]
