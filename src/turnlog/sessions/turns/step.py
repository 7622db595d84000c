"""A step: one call to the model, and the tools that its reply asks for."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import msgspec

from ...log.admission import admit
from ...log.blocks import Content, Text, ToolCall, as_blocks
from ...log.call_events import call_data, missing_result
from ...log.errors import InvalidState
from ...log.event_types import Usage
from ...log.messages import Message
from ...log.repair import interrupted_messages
from ...runtime.sync_async import Steps, twin
from ..read.calls import key_of
from ..write.delivery import delivering
from ..write.observer import Leaving, Observer
from ..write.recorder import Recorder
from .attempt_usage import UsageSource, attempt_usage
from .call_lookup import find_call
from .decisions import answer_calls, applying_decisions, deferral_fields, log_decisions
from .scope import Scope, describe, is_cancellation
from .stream import Stream
from .tool_run import ToolRun
from .turn_state import TurnState

if TYPE_CHECKING:
    from ..session import Session


class Reply(msgspec.Struct, frozen=True):
    """The model's recorded message, with its token usage.

    `finish` is why the model stopped, if that was given. `max-tokens` also becomes the turn's reason.
    """

    message: Message
    usage: Usage | None = None
    finish: str | None = None

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.message.tool_calls


def answer_open_calls(recorder: Recorder) -> None:
    """Give an error result to every call that has none, unless it is deferred."""
    if calls := recorder.buffer.open_state.calls:
        answer_calls(recorder, [call for call in calls if call.stage != "deferred"], missing_result)


class Step(Scope):
    """The `with` block of one call to the model.

    Before its body runs, the log is durable, and what `store.send` left in the inbox has been appended.

    Chunks become history only through `reply`, so a step that raises can simply be tried again. One that is cancelled
    keeps the text that it streamed, as an interrupted message.
    """

    def __init__(self, recorder: Recorder, turn: TurnState) -> None:
        self.number = 0
        self._recorder, self._turn, self._buffer = recorder, turn, recorder.buffer
        self._stream: Stream | None = None
        self._meter: UsageSource | None = None
        self._open = self._abandoned = False
        self._failure: dict[str, str] = {}
        """The `error` field of the event that closes the current attempt, once that has failed."""

    @property
    def session(self) -> "Session":
        """The `Session` that this step is in."""
        return self._recorder.session

    def text_delta(self, text: str, *, index: int | None = None) -> None:
        """Stream text. A new block starts when the kind of delta changes, unless `index` names one."""
        stream = self._stream
        if stream is None or self._buffer.inbox_entries:
            stream = self._checked_stream()
        stream.add("text", text, index)

    def reasoning_delta(self, text: str, *, index: int | None = None) -> None:
        """Stream the model's reasoning. `index` is as for `text_delta`."""
        stream = self._stream
        if stream is None or self._buffer.inbox_entries:
            stream = self._checked_stream()
        stream.add("reasoning", text, index)

    def tool_call_delta(self, id: str, name: str | None, arguments: str, *, index: int | None = None) -> None:
        """Stream a call's arguments. Deltas of several calls may interleave."""
        stream = self._stream
        if stream is None or self._buffer.inbox_entries:
            stream = self._checked_stream()
        stream.add("tool-call", arguments, index, id, name)

    def reply(
        self,
        usage: Usage | Mapping[str, Any] | None = None,
        *,
        content: Content | None = None,
        provider: str | None = None,
        model: str | None = None,
        finish: str | None = None,
        provider_data: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Record the model's message, which is `content` if given and otherwise what was streamed.

        A step has only one reply.
        """
        with self._recorder.order:
            streamed = self._open_stream().content()
            if usage is None and self._meter is not None:
                usage, model = self._meter.usage() or None, model or self._meter.model
            extras = {
                "usage": usage,
                "provider": provider,
                "model": model,
                "finish": finish,
                "providerData": provider_data,
            }
            data = {"content": streamed if content is None else content}
            given = {name: value for name, value in extras.items() if value is not None}
            draft = admit("assistant/message", data | given)
            event = self._recorder.append(draft)
            self._stream, self._meter, self._turn.finish = None, None, finish
        blocks = streamed if content is None else as_blocks(event.data["content"])
        counts = None if usage is None else msgspec.convert(event.data["usage"], Usage)
        return Reply(Message("assistant", blocks, event.seq, event.data.get("providerData")), counts, finish)

    def discard(self) -> None:
        """Abandon what has been streamed, to ask the model again within this step."""
        with self._recorder.order:
            self._abandon_attempt()
            self._open_stream()

    def tool(self, call: ToolCall | str) -> ToolRun:
        """Return a `with` block in which to run a call, given as itself or by id. Several may run at once."""
        return ToolRun(self._recorder, call, self._check)

    def defer(self, call: ToolCall | str, *, note: str | None = None, expires: timedelta | None = None) -> None:
        """Leave a call waiting for `store.decide`. Repair passes over it, and `turn.tool` runs it later.

        `note` is for whoever decides. If nobody has within `expires`, the call is answered as not run. Only `expires`
        causes I/O, to read the database's clock.
        """
        if self._buffer.header.parent_call is not None:
            raise InvalidState(
                f"session {self._buffer.header.id!r} is a sub-agent, so its calls cannot wait for approval: its "
                "parent's call could not wait with them. Defer the parent's call, or return the request as its result."
            )
        fields = deferral_fields(self._buffer.stored.db, note, expires)
        with self._recorder.order:
            self._check()
            found = find_call(self._recorder, call)
            if found.deferral is None:  # Asking twice must not wipe out a decision.
                data = call_data(self._buffer.open_state, found) | {"callKey": key_of(self._buffer.stored, found)}
                self._recorder.record("tool/deferred", data | fields, len(found.arguments))

    adefer = twin(defer)

    def _abandon_attempt(self) -> None:
        """Drop what has been streamed. If the step makes another attempt, a `step/retry` event comes first."""
        if self._stream is not None:
            self._stream, self._abandoned = None, True

    def _enter(self) -> Steps[None]:
        recorder = self._recorder
        if self._buffer.open_state.calls:
            yield from applying_decisions(recorder)
        with recorder.order:
            self._turn.check()
            if self._buffer.open_state.in_step:
                raise InvalidState(f"session {self._buffer.header.id!r} is already in a step. End that one first.")
            answer_open_calls(recorder)
            self.number = self._buffer.open_state.step + 1
            self._open, self._stream, self._turn.end_step = True, Stream(recorder), self._end
            recorder.record("step/start", self._numbers())
        yield from recorder.flushing()
        self._turn.check()
        while entries := self._buffer.inbox_entries.copy():
            self._turn.note_cancels(entries)
            yield from delivering(recorder, entries)
            log_decisions(recorder)
            yield from recorder.flushing()
            self._turn.check()

    def _tell(self, observer: Observer) -> Leaving | None:
        return observer.step_entered(self._recorder)

    def _end(self, error: BaseException | None) -> None:
        recorder = self._recorder
        with recorder.order:
            if not self._open:
                return
            stream, self._stream = self._stream, None
            if error is not None and not is_cancellation(error) and (stream is not None or self._abandoned):
                self._failure = self._failure or {"error": describe(error)}
            if self._buffer.refusal is None and self._buffer.open_state.in_step:
                if error is not None:
                    answer_open_calls(recorder)
                spent, self._meter = attempt_usage(self._meter), None
                if stream is not None and is_cancellation(error):
                    texts = [block.text for block in stream.content() if isinstance(block, Text) and block.text.strip()]
                    for message in interrupted_messages(texts):
                        recorder.record("assistant/message", message | spent)
                        spent = {}
                recorder.record("step/end", self._numbers() | spent | self._failure)
                if error is None and stream is None and not self._abandoned and self._turn.on_progress is not None:
                    self._turn.on_progress()
            self._open, self._turn.end_step = False, None

    def _numbers(self) -> dict[str, Any]:
        return {"turn": self._turn.number, "step": self.number}

    def _check(self) -> None:
        self._turn.check()
        if not self._open:
            raise InvalidState("this step is not open. Use it inside its `with` block.")

    def _checked_stream(self) -> Stream:
        """Check for a cancel, and return the stream. A delta skips this while the inbox is empty, for speed."""
        self._turn.check()
        return self._open_stream()

    def _open_stream(self) -> Stream:
        """Return the current attempt's stream, starting a new attempt if the last was abandoned."""
        if self._abandoned and self._open:
            with self._recorder.order:
                spent = attempt_usage(self._meter)
                if spent or self._buffer.open_state.stream_start is not None:
                    self._recorder.record("step/retry", self._numbers() | spent | self._failure)
                self._stream, self._meter, self._abandoned, self._failure = Stream(self._recorder), None, False, {}
        if self._stream is None:
            self._buffer.check_open()
            raise InvalidState("this step is not open, or already has its reply. Start another with turn.step().")
        return self._stream


def add_deltas(step: Step, deltas: Iterable[tuple[str, str, int, str | None, str | None]]) -> None:
    """Stream deltas of any kind, each as `(kind, text, index, call id, tool name)`. This is for the providers."""
    for kind, text, index, id, name in deltas:
        stream = step._stream  # noqa: SLF001
        if stream is None or step._buffer.inbox_entries:  # noqa: SLF001
            stream = step._checked_stream()  # noqa: SLF001
        stream.add(kind, text, index, id, name)


def meter_attempt(step: Step, meter: UsageSource) -> None:
    """Have the step log what `meter` has read, however the current attempt ends. This is for the providers."""
    step._meter = meter  # noqa: SLF001
    step._open_stream().bill_first_chunk(meter)  # noqa: SLF001


def bill_attempt(step: Step) -> None:
    """Make sure that the log has the usage which a stream reported before its first delta, in case of a kill."""
    step._open_stream().bill_now()  # noqa: SLF001


def abandon_attempt(step: Step, error: BaseException) -> None:
    """Drop what a failed response streamed. Unlike `Step.discard`, this logs nothing yet and never raises."""
    step._abandon_attempt()  # noqa: SLF001
    if step._abandoned:  # noqa: SLF001
        step._failure = {"error": describe(error)}  # noqa: SLF001
