"""Parses with tree-sitter's bash grammar, and refuses the trees that bash would read otherwise."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_BYTES = 65_536
MAX_PIPES = 1_000
MAX_DEPTH = 20

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 256
# The grammar takes some of these for blanks, and bash for letters.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# The grammar drops a continued line's end, also where bash would join two words into one.
_BLANK = re.compile(rb"(?:[ \t](?:[ \t]|\\\n)*|\\\n(?:\\\n)*[ \t](?:[ \t]|\\\n)*)?")
_BLANK_LINES = re.compile(rb"(?:[ \t\n]|\\\n)*")
_DELIMITER = re.compile(rb"""(['"]?)([\w.-]+)\1""")
_EXPANDS = re.compile(rb"`|\$[({\[]|\\\n")

OPERATORS = {"&&", "||", "|", "|&"}
REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
WORDS = {
    *("word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "$", "==", "=~"),
    *("simple_expansion", "expansion", "arithmetic_expansion", "brace_expression"),
    *("command_substitution", "process_substitution"),
}
_GROUPINGS = {
    *("list", "pipeline", "negated_command", "redirected_statement"),
    *("command", "command_name", "variable_assignments"),
}
_HEREDOC_PARTS = {"file_descriptor", "<<", "<<-", "heredoc_start", "heredoc_body", "heredoc_end"}


class UnreadableError(Exception):
    """Completes the sentence "It can't be read with certainty: …"."""


@dataclass
class Stage:
    """One command of a pipeline: its words and assignments or its block, and its redirections."""

    nodes: list[Node] = field(default_factory=list)
    redirects: list[Node] = field(default_factory=list)
    # One of them is `&>`.
    redirects_both: bool = False


@dataclass
class Pipeline:
    # The operator before it. The first of a statement counts as following a success.
    operator: str = "&&"
    negated: bool = False
    stages: list[Stage] = field(default_factory=lambda: [Stage()])


class Script:
    def __init__(self, text: str) -> None:
        self.source = text.encode(errors="replace")
        if len(self.source) > MAX_BYTES:
            raise UnreadableError(f"it is longer than {MAX_BYTES:,} bytes")
        if text.count("|") > MAX_PIPES:
            raise UnreadableError(f"it has more than {MAX_PIPES:,} pipes")
        if _CONTROL.search(text):
            raise UnreadableError("it holds a control character")
        self.root = self._parse()
        if self.root.has_error:
            raise UnreadableError("it doesn't parse")
        self._expect(_BLANK_LINES, 0, self.root.start_byte)

    def _parse(self) -> Node:
        # Recovering from a syntax error rereads the text over and over. Rationing the reads
        # keeps the time linear.
        reads_left = 500 + len(self.source) // 8

        def next_chunk(offset: int, _point: object) -> bytes:
            nonlocal reads_left
            reads_left -= 1
            return self.source[offset : offset + _CHUNK] if reads_left > 0 else b""

        root = Parser(_BASH).parse(next_chunk).root_node
        if reads_left <= 0:
            raise UnreadableError("it doesn't parse")
        return root

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def statements(self, block: Node) -> Iterator[Node]:
        """A block's named children. Whatever parts two of them must part them for bash too."""
        end, open_ended = block.start_byte, False
        for child in block.children:
            self._expect(_BLANK_LINES, end, child.start_byte)
            gap = self.source[end : child.start_byte].replace(b"\\\n", b"")
            if child.type == "comment":
                self._check_comment(child)
            elif child.is_named:
                if open_ended and b"\n" not in gap:
                    raise UnreadableError("it doesn't parse")
                yield child
            end, open_ended = child.end_byte, child.is_named
        self._expect(_BLANK_LINES, end, block.end_byte)

    def pipelines(self, statement: Node) -> list[Pipeline]:
        """Regroups a statement by bash's precedence.

        The grammar hangs `a && b > f c` as a redirection of `a && b` to `f c`, and all that follows
        a here-document's opening under it.
        """
        pipelines, previous = [Pipeline()], None
        for node in self._tokens(statement):
            stage = pipelines[-1].stages[-1]
            if previous:
                self._check_gap(previous, node)
            previous = node
            if node.type in ("&&", "||"):
                pipelines.append(Pipeline(node.type))
            elif node.type in ("|", "|&"):
                pipelines[-1].stages.append(Stage())
            elif node.type == "!":
                pipelines[-1].negated = True
            elif node.type == "comment":
                self._check_comment(node)
                if stage.nodes or stage.redirects:
                    raise UnreadableError("a comment stands inside a command")
            elif node.type in REDIRECTS:
                stage.redirects.append(node)
                stage.redirects_both |= self.source.startswith(b"&", node.start_byte)
            elif stage.redirects_both:
                raise UnreadableError("`sh` would run what follows `&>` as another command")
            else:
                stage.nodes.append(node)
        return pipelines

    def _tokens(self, statement: Node) -> Iterator[Node]:
        stack = [statement]
        while stack:
            node = stack.pop()
            if node.type in _GROUPINGS:
                stack += reversed(node.children)
                continue
            yield node
            if node.type in REDIRECTS:
                stack += reversed(node.children[len(own_parts(node)) :])
            if node.type == "heredoc_redirect":
                self._check_heredoc(node)
                stack = [held for held in stack if held.type not in _HEREDOC_PARTS]

    def _check_gap(self, left: Node, right: Node) -> None:
        end = own_parts(left)[-1].end_byte if left.type in REDIRECTS else left.end_byte
        may_break = left.type in OPERATORS or left.type == "comment"
        self._expect(_BLANK_LINES if may_break else _BLANK, end, right.start_byte)
        opens = right.type in OPERATORS or self.source[right.start_byte] in b"<>&"
        if end == right.start_byte and left.type not in OPERATORS and not opens:
            raise UnreadableError("it doesn't parse")

    def _check_comment(self, node: Node) -> None:
        before = self.source[max(node.start_byte - 2, 0) : node.start_byte]
        if before and (before[-1] not in b" \t\n" or before.startswith(b"\\")):
            raise UnreadableError("a `#` may not start a comment")

    def _check_heredoc(self, node: Node) -> None:
        """The grammar misses substitutions in a body, and ends one at a line that bash doesn't."""
        opening, header = (
            own_parts(node)[-1],
            [c for c in node.children if not c.type.startswith("heredoc_")],
        )
        delimiter = _DELIMITER.fullmatch(self.source, opening.start_byte, opening.end_byte)
        header_end = max(opening.end_byte, header[-1].end_byte)
        line_end = self.source.find(b"\n", opening.end_byte)
        if (
            not delimiter
            or line_end < header_end
            or b"<<" in self.source[opening.end_byte : line_end]
        ):
            raise UnreadableError("a here-document opens in an unusual way")
        self._expect(_BLANK, header_end, line_end)
        indent = rb"\t*" if any(child.type == "<<-" for child in header) else b""
        closing = re.compile(rb"(?m)^" + indent + re.escape(delimiter[2]) + rb"$")
        closed = closing.search(self.source, line_end + 1)
        if not closed or closed.end() != node.end_byte:
            raise UnreadableError("a here-document has no clear end")
        if not delimiter[1] and _EXPANDS.search(self.source, line_end, node.end_byte):
            raise UnreadableError("a here-document expands its text; quote its delimiter")

    def check_words(self, nodes: list[Node]) -> None:
        """Words that the grammar parted must be parted by blanks, on one line."""
        for left, right in pairwise(nodes):
            self._check_gap(left, right)

    def _expect(self, pattern: re.Pattern[bytes], start: int, end: int) -> None:
        if start > end or not pattern.fullmatch(self.source, start, end):
            raise UnreadableError("it doesn't parse")


def own_parts(redirect: Node) -> list[Node]:
    """A redirection's descriptor, operator and target, without the arguments that follow it."""
    children = redirect.children
    operator = int(children[0].type == "file_descriptor")
    closes = children[operator].type in (">&-", "<&-")
    return children[: operator + (1 if closes else 2)]
