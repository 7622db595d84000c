"""The tables of the search index: FTS5 on SQLite, GIN on PostgreSQL. It can always be rebuilt from the logs.

A doc is one event, under the log that stores it, so a prefix that forks share is indexed once. Its terms are
checksums of words. The index only names candidates, which the caller checks against the text.
"""

from array import array
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..log.values import to_json
from . import due_logs, logs
from .database import Database, Transaction, skip_locked
from .encryption.database import is_encrypted, keyed_terms
from .logs import LogRow
from .segment_table import query_in
from .store_scans import IN_USE
from .upgrade import has_table

GONE = 0
"""The `log` of a doc whose terms are still in FTS5, which cannot delete a row without being told them."""

_CREATE_TERMS = (
    "CREATE VIRTUAL TABLE IF NOT EXISTS search_terms "
    "USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)"
)
_GONE_TERMS = (
    "SELECT doc, group_concat(term) FROM temp.search_postings "
    f"WHERE doc IN (SELECT doc FROM search_docs WHERE log = {GONE}) GROUP BY doc ORDER BY doc"
)
_DOCS_PER_WRITE = 5000
_INDEXED = "coalesce((SELECT count FROM search_logs s WHERE s.log = logs.log), logs.base_count)"
_IS_BEHIND = f"logs.count > {_INDEXED} AND {IN_USE}"


class Extension(NamedTuple):
    """The terms of a log's events from seq `start` up to `stop`, as read when `row` was current."""

    row: LogRow
    start: int
    stop: int
    docs: list[tuple[int, Collection[int]]]


def behind(db: Database) -> list[tuple[int, int, int]]:
    """Return each log that has events to index, as (log, start, stop). The most recently touched comes last."""
    among = "logs.log IN (SELECT log FROM search_due) AND" if due_logs.is_kept(db, "search") else ""
    return db.query(f"SELECT log, {_INDEXED}, count FROM logs WHERE {among} {_IS_BEHIND} ORDER BY touched + 0, log")


def watch_logs(db: Database) -> None:
    """Start listing the logs that change, unless that is done already. `behind` then looks only at those."""
    if due_logs.is_kept(db, "search"):
        return
    with db.writing(repeatable=True) as tx:
        tx.exclude("set-up")
        if not due_logs.is_kept(db, "search", query_in(tx)):
            due_logs.start(db, tx, "search")
            tx.execute(f"INSERT INTO search_due SELECT log FROM logs WHERE {_IS_BEHIND} ON CONFLICT DO NOTHING")


def _drop_from_due(db: Database, tx: Transaction) -> None:
    """Take every log that has nothing to index off the list of those that have changed."""
    # A writer's trigger runs under its row's lock. Without that lock, its note could be removed before it commits.
    # The rows are looked at again once they are locked, since only a new statement sees what was committed meanwhile.
    locked = tx.execute(f"SELECT log FROM logs WHERE log IN (SELECT log FROM search_due){skip_locked(db)}").fetchall()
    current = "DELETE FROM search_due WHERE NOT EXISTS (SELECT 1 FROM logs WHERE logs.log = search_due.log{})"
    for (log,) in locked:
        tx.execute(current.format(f" AND {_IS_BEHIND}") + " AND log = ?", (log,))
    tx.execute(current.format(""))


def extend(db: Database, extensions: list[Extension], *, last: bool = False) -> None:
    """Add to the index. The `last` write of a round of catching up also shortens the list of changed logs.

    An extension is dropped if its log was rewritten, cut short or indexed by someone else meanwhile.
    """
    with db.writing() as tx:
        current = {log: logs.lock(db, tx, log) for log in sorted({extension.row.log for extension in extensions})}
        if db.dialect == "sqlite":
            tx.execute(_CREATE_TERMS)
        fresh = []
        for seen, start, stop, docs in extensions:
            row = current[seen.log]
            if row is None or not row.is_same_log(seen):
                continue
            if row.rewrites == seen.rewrites and row.count >= stop and _claim(tx, row, start, stop):
                fresh += [(row.log, seq, terms) for seq, terms in docs]
        if db.dialect == "sqlite":
            insert = "INSERT INTO search_docs (log, seq) VALUES (?, ?) RETURNING doc"
            # Any other statement between two of FTS5's can make it write out what it has gathered.
            numbers = [tx.execute(insert, doc[:2]).fetchall()[0][0] for doc in fresh]
            insert_terms(tx, zip(numbers, [terms for _, _, terms in fresh], strict=True))
        else:
            for log, seq, terms in fresh:
                values = (log, seq, as_array(tx, terms))
                tx.execute("INSERT INTO search_docs (log, seq, terms) VALUES (?, ?, ?::integer[])", values)
        if last and due_logs.is_kept(db, "search", query_in(tx)):
            _drop_from_due(db, tx)


def insert_terms(tx: Transaction, docs: Iterable[tuple[int, Collection[int]]]) -> None:
    """Add terms to docs in SQLite's FTS5 table. It stores no content, so a doc can be given more terms later."""
    for doc, terms in docs:
        text = to_json(keyed_terms(tx, terms)).decode()
        tx.execute("INSERT INTO search_terms (rowid, terms) VALUES (?, ?)", (doc, text))


def exists(db: Database) -> bool:
    """Return whether there is an index to ask. On SQLite, the first search that has something to index makes it."""
    return db.dialect != "sqlite" or has_table(db, "search_terms")


def forget(db: Database, tx: Transaction, log: int, start: int) -> None:
    """Remove a log's events from the index, from seq `start` on. The next search indexes whatever is there by then."""
    action = f"UPDATE search_docs SET log = {GONE}" if db.dialect == "sqlite" else "DELETE FROM search_docs"
    tx.execute(f"{action} WHERE log = ? AND seq >= ?", (log, start))
    if start:
        tx.execute("UPDATE search_logs SET count = ? WHERE log = ? AND count > ?", (start, log, start))
    else:
        tx.execute("DELETE FROM search_logs WHERE log = ?", (log,))


def is_mostly_gone(db: Database) -> bool:
    """Return whether at least half of the docs are forgotten, which makes a `purge` worth its cost."""
    ((gone,),) = db.query(f"SELECT count(*) FROM search_docs WHERE log = {GONE}")
    return bool(gone) and not db.query(f"SELECT 1 FROM search_docs WHERE log > {GONE} LIMIT 1 OFFSET ?", (gone,))


def purge(db: Database) -> None:
    """Remove the terms of forgotten docs from FTS5, and the tombstones that their removal leaves."""
    if db.dialect != "sqlite" or not db.query(f"SELECT 1 FROM search_docs WHERE log = {GONE} LIMIT 1"):
        return
    with db.writing() as tx:
        if not tx.execute(f"SELECT 1 FROM search_docs WHERE log > {GONE} LIMIT 1").fetchall():
            tx.execute("INSERT INTO search_terms (search_terms) VALUES ('delete-all')")
            tx.execute("DELETE FROM search_docs")
            return
    with db.reading() as tx:
        tx.execute("CREATE VIRTUAL TABLE temp.search_postings USING fts5vocab(main, search_terms, instance)")
        gone = tx.execute(_GONE_TERMS).fetchall()
        tx.execute("DROP TABLE temp.search_postings")  # A backend may end a read with a commit.
    for start in range(0, len(gone), _DOCS_PER_WRITE):
        with db.writing() as tx:
            delete = "DELETE FROM search_docs WHERE doc = ?"
            ours = [doc for doc in gone[start : start + _DOCS_PER_WRITE] if tx.execute(delete, doc[:1]).rowcount]
            for doc in ours:
                tx.execute("INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', ?, ?)", doc)
            if start + _DOCS_PER_WRITE >= len(gone):
                tx.execute("INSERT INTO search_terms (search_terms) VALUES ('optimize')")


def size(db: Database) -> int:
    """Return the size of the index in bytes."""
    if db.dialect == "postgresql":
        sql = "SELECT pg_total_relation_size('search_docs') WHERE EXISTS (SELECT 1 FROM search_docs)"
    elif exists(db):
        sql = "SELECT sum(length(block)) + 30 * (SELECT count(*) FROM search_docs) FROM search_terms_data"
    else:
        return 0
    return sum(found or 0 for (found,) in db.query(sql))


def _claim(tx: Transaction, row: LogRow, start: int, stop: int) -> bool:
    """Record that a log is indexed up to seq `stop`. Return False, and do nothing, unless its index ends at `start`."""
    found = tx.execute("SELECT count FROM search_logs WHERE log = ?", (row.log,)).fetchone()
    if start != (row.base_count if found is None else found[0]):
        return False
    tx.execute(
        "INSERT INTO search_logs (log, base_count, count) VALUES (?, ?, ?) "
        "ON CONFLICT (log) DO UPDATE SET count = excluded.count",
        (row.log, row.base_count, stop),
    )
    return True


def as_array(tx: Transaction, terms: Collection[int]) -> str:
    """Return terms as a PostgreSQL array literal. Its integers are signed, so the checksums are read as signed."""
    if is_encrypted(tx):  # The order is stored too, and would tell something of the unkeyed checksums.
        terms = sorted(keyed_terms(tx, terms))
    return "{" + to_json(array("i", array("I", terms).tobytes()).tolist()).decode()[1:-1] + "}"
