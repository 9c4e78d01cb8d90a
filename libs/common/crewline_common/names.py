"""A name for a project that was given none."""

import re
from itertools import dropwhile, takewhile

MOST_WORDS = 3
MOST_CHARACTERS = 30
_OPENERS = {"a", "an", "the", "i", "we", "want", "need", "to", "build", "make", "create", "me"}
_CLAUSES = {"that", "which", "with", "for", "where", "so", "to", "in", "on", "and"}


def name_from_idea(idea: str) -> str:
    """`A link shortener that I can run myself` gives `link-shortener`."""
    words = re.findall(r"\w+", idea.strip().partition("\n")[0].lower())
    subject = takewhile(lambda word: word not in _CLAUSES, dropwhile(_OPENERS.__contains__, words))
    return "-".join(list(subject)[:MOST_WORDS])[:MOST_CHARACTERS].strip("-_") or "project"
