"""The incarnations of listed sessions, by which a cache can tell that it is current without reading each session."""

from collections.abc import Mapping

from .batched import all_rows, for_values
from .database import Database
from .restore_detection import GENERATION
from .session_list import Listed
from .stored_log import incarnation_of


def incarnations_of(db: Database, listed: Mapping[str, Listed]) -> dict[str, str]:
    """Return each listed log's incarnation, by its session's id. A log whose row is gone is left out."""
    by_number = {log: (id, header) for id, (_, log, _, header, *_) in listed.items()}
    sql = f"SELECT log, rewrites, {GENERATION[db.dialect]} FROM logs WHERE log IN ({{rows}})"
    with db.reading() as tx:
        rows = all_rows(for_values(tx, sql, by_number))
    found = {}
    for log, rewrites, generation in rows:
        id, header = by_number[log]
        found[id] = incarnation_of(log, rewrites, header, str(generation))
    return found
