"""How fast the local stack starts, what it costs while idle, and how fast help appears."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CREWLINE = Path(sys.executable).with_name("crewline")
SETTLE_SECONDS = 10
IDLE_SECONDS = 60


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([CREWLINE, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def restart() -> float:
    seconds("down")
    return seconds("up")


def running_in(home: str) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(home)]


def cpu_seconds(home: str) -> float:
    """With the time of children that have ended, such as PostgreSQL's workers."""
    return sum(sum(process.cpu_times()[:4]) for process in running_in(home))


def main() -> int:
    with tempfile.TemporaryDirectory() as home:
        os.environ["CREWLINE_HOME"] = home
        try:
            first = seconds("up")
            seconds("demo")
            start = statistics.median(restart() for _ in range(5))
            time.sleep(SETTLE_SECONDS)
            before = cpu_seconds(home)
            time.sleep(IDLE_SECONDS)
            cpu = 100 * (cpu_seconds(home) - before) / IDLE_SECONDS
            memory = sum(process.memory_full_info().pss for process in running_in(home)) / 1e6
        finally:
            seconds("down")
    results = [
        ("up, on existing data", start, 6, "s"),
        ("idle memory (PSS)", memory, 700, "MB"),
        ("idle CPU", cpu, 2, "% of a core"),
        ("--help", statistics.median(seconds("--help") for _ in range(21)), 0.3, "s"),
    ]
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(f"{'up, the first time':22}{first:8.2f} s")
    for name, figure, target, unit in results:
        print(
            f"{name:22}{figure:8.2f} {unit:12}{'within' if figure <= target else 'OVER'} {target}"
        )
    return any(figure > target for _, figure, target, _ in results)


if __name__ == "__main__":
    sys.exit(main())
