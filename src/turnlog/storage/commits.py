"""One commit to one log.

It lands only if the log has the epoch and the length that its writer expects. Those two also name
the commit: after a failure the writer sends the same one again, and finds out whether it had landed.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..log.errors import CorruptLog
from ..log.registration import logger
from . import blobs, checkpoints, inbox, logs, marks
from .database import Database, Transaction
from .segments import Segment, merge


@dataclass(slots=True)
class Commit:
    start: int
    stop: int
    segments: list[Segment]
    head: bytes
    columns: dict[str, int | None]
    """Those of `state`, `touched` and `owner` that change. Setting a column rewrites its indexes."""
    merge_from: int | None
    """Where the stored segments start that are to be merged with the first new one."""
    blobs: list[blobs.BlobUse]
    marks: list[marks.Mark]
    checkpoint: checkpoints.Update | None
    tagged: bool
    mail: int
    delivered: list[int]


class Receipt(NamedTuple):
    mail: int
    letters: list[inbox.Letter]


def write(db: Database, tx: Transaction, log: int, epoch: int, commit: Commit) -> Receipt | None:
    """None if the writer has lost the log. Nothing is written then, and `tx` can carry on."""
    changes = "".join([f", {column} = ?" for column in commit.columns])
    update = f"UPDATE logs SET count = ?, head = ?{changes} WHERE log = ? AND epoch = ? AND count = ? AND mail = ?"
    values = (commit.stop, commit.head, *commit.columns.values(), log, epoch, commit.start)
    receipt = Receipt(commit.mail, [])
    if not tx.execute(update, (*values, commit.mail)).rowcount:
        row = logs.lock(db, tx, log)
        if row is None or row.epoch != epoch or row.count not in (commit.start, commit.stop):
            return None
        receipt = Receipt(row.mail, inbox.waiting(tx, log, commit.mail))
        if row.count != commit.start:
            return receipt
        tx.execute(update, (*values, row.mail))
    segments = commit.segments
    if commit.merge_from is not None:
        segments = _merge(tx, log, commit.merge_from, segments[:1]) + segments[1:]
    for segment in segments:
        insert_segment(tx, log, segment)
    if commit.tagged and "touched" in commit.columns:
        tx.execute("UPDATE tags SET touched = ? WHERE log = ?", (commit.columns["touched"], log))
    blobs.save(tx, log, commit.blobs)
    for mark in commit.marks:
        marks.save(tx, log, mark)
    if commit.checkpoint is not None:
        checkpoints.save(tx, log, commit.checkpoint)
    if commit.delivered:
        inbox.mark_delivered(tx, log, commit.delivered)
    return receipt


def insert_segment(tx: Transaction, log: int, segment: Segment) -> None:
    tx.execute(
        "INSERT INTO segments (log, start, stop, others, messages, chunks) VALUES (?, ?, ?, ?, ?, ?)", (log, *segment)
    )


def _merge(tx: Transaction, log: int, start: int, new: list[Segment]) -> list[Segment]:
    sql = "SELECT start, stop, others, messages, chunks FROM segments WHERE log = ? AND start >= ? ORDER BY start"
    stored = [Segment._make(row) for row in tx.execute(sql, (log, start)).fetchall()]
    if not stored:
        return new
    try:
        merged = merge(stored + new)
    except CorruptLog:  # Old damage must not cost new events.
        logger.exception("log %d is damaged at or after seq %d", log, start)
        return new
    tx.execute("DELETE FROM segments WHERE log = ? AND start >= ?", (log, start))
    return [merged]
