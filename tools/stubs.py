"""Generates the typed gRPC stubs into `stubs/`: at every build, and for `make stubs`."""

import os
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent


def generate() -> None:
    # protoc looks for its typing plugins on the PATH.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--{kind}_out={scratch}" for kind in ("python", "grpc_python")]
        outputs += [f"--{kind}_out=quiet:{scratch}" for kind in ("mypy", "mypy_grpc")]
        includes = [f"-I{ROOT / 'proto'}", f"-I{files('grpc_tools') / '_proto'}"]
        sources = sorted(str(path) for path in (ROOT / "proto").rglob("*.proto"))
        if protoc.main(["protoc", *includes, *outputs, *sources]):
            sys.exit("The protos don't compile.")
        package = Path(scratch, "crewline")
        for folder in [package, *package.glob("*"), *package.glob("*/v1")]:
            (folder / "__init__.py").touch()
        (package / "py.typed").touch()
        _mirror(package, ROOT / "stubs" / "crewline")


def _mirror(source: Path, target: Path) -> None:
    """Writes only what changed, so that running services and type-checker caches stay valid."""
    fresh = {target / path.relative_to(source): path for path in source.rglob("*.*")}
    for stale in set(target.rglob("*_pb2*.py")).union(target.rglob("*.pyi")) - set(fresh):
        stale.unlink()
    for path, made in fresh.items():
        if not path.exists() or path.read_bytes() != made.read_bytes():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(made.read_bytes())


class StubsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name == "wheel":
            generate()


if __name__ == "__main__":
    generate()
