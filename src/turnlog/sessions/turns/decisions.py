"""How a session's owner acts on decisions: it logs them, and answers the calls that were refused or have expired."""

from collections.abc import Callable, Iterable
from datetime import timedelta

from ...log.admission import Draft
from ...log.arguments import check_kind
from ...log.call_events import Data, declined, declined_result, results_for
from ...log.errors import InvalidInput
from ...log.header import MAX_TIME, checked_text
from ...log.open_calls import OpenCall
from ...log.values import freeze
from ...runtime.sync_async import Steps, Wait, run
from ...storage import approvals, clock, inbox, logs
from ...storage.database import Database
from ..write.buffer import WriteBuffer
from ..write.delivery import admit_sent_event
from ..write.forked_calls import drop_held_approvals
from ..write.recorder import Recorder


def answer_calls(recorder: Recorder, calls: Iterable[OpenCall], answer: Callable[[OpenCall], Data]) -> None:
    """Append the result that `answer` gives to each of `calls`. The caller holds `recorder.order`."""
    for result in results_for(recorder.buffer.open_state, calls, answer):
        recorder.record("tool/result", result)


def deferral_fields(db: Database, note: str | None, expires: timedelta | None) -> Data:
    """Check the options of `step.defer`, and return the fields that they add to its event."""
    fields: Data = {} if note is None else {"note": checked_text(note, "note")}
    if expires is not None:
        check_kind("expires", expires, timedelta, "a timedelta")
        if expires < timedelta(0):
            raise InvalidInput(f"expires must not be negative, and it is {expires}.")
        fields["expiresAt"] = min(clock.now_ms(db) + expires // timedelta(milliseconds=1), MAX_TIME)
    return fields


def applying_decisions(recorder: Recorder, *, last_chance: bool = False) -> Steps[None]:
    """Look for decisions and expiries, and act on them. This waits for nothing unless a call is undecided.

    Pass `last_chance` just before passing over the undecided calls. `decide` then returns false for them.
    """
    buffer, now = recorder.buffer, None
    if buffer.open_state.undecided and buffer.refusal is None:
        now = yield Wait(lambda: _read_verdicts(buffer, last_chance=last_chance))
    log_decisions(recorder, now)


def apply_decisions(recorder: Recorder, *, last_chance: bool = False) -> None:
    """Do what `applying_decisions` does, on this thread."""
    run(applying_decisions(recorder, last_chance=last_chance))


def apply_decisions_on_resume(buffer: WriteBuffer) -> None:
    """Do what `applying_decisions` does, before the session has listeners to tell."""
    _log_decisions(buffer, buffer.add, _read_verdicts(buffer) if buffer.open_state.undecided else None)
    drop_held_approvals(buffer)


def log_decisions(recorder: Recorder, now: int | None = None) -> None:
    """Log the decisions that have been read from the inbox, and answer the calls that will never run.

    With the database's time `now`, expired calls are answered too.
    """
    if recorder.buffer.open_state.calls and recorder.buffer.refusal is None:
        with recorder.order:
            _log_decisions(recorder.buffer, recorder.append, now)


def _log_decisions(buffer: WriteBuffer, append: Callable[..., object], now: int | None) -> None:
    for entry in buffer.inbox_entries.copy():
        if isinstance(entry.body, inbox.SentEvent) and approvals.is_decision(entry):
            append(admit_sent_event(entry.body), inbox_entry=entry)
    for result in results_for(buffer.open_state, declined(buffer.open_state, now), declined_result):
        append(Draft("tool/result", freeze(result), 0, {}))


def _read_verdicts(buffer: WriteBuffer, *, last_chance: bool = False) -> int:
    """Read the inbox into the buffer, and return a time by which no unread decision was made."""
    db, log = buffer.stored.db, buffer.stored.row.log
    with db.reading() as tx:
        verdicts = approvals.verdicts(db, tx, log)
    if last_chance or any(call.has_expired(verdicts.now) for call in buffer.open_state.calls):
        # A decision that was made just in time may not have been committed yet. The row's lock waits for it.
        with db.writing(repeatable=True) as tx:
            row = logs.lock(db, tx, log)
            if last_chance and row is not None and row.epoch == buffer.stored.row.epoch:
                for call in buffer.open_state.undecided:
                    approvals.close_to_decisions(tx, row, call)
            verdicts = approvals.verdicts(db, tx, log)
    buffer.receive(verdicts.inbox_entries)
    return verdicts.now
