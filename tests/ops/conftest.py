import io
import json
import logging

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from counterfoil.programs import free_port
from counterfoil.worker import logs


class Log(io.StringIO):
    def events(self, name):
        return [line for line in map(json.loads, self.getvalue().splitlines()) if line["event"] == name]


@pytest.fixture
def log():
    """What a worker's stderr would hold, at the most talkative level."""
    root, ours, stream = logging.getLogger(), logging.getLogger("counterfoil"), Log()
    handlers, root_level, our_level = list(root.handlers), root.level, ours.level
    logs.configure("debug", stream=stream)
    yield stream
    logging.captureWarnings(False)
    root.handlers = handlers
    root.setLevel(root_level)
    ours.setLevel(our_level)


@pytest.fixture
def spans(monkeypatch):
    """A tracer provider for one test. The real global one can be set only once in a process."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"
