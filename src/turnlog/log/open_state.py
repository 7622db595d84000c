"""The open state says what is unfinished at the end of a log: a turn, a step, a stream, or calls with no result.

It is updated with each event and is small enough to store with every commit, so repair never searches the log.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from .event_types import CHUNK, OUTCOME_UNKNOWN
from .events import Event, Selection
from .open_calls import Decision, Deferral, OpenCall

ADAPTERS_FIELDS = frozenset(["langgraph", "agentsItems", "draft"])
"""A reply with one of these fields was logged by an adapter."""


class OpenState(msgspec.Struct, array_like=True):
    """An open state describes one point in a log. `turn` and `step` keep the latest numbers after those have ended."""

    turn: int = 0
    step: int = 0
    in_turn: bool = False
    in_step: bool = False
    stream_start: int | None = None
    """This is the seq of the first chunk of a stream that has not yet become a message."""
    calls: tuple[OpenCall, ...] = ()
    """The open calls stand in call order. They are not keyed by id, because some models repeat an id."""
    request_header: int | None = None
    """This is the seq of the latest `request/header`."""
    unknown: tuple[OpenCall, ...] = ()
    """These calls have been answered, since the last step began, with an outcome that is unknown."""
    partial: bool = False
    """This is true while `unknown` may lack calls, because the fold began from a state that release 0.1.0 stored."""
    graph: Literal["running", "waiting"] | None = None
    """A LangGraph thread or an ADK run has started a tool that has no result yet, or has stopped at an interrupt."""

    def apply(self, event: Event[Any]) -> None:
        """Update this state with the log's next event."""
        transition = _TRANSITIONS.get(event.type)
        if transition is not None:
            transition(self, event)

    def copy(self) -> "OpenState":
        return msgspec.structs.replace(self)

    def after(self, event: Event[Any]) -> "OpenState":
        """Return the state that follows `event`, and leave this one as it is."""
        transition = _TRANSITIONS.get(event.type)
        if transition is None:
            return self
        open_state = msgspec.structs.replace(self)
        transition(open_state, event)
        return open_state

    @property
    def deferred(self) -> tuple[OpenCall, ...]:
        return tuple([call for call in self.calls if call.stage == "deferred"])

    @property
    def undecided(self) -> tuple[OpenCall, ...]:
        """The calls that wait for `store.decide`, which an adapter's deferred calls do not."""
        return tuple([call for call in self.calls if call.is_undecided])

    @property
    def approved(self) -> tuple[OpenCall, ...]:
        return tuple([call for call in self.calls if call.is_approved])

    @property
    def next_expiry(self) -> int | None:
        """The earliest time, on the database's clock, at which an undecided call expires."""
        deadlines = [call.deferral.expires_at for call in self.undecided if call.deferral]
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    @property
    def is_detailed(self) -> bool:
        """Whether the state holds everything, and not only what release 0.1.0 stores."""
        return not self.partial and all(call.time is not None for call in (*self.calls, *self.unknown))

    def outline(self) -> tuple[object, ...]:
        """Return the part of the state that release 0.1.0 stores too."""
        calls = [(call.id, call.name, call.arguments, call.seq, call.stage) for call in self.calls]
        return self.turn, self.step, self.in_turn, self.in_step, self.stream_start, calls, self.request_header

    @property
    def unfinished(self) -> bool:
        """Return whether repair has anything to do. Deferred calls need no repair."""
        return self.in_turn or self.in_step or self.stream_start is not None or len(self.calls) > len(self.deferred)

    def find(self, call_id: str, *stages: str) -> int | None:
        """Return the position of the first open call with this id, trying each of `stages` in turn."""
        for stage in stages:
            for position, call in enumerate(self.calls):
                if call.id == call_id and call.stage == stage:
                    return position
        return None

    def find_to_run(self, data: Mapping[str, Any]) -> int | None:
        """Return the position of the open call that a `tool/call` or a `tool/deferred` with this data is for."""
        return self._addressed(data, "asked", "deferred", "started")

    def find_to_answer(self, data: Mapping[str, Any]) -> int | None:
        """Return the position of the open call that a `tool/result` with this data answers."""
        return self._addressed(data, "started", "asked", "deferred")

    def without(self, call: OpenCall) -> tuple[OpenCall, ...]:
        """Return the open calls other than `call`."""
        return tuple([other for other in self.calls if not other.is_same(call)])

    def _addressed(self, data: Mapping[str, Any], *stages: str) -> int | None:
        """Find an event's call. Its field `nth` chooses among the open calls that have its id, counting from 0."""
        if "nth" in data:
            positions = [position for position, call in enumerate(self.calls) if call.id == data["callId"]]
            if data["nth"] in range(len(positions)):
                return positions[int(data["nth"])]
        return self.find(data["callId"], *stages)


def _turn_start(open_state: OpenState, event: Event[Any]) -> None:
    open_state.turn, open_state.step = event.data["turn"], 0
    open_state.in_turn, open_state.in_step, open_state.stream_start = True, False, None


def _turn_end(open_state: OpenState, event: Event[Any]) -> None:
    open_state.in_turn, open_state.in_step, open_state.stream_start = False, False, None
    if event.data.get("outcome") in ("cancelled", "failed"):
        # The next prompt's handler would run again the very call that was cancelled, or that killed its worker.
        open_state.unknown = ()


def _step_start(open_state: OpenState, event: Event[Any]) -> None:
    open_state.turn, open_state.step = event.data["turn"], event.data["step"]
    open_state.in_step, open_state.stream_start = True, None
    open_state.unknown, open_state.partial = (), False


def _step_end(open_state: OpenState, event: Event[Any]) -> None:
    open_state.in_step, open_state.stream_start = False, None


def _step_retry(open_state: OpenState, event: Event[Any]) -> None:
    open_state.stream_start = None


def _chunk(open_state: OpenState, event: Event[Any]) -> None:
    if open_state.stream_start is None and (event.data["delta"] or "usage" in event.data):
        open_state.stream_start = event.seq


def _reply(open_state: OpenState, event: Event[Any]) -> None:
    open_state.stream_start = None
    if not event.data.get("interrupted"):
        open_state.unknown, open_state.partial = (), False
    asked = [block for block in event.data["content"] if block["type"] == "tool-call"]
    if asked:
        uses = Counter([block["id"] for block in asked]) if len(asked) > 1 else {}
        of_adapter = not ADAPTERS_FIELDS.isdisjoint(event.data)
        for index, block in enumerate(asked):
            id, name, arguments = block["id"], block["name"], block["arguments"]
            shares_id = uses.get(id, 1) > 1
            open_state.calls += (
                OpenCall(id, name, arguments, event.seq, "asked", event.time, index, shares_id, of_adapter),
            )


def _called(open_state: OpenState, event: Event[Any]) -> None:
    data = event.data
    earlier = None
    if "replaces" in data:
        earlier = next((call for call in open_state.unknown if call.unknown_at == data["replaces"]), None)
    if earlier is None:
        at = open_state.find_to_run(data)
        call = _new_call(event, "started") if at is None else open_state.calls[at]
    else:
        open_state.unknown = tuple([call for call in open_state.unknown if call is not earlier])
        at, call = None, replace(earlier, seq=event.seq)
    ran_with = None if data["arguments"] == call.arguments else data["arguments"]
    key = _field(data, "callKey", str) or call.logged_key
    _put(open_state, at, replace(call, stage="started", logged_key=key, ran_with=ran_with))


def _deferred(open_state: OpenState, event: Event[Any]) -> None:
    data = event.data
    # A call that a rewind brings back says where it stood in its reply, and is never one of those that are open.
    at = None if "callIndex" in data else open_state.find_to_run(data)
    call = _new_call(event, "deferred") if at is None else open_state.calls[at]
    key, deferral = _field(data, "callKey", str), None
    # Release 0.1.0 logged no key, but its `step.defer` was always inside a step.
    if key is not None or (open_state.in_step and not call.of_adapter and not data.get("adapter")):
        since = _field(data, "since", int) or event.time
        deferral = Deferral(event.seq, since, _field(data, "note", str), _field(data, "expiresAt", int))
    _put(open_state, at, replace(call, stage="deferred", logged_key=key or call.logged_key, deferral=deferral))


def _decided(open_state: OpenState, event: Event[Any]) -> None:
    data = event.data
    for at, call in enumerate(open_state.calls):
        if call.deferral is not None and call.is_undecided and _is_decided_by(call, data):
            decision = Decision(data["approve"], data.get("arguments"), data.get("reason"))
            _put(open_state, at, replace(call, deferral=replace(call.deferral, decision=decision)))
            return


def _is_decided_by(call: OpenCall, decision: Mapping[str, Any]) -> bool:
    """Return whether a decision is for `call`. One that release 0.1.0 deferred has no logged key to go by."""
    if call.logged_key is not None:
        return bool(call.logged_key == decision["callKey"])
    return (call.seq, call.index) == (decision.get("callSeq"), decision.get("callIndex"))


def _result(open_state: OpenState, event: Event[Any]) -> None:
    data = event.data
    at = open_state.find_to_answer(data)
    if at is None:  # This may be the true result of a call whose outcome was unknown.
        settled = next((call for call in open_state.unknown if call.id == data["callId"]), None)
        open_state.unknown = tuple([call for call in open_state.unknown if call is not settled])
        return
    call = open_state.calls[at]
    open_state.calls = open_state.calls[:at] + open_state.calls[at + 1 :]
    if call.stage == "started" and (data.get("error") or {}).get("code") == OUTCOME_UNKNOWN:
        key = _field(data, "callKey", str) or call.logged_key
        open_state.unknown += (replace(call, logged_key=key, unknown_at=event.seq),)


def _saved_by_adapter(open_state: OpenState, event: Event[Any]) -> None:
    """Mark the open calls as an adapter's. Pydantic AI's replies have no field that shows it, but this follows them."""
    open_state.calls = tuple([replace(call, of_adapter=True) for call in open_state.calls])


def _graph_status(open_state: OpenState, event: Event[Any]) -> None:
    status = event.data.get("status") if isinstance(event.data, Mapping) else None
    open_state.graph = status if status in ("running", "waiting") else None


def _mirror_status(open_state: OpenState, event: Event[Any]) -> None:
    """Leave an open turn to the Claude Agent SDK's adapter. Its turns span many writes, so repair must not end them."""
    _graph_status(open_state, event)
    open_state.in_turn = False


def _graph_checkpoint(open_state: OpenState, event: Event[Any]) -> None:
    if open_state.graph and isinstance(event.data, Mapping) and not (event.data.get("ns") or event.data.get("behind")):
        open_state.graph = None


def _new_call(event: Event[Any], stage: Literal["started", "deferred"]) -> OpenCall:
    """Return the call that an event opens without a reply."""
    data = event.data
    index, shares_id = _field(data, "callIndex", int) or 0, data.get("sharesId") is True
    return OpenCall(data["callId"], data["name"], data["arguments"], event.seq, stage, event.time, index, shares_id)


def _put(open_state: OpenState, at: int | None, call: OpenCall) -> None:
    """Put `call` in place of the open call at position `at`, or else after the last."""
    calls = open_state.calls
    open_state.calls = (*calls, call) if at is None else (*calls[:at], call, *calls[at + 1 :])


def _field(data: Mapping[str, Any], name: str, kind: type) -> Any:
    """Return an optional field, unless it has another type. Under release 0.1.0, users could put anything in it."""
    value = data.get(name)
    return value if type(value) is kind else None


def _request_header(open_state: OpenState, event: Event[Any]) -> None:
    open_state.request_header = event.seq


def _rewind(open_state: OpenState, event: Event[Any]) -> None:
    open_state.stream_start, open_state.graph = None, None
    open_state.calls = tuple([call for call in open_state.calls if call.seq < event.data["before"]])
    open_state.unknown = tuple([call for call in open_state.unknown if (call.unknown_at or 0) < event.data["before"]])


_TRANSITIONS: dict[str, Callable[[OpenState, Event[Any]], None]] = {
    "turn/start": _turn_start,
    "turn/end": _turn_end,
    "step/start": _step_start,
    "step/retry": _step_retry,
    "step/end": _step_end,
    CHUNK: _chunk,
    "assistant/message": _reply,
    "tool/call": _called,
    "tool/deferred": _deferred,
    "tool/decided": _decided,
    "pydantic-ai/entry": _saved_by_adapter,
    "langgraph/status": _graph_status,
    "google-adk/status": _graph_status,
    "claude-agent-sdk/status": _mirror_status,
    "langgraph/checkpoint": _graph_checkpoint,
    "tool/result": _result,
    "request/header": _request_header,
    "history/rewind": _rewind,
}
OPEN_STATE_EVENTS = Selection(frozenset(_TRANSITIONS), first_chunks=True)
