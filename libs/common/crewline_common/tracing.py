"""Carries a trace across gRPC, NATS and the database, as a W3C `traceparent`."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

tracer = trace.get_tracer("crewline")
_propagator = TraceContextTextMapPropagator()


def current_traceparent() -> str:
    """Empty outside a trace."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent", "")


def continued(traceparent: str) -> Context:
    """The context in which a new span is a child of that one."""
    return _propagator.extract({"traceparent": traceparent})
