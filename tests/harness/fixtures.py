"""The fixtures that every test can ask for."""

import pytest

from harness.cluster import Cluster

LOG_LINES_SHOWN = 40
_clusters = []


def _cluster_factory():
    made = []

    def make(env=None):
        made.append(Cluster(env))
        _clusters.append(made[-1])
        return made[-1]

    yield make
    for cluster in made:
        _clusters.remove(cluster)
        cluster.close()


new_cluster = pytest.fixture(_cluster_factory, name="new_cluster")
new_module_cluster = pytest.fixture(_cluster_factory, name="new_module_cluster", scope="module")
new_session_cluster = pytest.fixture(_cluster_factory, name="new_session_cluster", scope="session")


@pytest.fixture(scope="session")
def cluster(new_session_cluster):
    """Shared by every test. One that does lasting harm takes `new_cluster()` instead."""
    return new_session_cluster()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows what the services logged during a test that failed."""
    report = yield
    if report.failed or call.when == "teardown":
        for cluster in _clusters:
            for name, lines in cluster.new_log_lines().items():
                if lines and report.failed:
                    report.sections.append((f"{name} log", "\n".join(lines[-LOG_LINES_SHOWN:])))
    return report
