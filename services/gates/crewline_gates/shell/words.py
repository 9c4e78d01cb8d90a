"""Expands a word as far as that can be done without running anything."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from crewline_gates.shell.syntax import Script, UnreadableError

MAX_BRACE_WORDS = 64

# Stands for text that is known only once the command runs.
COMPUTED = "\ufde0"
# The same, where it is likely to be empty: a variable that the command didn't set.
UNSET = "\ufde1"

# Quoted characters are swapped for noncharacters until braces and globs have been read.
_SPECIAL = "*?[{},~"
_STAND_INS = "".join(chr(0xFDD0 + index) for index in range(len(_SPECIAL)))
QUOTE, UNQUOTE = str.maketrans(_SPECIAL, _STAND_INS), str.maketrans(_STAND_INS, _SPECIAL)

_BARE = re.compile(r"""(?:[^\s\\$`'"()<>|&;]|\\[^\n])*""", re.ASCII)
_DOUBLE_QUOTED = re.compile(r"""(?:[^\\$`"]|\\.|\$(?![\w({\[@*#?$!\\-]))*""", re.DOTALL)
_VARIABLE = re.compile(
    r"\$([A-Za-z_]\w*|[\d?$!#@*])|\$\{(\w+)(?::?-[\w.]*|[%#]{1,2}[\w.*/]*)?\}", re.ASCII
)
# Numbers alone: bash evaluates the value of a variable here, substitutions included.
_ARITHMETIC = re.compile(r"\$\(\([0-9 +*/%-]*\)\)")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")


@dataclass(frozen=True)
class Word:
    text: str
    # The shell will replace it with the names of files.
    glob: bool = False

    @property
    def computed(self) -> bool:
        return COMPUTED in self.text or UNSET in self.text

    @property
    def may_be_any_name(self) -> bool:
        """It may turn out to be a subcommand, which `src/*` and `*.py` can't."""
        return self.computed or (self.glob and not re.search(r"[./]", self.text.partition("[")[0]))


@dataclass(frozen=True)
class Expander:
    script: Script
    variable: Callable[[str], str]
    # Called with each `$(…)` and `<(…)`, whose commands run too.
    substitute: Callable[[Node], None]

    def words(self, node: Node) -> list[Word]:
        return [
            Word(text.translate(UNQUOTE), glob=bool(re.search(r"[*?]|\[.", text)))
            for text in expand_braces(self._spell(node))
        ]

    def _spell(self, node: Node, blanks: int = 0) -> str:
        text = self.script.text(node)[blanks:]
        match node.type:
            case "word" | "number" | "==" | "=~" if _BARE.fullmatch(text):
                return re.sub(r"\\(.)", lambda escape: escape[1].translate(QUOTE), text)
            case "raw_string" if re.fullmatch("'[^']*'", text):
                return text[1:-1].translate(QUOTE)
            case "string" if text[0] == '"':
                return self._double_quoted(node)
            case "concatenation" if "".join(map(self.script.text, node.children)) == text:
                return "".join(map(self._spell, node.children))
            case "simple_expansion" | "expansion" if found := _VARIABLE.fullmatch(text):
                name = found[1] or found[2]
                value = self.variable(name)
                return value if text.strip("${}") in (name, "") or value == "~" else COMPUTED
            case "brace_expression":
                return "0"
            case "arithmetic_expansion" if _ARITHMETIC.fullmatch(text):
                return COMPUTED
            case "command_substitution" if text in ("$(pwd)", "`pwd`"):
                return self.variable("PWD")
            case "command_substitution" if re.fullmatch(r"\$\([^(].*|`[^`\\#]*`", text, re.DOTALL):
                self.substitute(node)
                return COMPUTED
            case "process_substitution":
                self.substitute(node)
                return "/dev/stdin"
        raise UnreadableError(f"it uses `{text.strip()[:40]}`")

    def _double_quoted(self, node: Node) -> str:
        pieces, start = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the blanks before an expansion as part of it.
                text = self.script.text(child)
                blanks = len(text) - len(text.lstrip(" \t\n"))
                pieces.append(self._quoted_text(start, child.start_byte + blanks))
                pieces.append(self._spell(child, blanks))
                start = child.end_byte
        return "".join([*pieces, self._quoted_text(start, node.end_byte - 1)])

    def _quoted_text(self, start: int, end: int) -> str:
        text = self.script.between(start, end)
        if not _DOUBLE_QUOTED.fullmatch(text):
            raise UnreadableError(f"it uses `{text[:40]}`")
        return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text).translate(QUOTE)


def show(words: Sequence[str]) -> str:
    """A command or a path, short enough for a reason."""
    text = words[0] if len(words) == 1 else shlex.join(words[:40])
    text = text.replace(COMPUTED, "…").replace(UNSET, "…")
    return text if len(text) <= 120 else f"{text[:119]}…"


def expand_braces(text: str) -> list[str]:
    texts, start = [""], 0
    for group in _BRACES.finditer(text):
        lead, start = text[start : group.start()], group.end()
        choices = group[1].split(",")
        if len(texts) * len(choices) > MAX_BRACE_WORDS:
            raise UnreadableError(f"braces make more than {MAX_BRACE_WORDS} words")
        texts = [done + lead + choice for done in texts for choice in choices]
    texts = [done + text[start:] for done in texts]
    inside = texts[0].partition("{")[2].rpartition("}")[0]
    if "," in inside or ".." in inside:
        raise UnreadableError("it uses nested braces or a range")
    return texts
