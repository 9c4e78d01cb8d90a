from contextlib import contextmanager

import pytest

from crewline.common.v1.events_pb2 import Event
from crewline_common.errors import CrewlineError


@pytest.fixture
def events(cluster, project):
    """`events("pr.")` is the project's events whose type starts so, oldest first."""

    def read(prefix):
        query = "SELECT event FROM events WHERE project_id = %s ORDER BY position"
        stored = (
            Event.FromString(row["event"]) for row in cluster.sql("gates", query, [project.id])
        )
        return [event for event in stored if event.type.startswith(prefix)]

    return read


@pytest.fixture
def refused():
    @contextmanager
    def expect(reason, saying=""):
        with pytest.raises(CrewlineError) as failure:
            yield
        assert failure.value.reason_name == reason
        assert saying in failure.value.message

    return expect
