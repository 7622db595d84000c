"""Measuring the space that a store and its logs take, and giving back the space of what was deleted."""

from . import search_index
from .database import Database, Reclaiming, Transaction
from .encryption.database import is_encrypted
from .encryption.log_numbers import STEP
from .upgrade import is_upgraded

_BY_LOG = {
    "messages": ("segments", "messages"),
    "chunks": ("segments", "chunks"),
    "events": ("segments", "others"),
    "checkpoints": ("checkpoints", "body"),
    "marks": ("marks", "body"),
    "inbox": ("inbox", "body"),
}
"""The table and the column that hold each kind of data that belongs to one log."""

_SUMS = [
    *(f"SELECT sum(length({column})) FROM {table} x WHERE x.log = logs.log" for table, column in _BY_LOG.values()),
    "SELECT sum(length(b.body)) FROM blob_refs r JOIN blobs b ON b.hash = r.hash WHERE r.log = logs.log",
]
_OWN_BYTES = " + ".join(f"coalesce(({sql}), 0)" for sql in _SUMS)
"""The SQL for the size of a row of `logs`: what the log holds itself, and each blob that it names."""
_SUBMITTED = "SELECT sum(length(body)) FROM submissions x"
_REMOVALS = (
    "SELECT coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'logs'), 0) / ? - count(name), "
    "coalesce(sum(rewrites % 4294967296), 0) FROM logs"
)
"""The SQL for two numbers, of which one changes at every deletion and the other at every rewrite, by any release."""
_RECLAIMED = ("reclaimed deletions", "reclaimed rewrites")
"""The rows of `sqlite_sequence` that hold those numbers as they were at the last `reclaim`."""

_TABLES = (
    "SELECT sum(pg_total_relation_size(c.oid)) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
    "WHERE n.nspname = current_schema() AND c.relkind = 'r'"
)


def measure(db: Database) -> dict[str, int]:
    """Return the bytes of the whole store, by kind of data. They add up to its size."""
    with db.reading() as tx:
        columns = _BY_LOG | {"blobs": ("blobs", "body")}
        parts = {kind: _number(tx, f"SELECT sum(length({c})) FROM {table}") for kind, (table, c) in columns.items()}
        if db.dialect == "sqlite":
            page = _number(tx, "PRAGMA page_size")
            total, free = page * _number(tx, "PRAGMA page_count"), page * _number(tx, "PRAGMA freelist_count")
        else:
            total, free = _number(tx, _TABLES), 0
    if is_upgraded(db):
        parts["inbox"] += int(db.query(_SUBMITTED)[0][0] or 0)
    parts |= {"search": search_index.size(db), "free": free}
    return parts | {"overhead": max(total - sum(parts.values()), 0)}


def size_of_log(db: Database, log: int) -> int:
    """Return the bytes that a log holds itself, with each blob that it names. A log that is gone has none."""
    rows = db.query(f"SELECT {_own_bytes(db)} FROM logs WHERE log = ?", (log,))
    return int(rows[0][0]) if rows else 0


def largest_sessions(db: Database, limit: int) -> list[tuple[bytes, int, int]]:
    """Return the `name`, `touched` and size of the largest sessions, largest first."""
    sql = f"SELECT name, touched, {_own_bytes(db)} FROM logs WHERE name IS NOT NULL ORDER BY 3 DESC, log LIMIT ?"
    return [(name, touched, int(size)) for name, touched, size in db.query(sql, (limit,))]


def reclaim(db: Database) -> None:
    """Leave nothing of what was deleted or overwritten, as far as the backend allows."""
    removals = _unreclaimed(db)
    search_index.purge(db)
    if isinstance(db, Reclaiming):
        db.reclaim()
    if removals is not None:
        with db.writing(repeatable=True) as tx:
            # A table of its own would change the store's generation, and so empty every cache.
            tx.execute("DELETE FROM sqlite_sequence WHERE name IN (?, ?)", _RECLAIMED)
            for name, number in zip(_RECLAIMED, removals, strict=True):
                tx.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (name, number))


def may_hold_remains(db: Database) -> bool:
    """Return whether `reclaim` may have something to erase: a log was deleted or rewritten since it last ran."""
    return _unreclaimed(db) is not None


def _unreclaimed(db: Database) -> tuple[int, int] | None:
    """Return the store's `_REMOVALS`, or None if they are as at the last `reclaim`.

    On PostgreSQL, `reclaim` does only what the server does by itself in time, so nothing is ever left over for it.
    """
    if db.dialect != "sqlite":
        return None
    ((deleted, rewrites),) = db.query(_REMOVALS, (STEP if is_encrypted(db) else 1,))
    last = dict(db.query("SELECT name, seq FROM sqlite_sequence WHERE name IN (?, ?)", _RECLAIMED))
    return None if [last.get(name, 0) for name in _RECLAIMED] == [deleted, rewrites] else (deleted, rewrites)


def _own_bytes(db: Database) -> str:
    """Return `_OWN_BYTES`, together with the log's submissions if the store can have any."""
    return f"{_OWN_BYTES} + coalesce(({_SUBMITTED} WHERE x.log = logs.log), 0)" if is_upgraded(db) else _OWN_BYTES


def _number(tx: Transaction, sql: str) -> int:
    return int(tx.execute(sql).fetchone()[0] or 0)
