"""A file's patch as numbered rows."""

import re
from typing import NamedTuple

# The browser lays out only the blocks that are in view.
BLOCK_ROWS = 100
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS = {"+": "add", "-": "del", " ": "same"}


class Row(NamedTuple):
    kind: str
    old: int | str
    new: int | str
    text: str


def diff_blocks(patch: str) -> list[list[Row]]:
    rows: list[Row] = []
    old = new = 0
    in_hunk = False
    for line in patch.removesuffix("\n").split("\n"):
        kind = _KINDS.get(line[:1]) if in_hunk else None
        if kind:
            rows.append(Row(kind, "" if kind == "add" else old, "" if kind == "del" else new, line))
            old, new = old + (kind != "add"), new + (kind != "del")
        elif hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            rows.append(Row("hunk", "", "", line))
        elif in_hunk or _tells_mode(line):
            rows.append(Row("hunk", "", "", line))
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]


def _tells_mode(line: str) -> bool:
    """Of a header, only that a file is executable or a link isn't shown elsewhere."""
    return (
        line.startswith(("old mode", "new mode", "new file mode"))
        and line != "new file mode 100644"
    )
