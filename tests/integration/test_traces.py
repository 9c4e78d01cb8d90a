"""One trace follows a task through every service, and holds nothing private."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from harness import eventually
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.model import KEY


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.exports = []

    def Export(self, request, context):  # noqa: N802
        self.exports.append(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self):
        """Each with the name of its service."""
        return [
            (attributes(batch.resource)["service.name"].string_value, span)
            for export in self.exports
            for batch in export.resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]


def attributes(holder):
    return {each.key: each.value for each in holder.attributes}


@pytest.fixture
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None)


@pytest.fixture
def cluster(new_cluster, collector):
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
    return new_cluster(exporting).start()


def test_one_trace_crosses_grpc_and_nats_with_no_prompt_or_key(job, bound_model, collector):
    bound_model.script([terminal("ls private-command"), write(), DONE], agent="dev-*")
    bound_model.script(APPROVE, agent="qa-*")
    job.task(text="Add a private-greeting")
    job.merge()

    def whole_trace():
        spans = collector.spans()
        (trace_id,) = [span.trace_id for _, span in spans if span.name.endswith("/StartDelivery")]
        found = [(service, span) for service, span in spans if span.trace_id == trace_id]
        assert {"process pr.merged", "execute_tool"} <= {span.name for _, span in found}
        assert len({service for service, _ in found}) == 5
        ids = {span.span_id for _, span in found}
        assert [span.name for _, span in found if span.parent_span_id not in ids] == [
            "crewline.execution.v1.DeliveryService/StartDelivery"
        ]
        return [span for _, span in found]

    calls = [attributes(span) for span in eventually(whole_trace) if span.name.startswith("chat ")]
    assert [call["gen_ai.agent.name"].string_value for call in calls] == [
        "dev-main",
        "qa-automation",
    ]
    assert all(call["gen_ai.usage.input_tokens"].int_value for call in calls)
    exported = b"".join(export.SerializeToString() for export in collector.exports)
    for private in ("private-", "You are", KEY, job.owner.token):
        assert private.encode() not in exported
