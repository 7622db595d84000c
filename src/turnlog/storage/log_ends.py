"""Finds many logs at once, each with its newest events, for a reader that needs only the end of each."""

from collections.abc import Iterator, Sequence

from . import waiting_titles
from .batched import all_rows, for_values
from .database import Database
from .logs import COLUMNS, LogRow, name_of
from .read_ahead import ReadAhead, ask_segments
from .restore_detection import ask_generation
from .segment_table import NO_CHUNKS, segments_in
from .stored_log import StoredLog

_BATCH = 128
_NEWEST_EVENTS = 300


def logs_with_ends(db: Database, ids: Sequence[str]) -> Iterator[tuple[StoredLog, str | None]]:
    """Yield the log and any waiting title of each session that exists, in order. No transaction is open meanwhile."""
    for start in range(0, len(ids), _BATCH):
        with db.reading() as tx:
            read_generation = ask_generation(db, tx)
            names = [name_of(id) for id in ids[start : start + _BATCH]]
            found = all_rows(for_values(tx, f"SELECT {COLUMNS} FROM logs WHERE name IN ({{rows}})", names))
            by_name, generation = {row.name: row for row in map(LogRow._make, found)}, read_generation()
            rows = [by_name[name] for name in names if name in by_name]
            asked = [ask_segments(tx, row.name or b"", row.epoch, max(row.count - _NEWEST_EVENTS, 0)) for row in rows]
            titles = waiting_titles.load(tx, [row.log for row in rows if row.mail])
            ends = [segments_in(tx, answer, row.log, NO_CHUNKS) for row, answer in zip(rows, asked, strict=True)]
        for row, segments in zip(rows, ends, strict=True):
            stored = StoredLog(db, row, generation=generation)
            # With no shelves and a possible mark, a projection is folded afresh and a history looks for its index.
            stored.read_ahead = ReadAhead([], has_history_mark=True, segments=segments)
            yield stored, titles.get(row.log)
