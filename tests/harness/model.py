"""The scripted model server, as a fixture."""

import pytest

from crewline_standin import StandIn


@pytest.fixture
def model():
    """A stand-in of the test's own. What it refused is in the captured log of a test that fails."""
    with StandIn() as server:
        yield server
