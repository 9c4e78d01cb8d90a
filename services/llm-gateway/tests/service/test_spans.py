from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from crewline_standin import Reply, Usage
from harness import eventually
from harness.model import KEY


class Collector(list):
    def Export(self, request, _context):  # noqa: N802
        for resource in request.resource_spans:
            self.extend(span for scope in resource.scope_spans for span in scope.spans)
        return trace_service_pb2.ExportTraceServiceResponse()


def test_a_call_has_a_genai_span_with_no_prompt_reply_or_key(gateway, model, cluster):
    name = gateway.bind().partition("/")[2]
    model.script(Reply("Private answer.", usage=Usage(1000, 100)))
    spans, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(spans, server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    traced = cluster.replica(
        "llm-gateway", {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    )

    gateway.chat("Private question?", at=traced)

    (rpc,) = eventually(lambda: [span for span in spans if span.name.endswith("/Chat")])
    cluster.kill(traced)
    server.stop(0)
    (call,) = [span for span in spans if span.name == f"chat {name}"]
    said = {each.key: each.value.string_value or each.value.int_value for each in call.attributes}
    assert call.parent_span_id == rpc.span_id
    assert said["gen_ai.provider.name"] == "openai-compatible"
    assert (said["gen_ai.usage.input_tokens"], said["crewline.cost_micros"]) == (1000, 4500)
    assert "Private" not in str(spans) and KEY not in str(spans)
