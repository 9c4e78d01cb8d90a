"""Enum values as the lower-case words that the rules and the tables use."""

from typing import Any

from crewline_common.errors import invalid


def word(enum: Any, number: int) -> str:
    """`word(LimitKind, LIMIT_KIND_TASK)` is `task`. A value that means nothing is refused."""
    if not number or number not in enum.values():
        choices = ", ".join(word(enum, each) for each in enum.values() if each)
        raise invalid(f"The request needs a {enum.DESCRIPTOR.name}: one of {choices}.")
    return str(enum.Name(number).removeprefix(_prefix(enum)).lower())


def number(enum: Any, word: str | None) -> Any:
    """The unspecified value stands for None."""
    return enum.Value(_prefix(enum) + word.upper()) if word else 0


def _prefix(enum: Any) -> str:
    return str(enum.Name(0).removesuffix("UNSPECIFIED"))
