"""The queries by which workers find submitted work, take it, and take it back from those that died.

A worker takes a submission and its session in one transaction, and records its token in both rows. So a `running` row
whose worker is dead, or no longer owns the log, was cut off by a crash.
"""

from typing import NamedTuple

from . import inbox, logs, submissions
from .clock import NOW_MS
from .database import Database, Transaction
from .logs import LogRow
from .openings import Opened, ask_take, look_around
from .restore_detection import ask_generation
from .submissions import SubmissionRow

_JOINED = "submissions s CROSS JOIN logs l WHERE l.log = s.log"
"""CROSS JOIN fixes the order of the loops in SQLite, so that it starts from the submissions' index."""
_HELD = "stage IS NOT NULL AND stage = 'held'"
_MOST_BLOCKED = 1000


class Candidate(NamedTuple):
    """A submission that a worker could take now."""

    log: int
    name: bytes
    failures: int
    crashes: int


class Holder(NamedTuple):
    """Who has a log that has work. `worker` runs the submission, and `owner` owns the log. Either may be None."""

    log: int
    name: bytes
    number: int
    worker: str | None
    owner: str | None
    cancelled: int


class Taken(NamedTuple):
    """A log that a worker now owns, and its running submission. `has_mail` says whether its inbox has entries."""

    opened: Opened
    row: SubmissionRow
    has_mail: bool


def runnable(db: Database, queue: bytes, limit: int) -> list[Candidate]:
    """Return up to `limit` submissions that are due and whose sessions have no owner, the longest due first."""
    rows = db.query(
        f"SELECT s.log, l.name, s.failures, s.crashes FROM {_JOINED} AND s.queue = ? AND s.due IS NOT NULL "
        f"AND s.due <= {NOW_MS[db.dialect]} AND l.owner IS NULL ORDER BY s.due LIMIT ?",
        (queue, limit),
    )
    return [Candidate._make(row) for row in rows]


def holders(db: Database, tx: Transaction, queue: bytes) -> list[Holder]:
    """Return the holders of the running submissions, and of those at the front of the queue that have an owner."""
    select = "SELECT s.log, l.name, s.number, s.worker, l.owner, s.cancelled FROM"
    running = tx.execute(f"{select} {_JOINED} AND s.queue = ? AND s.worker IS NOT NULL", (queue,))
    blocked = tx.execute(
        f"{select} (SELECT log, number, worker, cancelled FROM submissions WHERE queue = ? AND due IS NOT NULL "
        f"AND due <= {NOW_MS[db.dialect]} ORDER BY due LIMIT {_MOST_BLOCKED}) s CROSS JOIN logs l "
        "WHERE l.log = s.log AND l.owner IS NOT NULL",
        (queue,),
    )
    return [Holder._make(row) for row in running.fetchall() + blocked.fetchall()]


def backlog(db: Database) -> list[tuple[bytes, int, int]]:
    """Return for each queue how many submissions wait to run, and for how many milliseconds one has been due."""
    rows = db.query(
        f"SELECT queue, count(*), coalesce({NOW_MS[db.dialect]} - min(due), 0) FROM submissions "
        "WHERE stage IS NOT NULL AND (stage IN ('ready', 'behind') OR "
        f"due <= {NOW_MS[db.dialect]}) GROUP BY queue"
    )
    return [(bytes(queue), count, max(age, 0)) for queue, count, age in rows]


def evict(tx: Transaction, log: int) -> None:
    """Take a log from its dead owner. The new epoch locks that owner out, in case it was only frozen."""
    tx.execute("UPDATE logs SET owner = NULL, epoch = ? WHERE log = ?", (logs.new_epoch(), log))


def take(db: Database, tx: Transaction, wanted: dict[bytes, int], owner: str, queue: bytes | None) -> list[Taken]:
    """Give `owner` those of the `wanted` logs that still have no owner and a submission that is due.

    `wanted` maps each log's name to the number of its events that the caller has at hand. The submission must be in
    `queue`, since the log may have moved on to another queue's. With None, it must have been cancelled.
    Rows that another transaction has locked are passed over, so workers never wait for each other.
    """
    condition, value = ("cancelled", 1) if queue is None else ("queue", queue)
    run = (
        "UPDATE submissions SET stage = 'running', due = NULL, worker = ? "
        "WHERE log = (SELECT log FROM logs WHERE name = ? AND epoch = ?) AND stage IS NOT NULL "
        f"AND due <= {NOW_MS[db.dialect]} AND {condition} = ? RETURNING {submissions.COLUMNS}"
    )
    # No statement needs an earlier one's result, so all of them share one round trip.
    read_generation, sent = ask_generation(db, tx), []
    for name, known in wanted.items():
        epoch = logs.new_epoch()
        owned, running = ask_take(db, tx, name, owner, epoch), tx.execute(run, (owner, name, epoch, value))
        sent.append((owned, running, look_around(db, tx, name, epoch, known)))
    generation, taken = read_generation(), []
    for owned, running, read_around in sent:
        if (columns := owned.fetchone()) is None:
            continue
        log_row, found, around = LogRow._make(columns), running.fetchone(), read_around()
        if found is None or around is None:
            logs.release(tx, log_row)
        else:
            opened = Opened(log_row, generation, around.summary, around.read_ahead)
            taken.append(Taken(opened, SubmissionRow._make(found), around.has_mail))
    return taken


def count_held(db: Database) -> int:
    return int(db.query(f"SELECT count(*) FROM submissions WHERE {_HELD}")[0][0])


def release_held(db: Database, tx: Transaction) -> int:
    """Let every held submission run, and return how many there were."""
    released = 0
    for (log,) in tx.execute(f"SELECT DISTINCT log FROM submissions WHERE {_HELD} ORDER BY log").fetchall():
        if (row := logs.lock(db, tx, log)) is not None:
            released += tx.execute(
                f"UPDATE submissions SET stage = 'behind' WHERE log = ? AND {_HELD}", (log,)
            ).rowcount
            submissions.promote(db, tx, log)
            inbox.note_change(tx, row)  # So a later copy does not overwrite work that is now this store's own.
    return released
