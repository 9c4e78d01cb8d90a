"""A name for a project that was given none."""

import re
from collections.abc import Iterable
from itertools import chain, count, dropwhile, takewhile

MOST_WORDS = 3
MOST_CHARACTERS = 30
_OPENERS = {"a", "an", "the", "i", "we", "want", "need", "to", "build", "make", "create", "me"}
_CLAUSES = {"that", "which", "with", "for", "where", "so", "to", "in", "on", "and"}


def name_from_idea(idea: str) -> str:
    """`A link shortener that I can run myself` gives `link-shortener`."""
    words = re.findall(r"\w+(?:-\w+)*", idea.strip().partition("\n")[0].lower())
    subject = takewhile(lambda word: word not in _CLAUSES, dropwhile(_OPENERS.__contains__, words))
    return "-".join(list(subject)[:MOST_WORDS])[:MOST_CHARACTERS].strip("-_") or "project"


def unused(name: str, taken: Iterable[str]) -> str:
    """The name, with a number if it is taken."""
    folded = {each.casefold() for each in taken}
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(each for each in candidates if each.casefold() not in folded)
