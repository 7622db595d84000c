"""A turn: a prompt, and the steps that answer it."""

from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...log.admission import Draft, admit, admit_text
from ...log.blocks import Content, ToolCall
from ...log.call_events import LEFT_WITH_FORK, Data, failed_result, missing_result, passed_over_result
from ...log.errors import InvalidState, StorageError, TurnCancelled
from ...log.event_types import TraceParent
from ...log.events import Event
from ...log.messages import user_entries
from ...log.open_calls import OpenCall
from ...log.values import FrozenDict
from ...runtime.sync_async import Preload, Steps, Wait, twin
from ...storage.approvals import is_shared_with_fork
from ..read.calls import key_of
from ..read.traces import latest_trace_parent
from ..write.observer import Leaving, Observer, TurnOrigin
from ..write.recorder import Recorder
from .call_lookup import settleable_calls, take_back_unknown_result
from .decisions import answer_calls, applying_decisions
from .scope import Scope, abort_cause, describe, is_cancellation, lone_cancel
from .step import Step, answer_open_calls
from .tool_run import ToolRun
from .turn_state import TurnState

if TYPE_CHECKING:
    from ..session import Session

_FROM_THE_USER = FrozenDict(kind="user")


def admit_prompt(content: Content) -> list[Draft]:
    """Validate a prompt, and return the events to append for it.

    Tool results among its blocks, as in Anthropic's format, come first as events of their own.
    """
    if type(content) is str:
        return [admit_text("user/message", content, source=_FROM_THE_USER)]
    draft = admit("user/message", {"content": content, "source": _FROM_THE_USER})
    blocks = draft.data["content"]
    if not any(block["type"] == "tool-result" for block in blocks):
        return [draft]
    drafts = [admit(*entry) for entry in user_entries(blocks)]
    for each in drafts:
        each.blobs.update({digest: draft.blobs[digest] for digest in each.blobs})
    return drafts


def append_prompt(recorder: Recorder, drafts: list[Draft]) -> Event[Any]:
    """Append the events of `admit_prompt`, and return the last. The caller holds `recorder.order`."""
    for draft in drafts:
        earlier = _unknown_call_answered_by(recorder, draft) if draft.type == "tool/result" else None
        if earlier is None:
            event = recorder.append(draft)
            continue
        with recorder.session.together():
            take_back_unknown_result(recorder, earlier)
            place = {"providerData": FrozenDict(callIndex=earlier.index)} if earlier.shares_id else {}
            event = recorder.append(replace(draft, data=draft.data | place))
    return event


def _unknown_call_answered_by(recorder: Recorder, result: Draft) -> OpenCall | None:
    if recorder.buffer.open_state.find_to_answer(result.data) is not None:
        return None
    return next((call for call in settleable_calls(recorder) if call.id == result.data["callId"]), None)


def moves_on(drafts: list[Draft]) -> bool:
    """Return whether a prompt leaves waiting calls behind, which one that holds only tool results does not."""
    return bool(drafts) and drafts[-1].type == "user/message"


def settle_for_prompt(recorder: Recorder, drafts: list[Draft]) -> None:
    """Before a new prompt, record "not run" for each waiting call that is not approved, and gets no result from it."""
    if recorder.buffer.open_state.calls and moves_on(drafts):
        answered = {draft.data["callId"] for draft in drafts[:-1]}
        calls = [
            call
            for call in recorder.buffer.open_state.calls
            if call.id not in answered and call.stage != "started" and not call.is_approved
        ]
        answer_calls(recorder, calls, partial(_passed_over, recorder))


def pass_over_waiting_calls(recorder: Recorder) -> None:
    """Record "not run" for every deferred call, even an approved one."""
    answer_calls(recorder, recorder.buffer.open_state.deferred, partial(_passed_over, recorder))


def _passed_over(recorder: Recorder, call: OpenCall) -> Data:
    """Return the result for a call that will not run here. It had no effect, unless a fork can run it."""
    if call.stage != "deferred":
        return missing_result(call)
    stored = recorder.buffer.stored
    with suppress(StorageError):  # If the store is down, the turn starts anyway, so that the prompt is kept.
        if call.deferral is not None and is_shared_with_fork(stored.db, stored.row.log, key_of(stored, call)):
            return failed_result(call.id, LEFT_WITH_FORK)
    return passed_over_result(call, stored.header.inherited_event_count)


class Turn(Scope):
    """The `with` block of one turn.

    However the block ends, every call that is not deferred has a result, and the log is durable.
    """

    def __init__(self, recorder: Recorder, prompt: Content | None) -> None:
        self.number = 0
        self.data: Any = None
        """The JSON that was submitted with the prompt, frozen. A turn that is driven by hand has None."""
        self.attempt = 1
        """Which try this is since the last step that ended well, counted from 1."""
        self._recorder, self._buffer = recorder, recorder.buffer
        self._prompt = [] if prompt is None else admit_prompt(prompt)
        self._state = TurnState(recorder.buffer)
        self._submitted_in: TraceParent | None = None
        self._continues: TraceParent | None = None

    @property
    def session(self) -> "Session":
        """The `Session` that this turn is in."""
        return self._recorder.session

    @property
    def suspended(self) -> bool:
        """Whether a deferred call stops the next request."""
        return bool(self._buffer.open_state.deferred)

    def step(self) -> Step:
        """Return a `with` block for one call to the model."""
        return Step(self._recorder, self._state)

    def tool(self, call: ToolCall | str) -> ToolRun:
        """Return a `with` block in which to run a call outside its step, such as one of `session.approved_calls`.

        For one of `session.unknown_calls`, the new result takes the place of the old one.
        """
        return ToolRun(self._recorder, call, self._state.check, or_unknown=True)

    def check_cancelled(self) -> None:
        """Read the inbox, and raise `TurnCancelled` if `store.cancel` has asked for this turn to stop.

        Call it inside long tools. Steps and deltas check for themselves.
        """
        self._state.check()
        self._state.raise_if_cancelled()

    acheck_cancelled = twin(check_cancelled)

    def _enter(self) -> Steps[None]:
        recorder = self._recorder
        if not recorder.history.loaded:
            yield Preload(recorder.history.catch_up)
        self._buffer.check_open()
        yield from self._prepare()
        if recorder.store_listeners.observer is not None and self._carries_on():
            with suppress(StorageError):
                self._continues = yield Wait(partial(latest_trace_parent, self._buffer.prefix()))
        if recorder.parent_turn is not None:  # A cancel that came before this turn reached only the parent.
            yield Wait(recorder.parent_turn.raise_if_cancelled)
        if self._buffer.open_state.calls:
            with suppress(StorageError):  # If the store is down, the turn starts anyway, so that the prompt is kept.
                last_chance = self._passes_over_calls() and not self._buffer.open_state.in_turn
                yield from applying_decisions(recorder, last_chance=last_chance)
        with recorder.order:
            self._buffer.check_open()
            if self._buffer.open_state.in_turn:
                raise InvalidState(f"session {self._buffer.header.id!r} is already in a turn. End that one first.")
            self._begin()

    def _prepare(self) -> Steps[None]:
        """Read what the turn must know from the store before it starts."""
        # The start of a turn is not stored at once, so a cancel request cannot always name the turn. Reading the
        # inbox's counter now tells which requests were sent later. The next commit could not tell: it sees the
        # same inbox whether a request came just before this point or just after. Nor could two hosts' clocks.
        if not self._recorder.runs_submission:  # If it does, the caller is told that it is already in a turn.
            self._state.inbox_number_at_start = yield from self._recorder.checking_not_queued()

    def _carries_on(self) -> bool:
        """Return whether the turn takes up the work of the last one, which a crash cut off or an approval held up."""
        recovery = self.session.recovery
        return self.suspended or (recovery is not None and recovery.turn == self._buffer.open_state.turn)

    def _passes_over_calls(self) -> bool:
        """Return whether the calls that are undecided as the turn starts will be answered as not run."""
        return moves_on(self._prompt)

    def _begin(self) -> None:
        """Log the turn's start and its prompt. The caller holds `recorder.order`."""
        recorder = self._recorder
        if self._prompt:
            settle_for_prompt(recorder, self._prompt)
        self.number = self._state.number = self._buffer.open_state.turn + 1
        self._state.is_open, recorder.abort_turn, recorder.latest_turn = True, self._abort, self._state
        recorder.record("turn/start", self._start_data())
        if self._prompt:
            append_prompt(recorder, self._prompt)

    def _start_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {"turn": self.number}
        if (observer := self._recorder.store_listeners.observer) is not None:
            origin = TurnOrigin(self.number, self.attempt, self._submitted_in, self._continues)
            if (trace_parent := observer.turn_starting(self._recorder, origin)) is not None:
                data["trace"] = trace_parent
        return data

    def _tell(self, observer: Observer) -> Leaving | None:
        return observer.turn_entered(self._recorder)

    def _exit(self, error: BaseException | None) -> Steps[None]:
        self._end(error)
        yield from self._recorder.flushing()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await super().__aexit__(kind, error, traceback)
        # A `TaskGroup` wraps what its tools raise, and `except TurnCancelled` would miss that.
        if (cancel := lone_cancel(error)) is not None:
            raise cancel from None

    def _abort(self) -> None:
        self._end(TurnCancelled("the session was closed", cause="closed"))

    def _end(self, error: BaseException | None) -> None:
        recorder = self._recorder
        with recorder.order:
            if self._state.end_step is not None:
                self._state.end_step(error)
            if not self._state.is_open:
                return
            if self._buffer.refusal is None and self._buffer.open_state.in_turn:
                answer_open_calls(recorder)
                recorder.record("turn/end", self._end_data(error))
            self._state.is_open, recorder.abort_turn = False, None

    def _end_data(self, error: BaseException | None) -> dict[str, Any]:
        return {"turn": self.number, "reason": self._reason(error)}

    def _reason(self, error: BaseException | None) -> dict[str, Any]:
        """Return the `reason` of the `turn/end` event, for a block that ended with `error`."""
        if is_cancellation(error):
            return {"kind": "aborted", "cause": self._state.abort_cause or abort_cause(error)}
        if error is not None:
            return {"kind": "error", "message": describe(error)}
        if self._buffer.open_state.deferred:
            return {"kind": "suspended"}
        return {"kind": "max-tokens" if self._state.finish == "max-tokens" else "completed"}
