"""OpenTelemetry's own SDK, set up to keep what it is given in memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from turnlog import SessionStore
from turnlog.plugins import OpenTelemetryPlugin


class Collected:
    """A tracer provider and a meter provider, with all that they have collected."""

    def __init__(self, exporter=None):
        self.exporter, self._reader = exporter or InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = self.tracers.get_tracer("the program")
        self._plugins = []

    def watch(self, store: SessionStore, **options) -> OpenTelemetryPlugin:
        plugin = OpenTelemetryPlugin(store, tracer_provider=self.tracers, meter_provider=self.meters, **options)
        self._plugins.append(plugin)
        return plugin

    def close(self) -> None:
        for plugin in self._plugins:
            plugin.close()

    def spans(self, name: str = "") -> list[ReadableSpan]:
        """Return the finished spans whose names start with `name`, in the order in which they began."""
        for plugin in self._plugins:
            assert plugin.flush(60)
        finished = [span for span in self.exporter.get_finished_spans() if span.name.startswith(name)]
        return sorted(finished, key=lambda span: span.start_time)

    def tree(self) -> list[str]:
        """Return the spans' names, each indented under its parent."""
        spans = self.spans()
        ids = {span.context.span_id for span in spans}

        def lines(span, depth):
            yield "  " * depth + span.name
            for child in spans:
                if child.parent and child.parent.span_id == span.context.span_id:
                    yield from lines(child, depth + 1)

        roots = [span for span in spans if not span.parent or span.parent.span_id not in ids]
        return [line for root in roots for line in lines(root, 0)]

    def points(self, name: str) -> list:
        """Return a metric's data points."""
        data = self._reader.get_metrics_data()
        scopes = [scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics]
        found = [metric for scope in scopes for metric in scope.metrics if metric.name == name]
        return [point for metric in found for point in metric.data.data_points]
