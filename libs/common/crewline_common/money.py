"""Money is a whole number of micro-USD."""

MICROS_PER_USD = 1_000_000


def dollars(micros: int) -> str:
    """Cents where they say it all or enough, and more digits for amounts that would look free."""
    cents_are_enough = micros % 10_000 == 0 or micros >= MICROS_PER_USD
    digits = 2 if cents_are_enough else 4 if micros >= 100 else 6
    return f"${micros / MICROS_PER_USD:,.{digits}f}"
