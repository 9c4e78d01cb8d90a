"""The compilers, runtimes and servers that a sandbox is given: installed ones, or fetched."""

from .machine import SYSTEM_FOLDERS, Toolchains, discover
from .toolbox import Toolbox

__all__ = ["SYSTEM_FOLDERS", "Toolbox", "Toolchains", "discover"]
