"""Where agents' commands run and their files live. Its disk is only a cache of the git service."""

from .commits import Author, Commit, Commits
from .diffs import FileChange
from .environment import Environment, Network
from .errors import (
    FileToolError,
    SandboxError,
    SandboxUnavailableError,
    ServiceError,
    ToolchainError,
)
from .flags import changed_ci, unseen_content, weakened_tests
from .progress import Progress
from .protocols import Sandbox, Worktree
from .results import Finding, Outcome, SetupReport, SmokeReport, Status, TestReport

__all__ = [
    "Author",
    "Commit",
    "Commits",
    "Environment",
    "FileChange",
    "FileToolError",
    "Finding",
    "Network",
    "Outcome",
    "Progress",
    "Sandbox",
    "SandboxError",
    "SandboxUnavailableError",
    "ServiceError",
    "SetupReport",
    "SmokeReport",
    "Status",
    "TestReport",
    "ToolchainError",
    "Worktree",
    "changed_ci",
    "unseen_content",
    "weakened_tests",
]
