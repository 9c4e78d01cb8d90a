"""Keys such as `T-3`, as people type them."""

import re


def as_key(typed: str) -> str:
    """`t3` and `t-03` are `T-3`. What is no key is only stripped."""
    found = re.fullmatch(r"([a-z])-?0*([0-9]+)", typed.strip(), re.IGNORECASE)
    return f"{found[1].upper()}-{found[2]}" if found else typed.strip()
