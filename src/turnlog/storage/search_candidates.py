"""Asking the search index which events may match, and finding each one's session and segment.

A batch takes a fixed number of round trips, however many candidates it holds.
"""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

from .confirmation import confirmed_ids, really_descends
from .database import Database, Transaction
from .encoding.segments import Segment
from .encryption.database import is_encrypted, keyed_terms
from .logs import header_at
from .search_index import GONE, as_array
from .segment_table import NO_CHUNKS, query_in, segment_of
from .session_list import CURRENT_STAGE, Filter
from .tag_filters import has_tags, rank
from .upgrade import is_upgraded

LARGEST_BATCH = 128
"""This bounds the segments that are in memory at once."""

_FEW_SESSIONS = 1000
_FOUND = "d.doc, d.log, d.seq, (SELECT max(start) FROM segments s WHERE s.log = d.log AND s.start <= d.seq)"
_MATCHES = {
    "sqlite": [
        f"SELECT {_FOUND} FROM search_terms t CROSS JOIN search_docs d ON d.doc = t.rowid "
        "WHERE search_terms MATCH ? AND t.rowid < ? AND {visible} ORDER BY t.rowid DESC LIMIT ?"
    ],
    # GIN gives all of its matches or none, so a common word is first looked for in the latest docs.
    # The subqueries fix the plan: left to itself, the planner may walk every doc for a rare word.
    "postgresql": [
        f"SELECT {_FOUND} FROM (SELECT ?::integer[] AS wanted) q, "
        "(SELECT * FROM search_docs WHERE doc < ? ORDER BY doc DESC LIMIT 500) d "
        "WHERE terms @> wanted AND {visible} ORDER BY doc DESC LIMIT ?",
        f"SELECT {_FOUND} FROM (SELECT doc, log, seq FROM search_docs WHERE terms @> ?::integer[] OFFSET 0) d "
        "WHERE doc < ? AND {visible} ORDER BY doc DESC LIMIT ?",
    ],
}
_LINEAGES = """d.log IN (
    WITH RECURSIVE seen (log, base) AS (
        SELECT l.log, l.base FROM logs l WHERE {matches}
        UNION SELECT l.log, l.base FROM seen JOIN logs l ON l.log = seen.base)
    SELECT log FROM seen)"""
_IS_INHERITED = "EXISTS (SELECT 1 FROM logs f WHERE f.base = d.log AND f.base_count > d.seq)"
_ITSELF = "SELECT {columns} FROM logs l WHERE l.log = ? AND {matches}"
_FORKS = """
WITH RECURSIVE forks (log) AS (
    SELECT log FROM logs WHERE base = ? AND base_count > ?
    UNION ALL SELECT l.log FROM forks JOIN logs l ON l.base = forks.log AND l.base_count > ?)
SELECT {columns} FROM forks CROSS JOIN logs l WHERE l.log = forks.log AND {matches} ORDER BY l.log"""


class Candidate(NamedTuple):
    """An event that has every term. `session_id` is the oldest session that can see it and matches the filter."""

    doc: int
    log: int
    seq: int
    session_id: str
    segment: Segment


class Batch(NamedTuple):
    """Candidates, newest first. The next batch starts below the doc `last`, which is None if there is no more."""

    candidates: list[Candidate]
    last: int | None


def batch(db: Database, terms: Collection[int], wanted: Filter, before: int, limit: int) -> Batch:
    """Look at up to `limit` docs that have every term, starting below the doc `before`."""
    with db.reading() as tx:
        has_queue = wanted.status is not None and is_upgraded(db, query_in(tx))
        if wanted.status == "queued" and not has_queue:
            return Batch([], None)
        docs = _docs(db, tx, terms, wanted, before, limit)
        events = [(log, seq) for _, log, seq, _ in docs]
        viewers = _viewers(db, tx, events, wanted, has_queue=has_queue)
        visible = [(doc, log, seq, start) for doc, log, seq, start in docs if (log, seq) in viewers]
        segments = _segments(tx, {(log, start) for _, log, _, start in visible if start is not None})
    candidates = [
        Candidate(doc, log, seq, viewers[log, seq], segments[log, start])
        for doc, log, seq, start in visible
        if start is not None
    ]
    return Batch(candidates, docs[-1][0] if len(docs) == limit else None)


def _docs(db: Database, tx: Transaction, terms: Collection[int], wanted: Filter, before: int, limit: int) -> list[Any]:
    """Return the `doc`, `log` and `seq` of each match, and the seq at which its segment starts."""
    asked = " ".join(map(str, keyed_terms(tx, terms))) if db.dialect == "sqlite" else as_array(tx, terms)
    # This only narrows the docs, in whichever way is cheap. `_viewers` decides who sees each.
    ranked = rank(query_in(tx), wanted.tags, _FEW_SESSIONS)
    if not ranked.common or wanted.has_rare_status:
        visible = _LINEAGES.format(matches=f"{ranked.condition('l.log')} AND {wanted.status_condition}")
    else:
        visible = f"d.log <> {GONE} AND ({ranked.condition('d.log')} OR {_IS_INHERITED})"
    found = []
    for sql in _MATCHES[db.dialect]:
        found = tx.execute(sql.format(visible=visible), (asked, before, *ranked.tags, limit)).fetchall()
        if len(found) == limit:
            break
    return found


def _viewers(
    db: Database, tx: Transaction, events: list[tuple[int, int]], wanted: Filter, *, has_queue: bool
) -> dict[tuple[int, int], str]:
    """Return, for each (log, seq), the id of the oldest session that has the event and matches. Some have none."""
    current_stage = CURRENT_STAGE if has_queue else "NULL"
    name_column = "NULL" if is_encrypted(db) else "l.name"
    words = {
        "columns": f"{name_column}, l.header, l.log, l.base, l.base_count, l.count, l.state, l.owner, {current_stage}",
        "matches": f"l.name IS NOT NULL AND {has_tags(wanted.tags, 'l.log')}",
    }
    viewers: dict[tuple[int, int], str] = {}
    is_alive, descends = cache(partial(db.is_alive, tx)), cache(partial(really_descends, tx))
    # A log is older than its forks, which are many at times. So they are walked only if the log itself will not do.
    for template, seqs in ((_ITSELF, 0), (_FORKS, 2)):
        sql = template.format(**words)
        left = {(log, seq): (log, *[seq] * seqs) for log, seq in events if (log, seq) not in viewers}
        results = {values: tx.execute(sql, (*values, *wanted.tags)) for values in set(left.values())}
        found, ids = {values: result.fetchall() for values, result in results.items()}, None
        if is_encrypted(db):
            headers = {row[2]: header_at(*row[1:5]) for rows in found.values() for row in rows}
            ids = confirmed_ids(db, tx, headers, wanted.tags)
        for event, values in left.items():
            for name, header, log, _, _, count, state, owner, stage in found[values]:
                if count <= event[1] or not wanted.accepts(header, state, owner, stage, is_alive):
                    continue
                if ids is None or (log in ids and descends(log, event[0])):
                    viewers[event] = name.decode(errors="replace") if ids is None else ids[log]
                    break
    return viewers


def _segments(tx: Transaction, keys: set[tuple[int, int]]) -> dict[tuple[int, int], Segment]:
    sql = f"SELECT start, stop, {NO_CHUNKS} FROM segments WHERE log = ? AND start = ?"
    results = {key: tx.execute(sql, key) for key in keys}
    return {key: segment_of(tx, key[0], result.fetchone(), NO_CHUNKS) for key, result in results.items()}
