"""Writing a plain commit to PostgreSQL as one statement, whose result nobody needs to see before the COMMIT.

A commit is plain if it stores only one segment and a checkpoint, and has at hand whatever it merges.
Everything in the statement hangs on the update of the log's row. So if the row is not as the writer expects, nothing is
written, and the writer falls back on `commits.py`.
"""

from collections.abc import Callable
from typing import Any

from ..log.header import FORMAT_VERSION
from . import checkpoints
from .commits import Addressed, Commit, Receipt, advancing, merged
from .database import Transaction
from .segment_table import ask_from, segments_in, stored_parts

_SAME_SUMMARY = " AND EXISTS (SELECT 1 FROM checkpoints c WHERE c.log = ? AND shelf = '' AND format = ? AND body = ?)"
_SEGMENT = (
    "INSERT INTO segments (log, start, stop, others, messages, chunks) "
    "SELECT log, ?, ?, ?::bytea, ?::bytea, ?::bytea FROM advanced"
)
# One statement cannot delete a row and insert it again, so a merged segment overwrites the first that it replaces.
_MERGED = (
    f"{_SEGMENT} ON CONFLICT (log, start) DO UPDATE SET stop = excluded.stop, others = excluded.others, "
    "messages = excluded.messages, chunks = excluded.chunks"
)
_REPLACED = "DELETE FROM segments WHERE log = (SELECT log FROM advanced) AND start > ?"
_TAGS = "UPDATE tags SET touched = ? WHERE log = (SELECT log FROM advanced)"
_SHELF = f"INSERT INTO checkpoints (log, shelf, format, body) SELECT log, ?, ?, ? FROM advanced {checkpoints.REPLACING}"


def is_plain(addressed: Addressed) -> bool:
    commit = addressed.commit
    lacks_tail = commit.merge_from is not None and commit.tail is None
    if lacks_tail or commit.blobs or commit.marks or commit.delivered or commit.writes:
        return False
    return len(commit.segments) <= 1 and (commit.checkpoint is None or addressed.summary is not None)


def send(tx: Transaction, addressed: Addressed) -> Callable[[], Receipt | None]:
    """Send a plain commit. Return a function that gives its receipt, or None if nothing was written."""
    log, commit = addressed.log, addressed.commit
    advance, values = advancing(tx, addressed, commit.mail)
    writes = _segment_writes(tx, log, commit)
    if commit.moves_tags(commit.mail):
        writes.append((_TAGS, (commit.columns["touched"],)))
    shelves = {}
    if commit.checkpoint is not None:
        # A reader may have added to the shelf. Once the row is locked, the next statement sees that, and no more come.
        tx.execute("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", (log,))
        advance, values = advance + _SAME_SUMMARY, (*values, log, FORMAT_VERSION, addressed.summary)
        shelves = checkpoints.packed(tx, log, commit.checkpoint, (addressed.summary, FORMAT_VERSION))
        writes += [(_SHELF, (shelf, FORMAT_VERSION, body)) for shelf, body in shelves.items()]
    others = "".join([f", write_{number} AS ({sql})" for number, (sql, _) in enumerate(writes)])
    advanced = tx.execute(
        f"WITH advanced AS ({advance} RETURNING log){others} SELECT log FROM advanced",
        [*values, *(value for _, more in writes for value in more)],
    )
    asked = None if commit.read_from is None else ask_from(tx, log, commit.read_from)

    def read() -> Receipt | None:
        if not advanced.rowcount:
            return None
        tail = None if asked is None else segments_in(tx, asked, log)
        return Receipt(commit.mail, [], shelves.get(checkpoints.SUMMARY_SHELF), tail)

    return read


def _segment_writes(tx: Transaction, log: int, commit: Commit) -> list[tuple[str, tuple[Any, ...]]]:
    """Return the statements that store a commit's events, with their parameters.

    Only a writer with a new epoch rewrites stored events, so a tail that was read under this epoch is still right.
    """
    whole = None if commit.tail is None else merged(log, commit.tail, commit.segments)
    if whole is None:
        return [(_SEGMENT, (each.start, each.stop, *stored_parts(tx, log, each))) for each in commit.segments]
    return [(_MERGED, (whole.start, whole.stop, *stored_parts(tx, log, whole))), (_REPLACED, (whole.start,))]
