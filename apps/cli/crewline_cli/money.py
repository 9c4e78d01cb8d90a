"""US dollars on a command line."""

from crewline_cli.errors import UsageError
from crewline_common.money import AmountError, read_usd


def parse_usd(typed: str) -> int:
    if not typed.strip():
        raise UsageError("The amount is empty. A shell swallows `$5`: type 5, or '$5' in quotes.")
    try:
        return read_usd(typed)
    except AmountError as error:
        raise UsageError(str(error)) from None
