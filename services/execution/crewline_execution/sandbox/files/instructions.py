"""What a repository tells the agents that work in it."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import yaml

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
MAX_CHARACTERS = 32_000
MAX_IMPORTS = 20
MAX_SKILLS = 50
_DESCRIPTION_CHARACTERS = 300
_CODE = re.compile(r"^(```|~~~).*?^\1|`[^`\n]*`", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@([\w./-]*\w)")
_SKILL = re.compile(r"(\.(agents|claude|codex|github)/)?skills/[^/]+/SKILL\.md")

TextOf = Callable[[str], str]
"""Gives a file's text, or nothing if there is no such file in the worktree."""


def of_folder(folder: str, text_of: TextOf) -> str:
    """Its own file, then each that is imported as `@path`, once."""
    first = next((path for name in NAMES if text_of(path := posixpath.join(folder, name))), "")
    paths, text = [first] if first else [], ""
    for path in paths:
        own = text_of(path)
        text += f"\n\n## From {path}\n{own}" if text else own
        for name in _IMPORT.findall(_CODE.sub("", own[:MAX_CHARACTERS])):
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            if imported not in paths and len(paths) <= MAX_IMPORTS and text_of(imported):
                paths.append(imported)
    if len(text) > MAX_CHARACTERS:
        return f"{text[:MAX_CHARACTERS]}\n[Cut here. Read the rest in {', '.join(paths)}.]"
    return text


def skills(paths: Iterable[str], text_of: TextOf) -> Iterator[str]:
    """A line for each: where it is, and what it is for."""
    for path in sorted(filter(_SKILL.fullmatch, paths))[:MAX_SKILLS]:
        purpose = " ".join(_description(text_of(path)).split())[:_DESCRIPTION_CHARACTERS]
        yield f"{path}: {purpose}" if purpose else path


def _description(text: str) -> str:
    if head := re.match(r"---\n(.{0,5000}?)\n---", text, re.DOTALL):
        with suppress(yaml.YAMLError, RecursionError, ValueError):
            match yaml.safe_load(head[1]):
                case {"description": str(description)}:
                    return description
        # An unquoted colon is common there, and isn't YAML.
        if line := re.search(r"^description:(.*)", head[1], re.MULTILINE):
            return line[1]
    return ""
