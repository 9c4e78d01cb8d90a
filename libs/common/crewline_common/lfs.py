"""Git LFS: its pointers, where its objects lie, and a filter for machines without git-lfs."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

MIN_POINTER_BYTES, MAX_POINTER_BYTES = 126, 200

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize (\d{1,18})\n"
)

FILTER = Path(__file__).with_name("lfs.sh").read_text()


class Pointer(NamedTuple):
    oid: str
    size: int


def pointer_in(blob: bytes) -> Pointer | None:
    found = _POINTER.fullmatch(blob)
    return Pointer(found[1].decode(), int(found[2])) if found else None


def object_path(folder: Path, oid: str) -> Path:
    """As git-lfs lays out `.git/lfs/objects`."""
    if not re.fullmatch("[0-9a-f]{64}", oid):
        raise ValueError(f"{oid[:80]!r} is not the id of a Git LFS object.")
    return folder / oid[:2] / oid[2:4] / oid


def filter_config(script: str, shared: str = "") -> str:
    """Git's settings for the filter at `script`, which looks for objects in `shared` too."""

    def command(action: str, arguments: str) -> str:
        start = shlex.join(["exec", "bash", script, action, shared]).replace("%", "%%")
        return '"' + re.sub(r'["\\]', r"\\\g<0>", f"{start} {arguments}") + '"'

    return (
        f'[filter "lfs"]\nrequired = true\nclean = {command("clean", "%f")}\n'
        f"smudge = {command('smudge', '')}\n"
        f'[merge "lfs"]\ndriver = {command("merge", "%O %A %B %P")}\n'
    )
