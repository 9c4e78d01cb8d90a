import pytest

from crewline.common.v1.events_pb2 import Event
from crewline_common.errors import CrewlineError
from harness.backlog import Planner


@pytest.fixture
def agent(cluster, project):
    def present(name, delivery_id="dlv_1", session_id="ses_1", **scope):
        grant = cluster.agent(
            project, name, delivery_id=delivery_id, session_id=session_id, **scope
        )
        return Planner(grant, project)

    return present


@pytest.fixture
def po(agent):
    return agent("po")


@pytest.fixture
def person(owner, project):
    return Planner(owner, project)


@pytest.fixture
def events(cluster, project):
    """The project's events whose type starts like this, in order."""

    def read(prefix=""):
        rows = cluster.sql(
            "backlog",
            "SELECT event FROM events WHERE project_id = %s AND starts_with(type, %s) "
            "ORDER BY position",
            [project.id, prefix],
        )
        return [Event.FromString(row["event"]) for row in rows]

    return read


@pytest.fixture
def refused():
    """`with refused("NOT_FOUND", "part of the message"):`"""

    def expect(reason, text=None):
        return pytest.raises(CrewlineError, match=text, check=lambda e: e.reason_name == reason)

    return expect
