"""Reads a shell command without running it: what it would run, write and touch."""

from crewline_gates.shell.paths import in_worktree
from crewline_gates.shell.reader import read
from crewline_gates.shell.reading import Part, Reading
from crewline_gates.shell.skimmer import skim
from crewline_gates.shell.words import show

__all__ = ["Part", "Reading", "in_worktree", "read", "show", "skim"]
