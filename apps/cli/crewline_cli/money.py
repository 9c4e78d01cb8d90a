"""US dollars as people type them."""

import re
from decimal import Decimal

from crewline_cli.errors import UsageError
from crewline_common.money import MICROS_PER_USD

MOST_DOLLARS = 1_000_000_000

_AMOUNT = re.compile(r"(?:US\$|USD|\$)?\s*([\d.,]*\d\.?)\s*(?:US\$|USD|\$)?", re.IGNORECASE)
_POINT = re.compile(r"\d*\.?\d*|[1-9]\d{0,2}(?:,\d{3})+\.\d*|[1-9]\d{0,2}(?:,\d{3}){2,}")
_COMMA = re.compile(r"\d+,\d{1,2}|0,\d+")
_EITHER = re.compile(r"[1-9]\d{0,2},\d{3}")


def parse_usd(typed: str) -> int:
    """The micros in `5`, `0.50`, `$5`, `2,50` or `1,000.00`."""
    text = typed.replace("＄", "$").replace("．", ".").strip()
    if not text:
        raise UsageError("The amount is empty. A shell swallows `$5`: type 5, or '$5' in quotes.")
    number = found[1] if (found := _AMOUNT.fullmatch(text)) else ""
    if _EITHER.fullmatch(number):
        raise UsageError(
            f"{text} could be {number.replace(',', '')} or {number.replace(',', '.')} dollars. "
            "Type the one that you mean."
        )
    if _COMMA.fullmatch(number):
        dollars = Decimal(number.replace(",", "."))
    elif number and _POINT.fullmatch(number):
        dollars = Decimal(number.replace(",", ""))
    else:
        raise UsageError(f"{text[:40]!r} isn't an amount of US dollars, such as 5 or 0.50.")
    if dollars > MOST_DOLLARS:
        raise UsageError(f"An amount can be ${MOST_DOLLARS:,} at most.")
    if dollars * MICROS_PER_USD % 1:
        raise UsageError(f"{text[:40]} is finer than a millionth of a dollar, the smallest unit.")
    return int(dollars * MICROS_PER_USD)
