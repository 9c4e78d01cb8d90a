"""Text in which nothing hides, for a terminal or a page."""

import re

# Controls that move the cursor or start an escape sequence, marks that reorder or hide text, and
# bytes that weren't text.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069"
    r"\ud800-\udfff\ufeff\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """The text, with whatever a screen would obey written out as an escape."""
    return exactly(text.replace("\r\n", "\n"))


def exactly(command: str) -> str:
    """As `visible`, but a CR before a line's end shows too: to a shell it makes a difference."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], command)
