"""Taking submitted work together with its session, and taking it back from workers that died."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

from ...log.errors import SessionBusy, SessionClosed, StorageError
from ...runtime.sync_async import run
from ...storage import inbox, logs, submissions, work_queue
from ...storage.database import Database, writing_unsynced
from ...storage.logs import LogRow
from ...storage.store_scans import id_of
from ...storage.submissions import Body, SubmissionRow
from ...storage.work_queue import Candidate, Holder
from ..ownership.acquisition import acquiring
from ..ownership.going_live import adopt
from ..ownership.live_sessions import LiveSessions
from ..session import Session
from ..turns.scope import describe
from .attempts import SPARE_CRASHES, WorkerDied, backoff, backoff_after_crash

logger = logging.getLogger("turnlog")


class Claim(NamedTuple):
    """A submission that this store is running, and its open session.

    `overtaken` says whether a later prompt was already waiting behind it. `wake_waiters` has those who wait for
    its outcome through this store look again.
    """

    session: Session
    row: SubmissionRow
    body: Body
    overtaken: bool
    wake_waiters: Callable[[], None]


def claim(
    live_sessions: LiveSessions, candidates: Iterable[Candidate], attempts: int, queue: bytes | None = None
) -> list[Claim]:
    """Take those of the candidates that nobody else gets first, in one transaction, and open their sessions.

    With no `queue`, it takes only cancelled submissions, which need no handler.
    """
    db = live_sessions.db
    with ExitStack() as stack:
        wanted = {}
        for candidate in candidates:
            id = candidate.name.decode(errors="replace")
            stack.enter_context(live_sessions.release_retry.watching(id))
            try:
                stack.enter_context(live_sessions.reserve(id, live_sessions.busy))
            except SessionBusy:
                continue
            wanted[candidate.name] = live_sessions.history_cache.count(id)
        if not wanted:
            return []
        owner = db.owner()
        # If a loss of power undoes a claim, the submission is simply ready again. Its first step makes it durable.
        with writing_unsynced(db) as tx:
            taken = work_queue.take(db, tx, wanted, owner, queue)
            with_mail = [opened.row for opened, _, has_mail in taken if has_mail]
            inboxes = dict(zip([row.log for row in with_mail], inbox.take_at_resume(tx, with_mail), strict=True))
            overtaken = [
                opened.row.state != logs.IDLE and submissions.is_overtaken(tx, row) for opened, row, _ in taken
            ]
        claims = []
        for (opened, row, _), is_overtaken in zip(taken, overtaken, strict=True):
            try:
                if row.crashes >= attempts + SPARE_CRASHES:
                    raise WorkerDied(f"the process died {row.crashes} times before this prompt's turn could start.")
                body = submissions.unpack_body(row.body)
                session = run(acquiring(live_sessions, partial(adopt, live_sessions, opened, inboxes.get(row.log, []))))
                wake_waiters = partial(live_sessions.outcome_waiters.wake, (session.id, body.key))
                claims.append(Claim(session, row, body, is_overtaken, wake_waiters))
            except Exception as error:
                _record_failed_open(db, opened.row, row, error, attempts)
        return claims


def recover(db: Database, holders: list[Holder]) -> None:
    """Free the logs among `holders` whose owners are dead, and make what a crash cut off ready again."""
    with db.reading() as tx:
        is_alive = cache(partial(db.is_alive, tx))
        stuck = [
            each.log
            for each in holders
            if each.owner is None or each.worker not in (None, each.owner) or not is_alive(each.owner)
        ]
    if not stuck:
        return
    with db.writing(repeatable=True) as tx:
        for log in sorted(set(stuck)):
            log_row, row = logs.lock(db, tx, log), submissions.current(tx, log)
            if log_row is None or row is None:
                continue
            owner = log_row.owner
            if owner is not None and not db.is_alive(tx, owner):
                work_queue.evict(tx, log)
                owner = None
            if row.worker not in (None, owner):
                row = row._replace(crashes=row.crashes + 1)
                submissions.retry(db, tx, row, 0 if row.last_try else backoff_after_crash(row.failures, row.crashes))


def _record_failed_open(db: Database, log_row: LogRow, row: SubmissionRow, error: Exception, attempts: int) -> None:
    """Count a session that could not be opened as a failed try, so that a damaged one is not tried for ever."""
    logger.error("session %r could not be opened for its submitted work: %s", id_of(log_row), error)
    row = row._replace(failures=row.failures + 1, crashes=0, last_try=0)
    try:
        with db.writing(repeatable=True) as tx:
            now = logs.lock(db, tx, row.log)
            stored = submissions.current(tx, row.log)
            if now is None or now.epoch != log_row.epoch or stored is None or stored.worker != row.worker:
                return
            logs.release(tx, log_row)
            if row.failures >= attempts or row.cancelled or isinstance(error, WorkerDied):
                submissions.finish(db, tx, row, "failed", error=describe(error))
                inbox.note_change(tx, now)
            else:
                submissions.retry(db, tx, row, backoff(row.failures))
    except (StorageError, SessionClosed) as failure:  # The row is left running, and is recovered as after a crash.
        logger.error("that failure could not be recorded: %s", failure)
