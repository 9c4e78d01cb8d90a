"""What tests share: a real cluster, people and projects in it, and the command line."""

from harness.cli import run_in_process, run_process
from harness.cluster import Cluster
from harness.waiting import eventually

__all__ = ["Cluster", "eventually", "run_in_process", "run_process"]
