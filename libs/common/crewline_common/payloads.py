"""Opens a packed message, such as an event's payload."""

from typing import TypeVar

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from crewline.common.v1.events_pb2 import Event

MessageT = TypeVar("MessageT", bound=Message)


def payload(event: Event, kind: type[MessageT]) -> MessageT:
    if not event.payload.Unpack(message := kind()):
        raise TypeError(f"{event.type} holds a {event.payload.TypeName()}, not a {kind.__name__}.")
    return message


def unpack(packed: any_pb2.Any) -> Message:
    """For a message of any type whose module has been imported."""
    descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
    return message_factory.GetMessageClass(descriptor).FromString(packed.value)
