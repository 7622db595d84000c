"""Bringing back the calls that waited for approval at the point to which a session is rewound.

A call comes back with any decision that it has had, except an approval that another log or store may also act on.
One that has started since then never comes back.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ...log.admission import admit
from ...log.call_events import EXPIRED, LEFT_WITH_FORK, LEFT_WITH_PARENT, REFUSED, Data, failed_result, waiting_again
from ...log.edits import replacement
from ...log.event_types import NOT_STARTED, OUTCOME_UNKNOWN
from ...log.events import Event, Selection
from ...log.messages import Message, as_replacement
from ...log.open_calls import OpenCall
from ...log.open_state import OPEN_STATE_EVENTS, OpenState
from ...storage.approvals import origin_of_approval
from ..read.calls import key_of
from ..write.recorder import Recorder
from .decisions import log_decisions

_NOT_RUN_HERE = (NOT_STARTED, REFUSED, EXPIRED, LEFT_WITH_PARENT, LEFT_WITH_FORK)
_STARTS_AND_DEFERRALS = Selection(frozenset(["tool/call", "tool/deferred"]))


def restore_waiting_calls(recorder: Recorder, before: int) -> None:
    """Defer again the calls that waited just before seq `before`. Call this after the rewind, under the same lock."""
    with recorder.history.current() as history:
        unanswered = _count_unanswered(history.messages)
    if unanswered <= len(recorder.buffer.open_state.calls):
        return
    for call, decision in _restorable(recorder, before):
        assert call.logged_key is not None
        place = {"callIndex": call.index, "sharesId": call.shares_id}
        recorder.record("tool/deferred", waiting_again(call, call.logged_key) | place)
        if decision is not None:
            recorder.record("tool/decided", decision)
    log_decisions(recorder)


def correct_passed_over_calls(recorder: Recorder, before: int) -> None:
    """After a return to an earlier branch, take back its word that a call was not run, if another branch has run it."""
    prefix = recorder.buffer.prefix()
    restored, ran = set(), set()
    for event in prefix.read(before, prefix.count, _STARTS_AND_DEFERRALS):
        key = event.data.get("callKey")
        if event.type == "tool/deferred" and "callIndex" in event.data:
            restored.add(key)
        elif event.type == "tool/call" and key in restored:
            ran.add(key)
    if not ran:
        return
    for message in recorder.history.messages():
        if message.seq < before and any(result.is_error for result in message.tool_results):
            (event,) = prefix.read(message.seq, message.seq + 1, Selection())
            if event.type == "tool/result" and event.data.get("callKey") in ran:
                unknown = as_replacement(
                    event.type, {**event.data, **failed_result(event.data["callId"], OUTCOME_UNKNOWN)}
                )
                recorder.append(admit("history/replace", replacement(message.seq, message.seq, [unknown])))


def _count_unanswered(messages: Sequence[Message]) -> int:
    """Count the calls that lack a result in the last turns. This spares most rewinds from reading the log."""
    unanswered, results, prompts, replied = 0, 0, 0, False
    for message in reversed(messages):
        # A result answers only a call before it, so one that follows a prompt must not hide a later reply's call.
        results += len(message.tool_results) - len(message.tool_calls)
        unanswered, results = unanswered + max(0, -results), max(0, results)
        replied |= message.role == "assistant"
        # An approved call outlasts a prompt, but no reply can follow until it has run.
        prompts += replied and message.role == "user" and not message.tool_results
        if prompts and not results:
            break
    return unanswered


def _restorable(recorder: Recorder, before: int) -> list[tuple[OpenCall, Data | None]]:
    """Return the calls to bring back, each with its key filled in, and with the data of its decision if it has one."""
    prefix, stored = recorder.buffer.prefix(), recorder.buffer.stored
    open_state = prefix.open_state(before)
    waited = {key_of(stored, call): call for call in open_state.deferred if call.deferral is not None}
    if not waited:
        return []
    inherited = stored.header.inherited_event_count
    # A fork may bring back only a call that has waited in the fork itself, with only a decision that was made there.
    own = {key for key, call in waited.items() if call.deferral and call.deferral.seq >= inherited}
    decisions: dict[str, Data] = {key: _decision_of(key, waited[key]) for key in own if waited[key].decision}
    for event in prefix.read(before, prefix.count, OPEN_STATE_EVENTS):
        earlier, open_state = open_state, open_state.after(event)
        if (ran := _call_run_by(event, earlier)) is not None:
            waited.pop(key_of(stored, ran), None)
        elif event.type == "tool/deferred" and event.seq >= inherited:
            own.add(event.data.get("callKey"))
            decisions.pop(event.data.get("callKey"), None)  # A decision that still holds is logged again after this.
        elif event.type == "tool/decided" and event.seq >= inherited:
            decisions.setdefault(event.data["callKey"], dict(event.data))
        if not waited:
            return []
    restorable = own - {key_of(stored, call) for call in open_state.calls}
    for key in restorable & waited.keys() & decisions.keys():
        if decisions[key]["approve"] and origin_of_approval(stored.db, stored.row.log, key) != "here":
            del decisions[key]
    return [(replace(call, logged_key=key), decisions.get(key)) for key, call in waited.items() if key in restorable]


def _call_run_by(event: Event[Any], open_state: OpenState) -> OpenCall | None:
    """Return the open call that an event shows to have run. A result is enough, since a prompt can bring one."""
    at = None
    if event.type == "tool/call" and "replaces" not in event.data:  # A second run is of no open call.
        at = open_state.find_to_run(event.data)
    elif event.type == "tool/result" and (event.data.get("error") or {}).get("code") not in _NOT_RUN_HERE:
        at = open_state.find_to_answer(event.data)
    return None if at is None else open_state.calls[at]


def _decision_of(key: str, call: OpenCall) -> Data:
    assert call.decision is not None
    given: dict[str, Any] = {"arguments": call.decision.arguments, "reason": call.decision.reason}
    data = {"callId": call.id, "callKey": key, "approve": call.decision.approve}
    return data | {name: value for name, value in given.items() if value is not None}
