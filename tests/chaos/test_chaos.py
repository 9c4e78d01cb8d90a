"""Deliveries under faults. `make test` takes each kind of fault once, and `make chaos` many times.

The seed fixes the order of the faults and the pauses between them. Where each lands in the work is
up to the scheduler.
"""

import itertools
import os
import re
import time
from collections import Counter
from random import Random

import pytest
from chaos.customer import Customer
from chaos.faults import FAULTS

from crewline.common.v1.events_pb2 import Event
from crewline.execution.v1.timeline_pb2 import ListTimelineRequest
from crewline.execution.v1.timeline_pb2_grpc import TimelineServiceStub
from crewline.git.v1.pull_requests_pb2 import ListPullRequestsRequest
from crewline.git.v1.pull_requests_pb2_grpc import PullRequestServiceStub
from crewline_cli.stack.services import SERVICES
from crewline_standin import Reply, Usage
from harness import eventually
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.small_task import TEST_COMMAND, adopting, use_standin

WANTED = int(os.environ.get("FAULTS") or len(FAULTS))
SEED = int(os.environ.get("SEED") or 1)
CUSTOMERS = 3
FILES = 3


@pytest.fixture
def cluster(new_cluster):
    return new_cluster().start()


def script(model):
    """Each reply has an input count of its own, by which its row is found in the ledger."""
    counts = itertools.count(1000)

    def billed(*calls):
        return Reply("Next step. " * 10, calls, usage=Usage(next(counts), 2000))

    def develop(request):
        name = re.search(r"note-\w+", request.opening)[0]
        if request.turn < FILES:
            return billed(write(f"{name}/{request.turn}.txt", name))
        if request.turn == FILES:
            return billed(terminal(TEST_COMMAND))
        return billed(DONE)

    model.script(develop, agent="dev*", repeat=True)
    model.script(lambda _: billed(APPROVE), agent="qa*", repeat=True)


def shuffled_for_ever(random):
    while True:
        yield from random.sample(list(FAULTS), len(FAULTS))


def timeline(owner, project_id):
    entries = []
    while True:
        request = ListTimelineRequest(project_id=project_id, after_number=len(entries))
        if not (page := owner.client(TimelineServiceStub).ListTimeline(request).entries):
            return entries
        entries += page


def logged_events(cluster, project_id):
    query = "SELECT event FROM events WHERE project_id = %s"
    rows = (row for service in SERVICES for row in cluster.sql(service, query, [project_id]))
    return [Event.FromString(row["event"]).id for row in rows]


@pytest.mark.rule("CL-31")
@pytest.mark.timeout(300 + 20 * WANTED)
def test_faults_lose_nothing(cluster, owner, crewline, model, tmp_path):
    random = Random(SEED)
    use_standin(crewline, model)
    script(model)
    customers = []
    for name in (f"notes-{number}" for number in range(CUSTOMERS)):
        options = adopting(tmp_path / name)
        project = crewline("project", "create", name, *options, "--setup-command", "", "--json")
        customers.append(Customer(owner, project.json["id"], Random(random.random())))

    def tend(ordering):
        for customer in customers:
            customer.tend(ordering=ordering)
        return [customer for customer in customers if customer.order]

    def progress():
        return len(model.requests), sum(len(customer.merged) for customer in customers)

    hits, last = Counter(), progress()
    for fault in itertools.islice(shuffled_for_ever(random), WANTED):
        time.sleep(random.uniform(0, 0.5))
        # In flight: the work has moved since the last fault, and some is under way now.
        eventually(
            lambda: tend(True) and progress() != last and any(c.working() for c in customers)
        )
        last = progress()
        FAULTS[fault](cluster, Random(random.random()))
        hits[fault] += 1
    eventually(lambda: not tend(False), timeout=240)

    for customer in customers:
        check_repository(owner, crewline, customer, tmp_path)
        eventually(lambda: has_whole_timeline(cluster, owner, customer.project_id))
    ledger = eventually(lambda: settled_ledger(cluster, crewline))
    check_ledger(ledger, model)

    orders = [order for customer in customers for order in customer.merged]
    print(f"\nSeed {SEED}: {hits.total()} faults in flight: {dict(sorted(hits.items()))}")
    print(f"{len(orders)} deliveries merged, {sum(o.capped for o in orders)} after a raised cap.")
    print(
        f"{len(model.requests)} calls, {len(ledger)} rows, {sum(r['estimated'] for r in ledger)} estimated."
    )


def check_repository(owner, crewline, customer, folder):
    request = ListPullRequestsRequest(project_id=customer.project_id)
    opened = owner.client(PullRequestServiceStub).ListPullRequests(request).pull_requests
    assert Counter(each.scope.delivery_id for each in opened) == {o.id: 1 for o in customer.merged}

    clone = folder / customer.project_id
    crewline("clone", clone, "-p", customer.project_id)
    written = Counter(file.read_text() for file in clone.glob("note-*/*.txt"))
    assert written == {order.name: FILES for order in customer.merged}


def has_whole_timeline(cluster, owner, project_id):
    entries = timeline(owner, project_id)
    assert [entry.number for entry in entries] == list(range(1, len(entries) + 1))
    assert sorted(entry.event.id for entry in entries) == sorted(logged_events(cluster, project_id))
    return entries


def settled_ledger(cluster, crewline):
    assert not cluster.sql("llm-gateway", "SELECT id FROM holds")
    return crewline("usage", "--json").json


def check_ledger(ledger, model):
    """A served call has its exact row, once. If its gateway died first, it has an estimated one."""
    served = {request.usage.input for request in model.requests if request.usage}
    exact = Counter(row["input_tokens"] for row in ledger if not row["estimated"])
    assert set(exact.values()) == {1}
    assert set(exact) <= served
    assert len(served - set(exact)) <= sum(row["estimated"] for row in ledger)
