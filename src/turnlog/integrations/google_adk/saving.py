"""Appends ADK's events to a session, and keeps turnlog's own history in step with ADK's rewinds and summaries.

The session is released between writes, and repair would end whatever was left open. So a step starts and ends in the
commit of its reply, and a call with no result is deferred.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from google.adk.events import Event
from google.adk.events.event_actions import EventCompaction
from msgspec.structs import replace

from ...sessions.session import Session
from ..appender import Appender
from ..fold_cache import Conversations
from .convert import Draft, call_id
from .stored import EVENT, FIELD, Entry, Position, Stored, Summary

STATUS = "google-adk/status"


def append_drafts(logs: Conversations[Stored], session: Session, drafts: Sequence[Draft]) -> None:
    """Append events to a session that the caller is writing, all in one commit."""
    with session.together():
        for draft in drafts:
            with logs.cached(session.id, session) as stored:
                _append(session, stored, draft)


def _append(session: Session, stored: Stored, draft: Draft) -> None:
    head, actions = stored.head(session), draft.event.actions
    before = head.position
    assert before is not None
    held: dict[str, Any] = {"event": draft.packed}
    if actions.rewind_before_invocation_id:
        _rewind(session, stored.entries(session), actions.rewind_before_invocation_id)
    elif actions.compaction and (summary := _summarise(session, stored.entries(session), actions.compaction)):
        held["summary"] = list(summary)
    position = _after(head.save(session, draft.state.session, before), draft)

    numbers = {"turn": position.turn, "step": position.step}
    is_step, has_reply = _is_step(draft), _has(draft, "assistant/message")
    if has_reply:
        position = head.save_header(session, draft.header, position)
    if is_step:
        session.append("step/start", numbers)
    appender = Appender(session)
    *others, (last_type, last) = draft.messages or [(EVENT, {})]
    held["at"] = msgspec.to_builtins(position)
    if others:
        held["earlier"] = [appender.append(event_type, data).seq for event_type, data in others]
    appender.append(last_type, last | (draft.spent if has_reply else {}) | {FIELD: held})
    if is_step:
        session.append("step/end", numbers | ({} if has_reply else draft.spent))
    appender.finish()
    if bool(position.running) != bool(before.running):
        session.append(STATUS, {"status": "running" if position.running else "idle"})


def _has(draft: Draft, event_type: str) -> bool:
    return any(each == event_type for each, _ in draft.messages)


def _is_step(draft: Draft) -> bool:
    """Return whether an event stands for a call to a model. A summary and a blocked reply have only their usage."""
    return _has(draft, "assistant/message") or "usage" in draft.spent


def _after(position: Position, draft: Draft) -> Position:
    event = draft.event
    if _has(draft, "user/message"):
        position = replace(position, turn=position.turn + 1, step=0, running=())
    if event.actions.rewind_before_invocation_id:
        position = replace(position, running=())
    if _is_step(draft):
        position = replace(position, turn=max(position.turn, 1), step=position.step + 1)
    answered = {call_id(answer.id, answer.name) for answer in event.get_function_responses()}
    running = [id for id in position.running if id not in answered]
    if _has(draft, "assistant/message"):
        running += _calls_to_run(event)
    return replace(position, id=event.id, time=event.timestamp, running=tuple(running))


def _calls_to_run(event: Event) -> list[str]:
    waiting = event.long_running_tool_ids or ()
    return [call_id(call.id, call.name) for call in event.get_function_calls() if call.id not in waiting]


def _rewind(session: Session, entries: Sequence[Entry], invocation: str) -> None:
    first = next((entry for entry in entries if entry.invocation == invocation), None)
    if first is not None:
        session.rewind(before=first.seqs[0])


def _summarise(session: Session, entries: Sequence[Entry], compaction: EventCompaction) -> Summary | None:
    """Put the summary in place of the messages from its span of time, and of earlier summaries that it covers."""
    start, end = compaction.start_timestamp, compaction.end_timestamp
    history = [message.seq for message in session.derive_messages()]
    covered = {seq for entry in entries if start <= entry.time <= end for seq in entry.seqs}
    covered |= {old.seq for entry in entries if (old := entry.summary) and start <= old.start <= old.end <= end}
    seqs = [seq for seq in history if seq in covered]
    parts = compaction.compacted_content.parts or ()
    summary = "".join([part.text for part in parts if part.text and not part.thought])
    if not seqs or not summary:
        return None
    edit = session.replace(seqs[0], seqs[-1], [{"role": "user", "content": summary}], data={"reason": "compaction"})
    return Summary(edit.seq, start, end)
