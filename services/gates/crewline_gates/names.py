"""The names that people give to users, workspaces, projects and tokens."""

import unicodedata

from crewline_common.errors import invalid

MAX_LENGTH = 100


def tidy(name: str) -> str:
    """One form for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def checked_name(name: str, of: str) -> str:
    name = tidy(name)
    if not 0 < len(name) <= MAX_LENGTH:
        raise invalid(f"A {of}'s name needs 1 to {MAX_LENGTH} characters.")
    if not name.isprintable():
        raise invalid(f"A {of}'s name can't hold control or invisible characters.")
    return name
