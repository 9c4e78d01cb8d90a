"""Events, from a service's commit to JetStream and to the timeline."""

import nats
import psycopg
import pytest

from crewline.common.v1.events_pb2 import Event
from harness import eventually


async def test_an_event_is_published_under_its_type_with_its_id(cluster, new_project):
    cluster.start("gates")
    client = await nats.connect(cluster.nats_url)
    try:
        created = await client.subscribe("crewline.gates.project.created")
        await client.flush()
        project = new_project()
        while True:
            message = await created.next_msg(30)
            if (event := Event.FromString(message.data)).scope.project_id == project.id:
                break
    finally:
        await client.close()

    assert message.headers["Nats-Msg-Id"] == event.id
    assert event.service == "gates"
    numbers = cluster.sql("gates", "SELECT count(number), max(number) FROM events")[0]
    assert event.number <= numbers["max"] == numbers["count"]


def test_events_cannot_be_changed_or_removed(cluster, project):
    for statement in ("DELETE FROM events", "UPDATE events SET type = 'other'"):
        with pytest.raises(psycopg.errors.RaiseException, match="append-only"):
            cluster.sql("gates", statement)


def test_losing_nats_and_its_store_loses_no_event(cluster, job):
    cluster.start()
    job("policy", "allow", "Terminal(one)")
    cluster.wipe("nats")
    job("policy", "allow", "Terminal(two)")
    eventually(lambda: len(job.events("permission.changed", "permission.granted")) == 2)

    cluster.start("nats")
    job("policy", "allow", "Terminal(three)")

    eventually(lambda: len(job.events("permission.changed", "permission.granted")) == 3)
