"""Where agents' commands run and their files live. Its disk is only a cache of the git service."""

from .commits import Author, Commit, Commits
from .diffs import FileChange
from .environment import Environment
from .errors import FileToolError, SandboxError, SandboxUnavailableError
from .flags import changed_ci, weakened_tests
from .results import Commands, Finding, Outcome, SmokeReport, TestReport
from .transfer import GitCommits
from .workshop import Workshop
from .worktree import Worktree

__all__ = [
    "Author",
    "Commands",
    "Commit",
    "Commits",
    "Environment",
    "FileChange",
    "FileToolError",
    "Finding",
    "GitCommits",
    "Outcome",
    "SandboxError",
    "SandboxUnavailableError",
    "SmokeReport",
    "TestReport",
    "Workshop",
    "Worktree",
    "changed_ci",
    "weakened_tests",
]
