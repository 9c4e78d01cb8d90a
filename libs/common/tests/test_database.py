"""A service's connections to PostgreSQL."""

from harness.people import new_user

HANG_UP = """
    SELECT pg_terminate_backend(pid, 30000) AS ended FROM pg_stat_activity
    WHERE usename = current_user AND state = 'idle' AND query NOT LIKE 'LISTEN%'
"""


def test_a_call_succeeds_after_the_database_closed_the_idle_connections(cluster):
    first = new_user(cluster)

    assert {"ended": True} in cluster.sql("gates", HANG_UP)

    assert new_user(cluster).id != first.id
