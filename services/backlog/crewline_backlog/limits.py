"""How much a request may hold."""

from collections.abc import Sized

from google.protobuf.message import Message

from crewline.common.v1.errors_pb2 import REASON_TOO_LARGE
from crewline_common.errors import CrewlineError, invalid

ITEMS = 200
TASKS = 1000
TITLE_CHARACTERS = 200
TEXT_CHARACTERS = 20_000
ITEM_BYTES = 1_000_000


def check_count(items: Sized, what: str, most: int = ITEMS) -> None:
    if len(items) > most:
        message = f"One call takes at most {most:,} {what}, and this has {len(items):,}."
        raise CrewlineError(REASON_TOO_LARGE, message)


def check_size(item: Message, what: str) -> None:
    if (size := item.ByteSize()) > ITEM_BYTES:
        message = f"{what} takes {size:,} bytes, and the most is {ITEM_BYTES:,}."
        raise CrewlineError(REASON_TOO_LARGE, message)


def checked_text(text: str, name: str, most: int = TEXT_CHARACTERS) -> str:
    if not (text := text.strip()):
        raise invalid(f"The {name} is empty.")
    if len(text) > most:
        message = f"The {name} has {len(text):,} characters. Shorten it to {most:,} at most."
        raise CrewlineError(REASON_TOO_LARGE, message)
    return text


def checked_title(title: str) -> str:
    """On one line, with single spaces."""
    return checked_text(" ".join(title.replace("\0", " ").split()), "title", TITLE_CHARACTERS)
