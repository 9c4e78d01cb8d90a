"""Starts a process's JSON logs, its `/metrics` and its trace export."""

import logging
import os
import sys

import prometheus_client
import structlog
from opentelemetry import trace
from structlog.typing import EventDict

from crewline_common.settings import Settings


def start_telemetry(service: str, settings: Settings) -> None:
    _log_as_json(service, settings.log_level)
    host, _, port = settings.metrics_listen.rpartition(":")
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.start_http_server(int(port), host.strip("[]"))
    if {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} & set(os.environ):
        _export_traces(service)


def _log_as_json(service: str, level: str) -> None:
    def add_origin(_logger: object, _method: str, entry: EventDict) -> EventDict:
        entry["service"] = service
        if (span := trace.get_current_span().get_span_context()).is_valid:
            entry["trace_id"] = trace.format_trace_id(span.trace_id)
        return entry

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                add_origin,
                structlog.processors.format_exc_info,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.JSONRenderer(),
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("crewline"),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    logging.getLogger("crewline").setLevel(level.upper())


def _export_traces(service: str) -> None:
    # Imported here, so that a process which exports nothing doesn't pay for the SDK.
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": f"crewline-{service}"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
