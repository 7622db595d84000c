"""The `submissions` table: one row for each submitted prompt, from `submit` to its outcome.

Invariant: a row changes only while its log's row is locked. A log's oldest unfinished submission is its *current*
one, and only that one can be `ready`, `running` or `waiting`. The others are `behind` it, or `held`.

`due` is set only while a worker may take the row, now or at that time, and `worker` only while one runs it. Each has a
partial index, so finding work reads no other row. The queries that do so are in `work_queue.py`.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import msgspec

from ..log.values import to_json
from . import approvals, inbox, logs
from .clock import NOW_MS
from .database import Database, Transaction
from .encoding.codec import pack, unpack
from .encoding.segments import Segment
from .encryption.database import encrypt
from .encryption.values import DAMAGED, found_at
from .logs import LogRow, tag_of
from .segment_table import ONLY_MESSAGES, query_in, segment_of
from .upgrade import is_upgraded

Stage: TypeAlias = Literal["behind", "ready", "running", "waiting", "held"]
OutcomeStatus: TypeAlias = Literal["completed", "cancelled", "failed"]


class Body(msgspec.Struct, omit_defaults=True):
    """What was submitted, with any blobs inline. Once it has finished, only `error` and `had_data` are set."""

    key: str = ""
    prompt: Any = None
    before: int | None = None
    data: Any = None
    time: int | None = None
    error: str | None = None
    trace: dict[str, str] | None = None
    had_data: bool = msgspec.field(default=False, name="hadData")


class _Columns(NamedTuple):
    log: int
    number: int
    key: bytes
    queue: bytes
    seen: int
    moves_on: int
    body: bytes | None
    stage: Stage | None
    due: int | None = None
    worker: str | None = None
    started: int | None = None
    failures: int = 0
    crashes: int = 0
    last_try: int = 0
    cancelled: int = 0
    outcome: OutcomeStatus | None = None
    reply: int | None = None


class SubmissionRow(_Columns):
    """A row of `submissions`. docs/storage-format.md describes every column."""

    __slots__ = ()

    @classmethod
    def _make(cls, columns: Iterable[Any]) -> Self:  # type: ignore[override]
        """Return the row with these columns. In an encrypted store, its body is tied to its log and number."""
        log, number, key, queue, seen, moves_on, body, stage, *rest = columns
        if body is None and stage is not None:  # Only a finished submission can lack its body.
            body = DAMAGED
        return cls(log, number, key, queue, seen, moves_on, found_at(body, "submissions", log, number), stage, *rest)

    @property
    def is_untouched(self) -> bool:
        """Whether it is unfinished, no worker has it, and nothing of it is in the log."""
        return self.stage is not None and self.started is None and self.worker is None


COLUMNS = ", ".join(SubmissionRow._fields)
_INSERT = f"INSERT INTO submissions ({COLUMNS}) VALUES ({', '.join('?' * len(SubmissionRow._fields))})"
_UNFINISHED = "submissions WHERE log = ? AND stage IS NOT NULL"
_THIS = "log = ? AND number = ?"
_LINE = """
SELECT (SELECT seen FROM submissions s WHERE s.log = l.log AND key = ?),
    (SELECT stage FROM submissions s WHERE s.log = l.log AND stage IS NOT NULL ORDER BY number LIMIT 1)
FROM logs l WHERE name = ?
"""
_WITH_REPLY = f"""
SELECT {", ".join(f"l.{column}" for column in LogRow._fields)}, s.number, s.outcome, s.reply,
    CASE WHEN s.outcome = 'failed' THEN s.body END, g.start, g.stop, g.messages
FROM logs l JOIN submissions s ON s.log = l.log AND s.key = ?
LEFT JOIN segments g ON g.log = l.log
    AND g.start = (SELECT max(start) FROM segments h WHERE h.log = l.log AND h.start <= s.reply)
WHERE l.name = ?
"""
_BODY = msgspec.json.Decoder(Body)


def pack_body(body: Body) -> bytes:
    return pack(to_json(body))


def unpack_body(stored: bytes | None) -> Body:
    return Body() if stored is None else _BODY.decode(unpack(stored))


def queue_tag(queue: str) -> bytes:
    return tag_of("queue", queue)


class Line(NamedTuple):
    """What a submit must know of the log's other submissions."""

    seen: int | None = None
    """The column `seen` of the one that has the same key, if there is one."""
    current: Stage | None = None
    """The stage of the current one, if there is one."""


def lock_line(db: Database, tx: Transaction, id: str, key: str) -> tuple[LogRow, Line]:
    """Lock a session's row, and return it with its line, in one round trip. Raise `SessionNotFound` if it is absent."""
    locked = logs.ask_named(tx, id, db.for_update)
    line = tx.execute(_LINE, (tag_of(key), logs.name_of(id)))  # As a statement of its own, it reads after the lock.
    return logs.locked_row(db, locked, id), Line._make(line.fetchone())


def add(db: Database, tx: Transaction, log_row: LogRow, line: Line, queue: str, body: Body) -> None:
    """Store a submission at the end of a locked log's line."""
    # It is numbered with the inbox's entries. So the two sort together, and `mail` is 0 only in a log with neither.
    moves_on = body.prompt is not None or body.before is not None
    log, number = log_row.log, log_row.mail + 1
    stage, due = ("ready", NOW_MS[db.dialect]) if line.current is None else ("behind", "NULL")
    stored = encrypt(tx, pack_body(body), "submissions", log, number)
    tx.execute("UPDATE logs SET mail = ? WHERE log = ?", (number, log))
    tx.execute(
        "INSERT INTO submissions (log, number, key, queue, seen, moves_on, body, stage, due, "
        f"failures, crashes, last_try, cancelled) VALUES (?, ?, ?, ?, ?, ?, ?, ?, {due}, 0, 0, 0, 0)",
        (log, number, tag_of(body.key), queue_tag(queue), log_row.count, int(moves_on), stored, stage),
    )
    if moves_on and line.current == "waiting":
        wake(db, tx, log)


def insert(tx: Transaction, row: SubmissionRow) -> None:
    tx.execute(_INSERT, row._replace(body=encrypt(tx, row.body, "submissions", row.log, row.number)))


def may_have_any(db: Database, tx: Transaction, log_row: LogRow) -> bool:
    """Return whether the log may have submissions. If not, the store may not even have the table."""
    return log_row.mail > 0 and is_upgraded(db, query_in(tx))


def by_key(tx: Transaction, log: int, key: str) -> SubmissionRow | None:
    """Return the submission that has this key, finished or not."""
    found = tx.execute(f"SELECT {COLUMNS} FROM submissions WHERE log = ? AND key = ?", (log, tag_of(key))).fetchone()
    return None if found is None else SubmissionRow._make(found)


class Ending(NamedTuple):
    """How a submission ended, unless `outcome` is None. `segment` has the messages around the seq `reply`."""

    log_row: LogRow
    outcome: OutcomeStatus | None
    error: str | None
    reply: int | None
    segment: Segment | None


def ending_of(db: Database, id: str, key: str) -> Ending | None:
    """Return in one query all that the outcome of a submission is made of, or None if there is no such submission."""
    rows = db.query(_WITH_REPLY, (tag_of(key), logs.name_of(id)))
    if not rows:
        return None
    *columns, number, outcome, reply, body, start, stop, messages = rows[0]
    log_row = LogRow._make(columns)
    error = unpack_body(found_at(body, "submissions", log_row.log, number)).error
    if error is not None:
        logs.confirm_id(db, log_row, id)
    segment = None if start is None else segment_of(db, log_row.log, (start, stop, None, messages, None), ONLY_MESSAGES)
    return Ending(log_row, outcome, error, reply, segment)


def current(tx: Transaction, log: int) -> SubmissionRow | None:
    """Return the log's oldest unfinished submission."""
    found = tx.execute(f"SELECT {COLUMNS} FROM {_UNFINISHED} ORDER BY number LIMIT 1", (log,)).fetchone()
    return None if found is None else SubmissionRow._make(found)


def not_started(tx: Transaction, log: int) -> list[SubmissionRow]:
    """Return the unfinished submissions that are not in the log yet, oldest first."""
    rows = tx.execute(f"SELECT {COLUMNS} FROM {_UNFINISHED} AND started IS NULL ORDER BY number", (log,)).fetchall()
    return [SubmissionRow._make(row) for row in rows]


def bodies(tx: Transaction, log: int) -> list[tuple[int, bytes]]:
    """Return the number and the packed body of each of the log's submissions that still has one."""
    sql = "SELECT number, body FROM submissions WHERE log = ? AND (body IS NOT NULL OR stage IS NOT NULL)"
    rows = tx.execute(sql, (log,)).fetchall()
    return [(number, found_at(body or DAMAGED, "submissions", log, number)) for number, body in rows]


def replace_body(tx: Transaction, log: int, number: int, body: Body) -> None:
    stored = encrypt(tx, pack_body(body), "submissions", log, number)
    tx.execute(f"UPDATE submissions SET body = ? WHERE {_THIS}", (stored, log, number))


def held_copy(row: SubmissionRow, log: int) -> SubmissionRow:
    """Return the row for another store's `log`. If it is unfinished it is held, since its own store may yet run it."""
    return row._replace(log=log, stage=row.stage and "held", due=None, worker=None, last_try=0)


def count_unfinished(tx: Transaction, log: int) -> int:
    return int(tx.execute(f"SELECT count(*) FROM {_UNFINISHED}", (log,)).fetchone()[0])


def has_unfinished(db: Database, log: int) -> bool:
    """Return whether the log has a submission with no outcome. The store may be of either version."""
    return is_upgraded(db) and bool(db.query(f"SELECT 1 FROM {_UNFINISHED} LIMIT 1", (log,)))


def promote(db: Database, tx: Transaction, log: int) -> None:
    """Make the log's oldest unfinished submission ready, if it was only waiting for its place in line."""
    tx.execute(
        f"UPDATE submissions SET stage = 'ready', due = {NOW_MS[db.dialect]} "
        f"WHERE log = ? AND stage = 'behind' AND number = (SELECT min(number) FROM {_UNFINISHED})",
        (log, log),
    )


def wake(db: Database, tx: Transaction, log: int) -> None:
    """Have a worker look at the log's waiting submission, if it has one. Waking it in vain is harmless."""
    sql = f"UPDATE submissions SET stage = 'ready', due = {NOW_MS[db.dialect]} WHERE log = ? AND stage = 'waiting'"
    tx.execute(f"{sql} AND stage IS NOT NULL", (log,))  # That repeats the condition of the partial index.


def mark_started(tx: Transaction, row: SubmissionRow, started: int, *, last_try: bool) -> None:
    """Record the seq from which the submission is in the log, and whether a crash from now on fails it."""
    sql = f"UPDATE submissions SET started = ?, last_try = ? WHERE {_THIS}"
    tx.execute(sql, (started, int(last_try), row.log, row.number))


def mark_progress(tx: Transaction, row: SubmissionRow) -> None:
    """Forget the tries that went wrong, now that a step has ended well."""
    tx.execute(f"UPDATE submissions SET failures = 0, crashes = 0, last_try = 0 WHERE {_THIS}", (row.log, row.number))


def mark_cancelled(db: Database, tx: Transaction, row: SubmissionRow) -> None:
    """Record a cancel. Unless the submission is running, it becomes ready, so that its turn is closed."""
    ready = "" if row.stage == "running" else f", stage = 'ready', due = {NOW_MS[db.dialect]}"
    tx.execute(f"UPDATE submissions SET cancelled = 1{ready} WHERE {_THIS}", (row.log, row.number))


def retry(db: Database, tx: Transaction, row: SubmissionRow, delay: float) -> None:
    """Make a submission ready again after `delay` seconds, and store the counts of tries that `row` has."""
    tx.execute(
        f"UPDATE submissions SET stage = 'ready', due = {NOW_MS[db.dialect]} + (1 - cancelled) * ?, worker = NULL, "
        f"failures = ?, crashes = ?, last_try = ? WHERE {_THIS}",
        (round(delay * 1000), row.failures, row.crashes, row.last_try, row.log, row.number),
    )


def suspend(db: Database, tx: Transaction, row: SubmissionRow, until: int | None) -> None:
    """Leave a submission waiting for a decision, or at most until the time `until`."""
    (cancelled,) = tx.execute(
        "UPDATE submissions SET stage = 'waiting', due = ?, worker = NULL, failures = 0, crashes = 0, last_try = 0 "
        f"WHERE {_THIS} RETURNING cancelled",
        (until, row.log, row.number),
    ).fetchone()
    # Whatever arrived while it ran found nothing to wake.
    if cancelled or is_overtaken(tx, row) or approvals.waiting_decisions(tx, row.log):
        wake(db, tx, row.log)


def is_overtaken(tx: Transaction, row: SubmissionRow) -> bool:
    """Return whether a later submission brings a prompt or a rewind, so that this one must not wait for a person."""
    sql = f"SELECT 1 FROM {_UNFINISHED} AND number > ? AND moves_on = 1 LIMIT 1"
    return tx.execute(sql, (row.log, row.number)).fetchone() is not None


def drop(db: Database, tx: Transaction, log_row: LogRow, row: SubmissionRow) -> None:
    """End a submission that `is_untouched` as cancelled."""
    finish(db, tx, row, "cancelled")
    inbox.note_change(tx, log_row)


def finish(
    db: Database,
    tx: Transaction,
    row: SubmissionRow,
    outcome: OutcomeStatus,
    *,
    reply: int | None = None,
    error: str | None = None,
    had_data: bool = False,
) -> None:
    """Store a submission's outcome, and let the next one go ahead. `reply` is the seq of its last reply.

    A cancel that was recorded first wins, even if the turn did not notice it in time.
    """
    failure = Body(error=error, had_data=had_data)
    body = None if error is None else encrypt(tx, pack_body(failure), "submissions", row.log, row.number)
    tx.execute(
        "UPDATE submissions SET outcome = CASE WHEN cancelled = 1 THEN 'cancelled' ELSE ? END, reply = ?, body = ?, "
        f"stage = NULL, due = NULL, worker = NULL WHERE {_THIS}",
        (outcome, reply, body, row.log, row.number),
    )
    promote(db, tx, row.log)
