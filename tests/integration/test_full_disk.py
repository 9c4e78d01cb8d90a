"""One task, through a full disk under execution, under git and under PostgreSQL."""

import secrets

import pytest

from crewline.common.v1.errors_pb2 import ORIGIN_INFRA
from crewline_execution.loop.steps import CUT_OFF
from crewline_standin import call
from harness import eventually
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.disks import SmallDisks
from harness.workers import AGAIN, REPORT, scripted

pytestmark = pytest.mark.rule("CL-254")

# Fills the disk if it finds it crowded, clears up and fails, as a build would.
HUNGRY_TEST = """
    [ "$(df -Pm . | awk 'NR == 2 { print $4 }')" -lt 150 ] || exit 0
    cat /dev/zero >big; rm big; exit 1
"""


@pytest.fixture
def cluster(new_cluster):
    return new_cluster().start()


@pytest.fixture
def disks(cluster):
    disks = SmallDisks(cluster, ("execution", "git", "postgres"), "256m")
    yield disks
    disks.close()


def test_a_full_disk_is_named_blames_nobody_and_loses_nothing(disks, job, bound_model, cluster):
    model, large = bound_model, secrets.token_hex(30_000)
    job.folder.commit({"flood.sh": "cat /dev/zero >/tmp/all\n"})
    steps = [
        write("first.txt"),
        terminal("sh flood.sh"),
        terminal("ls /tmp"),
        terminal("touch undone.txt"),
        write("third.txt", large),
        call("write_file", path="checks/test_hungry", content=HUNGRY_TEST),
        DONE,
    ]
    model.script(*steps, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    holds = [model.hold(agent="dev-*", turn=turn) for turn in (3, 4, 6)]

    def stops_for(disk):
        stopped = job.json("watch")
        assert (stopped["status"], stopped["origin"]) == ("blocked", "infra"), job.said
        (item,) = job.json("inbox")
        assert disk in item["summary"]
        assert "is full" in item["summary"]
        assert "tried again by itself" in item["detail"]

    job.task("--auto")
    stops_for("/execution/")
    job("resume")

    holds[0].wait()
    disks.fill("git")
    holds[0].release()
    stops_for("/git/")
    job("resume")
    stops_for("/git/")
    assert model.requests[-1].turn == 3
    disks.empty("git")
    job("resume")

    holds[1].wait()
    before = cluster.log("execution").count("DISK_FULL")
    disks.fill("postgres")
    holds[1].release()
    eventually(lambda: cluster.log("execution").count("DISK_FULL") > before)
    disks.empty("postgres")
    cluster.start("postgres")

    holds[2].wait()
    (crowd := disks.folder("execution") / "crowd").write_bytes(bytes(120 << 20))
    holds[2].release()
    stops_for("/execution/")
    crowd.unlink()
    job("resume")

    merged = job.merge()
    assert {path.name for path in merged.path.glob("*.txt")} == {"first.txt", "third.txt"}
    assert (merged.path / "third.txt").read_text() == large
    *_, last = model.seen(agent="dev-*")
    _, flooded, listed, undone, *others = last.results
    assert (last.turn, flooded, undone) == (6, CUT_OFF, CUT_OFF)
    assert "over 1 MB that it wrote are gone" in listed
    assert "all" not in listed.split()
    assert not any("Error" in each for each in others)
    assert {each.origin for each in job.payloads("agent.error")} == {ORIGIN_INFRA}


@pytest.mark.rule("CL-211")
def test_an_outside_worker_that_fills_the_disk_is_told_so(disks, job, bound_model):
    model, worker = bound_model, scripted(job)
    model.script(worker.run("cat /dev/zero >all; sleep 600"), agent="dev-*")
    model.script(worker.write("greeting.txt", "Hello.\n"), REPORT, agent="dev-*", match=AGAIN)
    model.script(APPROVE, agent="qa-*")

    assert job.task("--worker", worker.name, "--auto")["status"] == "awaiting_merge", job.said

    assert "The disk filled up" in model.seen(agent="dev-*", match=AGAIN)[0].text
