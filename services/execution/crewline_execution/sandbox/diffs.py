"""What a change does to each file, read from git's patch."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FileChange:
    path: str
    old_path: str
    """Empty for a new file."""
    blob: str
    """The new content's id. Empty for a deleted file."""
    added: Mapping[int, str] = field(default_factory=dict)
    """By line number in the new file."""
    removed: tuple[str, ...] = ()
