"""The timeline as it grows: every entry once and in order, across dropped connections."""

import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from crewline.execution.v1.timeline_pb2 import (
    Draft,
    Entry,
    FollowTimelineRequest,
    FollowTimelineResponse,
    TimelineFilter,
)
from crewline.execution.v1.timeline_pb2_grpc import TimelineServiceStub
from crewline_cli.delivery.client import RETRY_SECONDS, ProjectClient
from crewline_common.errors import CrewlineError


class Feed:
    def __init__(self, client: ProjectClient, wanted: TimelineFilter, after: int) -> None:
        self.drafts: Sequence[Draft] = ()
        self._client = client
        self._wanted = wanted
        self._after = after
        self._frames: queue.SimpleQueue[FollowTimelineResponse] = queue.SimpleQueue()
        self._closed = threading.Event()
        # A channel of its own, since only closing it ends a read that another thread is in.
        self._channel = replace(client.install).channel("execution")

    def __enter__(self) -> Self:
        threading.Thread(target=self._listen, args=[self._after], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._channel.close()

    def wait(self, seconds: float) -> list[Entry]:
        """The new entries, as soon as there is an entry or a draft has grown."""
        entries: list[Entry] = []
        with suppress(queue.Empty):
            frame = self._frames.get(timeout=seconds)
            while True:
                entries += frame.entries
                self.drafts = frame.drafts
                frame = self._frames.get_nowait()
        return self._unseen(entries)

    def catch_up(self) -> list[Entry]:
        """All that has been written by now, however far behind the stream is."""
        return self._unseen(list(self._client.entries(self._wanted, self._after)))

    def _unseen(self, entries: list[Entry]) -> list[Entry]:
        entries = [entry for entry in entries if entry.number > self._after]
        self._after = entries[-1].number if entries else self._after
        return entries

    def _listen(self, after: int) -> None:
        request = FollowTimelineRequest(
            project_id=self._client.project.id, filter=self._wanted, after_number=after
        )
        while True:
            # A lasting failure shows in the caller's own calls. A closed channel raises ValueError.
            with suppress(CrewlineError, ValueError):
                for frame in TimelineServiceStub(self._channel).FollowTimeline(request):
                    self._frames.put(frame)
                    if frame.entries:
                        request.after_number = frame.entries[-1].number
            if self._closed.wait(RETRY_SECONDS):
                return
