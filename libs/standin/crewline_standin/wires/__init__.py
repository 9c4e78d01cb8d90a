"""The wire formats. Each is a module that reads a request and writes a reply."""

from collections.abc import Iterator
from typing import Protocol

from crewline_standin.catalog import Model
from crewline_standin.replies import Fault, Json, Reply, Usage
from crewline_standin.request import Request


class Wire(Protocol):
    STREAM_TYPE: str

    def read(self, request: Request) -> None:
        """Fills in the request from its body, or refuses it as the provider would."""

    def whole(self, request: Request, reply: Reply, usage: Usage | None) -> Json: ...

    def frames(self, request: Request, reply: Reply, usage: Usage | None) -> Iterator[bytes]: ...

    def error(self, fault: Fault) -> Json: ...

    def frame(self, data: Json) -> bytes: ...

    def listing(self, models: list[Model], query: dict[str, str]) -> Json: ...
