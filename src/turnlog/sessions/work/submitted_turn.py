"""One try at a submission, as a turn.

Invariant: the submission's row changes in the same commit as the events that the change describes. So the prompt
enters the log once, and the outcome is stored with `turn/end` or not at all.

A try that needs no handler is a turn too: it only logs that the submission was cancelled, failed or is complete.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...log.errors import InvalidState, TurnCancelled, TurnlogError
from ...log.messages import Message
from ...log.open_calls import OpenCall
from ...log.values import freeze
from ...runtime.sync_async import Steps, Wait
from ...storage import submissions
from ...storage.database import Transaction
from ...storage.submissions import OutcomeStatus
from ..session import recorder_of
from ..turns.scope import describe
from ..turns.turn import Turn, admit_prompt, pass_over_waiting_calls
from ..write.write_behind import Flush
from .attempts import WorkerDied, backoff
from .claiming import Claim

logger = logging.getLogger("turnlog")


class SubmittedTurn(Turn):
    """The `with` block of one try. Call the handler inside it if `needs_handler`. Leaving it closes the session.

    With `alone`, no other turn runs in this worker, so a crash is this submission's fault. `is_shutdown` tells
    whether an exception comes from a shutdown, which uses no attempt.
    """

    def __init__(
        self, claim: Claim, attempts: int, *, alone: bool, is_shutdown: Callable[[BaseException], bool]
    ) -> None:
        super().__init__(recorder_of(claim.session), None)
        self.row, self._body, self._overtaken = claim.row, claim.body, claim.overtaken
        self.data, self._submitted_in = freeze(claim.body.data), claim.body.trace
        self._wake_waiters = claim.wake_waiters
        self.attempt = claim.row.failures + claim.row.crashes + 1
        self.needs_handler = False
        self.is_last_try = alone and self.attempt >= attempts
        """Whether a crash from now on fails the submission."""
        self._attempts, self._is_shutdown = attempts, is_shutdown
        self._db = self._buffer.stored.db
        self._verdict: BaseException | None = None
        """Why the submission ends without its handler, if it does."""
        self._handed_on = self._began_suspended = False
        self._approved_at_start: tuple[OpenCall, ...] = ()
        self._outcome: OutcomeStatus | None = None
        self.recorded = False
        """Whether the try has ended, and what became of the submission is on its way to the store."""
        self._state.on_progress = self._note_progress

    def request_cancel(self) -> bool:
        """Make the turn's next check raise. Return whether it may also be interrupted, since no tool is running."""
        self._state.cancelled = True
        return not any(call.stage == "started" for call in self._buffer.open_state.calls)

    def hand_on(self) -> None:
        """End the try from another thread, whatever its handler is doing, and leave it to the next worker."""
        self._handed_on = True
        try:
            self._end(TurnCancelled("the worker was stopped", cause="shutdown"))
        finally:
            self.session.close()

    def _prepare(self) -> Steps[None]:
        # The claim has read the inbox's counter, and a cancel that came before it is recorded in the row.
        self._state.inbox_number_at_start = self._buffer.stored.row.mail
        yield from ()

    def _carries_on(self) -> bool:
        return self.row.started is not None

    def _passes_over_calls(self) -> bool:
        return self._overtaken or (self.row.started is None and self._body.prompt is not None)

    def _enter(self) -> Steps[None]:
        try:
            yield from super()._enter()
            if self.is_last_try and self.needs_handler:
                yield from self._recorder.flushing()
        except BaseException as error:
            yield from self._exit(error)
            raise

    def _begin(self) -> None:
        row, open_state = self.row, self._buffer.open_state
        has_calls_to_run = bool(open_state.approved or self.session.unknown_calls)
        if row.cancelled:
            self._state.cancelled, self._verdict = True, TurnCancelled("the prompt was cancelled")
        elif row.last_try and not self._has_final_reply():
            self._verdict = WorkerDied(f"the process died on the last of {self.attempt - 1} tries at this prompt.")
        elif row.started is not None and self.suspended and not has_calls_to_run and not self._overtaken:
            return  # It was woken in vain, and goes back to waiting.
        if row.started is None and self._verdict is not None:
            return
        self._recorder.runs_submission = True
        with self.session.together():
            if row.started is None:
                self._begin_first_try()
            else:
                if self._verdict is None:
                    self._drop_partial_replies()
                super()._begin()
                self._store_start(row.started)
        self._approved_at_start = self._buffer.open_state.approved
        self._began_suspended = row.started is not None and self.suspended
        is_done = self._has_final_reply() or (self._began_suspended and not has_calls_to_run)
        self.needs_handler = self._verdict is None and not is_done

    def _begin_first_try(self) -> None:
        if self._body.prompt is not None:
            self._prompt = admit_prompt(self._body.prompt)
        if self._body.before is not None:
            self.session.rewind(before=self._body.before)
        self._store_start(self._buffer.count)
        super()._begin()

    def _store_start(self, started: int) -> None:
        if self.row.started is None or self.is_last_try:
            self.row = self.row._replace(started=started)
            last_try = self.is_last_try
            self._buffer.add_write(partial(submissions.mark_started, row=self.row, started=started, last_try=last_try))

    def _start_data(self) -> dict[str, Any]:
        return super()._start_data() | {"submission": self._body.key}

    def _note_progress(self) -> None:
        if self.row.failures or self.row.crashes or self.is_last_try:
            self.row, self.is_last_try = self.row._replace(failures=0, crashes=0), False
            self._buffer.add_write(partial(submissions.mark_progress, row=self.row))

    def _exit(self, error: BaseException | None) -> Steps[None]:
        recorder = self._recorder
        try:
            if isinstance(error, Exception) and not self._state.cancelled:
                # A cancel can reach a sub-agent first. What the handler then raises is no failure.
                with suppress(TurnlogError):
                    yield Wait(self._state.raise_if_cancelled)
            self._end(error)
            if self._buffer.refusal is None and not recorder.has_flush_listeners:
                # One commit holds the turn's end, the outcome and the release. Unlike `closing`, a `Flush` takes no
                # thread, so any number of async turns share that commit.
                yield Flush(recorder.committer, self._buffer, self._buffer.request(close=True))
        finally:
            if self._buffer.finished:
                recorder.release()
            else:
                yield from recorder.closing()
            self._wake_waiters()

    def _end(self, error: BaseException | None) -> None:
        with self.session.together():
            error = self._verdict or error or self._waiting_error()
            if self._state.end_step is not None:
                self._state.end_step(error)
            if self.recorded or self._buffer.refusal is not None:
                super()._end(error)
                return
            write = self._settle(error)
            super()._end(error)
            self._buffer.add_write(write)
            self.recorded = True

    def _waiting_error(self) -> Exception | None:
        """Return why a try that has ended without an error must not wait for a person, if there is a reason."""
        open_state = self._buffer.open_state
        if any(call.is_same(earlier) for call in open_state.approved for earlier in self._approved_at_start):
            return InvalidState("the handler returned without running session.approved_calls. Run them first.")
        # A call that this try has deferred can still be decided, so it is left to the next try, which follows at once.
        only_earlier_calls_wait = self._began_suspended and open_state.step == 0 and not open_state.approved
        if self._overtaken and self.suspended and only_earlier_calls_wait:
            self._state.cancelled = True
            return TurnCancelled("a later prompt was submitted")
        return None

    def _end_data(self, error: BaseException | None) -> dict[str, Any]:
        gave_up = self._outcome in ("cancelled", "failed")
        return super()._end_data(error) | ({"outcome": self._outcome} if gave_up else {})

    def _settle(self, error: BaseException | None) -> Callable[[Transaction], None]:
        """Decide what becomes of the submission, and return the write that records it."""
        db, row = self._db, self.row._replace(last_try=0)
        self._state.note_cancels(self._buffer.inbox_entries)
        if self._state.cancelled:
            self._state.abort_cause = "user"
            return self._finish("cancelled")
        if self._verdict is not None:
            return self._finish("failed", describe(self._verdict))
        if error is None:
            if self.suspended:
                open_state = self._buffer.open_state
                until = 0 if open_state.approved else open_state.next_expiry
                return partial(submissions.suspend, db, row=row, until=until)
            return self._finish("completed")
        if self._handed_on or self._is_shutdown(error):
            self._state.abort_cause = "shutdown"
            return partial(submissions.retry, db, row=row, delay=0)
        row = row._replace(failures=row.failures + 1, crashes=0)
        logger.warning("try %d in session %r failed", self.attempt, self.session.id, exc_info=error)
        if row.failures >= self._attempts:
            return self._finish("failed", describe(error))
        return partial(submissions.retry, db, row=row, delay=backoff(row.failures))

    def _finish(self, outcome: OutcomeStatus, error: str | None = None) -> Callable[[Transaction], None]:
        """Answer the calls that nobody will run now, and return the write that stores the outcome."""
        reply, self._outcome = None, outcome
        if self._state.is_open:
            if outcome != "completed":
                pass_over_waiting_calls(self._recorder)
            reply = next((message.seq for message in self._own_messages() if message.role == "assistant"), None)
        had_data = self._body.data is not None
        return partial(
            submissions.finish, self._db, row=self.row, outcome=outcome, reply=reply, error=error, had_data=had_data
        )

    def _own_messages(self) -> list[Message]:
        """Return the messages that the history has gained since the submission started, newest first."""
        own: list[Message] = []
        if self.row.started is None:
            return own
        with self._recorder.history.current() as history:
            for message in reversed(history.messages):
                if message.seq < self.row.started:
                    break
                own.append(message)
        return own

    def _drop_partial_replies(self) -> None:
        """Take the text that a cut-off stream left behind out of the history."""
        is_last = True
        for message in self._own_messages():
            if not message.interrupted:
                is_last = False
            elif is_last:
                self.session.rewind(before=message.seq)  # This takes it out of the transcript too.
            else:  # A rewind would also take back what was delivered after it.
                self.session.replace(message.seq, message.seq, [])

    def _has_final_reply(self) -> bool:
        own = self._own_messages()
        if not own or own[0].role != "assistant" or own[0].interrupted or self.suspended:
            return False
        return not own[0].tool_calls and "paused" not in (own[0].provider_data or ())
