"""The `mirrors` table. A mirror is a plugin's copy of a session, kept at some place outside the store.

Each row has the log that a mirror was made from, and that log's `rewrites` at the time. Comparing it with `logs`
shows a deletion or a rewrite by any process of any release, with no help from that process. The table is made on
first use.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from .database import Database
from .encryption.database import decrypt_text, encrypt_text
from .logs import LogRow
from .schema import add_tables
from .upgrade import has_table

MirrorState: TypeAlias = Literal["current", "rewritten", "deleted"]

_CREATE = (
    "CREATE TABLE IF NOT EXISTS mirrors (place TEXT PRIMARY KEY, log BIGINT NOT NULL, rewrites BIGINT NOT NULL)",
    "CREATE INDEX IF NOT EXISTS mirrors_by_log ON mirrors (log)",
)
_RECORD = (
    "INSERT INTO mirrors (place, log, rewrites) VALUES (?, ?, ?) "
    "ON CONFLICT (place) DO UPDATE SET log = excluded.log, rewrites = excluded.rewrites"
)
_STATES = """
SELECT place, CASE WHEN name IS NULL THEN 'deleted' WHEN logs.rewrites = mirrors.rewrites THEN 'current'
    ELSE 'rewritten' END
FROM mirrors LEFT JOIN logs ON logs.log = mirrors.log WHERE """


def record(db: Database, rows: Mapping[str, LogRow]) -> None:
    """Note that each place now mirrors the log with that row."""
    is_first = not has_table(db, "mirrors")
    with db.writing(repeatable=True) as tx:
        if is_first:
            tx.exclude("set-up")
            add_tables(tx, db.dialect, _CREATE)
        for place, row in sorted(rows.items()):
            tx.execute(_RECORD, (encrypt_text(tx, place), row.log, row.rewrites))


def forget(db: Database, place: str) -> None:
    if state(db, place) is not None:
        with db.writing(repeatable=True) as tx:
            tx.execute("DELETE FROM mirrors WHERE place = ?", (encrypt_text(tx, place),))


def state(db: Database, place: str) -> MirrorState | None:
    """Return what has become of the log that `place` mirrors, or None if the place is not recorded."""
    return _states(db, "place = ?", encrypt_text(db, place)).get(place)


def places_of(db: Database, log: int) -> list[str]:
    """Return the places that mirror a log."""
    return list(_states(db, "mirrors.log = ?", log))


def outdated(db: Database) -> dict[str, MirrorState]:
    """Return the places whose logs have been rewritten or deleted, each with its state."""
    return _states(db, "name IS NULL OR logs.rewrites <> mirrors.rewrites")


def _states(db: Database, condition: str, *parameters: object) -> dict[str, MirrorState]:
    rows = db.query(_STATES + condition, parameters) if has_table(db, "mirrors") else []
    return {decrypt_text(db, place): state for place, state in rows}
