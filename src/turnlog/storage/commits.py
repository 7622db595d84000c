"""Writing commits to the tables, one at a time or several logs' in one transaction.

A commit lands only if the log has the epoch and the length that its writer expects. Those two also identify the
commit: after a failure the writer sends the same one again, and finds out whether it had landed.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ..log.errors import CorruptLog
from . import blobs, checkpoints, inbox, logs, marks
from .database import Database, Result, Transaction
from .encoding.segments import Segment, merge
from .encryption.database import encrypt
from .segment_table import ask_from, insert_segment, segments_in

logger = logging.getLogger("turnlog")

Write: TypeAlias = Callable[[Transaction], None]
"""A change to another table that must land with a commit's events. It runs while the log's row is locked."""


@dataclass(slots=True)
class Commit:
    """Everything that one write adds to a log: the events from seq `start` up to `stop`, and what goes with them."""

    start: int
    stop: int
    segments: list[Segment]
    head: bytes | None
    columns: dict[str, int | None]
    """Only those of `state`, `touched` and `owner` that change, because setting a column rewrites its indexes."""
    merge_from: int | None
    """The stored segments from this seq on are merged with the first new one."""
    blobs: list[blobs.BlobUse]
    marks: list[marks.Mark]
    checkpoint: checkpoints.Update | None
    tagged: bool
    """Whether the log's header gives it rows in `tags`, which repeat its `touched`."""
    mail: int
    """The number of the latest inbox entry that the writer knows of."""
    delivered: list[int]
    """The numbers of the inbox entries that this commit deals with."""
    writes: list[Write]
    tail: list[Segment] | None = None
    """The stored segments from `merge_from` on, if the writer has them."""
    read_from: int | None = None
    """Where that saves a round trip later, the receipt brings back the stored segments from this seq on."""
    in_doubt: bool = False
    """Whether the commit has been sent before, and may have landed without its writer knowing."""
    reopened: bool = False
    """Whether the writer has not opened the log for this commit, and so has not delivered its inbox."""

    @property
    def only_releases(self) -> bool:
        """Whether the commit gives up ownership, and stores nothing new but what can be worked out from the log."""
        return "owner" in self.columns and not (self.segments or self.delivered or self.writes)

    def moves_tags(self, mail: int) -> bool:
        """Return whether the log has rows in `tags` whose `touched` must change, given its inbox's counter."""
        # `store.tag` raises `mail`, so a log that is at 0 has only the tags of its header.
        return bool(self.tagged or mail) and "touched" in self.columns


class Receipt(NamedTuple):
    """The answer to a commit that landed: the number of the latest inbox entry, and the entries new to the writer."""

    mail: int
    inbox_entries: list[inbox.InboxEntry]
    summary: bytes | None = None
    """The summary shelf as the commit stored it, if it did."""
    tail: list[Segment] | None = None
    """The segments that the commit's `read_from` asked for."""


@dataclass(slots=True, eq=False)
class Addressed:
    """A commit, with the log that it is for and the epoch of its writer."""

    log: int
    epoch: int
    commit: Commit
    summary: bytes | None = None
    """The stored summary shelf as the writer last saw it, if it has."""


def write(db: Database, tx: Transaction, log: int, epoch: int, commit: Commit) -> Receipt | None:
    """Write one commit inside `tx`, and return its receipt.

    Return None if the writer no longer owns the log. Nothing is written then, and `tx` can carry on.
    """
    (outcome,) = write_all(db, tx, [Addressed(log, epoch, commit)]).values()
    return outcome


def write_all(db: Database, tx: Transaction, group: list[Addressed]) -> dict[Addressed, Receipt | None]:
    """Write each commit of a group, and return its outcome.

    Every log's row is updated before any result is looked at, so a group takes no more round trips than one commit.
    """
    protect_blobs(tx, group)
    updates = [_advance(tx, each, each.commit.mail) for each in group]
    summaries = {each: checkpoints.ask_summary(tx, each.log) for each in group if each.commit.checkpoint}
    tails = {each: _ask_tail(tx, each.log, each.commit) for each in group}
    outcomes: dict[Addressed, Receipt | None] = {}
    for each, update in zip(group, updates, strict=True):
        if update.rowcount:
            summary = _store(tx, each.log, each.commit, each.commit.mail, tails[each], summaries.get(each))
            outcomes[each] = Receipt(each.commit.mail, [], summary)
        else:
            outcomes[each] = _reconcile(db, tx, each)
    return outcomes


def protect_blobs(tx: Transaction, group: list[Addressed]) -> None:
    """Take the blob lock if the group needs it.

    This must come before any row is locked, because a deletion goes on locking rows after it has dropped blobs.
    """
    if any(each.commit.blobs for each in group):
        blobs.protect(tx)


def _advance(tx: Transaction, addressed: Addressed, mail: int) -> Result:
    """Move the log's row to the end of the commit, if the row is as the writer expects. `rowcount` says if it was."""
    return tx.execute(*advancing(tx, addressed, mail))


def advancing(tx: Transaction, addressed: Addressed, mail: int) -> tuple[str, tuple[Any, ...]]:
    """Return the statement of `_advance`, which ends in its conditions, and its parameters."""
    log, epoch, commit = addressed.log, addressed.epoch, addressed.commit
    changes = "".join([f", {column} = ?" for column in commit.columns])
    head = encrypt(tx, commit.head, "head", log, commit.stop)
    return (
        f"UPDATE logs SET count = ?, head = ?{changes} WHERE log = ? AND epoch = ? AND count = ? AND mail = ?",
        (commit.stop, head, *commit.columns.values(), log, epoch, commit.start, mail),
    )


def _reconcile(db: Database, tx: Transaction, addressed: Addressed) -> Receipt | None:
    """Handle a row that was not as the writer expected.

    Either the writer has lost the log, or the inbox has new entries, or this commit has landed before.
    """
    log, epoch, commit = addressed.log, addressed.epoch, addressed.commit
    row = logs.lock(db, tx, log)
    if row is None or row.epoch != epoch or row.count not in (commit.start, commit.stop):
        return None
    inbox_entries = inbox.waiting(tx, log, commit.mail)
    if row.count != commit.start:
        return Receipt(row.mail, inbox_entries)
    if commit.reopened and inbox_entries:
        return None
    _advance(tx, addressed, row.mail)
    return Receipt(row.mail, inbox_entries, _store(tx, log, commit, row.mail, _ask_tail(tx, log, commit)))


def _store(
    tx: Transaction, log: int, commit: Commit, mail: int, tail: Result | None, summary: Result | None = None
) -> bytes | None:
    """Write a commit's rows to every table other than `logs`. Return the summary shelf, if that was stored."""
    segments = commit.segments
    if tail is not None and (whole := merged(log, segments_in(tx, tail, log), segments[:1])) is not None:
        tx.execute("DELETE FROM segments WHERE log = ? AND start >= ?", (log, whole.start))
        segments = [whole, *segments[1:]]
    for segment in segments:
        insert_segment(tx, log, segment)
    if commit.moves_tags(mail):
        tx.execute("UPDATE tags SET touched = ? WHERE log = ?", (commit.columns["touched"], log))
    blobs.save(tx, log, commit.blobs)
    for mark in commit.marks:
        marks.save(tx, log, mark)
    shelves = {} if commit.checkpoint is None else checkpoints.save(tx, log, commit.checkpoint, summary=summary)
    if commit.delivered:
        inbox.mark_delivered(tx, log, commit.delivered)
    for write_more in commit.writes:
        write_more(tx)
    return shelves.get(checkpoints.SUMMARY_SHELF)


def _ask_tail(tx: Transaction, log: int, commit: Commit) -> Result | None:
    return None if commit.merge_from is None else ask_from(tx, log, commit.merge_from)


def merged(log: int, stored: list[Segment], new: list[Segment]) -> Segment | None:
    """Return the segment that takes the place of `stored` and `new`, or None if they must stay apart."""
    try:
        return merge(stored + new) if stored else None
    except CorruptLog:  # Old damage must not cost new events.
        logger.exception("log %d is damaged at or after seq %d", log, stored[0].start)
        return None
