"""Walks a command's tree, following the folders that it may be in, and notes what it would do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from posixpath import basename

from tree_sitter import Node

from crewline_gates.shell import arguments, paths, programs, shipping
from crewline_gates.shell.reading import Part, Reading
from crewline_gates.shell.syntax import (
    MAX_DEPTH,
    WORDS,
    Pipeline,
    Script,
    Stage,
    UnreadableError,
    own_parts,
)
from crewline_gates.shell.words import COMPUTED, UNSET, Expander, Word

MAX_FOLDERS = 16
# Counted in characters of expanded words, each with a fixed share for being one.
MAX_WORK = 500_000
_WORK_PER_WORD = 100

# Up to the target's first character, where the grammar takes more than bash does.
_REDIRECT = re.compile(r"[0-9]*[<>]|(?:[0-9]*(?:[<>]+[|&-]?)|&>>?)[ \t]*[^\s-]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL | re.ASCII)

# A `cd` may fail or be skipped, so the shell is in one of several folders.
Folders = frozenset[str]


def read(command: str) -> Reading:
    reader = _Reader()
    reading = reader.reading
    try:
        reader.script(command, frozenset([paths.WORKTREE]))
    except UnreadableError as error:
        reading.unreadable = str(error)
    if reading.computed:
        # What was only printed may come back as an argument.
        reading.outside = reading.outside or reader.printed_outside
    reading.destructive = programs.is_destructive(command, reading.commands)
    return reading


class _Reader:
    def __init__(self) -> None:
        self.reading = Reading()
        self.printed_outside = ""
        # The command, and the scripts of the shells that it starts.
        self._scripts: list[Script] = []
        self._loop_values: dict[str, str] = {}
        self._assigned: set[str] = set()
        self._depth = 0
        self._work = 0

    @property
    def _script(self) -> Script:
        return self._scripts[-1]

    def script(self, text: str, here: Folders) -> None:
        self._scripts.append(Script(text))
        try:
            self._spend(len(text) + _WORK_PER_WORD)
            self._block(self._script.root, here)
        finally:
            self._scripts.pop()

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise UnreadableError("it has too many words")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Also reads on past what can't be read, so that a denial further on is still found."""
        if self._depth >= MAX_DEPTH:
            raise UnreadableError(f"it is nested more than {MAX_DEPTH} deep")
        self._spend(_WORK_PER_WORD)
        self._depth += 1
        try:
            yield
        except UnreadableError as error:
            self.reading.unreadable = self.reading.unreadable or str(error)
        finally:
            self._depth -= 1

    def _block(self, block: Node, here: Folders) -> Folders:
        for statement in self._script.statements(block):
            succeeded, failed = here, Folders()
            for pipeline in self._script.pipelines(statement):
                if pipeline.operator == "&&":
                    succeeded, newly_failed = self._pipeline(pipeline, succeeded)
                    failed |= newly_failed
                else:
                    newly_succeeded, failed = self._pipeline(pipeline, failed)
                    succeeded |= newly_succeeded
                if len(succeeded | failed) > MAX_FOLDERS:
                    raise UnreadableError("it changes folder too often to follow")
            here = succeeded | failed
        return here

    def _pipeline(self, pipeline: Pipeline, here: Folders) -> tuple[Folders, Folders]:
        """Where the shell may be after it succeeds, and after it fails."""
        after = here
        for stage in pipeline.stages:
            with self._nested():
                after = self._stage(stage, here)
        if len(pipeline.stages) > 1:
            return here, here
        anywhere = here | after
        starts_with_cd = [self._script.text(node) for node in stage.nodes[:1]] == ["cd"]
        return (after, here) if starts_with_cd and not pipeline.negated else (anywhere, anywhere)

    def _stage(self, stage: Stage, here: Folders) -> Folders:
        for redirect in stage.redirects:
            self._redirect(redirect, here)
        match stage.nodes:
            case [node] if node.type not in WORDS and node.type != "variable_assignment":
                return self._compound(node, here)
        words: list[Word] = []
        for node in stage.nodes:
            if node.type == "variable_assignment" and not words:
                self._assignment(node, here, exported=stage.nodes[-1].type != node.type)
            else:
                words += self._words(node, here)
        return self._command(words, here) if words else here

    def _compound(self, node: Node, here: Folders) -> Folders:
        keyword = re.split(r"[ \t\n]", self._script.text(node)[:10])[0]
        match node.type, keyword:
            case "subshell", _:
                self._block(node, here)
            case ("compound_statement", "{") | ("if_statement" | "elif_clause" | "else_clause", _):
                return self._block(node, here)
            case "while_statement" | "do_group", _:
                if self._block(node, here) != here:
                    raise UnreadableError("it changes folder in a loop")
            case "for_statement", "for":
                self._for(node, here)
            case "test_command", "[":
                self._test(node, here)
            case "declaration_command", "export":
                self._script.check_words(node.children)
                for child in node.children[1:]:
                    self._assignment(child, here, exported=True)
            case _:
                raise UnreadableError(f"it uses `{self._script.text(node)[:40]}`")
        return here

    def _for(self, node: Node, here: Folders) -> None:
        name, values = self._script.text(node.children[1]), node.children_by_field_name("value")
        self._script.check_words(node.children[: 3 + len(values)])
        words = [word for value in values for word in self._words(value, here)]
        self._assign(name, Word(COMPUTED), here, exported=False)
        for word in words or [Word(COMPUTED)]:
            self._touch(word, here)
            is_plain = re.fullmatch(r"[\w./*-]+", word.text)
            self._loop_values[name] = word.text if is_plain else COMPUTED
            with self._nested():
                self._compound(node.children[-1], here)
        del self._loop_values[name]

    def _test(self, node: Node, here: Folders) -> None:
        """`[ … ]` is an ordinary command, which the grammar reads as an expression."""
        leaves, stack = [], [node]
        while stack:
            held = stack.pop()
            if held.type in ("test_command", "unary_expression", "binary_expression"):
                stack += reversed(held.children)
            else:
                leaves.append(held)
        self._script.check_words(leaves)
        words = [Word("test")]
        for leaf in leaves[1:-1]:
            text = self._script.text(leaf)
            words += [Word(text)] if re.fullmatch(r"[\w=!-]+", text) else self._words(leaf, here)
        self._command(words, here)

    def _words(self, node: Node, here: Folders) -> list[Word]:
        def substitute(block: Node) -> None:
            self._block(block, here)

        expander = Expander(self._script, lambda name: self._variable(name, here), substitute)
        words = expander.words(node)
        self._spend(sum(len(word.text) + _WORK_PER_WORD for word in words))
        return words

    def _variable(self, name: str, here: Folders) -> str:
        if name in self._assigned:
            return self._loop_values.get(name, COMPUTED)
        known = {"HOME": "~", "OLDPWD": "~", "TMPDIR": paths.TEMPORARY, "?": "0"}
        known["PWD"] = min(here) if len(here) == 1 and " " not in min(here) else COMPUTED
        return known.get(name, UNSET)

    def _assignment(self, node: Node, here: Folders, *, exported: bool) -> None:
        assignment = _ASSIGNMENT.fullmatch(self._script.text(node))
        value = node.child_by_field_name("value")
        if not assignment or assignment[2] != (self._script.text(value) if value else ""):
            raise UnreadableError(f"it uses `{self._script.text(node)[:40]}`")
        for word in self._words(value, here) if value else [Word("")]:
            self._assign(assignment[1], word, here, exported=exported)

    def _assign(self, name: str, value: Word, here: Folders, *, exported: bool) -> None:
        if name in self._loop_values:
            raise UnreadableError(f"it changes the loop's variable `{name}`")
        self._assigned.add(name)
        for entry in value.text.split(":") if name.endswith("PATH") else [value.text]:
            self._touch(Word(entry), here)
        is_private = name.islower() and not exported
        if not is_private and not programs.HARMLESS_VARIABLES.fullmatch(name):
            self.reading.parts.append(Part((f"{name}={value.text}",)))
            self.reading.computed |= value.computed

    def _redirect(self, node: Node, here: Folders) -> None:
        *_, operator, target = [node, *own_parts(node)]
        if not _REDIRECT.fullmatch(self._script.between(node.start_byte, target.start_byte + 1)):
            raise UnreadableError("a redirection doesn't parse")
        if node.type == "heredoc_redirect" or not target.is_named:
            return
        for word in self._words(target, here):
            if node.type == "herestring_redirect":
                self._print(word, here)
            elif not (operator.type.endswith("&") and re.fullmatch(r"\d+|-", word.text)):
                self._touch(word, here)
                self.reading.computed |= word.computed or word.glob
                if ">" in operator.type:
                    written = (paths.in_worktree(paths.resolve(at, word.text)) for at in here)
                    self.reading.writes += sorted(filter(None, written))

    def _command(self, words: list[Word], here: Folders) -> Folders:
        self._spend(len(words))
        if words[0].computed or words[0].glob or _ASSIGNMENT.match(words[0].text):
            raise UnreadableError("a command's name is known only once it runs")
        words = [Word(programs.program(words[0].text)), *words[1:]]
        texts = [word.text for word in words]
        verb, incidental = texts[0], self.reading.incidental
        if verb in programs.OPAQUE:
            if verb == "eval":
                self.script(" ".join(texts[1:]), here)
            raise UnreadableError(f"it uses `{verb}`")
        if verb in ("source", ".") and any(w.computed or "/dev/" in w.text for w in words[1:2]):
            raise UnreadableError("a shell gets its commands only once it runs")
        if start := programs.wrapped_at(texts):
            incidental.append(Part(tuple(texts)))
            return self._wrapped(words[start:], here, sets_variables=verb == "env")
        if verb == "cd":
            incidental.append(Part(tuple(texts)))
            return self._cd(words[1:], here)
        if programs.is_inert(texts):
            return here
        if basename(verb) in programs.SHELLS and self._shell(words, here) and "/" not in verb:
            incidental.append(Part(tuple(texts)))
        else:
            self._program(words, here)
        return here

    def _wrapped(self, words: list[Word], here: Folders, *, sets_variables: bool) -> Folders:
        while sets_variables and len(words) > 1 and (found := _ASSIGNMENT.match(words[0].text)):
            self._assign(found[1], Word(found[2]), here, exported=True)
            self.reading.computed |= words[0].computed
            words = words[1:]
        with self._nested():
            return self._command(words, here)
        return here

    def _cd(self, operands: list[Word], here: Folders) -> Folders:
        target, *others = operands or [Word("~")]
        if others or target.computed or target.glob or target.text.startswith("-"):
            raise UnreadableError("where `cd` leads is known only once it runs")
        self._touch(target, here)
        folders = Folders(paths.resolve(folder, target.text) for folder in here)
        if any(len(folder) > 1000 for folder in folders):
            raise UnreadableError("a folder's path is too long")
        return folders

    def _shell(self, words: list[Word], here: Folders) -> bool:
        """Reads the script of `sh -c`. False if the shell runs a file, as any program might."""
        at = next((i for i, w in enumerate(words) if i and not w.text.startswith("-")), len(words))
        options = "".join(word.text for word in words[1:at])
        if at == len(words) or words[at].computed or words[at].glob:
            if options == "--version":
                return False
            raise UnreadableError("a shell gets its commands only once it runs")
        if not re.fullmatch(r"(-[celuxn]+)*", options) or words[at].text.startswith(("+", "/dev/")):
            raise UnreadableError("a shell is given options that aren't understood")
        if "c" not in options:
            return False
        # The loop's variables aren't exported to it.
        outer, self._loop_values = self._loop_values, {}
        with self._nested():
            self.script(words[at].text, here)
        self._loop_values = outer
        for word in words[at + 1 :]:
            self._touch(word, here)
        # Other shells read the same text in other ways.
        return basename(words[0].text) in ("sh", "bash")

    def _program(self, words: list[Word], here: Folders) -> None:
        if words[0].text == "git":
            words, here = self._without_git_options(words, here)
        texts = [word.text for word in words]
        text_at = arguments.text_arguments(texts)
        for index, word in enumerate(words):
            (self._print if index in text_at and not word.glob else self._touch)(word, here)
        guarded = arguments.has_risky_forms(texts[0])
        # A glob may match a file whose name is an option.
        risky = arguments.does_more_than_read(texts) or (
            guarded and any(word.glob and word.text[0] in "-*?[" for word in words)
        )
        self.reading.parts.append(Part(tuple(texts), risky))
        takes_input = texts[0] in ("xargs", "parallel", "read")
        operands = words[:2] if texts[0] == "printf" else words
        if texts[0] == "printf" or texts[0] not in programs.PRINTERS:
            self.reading.computed |= takes_input or any(word.computed for word in operands)
        if texts[0] == "read" or (texts[0] == "printf" and risky):
            for name in texts[1:]:
                self._assign(name, Word(COMPUTED), here, exported=False)
        self._follow(words + [Word(COMPUTED)] * takes_input, here)

    def _without_git_options(self, words: list[Word], here: Folders) -> tuple[list[Word], Folders]:
        rest = words[1:]
        while rest and rest[0].text in ("--no-pager", "-C"):
            self._spend(len(rest))
            if rest[0].text == "-C":
                here, rest = self._cd(rest[1:2], here), rest[1:]
            rest = rest[1:]
        return [words[0], *rest], here

    def _follow(self, words: list[Word], here: Folders) -> None:
        """Notes the commands that this one may start, for the denials and the ceilings."""
        texts = [word.text for word in words]
        unknown_at = next((at for at, word in enumerate(words) if word.may_be_any_name), None)
        if unknown_at is not None and shipping.may_ship(texts, unknown_at):
            raise UnreadableError(f"what `{texts[0]}` does is known only once it runs")
        for start in programs.inner_starts(texts):
            self._spend(sum(map(len, texts)) + len(texts))
            self.reading.incidental.append(Part(tuple(texts[start:])))
            with self._nested():
                if basename(texts[start]) in programs.SHELLS:
                    self._shell(words[start:], here)
                self._follow(words[start:], here)

    def _touch(self, word: Word, here: Folders) -> None:
        self.reading.outside = self.reading.outside or self._outside(word, here)

    def _print(self, word: Word, here: Folders) -> None:
        self.printed_outside = self.printed_outside or self._outside(word, here)

    def _outside(self, word: Word, here: Folders) -> str:
        text = word.text.replace(UNSET, "")
        named = paths.named_by(paths.widest(text) if word.glob else text)
        leaves = any(not paths.is_inside(paths.resolve(at, path)) for at in here for path in named)
        return word.text if leaves else ""
