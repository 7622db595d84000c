"""What is open at the end of a log: a turn, a step, a stream, calls with no result.

It is a fold, small enough to be stored with every commit, so repair never searches the log.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec

from .blocks import ToolCall
from .events import Event, Selection
from .vocabulary import CHUNK


class OpenCall(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: str
    name: str
    arguments: str
    seq: int
    stage: Literal["asked", "deferred", "started"]

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.arguments)


class Cursor(msgspec.Struct, array_like=True):
    turn: int = 0
    step: int = 0
    in_turn: bool = False
    in_step: bool = False
    stream_start: int | None = None
    """The first chunk that no message accounts for."""
    calls: tuple[OpenCall, ...] = ()
    """In call order. Not a dict, because some models repeat an id."""
    request_header: int | None = None
    """The seq of the latest `request/header`."""

    def apply(self, event: Event[Any]) -> None:
        transition = _TRANSITIONS.get(event.type)
        if transition is not None:
            transition(self, event)

    def copy(self) -> "Cursor":
        return msgspec.structs.replace(self)

    def after(self, event: Event[Any]) -> "Cursor":
        """Like `apply`, but this cursor stays as it is."""
        transition = _TRANSITIONS.get(event.type)
        if transition is None:
            return self
        cursor = msgspec.structs.replace(self)
        transition(cursor, event)
        return cursor

    @property
    def deferred(self) -> tuple[OpenCall, ...]:
        return tuple([call for call in self.calls if call.stage == "deferred"])

    @property
    def unfinished(self) -> bool:
        """Whether repair has anything to do."""
        return self.in_turn or self.in_step or self.stream_start is not None or len(self.calls) > len(self.deferred)

    def find(self, call_id: str, *stages: str) -> int | None:
        """The position of the open call with this id, in the first of `stages` that has one."""
        for stage in stages:
            for position, call in enumerate(self.calls):
                if call.id == call_id and call.stage == stage:
                    return position
        return None


def _turn_start(cursor: Cursor, event: Event[Any]) -> None:
    cursor.turn, cursor.step = event.data["turn"], 0
    cursor.in_turn, cursor.in_step, cursor.stream_start = True, False, None


def _turn_end(cursor: Cursor, event: Event[Any]) -> None:
    cursor.in_turn, cursor.in_step, cursor.stream_start = False, False, None


def _step_start(cursor: Cursor, event: Event[Any]) -> None:
    cursor.turn, cursor.step = event.data["turn"], event.data["step"]
    cursor.in_step, cursor.stream_start = True, None


def _step_end(cursor: Cursor, event: Event[Any]) -> None:
    cursor.in_step, cursor.stream_start = False, None


def _step_retry(cursor: Cursor, event: Event[Any]) -> None:
    cursor.stream_start = None


def _chunk(cursor: Cursor, event: Event[Any]) -> None:
    if cursor.stream_start is None and event.data["delta"]:
        cursor.stream_start = event.seq


def _reply(cursor: Cursor, event: Event[Any]) -> None:
    cursor.stream_start = None
    asked = [block for block in event.data["content"] if block["type"] == "tool-call"]
    if asked:
        cursor.calls += tuple([OpenCall(b["id"], b["name"], b["arguments"], event.seq, "asked") for b in asked])


def _call(cursor: Cursor, event: Event[Any]) -> None:
    data, calls = event.data, cursor.calls
    stage: Literal["started", "deferred"] = "started" if event.type == "tool/call" else "deferred"
    at = cursor.find(data["callId"], "asked", "deferred", "started")
    if at is None:
        cursor.calls += (OpenCall(data["callId"], data["name"], data["arguments"], event.seq, stage),)
    else:
        cursor.calls = (*calls[:at], msgspec.structs.replace(calls[at], stage=stage), *calls[at + 1 :])


def _result(cursor: Cursor, event: Event[Any]) -> None:
    at = cursor.find(event.data["callId"], "started", "asked", "deferred")
    if at is not None:
        cursor.calls = cursor.calls[:at] + cursor.calls[at + 1 :]


def _request_header(cursor: Cursor, event: Event[Any]) -> None:
    cursor.request_header = event.seq


def _rewind(cursor: Cursor, event: Event[Any]) -> None:
    cursor.stream_start = None
    cursor.calls = tuple([call for call in cursor.calls if call.seq < event.data["before"]])


_TRANSITIONS: dict[str, Callable[[Cursor, Event[Any]], None]] = {
    "turn/start": _turn_start,
    "turn/end": _turn_end,
    "step/start": _step_start,
    "step/retry": _step_retry,
    "step/end": _step_end,
    CHUNK: _chunk,
    "assistant/message": _reply,
    "tool/call": _call,
    "tool/deferred": _call,
    "tool/result": _result,
    "request/header": _request_header,
    "history/rewind": _rewind,
}
CURSOR_EVENTS = Selection(frozenset(_TRANSITIONS), first_chunks=True)
