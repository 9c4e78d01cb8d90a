"""Loads the Python probe, and then leaves the search path as it would have been."""

import importlib
import os
import sys
from contextlib import suppress

SITE = __file__.rpartition("/")[0]

importlib.import_module("_crewline_probe").install(SITE.rpartition("/")[0])
sys.path.remove(SITE)
_, HAD_ONE, BEFORE = os.environ.pop("PYTHONPATH", "").partition(":")
if HAD_ONE:
    os.environ["PYTHONPATH"] = BEFORE
OWN = sys.modules.pop(__name__)
with suppress(ImportError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, OWN)
