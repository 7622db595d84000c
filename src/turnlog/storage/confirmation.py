"""Confirming, in an encrypted store, which sessions a query has found.

SQL finds sessions by their `name`, their `base` and the index `tags`, which anyone who can write to the database can
rearrange. Only a session's header and its packed tags are authenticated. So a caller asks those before it shows
or deletes anything, or one user could be shown another's sessions, or lose their own.
"""

import logging
from collections.abc import Mapping, Sequence

import msgspec

from ..log.errors import CorruptLog
from . import logs, session_tags
from .database import Database, Transaction
from .encoding.codec import unpack
from .encryption.database import is_encrypted
from .logs import LogRow

logger = logging.getLogger("turnlog")

_BETWEEN = """
WITH RECURSIVE between_them (member) AS (
    SELECT CAST(? AS BIGINT) UNION SELECT base FROM between_them JOIN logs ON log = member WHERE base <> ?)
SELECT header, log, base, base_count FROM logs WHERE log IN (SELECT member FROM between_them)"""


class _Indexed(msgspec.Struct, rename="camel", gc=False):
    """The fields of a header by which its session is found. They decode faster than the whole."""

    id: str
    cwd: str | None = None
    parent_session: str | None = None
    labels: dict[str, str] = {}


_INDEXED = msgspec.json.Decoder(_Indexed)


def confirmed_ids(db: Database, tx: Transaction, headers: Mapping[int, bytes], tags: list[bytes]) -> dict[int, str]:
    """Return the id in each log's header. Leave a log out if its header is damaged, or it lacks one of `tags`."""
    ids, lacking, wanted = {}, {}, set(tags)
    for log, header in headers.items():
        try:
            found = _INDEXED.decode(unpack(header))
        except CorruptLog:
            logger.error("the header of log %d is damaged", log)
            continue
        ids[log] = found.id
        if tags and (rest := wanted.difference(logs.tags_of(found.cwd, found.parent_session, found.labels))):
            lacking[log] = rest
    packed = session_tags.load_packed(db, tx, list(lacking))
    for log, rest in lacking.items():
        if rest.difference(map(session_tags.hash_of, session_tags.unpack_names(packed.get(log)))):
            del ids[log]
    return ids


def really_has(db: Database, row: LogRow, tags: list[bytes]) -> bool:
    """Return whether a session that the index found by `tags` has them. A plain store's index is trusted."""
    return not unconfirmed(db, [row], tags)


def unconfirmed(db: Database, rows: Sequence[LogRow], tags: list[bytes]) -> set[int]:
    """Return the numbers of those of `rows`, which the index found by `tags`, that cannot be shown to have them."""
    if not tags or not is_encrypted(db):
        return set()
    headers = {row.log: row.header for row in rows}
    with db.reading() as tx:
        return headers.keys() - confirmed_ids(db, tx, headers, tags).keys()


def really_descends(tx: Transaction, log: int, ancestor: int) -> bool:
    """Return whether the pointers that lead from `log` up to `ancestor` are as they were written."""
    try:
        for columns in [] if log == ancestor else tx.execute(_BETWEEN, (log, ancestor)).fetchall():
            unpack(logs.header_at(*columns))
    except CorruptLog:
        return False
    return True
