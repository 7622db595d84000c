"""The `checkpoints` table, which is the projection cache. A write changes only the projections that it brings.

A `Row` is one projection's saved state. Rows are stored in groups, and a group is called a shelf, after the table's
`shelf` column. The summary projections share one shelf, so that listing a session costs one lookup. Every other
projection has a shelf to itself.

The shared shelf keeps a row for each of a projection's last few versions, since a rolling deploy runs them
together.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

import msgspec

from ..log.checkpoint_keys import projection_key, versioned_key
from ..log.errors import CorruptLog
from ..log.header import FORMAT_VERSION
from ..log.values import to_json
from .database import Database, Result, Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at

SUMMARY_SHELF = ""
REPLACING = "ON CONFLICT (log, shelf) DO UPDATE SET format = excluded.format, body = excluded.body"
_VERSIONS_KEPT = 3


class Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The state `val` that version `ver` of a projection had after the event at `seq`."""

    ver: int
    seq: int
    val: msgspec.Raw


Rows: TypeAlias = dict[str, Row]


class Update(NamedTuple):
    """The rows to store, and the keys that belong on the summary shelf."""

    rows: Rows
    summary_keys: Collection[str]


_ROWS = msgspec.json.Decoder(Rows)


def unpack_shelf(body: bytes | None, format: int | None = FORMAT_VERSION) -> Rows:
    """Decode a stored shelf. A damaged one, or one of another format, reads as empty, which only costs a refold."""
    try:
        return _ROWS.decode(unpack(body)) if format == FORMAT_VERSION else {}
    except (CorruptLog, msgspec.MsgspecError):
        return {}


def load(db: Database, log: int) -> Rows:
    """Return a log's rows from all of its shelves."""
    shelves = db.query("SELECT body, format FROM checkpoints WHERE log = ?", (log,))
    return newest_rows(log, shelves)


def load_older_format(db: Database, log: int) -> Rows:
    """Return the rows that a log has from an earlier format version."""
    shelves = db.query("SELECT body FROM checkpoints WHERE log = ? AND format < ?", (log, FORMAT_VERSION))
    return newest_rows(log, [(body, FORMAT_VERSION) for (body,) in shelves])


def ask_summary(tx: Transaction, log: int) -> Result:
    """Send the query for a log's summary shelf early, so that it shares a round trip. Pass the result to `save`."""
    return tx.execute("SELECT body, format FROM checkpoints WHERE log = ? AND shelf = ''", (log,))


def save(
    tx: Transaction, log: int, update: Update, *, keep: Collection[str] = (), summary: Result | None = None
) -> dict[str, bytes]:
    """Store the rows of `update`, except those whose keys are in `keep`. Return the shelves as they were stored.

    The caller must have locked the log's row, and must have done so before it called `ask_summary`.
    """
    update = Update({key: row for key, row in update.rows.items() if key not in keep}, update.summary_keys)
    changes_summary = any(key in update.summary_keys for key in update.rows)
    shelves = packed(tx, log, update, (summary or ask_summary(tx, log)).fetchone() if changes_summary else None)
    store(tx, log, shelves)
    return shelves


def packed(tx: Transaction, log: int, update: Update, summary: tuple[Any, int] | None) -> dict[str, bytes]:
    """Return the body of each shelf that `update` changes. `summary` is the stored summary shelf's body and format."""
    shelves: dict[str, Rows] = {}
    for key, row in update.rows.items():
        shelves.setdefault(SUMMARY_SHELF if key in update.summary_keys else key, {})[key] = row
    if SUMMARY_SHELF in shelves:
        shelves[SUMMARY_SHELF] = _merged({} if summary is None else _shelf_of(log, *summary), shelves[SUMMARY_SHELF])
    return {
        shelf: encrypt(tx, pack(to_json(rows), compress_from=2048), "checkpoints", log)
        for shelf, rows in shelves.items()
    }


def store(tx: Transaction, log: int, shelves: dict[str, bytes]) -> None:
    """Store what `packed` returned."""
    sql = f"INSERT INTO checkpoints (log, shelf, format, body) VALUES (?, ?, ?, ?) {REPLACING}"
    for shelf, body in shelves.items():
        tx.execute(sql, (log, shelf, FORMAT_VERSION, body))


def newer_keys(tx: Transaction, log: int, count: int, update: Update, *, any_version: bool) -> set[str]:
    """Return the keys for which the stored row is better than the one in `update`, and so should be kept.

    A stored row is better if it has the same version and is further into the log. Unless `any_version` is set, it
    is also better if it has a later version and a shelf to itself.
    """
    shelves = tx.execute("SELECT body, format FROM checkpoints WHERE log = ?", (log,)).fetchall()
    stored = newest_rows(log, shelves)
    newer = set()
    for key, row in update.rows.items():
        others = {ver: old for ver, old in _versions(stored, key).items() if old.seq < count}
        further = row.ver in others and others[row.ver].seq > row.seq
        outdated = not any_version and key not in update.summary_keys and max(others, default=0) > row.ver
        if further or outdated:
            newer.add(key)
    return newer


def _merged(shelf: Rows, rows: Rows) -> Rows:
    """Return the summary shelf with `rows` added. Of each one's other versions, those furthest into the log stay."""
    ours = {versioned_key(key, row.ver): row for key, row in rows.items() if row.ver > 1}
    same_versions = all(shelf.get(key, row).ver == row.ver for key, row in rows.items())
    if same_versions and shelf.keys() <= rows.keys() | ours.keys():
        return rows | ours  # As usual, the shelf has no other projection and no other version.
    versioned = {projection_key(name) for name in shelf.keys() - rows.keys() if name != projection_key(name)}
    for key, row in rows.items():
        plain = shelf.get(key, row)
        if key not in versioned and plain.ver == row.ver <= 1:
            shelf[key] = row
            continue
        others = [old for old in _versions(shelf, key).values() if old.ver != row.ver]
        others.sort(key=lambda old: (old.seq, old.ver), reverse=True)
        kept = {each.ver: each for each in [row, *others][:_VERSIONS_KEPT]}
        shelf = {name: old for name, old in shelf.items() if projection_key(name) != key}
        # 0.1.0 reads only the plain key, so that stays with its version. It also overwrites the plain key,
        # so a version that may have a predecessor still running always has a key of its own.
        shelf[key] = plain = kept.get(plain.ver) or kept[min(kept)]
        shelf |= {versioned_key(key, ver): each for ver, each in kept.items() if each is not plain or ver > 1}
    return shelf


def _versions(rows: Rows, key: str) -> dict[int, Row]:
    """Return a projection's rows by version.

    If a version is under both the plain key and its own, the plain key's row wins, because it is never behind.
    """
    return {rows[name].ver: rows[name] for name in sorted(rows, reverse=True) if projection_key(name) == key}


def _shelf_of(log: int, body: bytes, format: int) -> Rows:
    return unpack_shelf(found_at(body, "checkpoints", log), format)


def newest_rows(log: int, shelves: Iterable[tuple[bytes, int]]) -> Rows:
    """Combine a log's shelves, each given by its `body` and `format`, taking the newest row for each key.

    A key is on two shelves if its projection's `summary` setting has changed.
    """
    rows: Rows = {}
    for shelf in shelves:
        for key, row in _shelf_of(log, *shelf).items():
            if key not in rows or (rows[key].seq, rows[key].ver) < (row.seq, row.ver):
                rows[key] = row
    return rows
