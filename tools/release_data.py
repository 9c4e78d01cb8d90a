"""Makes this version's install for `tests/integration/released/`, which later versions must open.

It has a task that merged and one that awaits approval. Its secrets protect nothing else.
"""

import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from crewline_standin import StandIn
from harness import run_process
from harness.small_task import approve_the_merge, start_a_task, use_standin

RELEASED = Path(__file__).resolve().parent.parent / "tests" / "integration" / "released"

with tempfile.TemporaryDirectory() as scratch, StandIn() as model:
    # No key or server of whoever runs this may end up in the file.
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ |= {"PATH": path, "HOME": scratch, "CREWLINE_HOME": f"{scratch}/home"}
    try:
        use_standin(run_process, model)
        start_a_task(run_process, model, Path(scratch, "done"))
        approve_the_merge(run_process, "done")
        start_a_task(run_process, model, Path(scratch, "waiting"))
    finally:
        run_process("down")
    RELEASED.mkdir(exist_ok=True)
    run_process("backup", RELEASED / f"{version('crewline')}.zip", "--force")
