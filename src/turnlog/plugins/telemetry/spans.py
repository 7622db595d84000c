"""Starting a span, making it the current one, and ending it."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias

from opentelemetry import context, trace
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...log.event_types import TraceParent
from .ender import SpanEnder

Attributes: TypeAlias = dict[str, Any]

_W3C = TraceContextTextMapPropagator()
"""The program's own propagator is not used, because it would also store baggage, which can hold users' data."""
_INSIDE = context.create_key("turnlog spans")


class OpenSpan:
    """A span that has started. What is learnt of it is gathered here, and given to the span when it ends."""

    def __init__(self, span: trace.Span, name: str, started: int, attributes: Attributes) -> None:
        self.span, self.name, self.started, self.attributes = span, name, started, attributes
        self.content: dict[str, Callable[[], str]] = {}
        """For each attribute that holds content, this has the function that writes it."""
        self.error_type: str | None = None
        self.error_text: str | None = None
        self._outer: context.Context | None = None
        self._inner: context.Context | None = None

    def fail(self, error_type: str, text: str | None = None) -> None:
        """Mark the span as failed. The first cause that is given stands."""
        if self.error_type is None:
            self.error_type, self.error_text = error_type, text

    def make_current(self) -> None:
        """Make the spans that the caller starts from now on children of this one."""
        self._outer = context.get_current()
        self._inner = context.set_value(_INSIDE, (*_enclosing(), self), trace.set_span_in_context(self.span))
        context.attach(self._inner)

    def give_back(self) -> None:
        """Undo `make_current`, if the caller is still inside this span.

        A generator's block may end in another thread or task than it began in, where `context.detach` would fail.
        """
        if self._outer is not None and self.encloses_caller:
            context.attach(self._outer)

    def step_aside(self) -> None:
        """Make the span that was current before this one current again, wherever this one is or will be.

        The caller may be inside a span of their own, whose end restores the context that `make_current` attached. So
        that context is changed in place, which its own methods do not allow.
        """
        if self._inner is not None:
            dict.update(self._inner, trace.set_span_in_context(trace.get_current_span(self._outer), context.Context()))

    @property
    def encloses_caller(self) -> bool:
        return self in _enclosing()

    def trace_parent(self) -> TraceParent | None:
        """Return what another process needs to refer to this span, or None if no tracer is set up."""
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(self.span))
        return carrier or None


class Spans:
    """Starts spans on the caller's thread, and ends them on another."""

    def __init__(self, provider: TracerProvider | None, *, content: bool) -> None:
        self._tracer = trace.get_tracer("turnlog", version("turnlog"), provider)
        self.content = content
        self.ender = SpanEnder()

    def start(
        self,
        name: str,
        attributes: Attributes,
        *,
        parent: SpanContext | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Iterable[SpanContext] = (),
    ) -> OpenSpan:
        """Start a span under `parent`, or else under the caller's current span."""
        within = None if parent is None else trace.set_span_in_context(trace.NonRecordingSpan(parent))
        now = time.time_ns()
        span = self._tracer.start_span(name, within, kind, attributes, [trace.Link(link) for link in links], now)
        return OpenSpan(span, name, now, attributes)

    def end(self, open_span: OpenSpan) -> float:
        """End a span as of now, and return how many seconds it lasted."""
        now = time.time_ns()
        if open_span.error_type is not None:
            open_span.attributes["error.type"] = open_span.error_type
        if open_span.span.is_recording():
            self.ender.add(partial(self._export, open_span, now))
        return max(now - open_span.started, 0) / 1e9

    def _export(self, open_span: OpenSpan, ended: int) -> None:
        span = open_span.span
        try:
            span.update_name(open_span.name)
            span.set_attributes(open_span.attributes)
            if open_span.error_type is not None:
                span.set_status(StatusCode.ERROR, open_span.error_text if self.content else None)
            if self.content:
                span.set_attributes({name: write() for name, write in open_span.content.items()})
        finally:
            span.end(ended)


def span_named_by(trace_parent: object) -> SpanContext | None:
    """Return the span that a stored trace parent refers to, or None if it refers to none."""
    if not isinstance(trace_parent, Mapping) or not all(isinstance(value, str) for value in trace_parent.values()):
        return None
    return _valid(trace.get_current_span(_W3C.extract(trace_parent, context.Context())))


def current_span() -> SpanContext | None:
    """Return the caller's current span, or None if it has none."""
    return _valid(trace.get_current_span())


def _valid(span: trace.Span) -> SpanContext | None:
    return span.get_span_context() if span.get_span_context().is_valid else None


def _enclosing() -> tuple[OpenSpan, ...]:
    """Return those of the plugin's spans that the caller is inside."""
    spans = context.get_value(_INSIDE)
    return spans if isinstance(spans, tuple) else ()
