"""One caller's tries at opening a session, and how an async caller makes its first try without a thread of its own.

Once a try has started it never waits for the event loop, so a loop that is blocked keeps nobody from a session.
"""

import contextvars
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...log.errors import SessionBusy
from ...runtime.sync_async import Done, Outcome, Pause, Preload, Steps, Wait, finish_together, run_in_pool
from ...storage import checkpoints, logs
from ...storage.openings import Opened
from ..session import Session, recorder_of
from ..turns.scope import unless_raising
from ..write.recorder import Recorder
from ..write.write_behind import Written
from .taking import Wanted

if TYPE_CHECKING:
    from .live_sessions import LiveSessions


class Acquisition:
    """What has happened so far in one call of `acquiring`."""

    was_busy = False
    """Whether a try has found the session busy. Later tries send no claim, which would cost a commit each."""
    claimed: Written | None = None
    """What came of a claim that was written before the try began, until the try has used it."""
    recorder: Recorder | None = None
    """The session is noted here before it goes live, so that it can be closed if its caller never gets it."""

    def attempt(self, open: Callable[[], Session]) -> Session:
        """Call `open` with this as the `current` acquisition."""
        outer = current.set(self)
        try:
            return open()
        finally:
            current.reset(outer)


current: contextvars.ContextVar[Acquisition] = contextvars.ContextVar("acquisition")


def acquiring(
    live_sessions: "LiveSessions",
    open: Callable[[], Session],
    wait: float = 0,
    *,
    preload: bool = True,
    wanted: Wanted | None = None,
) -> Steps[Session]:
    """Call `open` to get a session, and retry for `wait` seconds while the session has another owner.

    A caller that is cancelled or interrupted is left owning nothing. With `preload`, an async caller also has the
    history read off its event loop. Pass `wanted` if the first thing that `open` does is to resume that session.
    """
    acquisition = Acquisition()
    session: Session | None = None
    deadline, pause = time.monotonic() + wait, 0.002
    try:
        while session is None:
            try:
                session = yield _Try(live_sessions, acquisition, open, wanted)
            except SessionBusy:
                if time.monotonic() >= deadline:
                    raise
                acquisition.was_busy = True
                yield Pause(min(pause, max(0.0, deadline - time.monotonic())))
                pause = min(pause * 1.5, 0.05)
        history = recorder_of(session).history
        if preload and not history.loaded:
            yield Preload(history.catch_up)
    except BaseException as error:
        if acquisition.recorder is not None:
            yield from unless_raising(acquisition.recorder.closing(), error)
        raise
    return session


class _Try(Wait):
    """The wait for one try. For an async caller who resumes a session, the committer's thread writes the claim.

    If nothing slow is left, that thread finishes the try as well, so any number of them can share a transaction.
    """

    def __init__(
        self,
        live_sessions: "LiveSessions",
        acquisition: Acquisition,
        open: Callable[[], Session],
        wanted: Wanted | None,
    ) -> None:
        super().__init__(partial(acquisition.attempt, open))
        self._live_sessions, self._acquisition, self._wanted = live_sessions, acquisition, wanted

    def start(self, done: Done) -> None:
        context = contextvars.copy_context()

        def then(written: Written) -> Outcome | None:
            return context.run(self._after_claim, done, written)

        wanted, acquisition = self._wanted, self._acquisition
        if wanted is None or acquisition.was_busy or not self._live_sessions.claim_ahead(wanted, acquisition, then):
            super().start(done)

    def _after_claim(self, done: Done, written: Written) -> Outcome | None:
        """Carry on with the try. Return its outcome, unless another thread will report that."""
        self._acquisition.claimed = written
        # Whatever fails here is met again by the try, which reports it. No thread can start at exit, for one.
        with suppress(Exception):
            if not (isinstance(written.answer, Opened) and self._is_quick(written.answer)):
                run_in_pool("sessions", lambda: finish_together([self._finish(done)]))
                return None
        return self._finish(done)

    def _finish(self, done: Done) -> Outcome:
        assert self._wanted is not None
        try:
            return done, self.call(), None
        except BaseException as error:
            return done, None, error
        finally:
            self._live_sessions.unreserve(self._wanted.id, self._acquisition)

    def _is_quick(self, opened: Opened) -> bool:
        """Return whether a claimed log has nothing to repair or to fold, and no listener to tell."""
        row, live_sessions = opened.row, self._live_sessions
        if row.state != logs.IDLE or row.head is None or live_sessions.store_listeners.created.current:
            return False
        assert opened.read_ahead is not None
        rows: Any = checkpoints.newest_rows(row.log, opened.read_ahead.shelves)
        saved = [projection.row_in(rows) for projection in live_sessions.registry.table.projections.values()]
        return all(each is not None and each.seq == row.count - 1 for each in saved)
