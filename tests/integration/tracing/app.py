"""Handlers and a lifespan for the tracing tests.

The traced services run as separate processes, because a process can set its tracer provider only once.
"""

import asyncio
import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def fails_until_replayed(message):
    with trace.get_tracer("app").start_as_current_span("query"):
        pass
    if not message.replays:
        raise ConnectionError("down")


async def hangs_once(message):
    if message.attempt == 1:
        await asyncio.Event().wait()


def refuses_the_second(messages):
    return [ValueError(each.value) if each.offset == 1 else None for each in messages]


def own_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["COLLECTOR"])))
    trace.set_tracer_provider(provider)
    yield
