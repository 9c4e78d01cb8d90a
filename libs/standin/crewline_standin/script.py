"""Which request gets which reply, fault or hold."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from crewline_standin.replies import Call, Fault, Reply
from crewline_standin.request import RefusedError, Request

log = logging.getLogger(__name__)

Answer = str | Call | Sequence[str | Call] | Reply | Fault
Line = Answer | Callable[[Request], Answer]


class When(TypedDict, total=False):
    """Picks requests. With no condition it picks them all."""

    agent: str
    """A name, or a pattern such as `dev-*`."""
    task: str
    match: str
    """Text in the opening."""
    turn: int


def picks(when: When, request: Request) -> bool:
    return (
        ("agent" not in when or fnmatchcase(request.agent or "", when["agent"]))
        and ("task" not in when or when["task"] == request.task)
        and ("match" not in when or when["match"] in request.opening)
        and ("turn" not in when or when["turn"] == request.turn)
    )


@dataclass
class _Conversation:
    when: When
    lines: Sequence[Line]
    repeat: bool

    @property
    def precision(self) -> tuple[int, bool]:
        return len(self.when), "*" not in self.when.get("agent", "*")


class Hold:
    """Keeps replies back until it is released."""

    def __init__(self, when: When, after_frames: int) -> None:
        self.when = when
        self.after_frames = after_frames
        self.requests: list[Request] = []
        self._arrival = threading.Condition()
        self._released: Future[None] = Future()
        self._released.set_running_or_notify_cancel()  # A caller that hangs up can't cancel it.

    def wait(self, count: int = 1, timeout: float = 60) -> Request:
        """Blocks until so many requests have been held, and returns the last of them."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"{len(self.requests)} of {count} requests came: {self.when}.")
        return self.requests[count - 1]

    def release(self) -> None:
        """Lets the held replies go, and holds no more."""
        if not self.released:
            self._released.set_result(None)

    @property
    def released(self) -> bool:
        return self._released.done()

    async def keep(self, request: Request) -> None:
        with self._arrival:
            self.requests.append(request)
            self._arrival.notify_all()
        await asyncio.wrap_future(self._released)


class Script:
    def __init__(self) -> None:
        self.unmatched: list[Request] = []
        self._conversations: list[_Conversation] = []
        self._faults: list[tuple[When, Fault]] = []
        self._holds: list[Hold] = []

    def script(self, *replies: Line, repeat: bool = False, **when: Unpack[When]) -> None:
        """Adds a conversation, a reply to a turn. With `repeat` the last one serves for ever.

        Of those that match a request, the most precise is used, and then the latest.
        """
        self._conversations.insert(0, _Conversation(when, replies, repeat))

    def fail(self, fault: Fault | int, times: int = 1, **when: Unpack[When]) -> None:
        """Fails the next requests that match, with a fault or an HTTP status."""
        self._faults += [(when, Fault(fault) if isinstance(fault, int) else fault)] * times

    def hold(self, after_frames: int = 0, **when: Unpack[When]) -> Hold:
        """Holds every reply that matches, before it starts or after so many frames of a stream."""
        self._holds.append(Hold(when, after_frames))
        return self._holds[-1]

    def take_fault(self, request: Request) -> Fault | None:
        for index, (when, _) in enumerate(self._faults):
            if picks(when, request):
                return self._faults.pop(index)[1]
        return None

    def hold_for(self, request: Request) -> Hold | None:
        return next((h for h in self._holds if not h.released and picks(h.when, request)), None)

    def answer(self, request: Request) -> Reply | Fault:
        line = self._line(request)
        try:
            answer = line(request) if callable(line) else line
        except Exception as error:
            log.exception("The reply to %r raised.", request)
            raise RefusedError(f"The stand-in's reply to {request!r} raised {error!r}.") from error
        if isinstance(answer, Fault):
            return answer
        reply = answer if isinstance(answer, Reply) else _reply_of(answer)
        calls = tuple(
            replace(call, id=call.id or f"call_{request.turn}_{index}")
            for index, call in enumerate(reply.calls)
        )
        return replace(reply, calls=calls).within(request.output_limit)

    def _line(self, request: Request) -> Line:
        matching = [c for c in self._conversations if picks(c.when, request)]
        if matching:
            chosen = max(matching, key=lambda conversation: conversation.precision)
            turn = request.turn - chosen.when.get("turn", 0)
            if turn < len(chosen.lines) or chosen.repeat:
                return chosen.lines[min(turn, len(chosen.lines) - 1)]
            why = f"its conversation ends after {len(chosen.lines)} replies"
        else:
            why = f"no conversation matches the opening {request.opening[:80]!r}"
        self.unmatched.append(request)
        raise RefusedError(
            f"The stand-in has no reply for {request!r}: {why}. Last heard: {request.news[:300]!r}"
        )


def _reply_of(answer: str | Call | Sequence[str | Call]) -> Reply:
    parts = [answer] if isinstance(answer, str | Call) else answer
    return Reply(
        text="".join(part for part in parts if isinstance(part, str)),
        calls=tuple(part for part in parts if isinstance(part, Call)),
    )
