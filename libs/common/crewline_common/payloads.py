"""Opens a packed message, such as an event's payload."""

import importlib
import pkgutil
from functools import cache
from typing import TypeVar

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

import crewline
from crewline.common.v1.events_pb2 import Event

MessageT = TypeVar("MessageT", bound=Message)


def payload(event: Event, kind: type[MessageT]) -> MessageT:
    if not event.payload.Unpack(message := kind()):
        raise TypeError(f"{event.type} holds a {event.payload.TypeName()}, not a {kind.__name__}.")
    return message


def unpack(packed: any_pb2.Any) -> Message:
    """For a message of any of Crewline's types."""
    _import_every_proto()
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)


@cache
def _import_every_proto() -> None:
    for module in pkgutil.walk_packages(crewline.__path__, "crewline."):
        if module.name.endswith("_pb2"):
            importlib.import_module(module.name)
