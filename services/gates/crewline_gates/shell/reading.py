"""What a command would do, as far as its text says."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    """One simple command, or one variable set for it."""

    words: tuple[str, ...]
    # A permission for its verb isn't enough: only one that spells it out covers it.
    risky: bool = False


@dataclass
class Reading:
    # Each needs a permission.
    parts: list[Part] = field(default_factory=list)
    # These need none, but can be denied: wrappers, `cd`, and what a runner may start.
    incidental: list[Part] = field(default_factory=list)
    # The worktree's files that redirections write.
    writes: list[str] = field(default_factory=list)
    # The first path that leaves the worktree.
    outside: str = ""
    # An argument is known only once the command runs.
    computed: bool = False
    # Why the rest can't be relied on to be complete.
    unreadable: str = ""
    destructive: bool = False
    # Globs for the programs whose names are known only once it runs.
    unnamed: list[str] = field(default_factory=list)
    # It writes a file in a folder that is known only once it runs.
    unplaced: bool = False

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [part.words for part in self.parts + self.incidental]
