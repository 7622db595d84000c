"""Recording a response in a step: `record`, `stream` and their async twins, for any provider."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..log.blocks import Reasoning, Text, ToolCall
from ..log.errors import IncompleteStream, InvalidInput, InvalidState, TurnlogError
from ..sessions.session import recorder_of
from ..sessions.turns.scope import describe, is_cancellation
from ..sessions.turns.step import Reply, Step, abandon_attempt, add_deltas, bill_attempt, meter_attempt
from .decoder import Decoder, Delta, Outcome, Unfinished, new_call_id
from .details import DISCARDED, REQUESTED_MODEL, storable
from .native import Json, json_object, without
from .requesting import sealed

# By name, since no SDK or HTTP library is a dependency.
_CONNECTION_ERRORS = frozenset(["APIConnectionError", "TransportError", "ClientPayloadError"])
MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)


class _Recording:
    """A recording feeds one response to a decoder, and writes its chunks and then its reply to a step."""

    def __init__(self, decoder: Decoder, step: Step, response: Any) -> None:
        if not isinstance(step, Step):
            raise InvalidInput(f"a response is recorded in a step, from turn.step(), not in a {type(step).__name__}.")
        if inspect.iscoroutine(response):
            response.close()
            raise InvalidInput("the response has not been awaited. Use `await arecord(step, await client...)`.")
        self._decoder, self._step, self._response = decoder, step, response
        self._meter = decoder.meter()
        self._is_whole = isinstance(response, Mapping) or hasattr(response, "model_dump")
        self._reply: Reply | None = None
        self._started = False

    @property
    def reply(self) -> Reply:
        """Return the recorded reply. It exists once the iteration has ended."""
        if self._reply is None:
            raise InvalidState("the reply is not recorded yet. Iterate over the stream to its end first.")
        return self._reply

    def _sync(self) -> Iterator[Delta]:
        with self._attempt():
            if self._is_whole:
                yield from self._take_whole()
                return
            if isinstance(self._response, str | bytes) or not isinstance(self._response, Iterable):
                raise InvalidInput(
                    f"cannot record a {type(self._response).__name__}. Pass a response or a stream of "
                    f"{self._decoder.provider}, as SDK objects or dicts. For an async stream, use arecord or astream."
                )
            try:
                for event in self._response:
                    yield from self._take(event)
            finally:
                getattr(self._response, "close", bool)()
            self._finish()

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Wrap the reading of a response. A failure abandons its chunks, so that the step can be tried again."""
        if self._started:
            raise InvalidState("this stream has been read already. Its `reply` is the result.")
        self._started = True
        self._step.discard()
        meter_attempt(self._step, self._meter)
        try:
            yield
        except Exception as error:
            if isinstance(error, Unfinished):
                incomplete = self._incomplete(f"the provider reported: {error}")
                abandon_attempt(self._step, incomplete)
                raise incomplete from None
            if not is_cancellation(error):
                abandon_attempt(self._step, error)
            if any(kind.__name__ in _CONNECTION_ERRORS for kind in type(error).__mro__):
                raise self._incomplete(describe(error)) from error
            raise

    def _take(self, event: Any) -> list[Delta]:
        decoder = self._decoder
        try:
            event = decoder.as_json(event)
            self._meter.read(event)  # First, in case decoding fails.
            decoder.feed(event)
        except MALFORMED as error:
            raise self._malformed(error) from error
        deltas, decoder.deltas = decoder.deltas, []
        if deltas:
            add_deltas(self._step, deltas)
        elif self._meter.reported:
            bill_attempt(self._step)
        return deltas

    def _whole_outcome(self) -> Outcome:
        response = self._decoder.as_json(self._response)
        self._meter.read(response)
        return self._decoder.whole(response)

    def _take_whole(self) -> list[Delta]:
        self._finish()
        deltas = []
        for index, block in enumerate(self.reply.message.content):
            if isinstance(block, ToolCall):
                deltas.append(Delta("tool-call", block.arguments, index, block.id, block.name))
            elif isinstance(block, Text | Reasoning) and block.text:
                deltas.append(Delta("text" if isinstance(block, Text) else "reasoning", block.text, index))
        return deltas

    def _finish(self) -> None:
        decoder = self._decoder
        try:
            outcome = self._whole_outcome() if self._is_whole else decoder.outcome()
            if outcome is None:
                raise self._incomplete("it has no final event")
            content, details = _finished(outcome)
            content, model = sealed(recorder_of(self._step.session), decoder.provider, content)
            data = {
                decoder.provider: storable(details) or None,
                REQUESTED_MODEL: model,
                "paused": outcome.paused or None,
            }
        except TurnlogError:
            raise
        except MALFORMED as error:
            raise self._malformed(error) from error
        self._reply = self._step.reply(
            content=content,
            provider=decoder.provider,
            model=outcome.model,
            finish=outcome.finish,
            provider_data=without(data) or None,
        )

    def _incomplete(self, cause: str) -> IncompleteStream:
        return IncompleteStream(
            f"the response of {self._decoder.provider} for session {self._step.session.id!r} ended early: {cause}. "
            "Nothing was added to the history, so the step can be tried again."
        )

    def _malformed(self, error: Exception) -> InvalidInput:
        return InvalidInput(
            f"session {self._step.session.id!r} was given something that is not a response of "
            f"{self._decoder.provider} ({describe(error)}). Record it with the module of the API that sent it."
        )


def _finished(outcome: Outcome) -> tuple[list[Json], Json]:
    """Return a reply's blocks and details, ready to store.

    A call that must not run, or that the token limit cut short, is moved to the details. A call whose id repeats is
    given a new one, so that it gets its own result.
    """
    content, ids = [], set()
    discarded = list(outcome.details.get(DISCARDED, ()))
    for block in outcome.content:
        if block["type"] == "tool-call":
            if outcome.calls_void or outcome.finish == "refusal" or _is_cut(block, outcome):
                discarded.append(block)
                continue
            block["id"] = new_call_id() if block["id"] in ids else block["id"]
            ids.add(block["id"])
        content.append(block)
    return content, outcome.details | {DISCARDED: discarded} if discarded else outcome.details


def _is_cut(call: Json, outcome: Outcome) -> bool:
    if outcome.finish != "max-tokens":
        return False
    if outcome.cut_call is None:
        return json_object(call["arguments"]) is None
    return outcome.cut_call and call is outcome.content[-1]


class Recording(_Recording):
    """A stream that is being recorded. Iterate over it for the deltas; afterwards, `reply` is the result."""

    def __iter__(self) -> Iterator[Delta]:
        return self._sync()


class AsyncRecording(_Recording):
    """An async stream that is being recorded. Iterate over it with `async for`; afterwards, `reply` is the result."""

    async def __aiter__(self) -> AsyncIterator[Delta]:
        response = self._response
        if not isinstance(response, AsyncIterable):
            for delta in self._sync():
                yield delta
            return
        with self._attempt():
            try:
                async for event in response:
                    for delta in self._take(event):
                        yield delta
            finally:
                closing = getattr(response, "aclose", getattr(response, "close", bool))()
                if inspect.isawaitable(closing):
                    await closing
            self._finish()


class Verbs:
    """The `record` and `stream` functions of one provider, with their async twins.

    Each takes a stream or a whole response, as SDK objects or plain JSON, and closes the stream. A stream that
    ends early raises `IncompleteStream`, and adds nothing to the history.
    """

    def __init__(self, decoder: type[Decoder]) -> None:
        self._decoder = decoder

    def stream(self, step: Step, response: object) -> Recording:
        """Yield a response's deltas while recording it. The result's `reply` is set at the end."""
        return Recording(self._decoder(), step, response)

    def astream(self, step: Step, response: object) -> AsyncRecording:
        """Do as `stream` does, for use with `async for`."""
        return AsyncRecording(self._decoder(), step, response)

    def record(self, step: Step, response: object) -> Reply:
        """Record a stream or a whole response as the step's reply."""
        recording = self.stream(step, response)
        for _ in recording:
            pass
        return recording.reply

    async def arecord(self, step: Step, response: object) -> Reply:
        """Do as `record` does, for a response from an async client."""
        recording = self.astream(step, response)
        async for _ in recording:
            pass
        return recording.reply
