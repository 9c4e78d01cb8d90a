"""The servers that a project's tests need, run on the sandbox's own loopback."""

from .starting import check, notes, start, toolchains

__all__ = ["check", "notes", "start", "toolchains"]
