"""Running one tool call, so that it gets exactly one result whatever happens."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ...log.admission import Draft, admit
from ...log.blocks import ToolCall
from ...log.call_events import ADVICE, FAILED, Data, call_data, declined_result, failed_result, result_data
from ...log.errors import InvalidState
from ...log.event_types import NOT_STARTED, OUTCOME_UNKNOWN
from ...log.events import Event
from ...log.open_calls import Decision, OpenCall
from ...log.results import result_content
from ...log.values import freeze
from ...runtime.sync_async import Steps, arun
from ...storage.approvals import decisions_in
from ..read.calls import key_of
from ..write.observer import Leaving, Observer
from ..write.recorder import Recorder
from .call_lookup import find_call, id_of, take_back_unknown_result
from .decisions import applying_decisions
from .scope import Scope, describe, is_cancellation
from .turn_state import TurnState

if TYPE_CHECKING:
    from ..session import Session


class ToolRun(Scope):
    """The `with` block in which one tool call runs.

    The call is durable before the block's body runs. If it cannot be stored, the body does not run. A body that
    raises gives the model an error result. One that is cancelled, or that ends without calling `result`, tells the
    model that the outcome is unknown.
    """

    def __init__(
        self, recorder: Recorder, call: ToolCall | str, check_open: Callable[[], None], *, or_unknown: bool = False
    ) -> None:
        self._recorder, self._given, self._check_open = recorder, call, check_open
        self._call_id, self._or_unknown = id_of(call), or_unknown
        self._call: OpenCall | None = None
        """The call as the open state has it, from when the block is entered."""
        self._running = self._body_reached = False

    @property
    def key(self) -> str:
        """The call's key, to pass on as an idempotency key. It is the same each time that this call is run."""
        if self._call is None:
            raise InvalidState(f"call {self._call_id!r} has not started. Use `run.key` inside its `with` block.")
        return key_of(self._recorder.buffer.stored, self._call)

    def result(self, content: object, is_error: bool = False) -> Event[Any]:
        """Record what the tool returned: a string, a list of strings and blocks, an MCP result, or any JSON value.

        Whatever is not content already reaches the model as JSON text.
        """
        content, reports_error = result_content(content)
        is_error = reports_error or is_error
        draft = admit("tool/result", {"callId": self._call_id, "content": content, "isError": is_error})
        with self._recorder.order:
            self._recorder.buffer.check_open()
            call = self._open_call()
            if call is None:
                raise InvalidState(f"call {self._call_id!r} is not running: it has its result, or its block has ended.")
            data = result_data(self._recorder.buffer.open_state, call, draft.data)
            event = self._recorder.append(draft if data == draft.data else replace(draft, data=freeze(data)))
            self._running = False
            return event

    def child(self, id: str | None = None) -> "Session":
        """Open the session of a sub-agent for this call. If the call is run again, it gets the same session.

        It has its parent's labels and `cwd`, is cancelled with this turn, and is deleted with its parent. Close it
        like any other session. For several sub-agents in one call, give each an `id`.
        """
        return self._recorder.sub_agents.open(self._recorder.buffer.header, self._running_turn(), self.key, id)

    async def achild(self, id: str | None = None) -> "Session":
        recorder = self._recorder
        return await arun(recorder.sub_agents.opening(recorder.buffer.header, self._running_turn(), self.key, id))

    def _running_turn(self) -> TurnState:
        self._check_open()
        if self._open_call() is None or self._recorder.latest_turn is None:
            raise InvalidState(
                f"call {self._call_id!r} is not running. Use `run.child()` inside its `with` block, before its result."
            )
        return self._recorder.latest_turn

    def _enter(self) -> Steps[None]:
        recorder = self._recorder
        self._check_open()
        if any(call.id == self._call_id for call in recorder.buffer.open_state.deferred):
            yield from applying_decisions(recorder)
        with recorder.order:
            self._check_open()
            call = find_call(recorder, self._given, or_unknown=self._or_unknown)
            self._start(call)
        yield from recorder.flushing()
        self._check_open()
        if call.is_undecided:
            self._yield_to_late_decision(call)
        self._body_reached = True

    def _start(self, call: OpenCall) -> None:
        """Append the `tool/call` event. A call that is run again first loses its earlier result."""
        recorder = self._recorder
        key = key_of(recorder.buffer.stored, call)
        if call.unknown_at is None:
            draft = self._draft(call, call_data(recorder.buffer.open_state, call) | {"callKey": key})
            self._call, self._running = replace(call, logged_key=key), True
            recorder.append(draft)
            return
        draft = self._draft(call, {"callId": call.id, "callKey": key, "replaces": call.unknown_at})
        with recorder.session.together():
            take_back_unknown_result(recorder, call)
            self._call, self._running = replace(call, seq=recorder.buffer.count, logged_key=key), True
            recorder.append(draft)

    def _draft(self, call: OpenCall, data: Data) -> Draft:
        """Return the `tool/call` event, with the name and the arguments that are about to run."""
        running = call.call if isinstance(self._given, str) else self._given
        data = data | {"name": running.name, "arguments": running.arguments}
        if (running.name, running.arguments) != (call.name, call.arguments):
            return admit("tool/call", data)
        return Draft("tool/call", freeze(data), len(call.arguments), {})

    def _yield_to_late_decision(self, call: OpenCall) -> None:
        """Raise if a decision that forbids this run was stored just before the call was, and so came first."""
        for data in decisions_in(self._recorder.buffer.inbox_entries):
            if data["callKey"] != self.key:
                continue
            running = call.call if isinstance(self._given, str) else self._given
            decision = Decision(data["approve"], data.get("arguments"), data.get("reason"))
            if not decision.approve:
                assert call.deferral is not None
                self._fail(declined_result(replace(call, deferral=replace(call.deferral, decision=decision))))
            elif decision.arguments in (None, running.arguments):
                return
            raise InvalidState(
                f"call {self._call_id!r} was not run, because it was refused or given other arguments just as it "
                "started. Run only session.approved_calls where store.decide is in use."
            )

    def _tell(self, observer: Observer) -> Leaving | None:
        call = self._open_call()
        return None if call is None else observer.tool_entered(self._recorder, call)

    def _end(self, error: BaseException | None) -> None:
        if not self._running or self._call is None:
            return
        # However this run ended, an earlier one may have had its effect.
        ran_before = self._call.unknown_at is not None
        if not self._body_reached:
            self._fail(failed_result(self._call_id, OUTCOME_UNKNOWN if ran_before else NOT_STARTED))
        elif error is None or is_cancellation(error):
            self._fail(failed_result(self._call_id, OUTCOME_UNKNOWN))
        elif ran_before:
            text = f"{ADVICE[OUTCOME_UNKNOWN]} On a later try, the tool raised {describe(error)}"
            self._fail(failed_result(self._call_id, OUTCOME_UNKNOWN, text))
        else:
            self._fail(failed_result(self._call_id, FAILED, f"The tool raised {describe(error)}"))

    def _exit(self, error: BaseException | None) -> Steps[None]:
        self._end(error)
        # The next step's flush may be far off while other calls run, and this result is worth keeping.
        if any(call.stage == "started" for call in self._recorder.buffer.open_state.calls):
            yield from self._recorder.flushing()

    def _open_call(self) -> OpenCall | None:
        """Return the call as it stands now, or None if it is not running."""
        if self._running and self._call is not None:
            for call in self._recorder.buffer.open_state.calls:
                if call.stage == "started" and call.is_same(self._call):
                    return call
        return None

    def _fail(self, result: Data) -> None:
        """Record an error result, unless the call has a result or the session is closed."""
        recorder = self._recorder
        with recorder.order:
            call = self._open_call()
            if call is not None and recorder.buffer.refusal is None:
                recorder.record("tool/result", result_data(recorder.buffer.open_state, call, result))
            self._running = False
