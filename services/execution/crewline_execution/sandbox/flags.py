"""What a reviewer should be told about a change, whatever its author says."""

from collections.abc import Sequence

from .diffs import FileChange


def weakened_tests(changes: Sequence[FileChange]) -> list[str]:
    """A sentence for each file in which tests are deleted, skipped or run differently."""
    raise NotImplementedError


def changed_ci(changes: Sequence[FileChange]) -> list[str]:
    """The paths of the CI configuration that the change touches."""
    raise NotImplementedError
