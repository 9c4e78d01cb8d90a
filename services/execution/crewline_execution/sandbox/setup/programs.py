"""Which programs a project's commands call."""

import re
import shlex
from collections.abc import Iterable

_SHELL_WORDS = {
    *("cd", "export", "source", ".", "set", "unset", "exit", "exec", "eval", "command", "type"),
    *("if", "then", "else", "elif", "fi", "for", "while", "do", "done", "case", "esac", "time"),
}


def needed(commands: Iterable[str]) -> list[str]:
    """The programs that must be there beforehand. Whatever runs after an install may come of it."""
    lexer = shlex.shlex(" ; ".join(commands), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    programs, starts = [], True
    try:
        for word in lexer:
            if word in ("&&", ";", "|", "("):
                starts = True
            elif word in ("install", "ci", "sync", "venv", "||", "<<"):
                break
            elif starts and not re.match(r"\w+=", word):
                starts = False
                programs += [word] if re.fullmatch(r"\w[\w.+-]*", word) else []
    except ValueError:
        pass
    return [program for program in dict.fromkeys(programs) if program not in _SHELL_WORDS]
