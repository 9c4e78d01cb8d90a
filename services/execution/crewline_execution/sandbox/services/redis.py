"""Redis and Valkey, which keep nothing on disk here."""

import shlex
from itertools import dropwhile
from pathlib import Path

from crewline.gates.v1.environment_pb2 import Toolchain

from .server import Server, Steps, alone


class Redis(Server):
    default_port = 6379
    programs = ("redis-server", "valkey-server", "redis-stack-server")

    def toolchain(self) -> Toolchain:
        name = "valkey-server" if self._is("valkey") else "redis-server"
        return self._wanting(name, self._tagged(2))

    def arguments(self) -> list[str]:
        more = shlex.split(self.variable("REDIS_ARGS", "VALKEY_EXTRA_FLAGS"))
        return [*super().arguments(), *more]

    def notes(self) -> list[str]:
        files = [word for word in self.arguments()[:1] if not word.startswith("--")]
        return [f"The service {self.service.name} runs without its {file}." for file in files]

    def steps(self, programs: Path, folder: str) -> Steps:
        options = dropwhile(lambda word: not word.startswith("--"), self.arguments())
        place = ("--port", self.port, "--dir", folder)
        quick = ("--save", "", "--appendonly", "no", "--daemonize", "no", "--logfile", "")
        server = programs / self.toolchain().name
        return Steps(alone(server, *options, *place, *quick), f"listens {self.port}")
