"""Adding the starts of words to the search index, which only a search by prefix needs.

They are further terms of the same docs, so whichever release forgets a doc forgets them too. The column `prefixed` is
added at the first such search. Whoever indexes an event leaves it at 0, and the next search by prefix catches up.
"""

from collections.abc import Collection

from . import search_index
from .database import Database
from .search_index import GONE, as_array

_INDEX = "search_docs_unprefixed"
_LACKING = f"prefixed = 0 AND log <> {GONE}"
_HAS_COLUMN = {
    "sqlite": f"SELECT 1 FROM sqlite_master WHERE name = '{_INDEX}'",
    "postgresql": f"SELECT 1 FROM pg_indexes WHERE schemaname = current_schema() AND indexname = '{_INDEX}'",
}


def set_up(db: Database) -> None:
    """Add the column `prefixed`, unless it is there."""
    if db.query(_HAS_COLUMN[db.dialect]):
        return
    with db.writing(repeatable=True) as tx:
        tx.exclude("set-up")
        if not tx.execute(_HAS_COLUMN[db.dialect]).fetchall():
            tx.execute("ALTER TABLE search_docs ADD COLUMN prefixed INTEGER NOT NULL DEFAULT 0")
            tx.execute(f"CREATE INDEX {_INDEX} ON search_docs (doc) WHERE {_LACKING}")


def extent(db: Database) -> tuple[int, int]:
    """Return how many docs lack their prefixes, and the number of the last of them."""
    ((count, last),) = db.query(f"SELECT count(*), coalesce(max(doc), 0) FROM search_docs WHERE {_LACKING}")
    return count, last


def lacking(db: Database, after: int, last: int, limit: int) -> list[tuple[int, int, int]]:
    """Return (doc, log, seq) for the docs that lack their prefixes, from above the doc `after` through `last`."""
    sql = f"SELECT doc, log, seq FROM search_docs WHERE {_LACKING} AND doc > ? AND doc <= ? ORDER BY doc LIMIT ?"
    return db.query(sql, (after, last, limit))


def add(db: Database, docs: list[tuple[int, int, Collection[int]]]) -> None:
    """Give each (doc, log, terms) its terms, unless it has been forgotten or given them meanwhile."""
    unchanged = "doc = ? AND log = ? AND prefixed = 0"
    with db.writing(repeatable=True) as tx:
        if db.dialect == "sqlite":
            mark = f"UPDATE search_docs SET prefixed = 1 WHERE {unchanged}"
            ours = [(doc, terms) for doc, log, terms in docs if tx.execute(mark, (doc, log)).rowcount]
            search_index.insert_terms(tx, ours)
        else:
            # Whoever forgets docs holds their log's lock. Taking it first keeps the two from deadlocking.
            for log in sorted({log for _, log, _ in docs}):
                tx.execute("SELECT 1 FROM logs WHERE log = ? FOR UPDATE", (log,))
            sql = f"UPDATE search_docs SET prefixed = 1, terms = terms || ?::integer[] WHERE {unchanged}"
            for doc, log, terms in docs:
                tx.execute(sql, (as_array(tx, terms), doc, log))
