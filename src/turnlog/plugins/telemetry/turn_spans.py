"""The spans of one turn: its own, and one for each model call and each tool run.

Events start and end them, so a framework's recording gets them as a user's own loop does. The `with` blocks only
make them current, and say what was raised.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opentelemetry.trace import SpanContext, SpanKind

from ...log.blocks import as_blocks
from ...log.event_types import CHUNK
from ...log.events import Event
from ...log.messages import Message
from ...log.open_calls import OpenCall
from ...log.spending import UNKNOWN_MODEL, Tokens, calls_of
from ...providers.details import REQUESTED_MODEL
from ...providers.requesting import header_in_use
from ...sessions.turns.scope import describe, is_cancellation
from ...sessions.write.recorder import Recorder
from . import conventions
from .metrics import Metrics, for_metrics
from .spans import Attributes, OpenSpan, Spans

_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"


class TurnSpans:
    """The open spans of a turn that is running. Whoever calls a method holds the recorder's `order`."""

    def __init__(self, spans: Spans, metrics: Metrics, recorder: Recorder, turn: OpenSpan) -> None:
        self._spans, self._metrics, self._recorder = spans, metrics, recorder
        self.turn = turn
        self._call: OpenSpan | None = None
        """The model call that is under way."""
        self._tools: dict[tuple[int, int], tuple[OpenCall, OpenSpan]] = {}
        """The tools that are running, by their calls' seqs and indexes."""
        self._step_spans: list[OpenSpan] | None = None
        """The model calls that the open step's block has made current, or None if it makes none so."""

    def apply(self, event: Event[Any]) -> None:
        """Start or end whichever span an event of the turn starts or ends."""
        kind = event.type
        if kind == CHUNK:
            if self._call is not None and _FIRST_CHUNK not in self._call.attributes:
                seconds = (time.time_ns() - self._call.started) / 1e9
                self._call.attributes |= {_FIRST_CHUNK: seconds, "gen_ai.request.stream": True}
        elif kind in ("assistant/message", "step/end"):
            self._end_call(event)
        elif kind == "step/retry" and self._call is not None:
            self._call.fail("retried")
            self._end_call(event)
            self._start_call()
        elif kind == "tool/call":
            self._start_tools()
        elif kind == "tool/result":
            self._end_tools(event.data)

    def enter_turn(self) -> Callable[[BaseException | None], None]:
        self.turn.make_current()
        return partial(_leave, self.turn)

    def enter_step(self) -> Callable[[BaseException | None], None]:
        """Start the step's model call, now that the log is durable and only the call itself remains."""
        # An adapter enters its blocks from hooks and leaves them elsewhere, where nothing could be given back.
        step_spans: list[OpenSpan] = []
        self._step_spans = step_spans if self.turn.encloses_caller else None
        self._start_call()
        return partial(self._leave_step, step_spans)

    def enter_tool(self, call: OpenCall) -> Callable[[BaseException | None], None]:
        _, span = self._tools[call.seq, call.index]
        span.make_current()
        return partial(_leave, span)

    def tool_with_key(self, key: str) -> SpanContext | None:
        """Return the span of the running call that has this key. Any thread may ask."""
        running = list(self._tools.values())
        return next((span.span.get_span_context() for call, span in running if call.logged_key == key), None)

    def end(self, reason: Mapping[str, Any]) -> None:
        """End the turn's span, and any other that is still open. `reason` is as in `turn/end`."""
        self._end_call(None)
        for _, span in self._tools.values():
            span.fail("unfinished")
            self._end_tool(span)
        self._tools.clear()
        self.turn.attributes["turnlog.turn.reason"] = reason["kind"]
        if "cause" in reason:
            self.turn.attributes["turnlog.turn.cause"] = reason["cause"]
        if reason["kind"] == "error":
            self.turn.fail("_OTHER", reason.get("message"))
        self._metrics.turn.record(self._spans.end(self.turn), for_metrics(self.turn.attributes))

    def _start(self, name: str, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL) -> OpenSpan:
        attributes["gen_ai.conversation.id"] = self._recorder.id
        return self._spans.start(name, attributes, parent=self.turn.span.get_span_context(), kind=kind)

    def _start_call(self) -> None:
        self._call = span = self._start("chat", {"gen_ai.operation.name": "chat"}, SpanKind.CLIENT)
        if self._spans.content and span.span.is_recording() and self._recorder.history.loaded:
            history = self._recorder.session.derive_messages()
            span.content["gen_ai.input.messages"] = partial(conventions.messages_json, history)
        if self._step_spans is not None and self.turn.encloses_caller:
            span.make_current()
            self._step_spans.append(span)

    def _leave_step(self, step_spans: list[OpenSpan], error: BaseException | None) -> None:
        if self._call is not None:
            _note(self._call, error)
        for span in reversed(step_spans):
            span.give_back()

    def _end_call(self, event: Event[Any] | None) -> None:
        """End the model call that is under way, with what the event which closes it says of it."""
        span, self._call = self._call, None
        if span is None:
            return
        span.step_aside()  # What the step does next, such as running tools, is not part of the call.
        header, data = header_in_use(self._recorder), {} if event is None else event.data
        span.attributes |= attributes_of_call(data, header)
        span.attributes |= conventions.setting_attributes(header.get("settings") or {})
        span.attributes |= conventions.finish_attributes(data.get("finish"))
        if event is not None:
            span.attributes |= conventions.usage_attributes(sum((call.tokens for call in calls_of(event)), Tokens()))
        if event is not None and event.type == "assistant/message":
            span.content["gen_ai.output.messages"] = partial(_reply_json, event)
        if system := (header.get("options") or {}).get("system"):
            span.content["gen_ai.system_instructions"] = partial(conventions.instructions_json, system)
        operation, model = span.attributes["gen_ai.operation.name"], span.attributes.get("gen_ai.request.model")
        span.name = f"{operation} {model}" if model else operation
        self._metrics.call.record(self._spans.end(span), for_metrics(span.attributes))
        if _FIRST_CHUNK in span.attributes:
            self._metrics.first_chunk.record(span.attributes[_FIRST_CHUNK], for_metrics(span.attributes))

    def _start_tools(self) -> None:
        for call in self._running_calls():
            if (call.seq, call.index) not in self._tools:
                attributes = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": call.name,
                    "gen_ai.tool.call.id": call.id,
                    "gen_ai.tool.type": "function",
                }
                if call.logged_key is not None:
                    attributes["turnlog.call.key"] = call.logged_key
                span = self._start(f"execute_tool {call.name}", attributes)
                span.content["gen_ai.tool.call.arguments"] = partial(conventions.shortened, call.call.arguments)
                self._tools[call.seq, call.index] = call, span

    def _end_tools(self, result: Mapping[str, Any]) -> None:
        """End the span of the call that `result` has answered. Ids can repeat, so the open state tells which."""
        for place in self._tools.keys() - {(call.seq, call.index) for call in self._running_calls()}:
            _, span = self._tools.pop(place)
            if result.get("isError"):
                span.fail((result.get("error") or {}).get("code", "tool_error"))
            span.content["gen_ai.tool.call.result"] = lambda: conventions.result_text(as_blocks(result["content"]))
            self._end_tool(span)

    def _end_tool(self, span: OpenSpan) -> None:
        self._metrics.tool.record(self._spans.end(span), for_metrics(span.attributes))

    def _running_calls(self) -> list[OpenCall]:
        return [call for call in self._recorder.buffer.open_state.calls if call.stage == "started"]


def attributes_of_call(data: Mapping[str, Any], header: Mapping[str, Any]) -> Attributes:
    """Return the API and the models of a call, from the event that closes it, or else from the request's header."""
    model = data.get("model") if data.get("model") != UNKNOWN_MODEL else None
    requested = (data.get("providerData") or {}).get(REQUESTED_MODEL) or header.get("model")
    return conventions.call_attributes(data.get("provider") or header.get("provider"), requested, model)


def _leave(span: OpenSpan, error: BaseException | None) -> None:
    _note(span, error)
    span.give_back()


def _note(span: OpenSpan, error: BaseException | None) -> None:
    """Mark a span with the exception that is leaving its block. Being stopped from outside is not a failure."""
    if error is not None and not is_cancellation(error):
        span.fail(type(error).__qualname__, describe(error))


def _reply_json(event: Event[Any]) -> str:
    return conventions.messages_json([Message("assistant", as_blocks(event.data["content"]), event.seq)])
