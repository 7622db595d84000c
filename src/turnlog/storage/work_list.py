"""The queries that show people how submitted work stands. They read no events."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

from . import inbox, submissions
from .confirmation import confirmed_ids
from .database import Database, Transaction
from .encryption.database import is_encrypted
from .logs import LogRow, header_at
from .segment_table import query_in
from .submissions import SubmissionRow
from .tag_filters import has_tags
from .upgrade import is_upgraded

WorkState: TypeAlias = Literal["queued", "running", "retrying", "waiting", "held", "completed", "cancelled", "failed"]
WorkGroup: TypeAlias = Literal["queued", "retrying", "failed"]

_COLUMNS = ", ".join(f"s.{name}" for name in SubmissionRow._fields)
# `stage IS NOT NULL` and `outcome = 'failed'` are the conditions of partial indexes.
_IS_CURRENT = (
    "s.stage IS NOT NULL "
    "AND s.number = (SELECT min(number) FROM submissions o WHERE o.log = s.log AND o.stage IS NOT NULL)"
)
_CONDITIONS: dict[WorkGroup, str] = {
    "queued": f"{_IS_CURRENT} AND s.stage <> 'waiting' AND s.failures + s.crashes = 0",
    "retrying": f"{_IS_CURRENT} AND s.failures + s.crashes > 0",
    "failed": "s.outcome = 'failed' AND s.number = (SELECT max(number) FROM submissions o WHERE o.log = s.log)",
}


class Work(NamedTuple):
    """A session's current submission, or else its last, and how it stands."""

    row: SubmissionRow
    state: WorkState


def list_work(db: Database, group: WorkGroup, tags: list[bytes], limit: int) -> list[tuple[str, Work]]:
    """Return the ids and the work of up to `limit` sessions that have every one of `tags`, the newest session first."""
    # CROSS JOIN fixes the order of the loops in SQLite, so that it starts from the submissions' index.
    sql = (
        f"SELECT l.name, l.header, l.base, l.base_count, {_COLUMNS} "
        "FROM submissions s CROSS JOIN logs l WHERE l.log = s.log AND l.name IS NOT NULL "
        f"AND {_CONDITIONS[group]} AND {has_tags(tags, 's.log')} ORDER BY s.log DESC LIMIT ?"
    )
    with db.reading() as tx:
        if not is_upgraded(db, query_in(tx)):
            return []
        is_alive = cache(partial(db.is_alive, tx))
        rows = tx.execute(sql, [*tags, limit]).fetchall()
        if is_encrypted(db):
            ids = confirmed_ids(db, tx, {row[4]: header_at(row[1], row[4], row[2], row[3]) for row in rows}, tags)
        else:
            ids = {row[4]: row[0].decode(errors="replace") for row in rows}
        return [(ids[row[4]], _work(SubmissionRow._make(row[4:]), is_alive)) for row in rows if row[4] in ids]


def work_of(db: Database, tx: Transaction, log_row: LogRow) -> Work | None:
    """Return a log's work, or None if nothing was ever submitted to it."""
    if not submissions.may_have_any(db, tx, log_row):
        return None
    row = submissions.current(tx, log_row.log) or _last(tx, log_row.log)
    return None if row is None else _work(row, partial(db.is_alive, tx))


def was_asked_to_stop(tx: Transaction, row: LogRow, turn: int) -> bool:
    """Return whether a request to cancel `turn` waits in the log's inbox."""
    # A request takes the turn's number from the head, so it names none while no head is stored.
    named = (turn, None) if row.head is None else (turn,)
    requests = [body for _, body in inbox.waiting(tx, row.log, 0) if isinstance(body, inbox.CancelRequest)]
    return any(request.turn in named for request in requests)


def _last(tx: Transaction, log: int) -> SubmissionRow | None:
    sql = f"SELECT {_COLUMNS} FROM submissions s WHERE log = ? ORDER BY number DESC LIMIT 1"
    found = tx.execute(sql, (log,)).fetchone()
    return None if found is None else SubmissionRow._make(found)


def _work(row: SubmissionRow, is_alive: Callable[[str], bool]) -> Work:
    if row.outcome is not None:
        return Work(row, row.outcome)
    if row.stage == "waiting" or row.stage == "held":
        return Work(row, row.stage)
    if row.worker is None:
        return Work(row, "retrying" if row.failures or row.crashes else "queued")
    if is_alive(row.worker):
        return Work(row, "running")
    # The crash is counted in the row only once another worker has noticed it.
    return Work(row._replace(crashes=row.crashes + 1), "retrying")
