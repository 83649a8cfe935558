"""Decides whether handlers are traced. OpenTelemetry is an extra, so it is imported only on demand."""

import logging
import os
import sys

from redrive.adapters.handlers.handler import Handler
from redrive.adapters.log import log
from redrive.core.model.plan import Names

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def traced(handlers: dict[str, Handler], names: Names) -> dict[str, Handler]:
    """Wrap the handlers in spans if a tracer provider or an OTLP endpoint is set.

    Call this after the lifespan has been entered, because the lifespan may set the provider.
    """
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return handlers
    if not (_has_provider() or _set_up_export(names.group)):
        return handlers
    from redrive.runtime.telemetry.spans import with_spans

    return {name: with_spans(handler, names) for name, handler in handlers.items()}


def _has_provider() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def _set_up_export(service: str) -> bool:
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return False
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        log(logging.WARNING, "An OTLP endpoint is set, and nothing is traced. Install redrive[tracing].")
        return False
    named = "service.name" in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if named else {"service.name": service})
    provider = TracerProvider(resource=resource, shutdown_on_exit=True)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    # The provider is global, so that the handler's own spans are exported too.
    trace.set_tracer_provider(provider)
    return _has_provider()
