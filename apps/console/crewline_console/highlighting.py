"""A file's lines, coloured if that is cheap."""

from collections.abc import Sequence
from contextlib import suppress

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_for_filename
from pygments.util import ClassNotFound

from crewline_common.visible import visible

# Lexers are regular expressions, and some take quadratic time on one long line.
MOST_CHARACTERS = 60_000
LONGEST_LINE = 400


def highlighted_lines(path: str, text: str) -> Sequence[str]:
    text = visible(text).removesuffix("\n")
    lines = text.split("\n") if text else []
    if lines and len(text) <= MOST_CHARACTERS and max(map(len, lines)) <= LONGEST_LINE:
        with suppress(ClassNotFound):
            lexer = get_lexer_for_filename(path, stripnl=False)
            html = highlight(text + "\n", lexer, HtmlFormatter(nowrap=True, classprefix="t-"))
            return [Markup(line) for line in html.split("\n")[: len(lines)]]
    return lines
