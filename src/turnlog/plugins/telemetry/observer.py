"""Turns what a store tells its observer into spans and metrics. Nothing that goes wrong here reaches a turn."""

import logging
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from opentelemetry.trace import SpanContext, SpanKind

from ...log.event_types import TraceParent
from ...log.events import Event
from ...log.open_calls import OpenCall
from ...log.spending import SPENDING_TYPES, calls_of
from ...providers.requesting import header_in_use
from ...runtime.interrupts import reraise_interrupt
from ...runtime.os_fork import take_part
from ...sessions.session import Session, recorder_of
from ...sessions.write.observer import Leaving, TurnOrigin
from ...sessions.write.recorder import Recorder
from .metrics import Metrics
from .spans import OpenSpan, Spans, current_span, span_named_by
from .turn_spans import TurnSpans, attributes_of_call

logger = logging.getLogger("turnlog")

T = TypeVar("T")
P = ParamSpec("P")


def _harmless(function: Callable[P, T]) -> Callable[P, T | None]:
    """Make a function log what it raises, and return None. A sampler or a span processor is the user's code."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            reraise_interrupt(error)
            logger.exception("telemetry could not be recorded")
            return None

    return guarded


class TelemetryObserver:
    """The `Observer` of a store that has an `OpenTelemetryPlugin`."""

    def __init__(self, spans: Spans, metrics: Metrics) -> None:
        self._spans, self._metrics = spans, metrics
        self._turns: dict[Recorder, TurnSpans] = {}
        self._turns_by_id: dict[str, TurnSpans] = {}
        """The same turns, for sub-agents to find their parents'."""
        take_part(self)

    @_harmless
    def submitting(self, id: str, queue: str) -> tuple[TraceParent | None, Leaving]:
        attributes = {"gen_ai.conversation.id": id, "turnlog.queue": queue}
        span = self._spans.start("submit", attributes, kind=SpanKind.PRODUCER)
        return span.trace_parent(), partial(self._submitted, span)

    @_harmless
    def turn_starting(self, recorder: Recorder, origin: TurnOrigin) -> TraceParent | None:
        """Start a turn's span under the first of the spans that led to it, with links to the others."""
        self._end_turn(recorder, {"kind": "interrupted"})
        leads = [span_named_by(origin.submitted), self._caller_of(recorder), span_named_by(origin.continued)]
        known = [lead for lead in leads if lead is not None]
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.conversation.id": recorder.id,
            "turnlog.turn.number": origin.number,
            "turnlog.turn.attempt": origin.attempt,
        }
        if recorder.buffer.header.parent_call is not None:
            attributes["turnlog.parent.id"] = recorder.buffer.header.parent_session
        span = self._spans.start("invoke_agent", attributes, parent=known[0] if known else None, links=known[1:])
        self._turns[recorder] = self._turns_by_id[recorder.id] = TurnSpans(self._spans, self._metrics, recorder, span)
        return span.trace_parent()

    @_harmless
    def turn_entered(self, recorder: Recorder) -> Leaving | None:
        return self._entered(recorder, TurnSpans.enter_turn)

    @_harmless
    def step_entered(self, recorder: Recorder) -> Leaving | None:
        return self._entered(recorder, TurnSpans.enter_step)

    @_harmless
    def tool_entered(self, recorder: Recorder, call: OpenCall) -> Leaving | None:
        return self._entered(recorder, partial(TurnSpans.enter_tool, call=call))

    @_harmless
    def appended(self, recorder: Recorder, event: Event[Any]) -> None:
        if event.type in SPENDING_TYPES:
            self._count_tokens(recorder, event)
        if event.type == "turn/end":
            self._end_turn(recorder, event.data["reason"])
        elif (turn := self._turns.get(recorder)) is not None:
            turn.apply(event)

    @_harmless
    def committed(self, seconds: float, error: Exception | None) -> None:
        failure = {} if error is None else {"error.type": type(error).__qualname__}
        self._metrics.commit.record(seconds, self._metrics.of_store | failure)

    @_harmless
    def lost(self, count: int) -> None:
        self._metrics.lost.add(count, self._metrics.of_store)

    @_harmless
    def opened(self, session: Session) -> None:
        """Count a repair. A fork closes what was open at its boundary in the same way, but no crash caused that."""
        recovery, header = session.recovery, session.header
        if recovery is not None and recovery.events[0].seq != header.inherited_event_count:
            self._metrics.repairs.add(1, self._metrics.of_store)
            for event in recovery.events:  # They hold what a stream had reported before the crash.
                self._count_tokens(recorder_of(session), event)

    @_harmless
    def closed(self, session: Session) -> None:
        """End the spans of a turn that could not log its end, because its session was lost."""
        recorder = recorder_of(session)
        with recorder.order:
            if recorder.buffer.lost and (turn := self._turns.get(recorder)) is not None:
                turn.turn.fail("OwnershipLost")
            self._end_turn(recorder, {"kind": "interrupted"})

    @_harmless
    def end_open_turns(self) -> None:
        for recorder in list(self._turns):
            with recorder.order:
                self._end_turn(recorder, {"kind": "unobserved"})

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        """In a child of `os.fork`, forget the turns that are the parent's."""
        if child:
            self._turns, self._turns_by_id = {}, {}

    @_harmless
    def _submitted(self, span: OpenSpan, error: BaseException | None) -> None:
        if error is not None:
            span.fail(type(error).__qualname__)
        self._spans.end(span)

    def _entered(self, recorder: Recorder, enter: Callable[[TurnSpans], Leaving]) -> Leaving | None:
        """Enter a block of the session's turn, unless that turn began before the plugin did."""
        with recorder.order:
            turn = self._turns.get(recorder)
            return None if turn is None else _harmless(enter(turn))

    def _caller_of(self, recorder: Recorder) -> SpanContext | None:
        """Return the caller's span. A sub-agent on a thread that has none belongs under its parent's tool."""
        header, current = recorder.buffer.header, current_span()
        if current is not None or header.parent_call is None:
            return current
        parent = self._turns_by_id.get(header.parent_session or "")
        return None if parent is None else parent.tool_with_key(header.parent_call)

    def _count_tokens(self, recorder: Recorder, event: Event[Any]) -> None:
        of_a_step = event.type in ("assistant/message", "step/retry", "step/end")
        for call in calls_of(event):
            header = header_in_use(recorder) if of_a_step else {}
            self._metrics.count_tokens(call.tokens, attributes_of_call(event.data | {"model": call.model}, header))

    def _end_turn(self, recorder: Recorder, reason: dict[str, Any]) -> None:
        if (turn := self._turns.pop(recorder, None)) is not None:
            if self._turns_by_id.get(recorder.id) is turn:
                del self._turns_by_id[recorder.id]
            turn.end(reason)
