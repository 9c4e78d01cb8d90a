"""Splits any text into the simple commands that bash might run for it. No form is refused.

The grammar can't do this: it fails on some valid scripts, and silently drops parts of others.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from crewline_gates.shell.programs import names
from crewline_gates.shell.syntax import MAX_DEPTH, UnreadableError
from crewline_gates.shell.words import COMPUTED, QUOTE

# Counted in characters, with a fixed share for each token and each expanded word.
MAX_WORK = 4_000_000
WORK_PER_WORD = 50

# In a word, a variable stands between two noncharacters. The first says whether it was quoted.
_BARE, _QUOTED, _END = "\ufde2", "\ufde3", "\ufde4"
VARIABLE = re.compile(f"(?:(?P<bare>{_BARE})|{_QUOTED})(?P<name>[\\w@]+){_END}")
# Where one word becomes two.
BREAK = "\ufde5"

_KEYWORDS = names("if then elif else fi while until do done esac ! { } coproc function")
_GAP = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_REDIRECT = re.compile(r"(?:\d*|\{\w+\})([<>]&-|<<<|<<-?|<[>&]|>[>|&]|[<>](?!\())|(&>>?)")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|[;&\n()]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(\+?)=(.*)", re.ASCII | re.DOTALL)
_PARAMETER = re.compile(r"\$(?:([A-Za-z_]\w*|[\d@*#?$!-])|\{(\w+|[@*])(\[[@*]\])?\})", re.ASCII)
_DEFAULT = re.compile(r"\$\{(\w+):?[-=]", re.ASCII)
_SINGLE = re.compile(r"'([^']*)'?")
_ANSI_C = re.compile(r"\$'((?:[^\\']|\\.)*)'?", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^\\`]|\\.)*)`?", re.DOTALL)
_PLAIN = re.compile(r""".[^ \t\n;&|()<>}\\$`'"]*""", re.DOTALL)
_WORD_END = " \t\n;&|()<>"


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    # The variables that it sets, as `NAME=value`.
    settings: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # Its here-document or here-string.
    given: str | None = None
    piped_from: "Command | None" = None

    @property
    def input(self) -> str | None:
        return self.piped_from.output if self.given is None and self.piped_from else self.given

    @property
    def output(self) -> str | None:
        """What it prints, where its words say so."""
        match self.words:
            case ["echo", *words] if not any(w.startswith("-") or "\\" in w for w in words):
                return " ".join(words)
            case ["which", name] | ["command", "-v", name]:
                return name
            case ["pwd"]:
                return "."
            case ["cat"]:
                return self.given
        return None


@dataclass
class Findings:
    """What the texts of one command line have in common."""

    # All that each variable is ever set to. `NAME@` is a whole array.
    values: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    functions: set[str] = field(default_factory=set)
    _depth: int = 0
    _work: int = 0

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise UnreadableError("it has too many words")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise UnreadableError(f"it is nested more than {MAX_DEPTH} deep")
        self._depth += 1
        yield
        self._depth -= 1

    def assign(self, word: str) -> bool:
        """False if the word is no assignment."""
        if found := _ASSIGNMENT.fullmatch(word):
            name, index, appends, value = found.groups()
            self.values[name].append(COMPUTED + value if appends else value)
            self.values[f"{name}@"] += [COMPUTED] if index else []
        return bool(found)


def split(text: str, findings: Findings) -> list[Command]:
    commands: list[Command] = []
    _Splitter(text, findings, commands).block()
    return commands


class _Splitter:
    def __init__(self, text: str, findings: Findings, commands: list[Command]) -> None:
        findings.spend(len(text))
        self._text, self._at = text, 0
        self._findings, self._commands = findings, commands
        # The here-documents whose text starts on the next line.
        self._awaited: list[tuple[Command, str, str]] = []

    def block(self, *, enclosed: bool = False) -> list[Command]:
        """Up to the end or, if `enclosed`, to the parenthesis that closes it."""
        own, brackets, awaits_pattern = [Command()], 0, False
        while self._skip_gap():
            command = own[-1]
            words = command.words
            testing = words[:1] == ["[["] and words[-1] != "]]" and not command.settings
            if testing and self._take(re.compile(r"&&|[|<>()]")):
                continue
            if redirect := self._take(_REDIRECT):
                self._redirect(command, redirect[1] or redirect[2])
            elif words in ([], ["for"]) and self._arithmetic("(("):
                words.clear()
            elif len(words) == 1 and self._take(re.compile(r"\([ \t]*\)")):
                self._findings.functions.add(words.pop())
            elif not (operator := self._take(_OPERATOR)):
                awaits_pattern &= self._add_word(command) != "esac"
                if words[:1] == ["case"] and words[2:] == ["in"]:
                    own[-1], awaits_pattern = Command(), True
            elif awaits_pattern and operator[0] in ("(", "|", ")"):
                words.clear()
                awaits_pattern = operator[0] != ")"
            else:
                brackets += {"(": 1, ")": -1}.get(operator[0], 0)
                if enclosed and brackets < 0:
                    break
                if operator[0] == "\n":
                    self._read_heredocs(enclosed)
                awaits_pattern |= operator[0].startswith((";;", ";&"))
                own.append(Command(piped_from=command if operator[0] in ("|", "|&") else None))
        own = [command for command in own if command != Command()]
        self._commands += own
        return own

    def _add_word(self, command: Command) -> str:
        """Gives the word as it was written."""
        start, words = self._at, command.words
        word = self._word()
        written = self._text[start : self._at].replace("\\\n", "")
        if written.endswith("=") and self._take(re.compile(r"\(")):
            self._array(written)
        elif not words and _ASSIGNMENT.fullmatch(written) and self._findings.assign(word):
            command.settings.append(word)
        elif written == "function" and not words:
            self._skip_gap()
            self._findings.functions.add(self._word())
        elif written in _KEYWORDS and words in ([], ["time"]):
            words.clear()
        elif written == "do" and len(words) == 2 and words[0] == "for":
            self._findings.values[words.pop()].append(COMPUTED)
            words.clear()
        else:
            words.append(word)
        return written

    def _array(self, opening: str) -> None:
        items = []
        while self._skip_gap() and not self._take(re.compile(r"\)")):
            if not self._take(re.compile(r"[;&|(<>\n]")):
                items.append(self._word())
        name, values = opening.rstrip("+="), self._findings.values
        values[name] += items
        values[f"{name}@"].append(BREAK.join([COMPUTED] * ("+" in opening) + items))

    def _redirect(self, command: Command, operator: str) -> None:
        if operator.endswith("&-"):
            return
        self._skip_gap()
        start = self._at
        target = self._word()
        if operator in ("<<", "<<-"):
            self._awaited.append((command, operator, self._text[start : self._at]))
            command.given = ""
        elif operator == "<<<":
            command.given = target
        elif not (operator.endswith("&") and re.fullmatch(r"\d*-?", target)):
            (command.writes if ">" in operator else command.reads).append(target)

    def _read_heredocs(self, enclosed: bool) -> None:
        for command, operator, written in self._awaited:
            written = written.replace("\\\n", "")
            delimiter = re.sub(r"""\\(.)|'([^']*)'|"([^"]*)\"""", r"\1\2\3", written)
            indent, end = r"\t*" * (operator == "<<-"), r"(?:$|(?=\)))" if enclosed else "$"
            closing = re.compile(rf"(?m)^{indent}{re.escape(delimiter)}{end}|\Z")
            closed = closing.search(self._text, self._at)
            assert closed
            body, self._at = self._text[self._at : closed.start()], closed.end()
            self._take(re.compile("\n"))
            command.given = self._expanding(body) if delimiter == written else body
        self._awaited.clear()

    def _word(self, end: str = _WORD_END, *, quoted: bool = False) -> str:
        pieces = []
        while self._at < len(self._text):
            self._findings.spend(WORK_PER_WORD // 5)
            if not quoted and self._take(re.compile(r"[<>]\(")):
                self._substitution(quoted)
                pieces.append("/dev/fd/63")
            elif self._text[self._at] in end:
                break
            else:
                pieces.append(self._piece(quoted, in_heredoc=not end))
        return "".join(pieces)

    def _piece(self, quoted: bool, in_heredoc: bool) -> str:
        if escape := self._take(re.compile(r"\\(.?)", re.DOTALL)):
            is_kept = quoted and escape[1] not in ("$`\\\n" if in_heredoc else '$`\\\n"')
            return escape[0] if is_kept else escape[1].strip("\n").translate(QUOTE)
        if not quoted and (single := self._take(_SINGLE)):
            return single[1].translate(QUOTE)
        if not quoted and (coded := self._take(_ANSI_C)):
            known = re.sub(r"\\([^abfnrtvxuU0-7\\'\"])", r"\1", coded[1])
            raw = known.encode("latin-1", "backslashreplace")
            return codecs.decode(raw, "unicode_escape", "replace").translate(QUOTE)
        if not in_heredoc and self._take(re.compile('"' if quoted else r'\$?"')):
            with self._findings.nested():
                return self._closed_by('"', quoted=True)
        if (value := self._expansion(quoted)) is not None:
            return value
        plain = self._take(_PLAIN)
        assert plain
        return plain[0].translate(QUOTE) if quoted else plain[0]

    def _expansion(self, quoted: bool) -> str | None:
        if self._text[self._at] not in "$`":
            return None
        if found := self._take(_PARAMETER):
            name = (found[1] or found[2]).replace("*", "@") + "@" * bool(found[3])
            return _variable(name, quoted) if re.fullmatch(r"[\w@]+", name) else COMPUTED
        if self._arithmetic("$(("):
            return "0"
        if self._take(re.compile(r"\$\(")):
            return self._substitution(quoted)
        if found := self._take(_BACKTICKS):
            inner = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", found[1])
            with self._findings.nested():
                return _output(_Splitter(inner, self._findings, self._commands).block(), quoted)
        if (default := self._take(_DEFAULT)) or self._take(re.compile(r"\$\{")):
            with self._findings.nested():
                inner = self._closed_by("}", quoted=quoted)
            if default:
                self._findings.values[default[1]].append(inner)
            return _variable(default[1], quoted) if default else COMPUTED
        return None

    def _substitution(self, quoted: bool) -> str:
        outer, self._awaited = self._awaited, []
        with self._findings.nested():
            commands = self.block(enclosed=True)
        self._awaited += outer
        return _output(commands, quoted)

    def _arithmetic(self, opening: str) -> bool:
        """Two parentheses that aren't closed together open two subshells instead."""
        if not self._text.startswith(opening, self._at):
            return False
        start, depth = self._at + len(opening), 0
        for bracket in re.compile(r"[()]|\Z").finditer(self._text, start):
            depth += 1 if bracket[0] == "(" else -1
            if depth < 0:
                break
        self._findings.spend(bracket.end() - start)
        if not self._text.startswith("))", bracket.start()):
            return False
        self._expanding(self._text[start : bracket.start()])
        self._at = bracket.end() + 1
        return True

    def _expanding(self, text: str) -> str:
        """Text in which only `$` and backticks mean something."""
        if not re.search(r"[$`\\]", text):
            return text
        with self._findings.nested():
            return _Splitter(text, self._findings, self._commands)._word("", quoted=True)

    def _closed_by(self, closer: str, *, quoted: bool) -> str:
        text = self._word(closer, quoted=quoted)
        self._at += 1
        return text

    def _skip_gap(self) -> bool:
        """False at the end of the text."""
        self._findings.spend(WORK_PER_WORD)
        self._take(_GAP)
        return self._at < len(self._text)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found


def unquoted(value: str) -> str:
    return re.sub(r"[ \t\n]+", BREAK, value.replace(_QUOTED, _BARE))


def _variable(name: str, quoted: bool) -> str:
    return f"{_QUOTED if quoted else _BARE}{name}{_END}"


def _output(commands: list[Command], quoted: bool) -> str:
    output = commands[0].output if len(commands) == 1 else None
    return COMPUTED if output is None else output.translate(QUOTE) if quoted else unquoted(output)
