"""A private NATS with JetStream, on loopback, behind a generated password."""

import socket
from collections.abc import Sequence

from crewline_cli.stack.home import Home
from crewline_cli.stack.process import Process
from crewline_cli.stack.programs import NATS


class Nats:
    def __init__(self, home: Home, address: str, locks: Sequence[int] = ()) -> None:
        self.address = address
        password = home.secret("nats")
        self.url = f"nats://crewline:{password}@{address}"
        # In a file, because any user can read a command line. NATS's format accepts JSON.
        home.write(
            "run/nats.conf",
            {"listen": address, "authorization": {"user": "crewline", "password": password}},
        )
        options = ["--config", "../run/nats.conf", "--jetstream", "--store_dir"]
        self.process = Process(
            "nats",
            [NATS.require(home.tools), *options, home.data("nats")],
            {},
            home.log("nats"),
            healthy=lambda: greets(address),
            locks=locks,
        )


def greets(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=2) as connection:
            return connection.recv(4) == b"INFO"
    except OSError:
        return False
