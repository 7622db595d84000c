"""The `logs` table, which has one row for each session and says who may write to it.

Every other table refers to a session by the number `log`, so a session that is deleted and created again shares
nothing with the old one. A row with no name is still being seeded, or was deleted and is kept for its forks.

Restoring a backup takes every counter back, so the same numbers are issued again. Whoever remembers a log must
therefore remember more than its number: a reader keeps the header, a writer its random epoch, and a cache the
database's generation.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec

from ..log.arguments import check_range
from ..log.errors import CorruptLog, SeqMismatch, SessionBusy, SessionExists, SessionNotFound
from ..log.header import SessionHeader, check_id
from ..log.open_state import OpenState
from ..log.values import decode_frozen, to_json
from .database import Database, Result, Transaction
from .encoding.codec import pack, unpack
from .encryption import log_numbers
from .encryption.database import encrypt, is_encrypted
from .encryption.values import found_at
from .owner_tokens import describe_owner
from .restore_detection import GENERATION

IDLE, UNFINISHED, SUSPENDED = 0, 1, 2
"""The values of the column `state`: nothing is open, work is under way or was cut off, or only deferred calls wait."""


class Tail(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The last segments of a log, from seq `start` on, which are still small and will be merged."""

    start: int
    size: int = 0
    segments: int = 0
    merged_size: int = 0


class Head(msgspec.Struct, array_like=True):
    """What the next owner needs to know about the end of the log. It is stored in the column `head`."""

    open_state: OpenState
    tail: Tail
    detailed: bool = False
    """Whether the open state has the details of its calls. Release 0.1.0 stores neither them nor this field."""

    def pack(self) -> bytes:
        return pack(to_json(Head(self.open_state, self.tail, True)), compress_from=1024)

    @property
    def state(self) -> int:
        """The value for the column `state`."""
        if self.open_state.unfinished or self.open_state.graph == "running":
            return UNFINISHED
        return SUSPENDED if self.open_state.calls or self.open_state.graph == "waiting" else IDLE


class _Columns(NamedTuple):
    log: int
    name: bytes | None
    base: int | None
    base_count: int
    count: int  # type: ignore[assignment]
    touched: int
    state: int
    owner: str | None
    epoch: int
    mail: int
    rewrites: int
    header: bytes
    head: bytes | None


class LogRow(_Columns):
    """A row of `logs`. docs/storage-format.md describes every column.

    `name` is the session's id, and `count` is its number of events. The first `base_count` of them are stored under
    the log `base`, from which it was forked. `touched` is in microseconds since 1970. `epoch` changes whenever a
    writer takes the log, which locks out the one before. `mail` is the number of the latest inbox entry. `rewrites`
    changes whenever stored events are changed in place.
    """

    __slots__ = ()

    @classmethod
    def _make(cls, columns: Iterable[Any]) -> Self:  # type: ignore[override]
        """Return the row with these columns. In an encrypted store, its header and head are tied to the others."""
        row = tuple.__new__(cls, columns)
        if type(row.header) is bytes and (row.head is None or type(row.head) is bytes):
            return row
        header = header_at(row.header, row.log, row.base, row.base_count)
        return tuple.__new__(cls, (*row[:-2], header, found_at(row.head, "head", row.log, row.count)))

    def is_same_log(self, seen: "LogRow") -> bool:
        """Return whether this is the log that was `seen`, and not one that got its number after a restore."""
        return (self.log, self.header) == (seen.log, seen.header)


Check: TypeAlias = Callable[[LogRow], None]
"""A function that raises if the row that an id has led to is not one that the caller may use."""

COLUMNS = ", ".join(LogRow._fields)
STILL_THERE = "EXISTS (SELECT 1 FROM logs seen WHERE seen.log = ? AND seen.header = ?)"
"""`is_same_log` as a condition, for a read by log number. Its parameters are a row's `log` and `header`."""

_UNNUMBERED = f"{', '.join('?' * (len(LogRow._fields) - 1))}) ON CONFLICT (name) DO NOTHING RETURNING log"
_INSERT = f"INSERT INTO logs ({COLUMNS.removeprefix('log, ')}) VALUES ({_UNNUMBERED}"
_HEADER = msgspec.json.Decoder(SessionHeader, dec_hook=decode_frozen)
_HEAD = msgspec.json.Decoder(Head)


def pack_header(header: SessionHeader) -> bytes:
    return pack(to_json(header))


def header_at(stored: bytes, log: int, base: int | None, base_count: int) -> bytes:
    """Give a header its place, if it was read without its `LogRow`.

    The header has the session's id, and all else is tied to the log's number. So this place is what ties a session to
    its own events, and to those that it inherits.
    """
    return found_at(stored, "header", log, base, base_count)


def unpack_header(stored: bytes) -> SessionHeader:
    return _HEADER.decode(unpack(stored))


def unpack_head(stored: bytes | None) -> Head | None:
    """Decode a stored head. Return None if it is absent or damaged, since a head can be rebuilt from the events."""
    try:
        head = _HEAD.decode(unpack(stored))
    except CorruptLog:
        return None
    head.open_state.partial |= not head.detailed
    return head


def name_of(id: str) -> bytes:
    """Return the `name` for a session id. Ids are stored as bytes, because PostgreSQL's text cannot hold NUL."""
    return check_id(id).encode()


def tag_of(*parts: str) -> bytes:
    """Return a short hash of `parts`, so that text of any length can be indexed."""
    return hashlib.blake2b(to_json(parts), digest_size=16).digest()


def tags_of(cwd: str | None, parent: str | None, labels: dict[str, str]) -> list[bytes]:
    """Return the tags by which a session with these values is found, the most selective kinds first."""
    tags = [] if parent is None else [tag_of("parent", parent)]
    tags += [tag_of("label", name, value) for name, value in labels.items()]
    return tags if cwd is None else [*tags, tag_of("cwd", cwd)]


def new_epoch() -> int:
    """Return a random epoch, which no writer has had. It is small enough that adding one to it cannot overflow."""
    return int.from_bytes(os.urandom(8)) >> 2


def any_log(row: LogRow) -> None:
    """Accept any row. This is the default `Check`."""


def same_log(seen: LogRow, id: str) -> Check:
    """Return a check that `id` still leads to the log that was `seen`."""

    def check(row: LogRow) -> None:
        if not row.is_same_log(seen):
            raise not_found(id)

    return check


@dataclass(frozen=True)
class _Labelled:
    labels: dict[str, str]

    def __call__(self, row: LogRow) -> None:
        header = unpack_header(row.header)
        for name, value in self.labels.items():
            if header.labels.get(name, value) != value:
                raise SessionExists(
                    f"session {header.id!r} already exists, and its label {name!r} is not {value!r}. "
                    "All labels share one set of ids, so choose another id, such as one with the label in it."
                )


def labelled(labels: Mapping[str, str] | None) -> Check:
    """Return a check that refuses a session which has another value for one of `labels`. A missing label passes."""
    if not labels:
        return any_log
    return _Labelled(dict(labels))


def tags_that_pass(check: Check) -> list[bytes] | None:
    """Return tags such that a log which has them all passes `check`, or None if only its row can tell."""
    if isinstance(check, _Labelled):
        return tags_of(None, None, check.labels)
    return [] if check is any_log else None


def find(db: Database, id: str) -> LogRow:
    """Return the row of the session `id`. Raise `SessionNotFound` if there is none."""
    return find_with_generation(db, id)[0]


def find_with_generation(db: Database, id: str) -> tuple[LogRow, str]:
    """Return what `find` does, together with the database's generation at that moment."""
    rows = db.query(f"SELECT {COLUMNS}, {GENERATION[db.dialect]} FROM logs WHERE name = ?", (name_of(id),))
    if not rows:
        raise not_found(id)
    return LogRow._make(rows[0][:-1]), str(rows[0][-1])


def get(db: Database, log: int) -> LogRow | None:
    """Return a row by its number, or None."""
    rows = db.query(f"SELECT {COLUMNS} FROM logs WHERE log = ?", (log,))
    return LogRow._make(rows[0]) if rows else None


def lock(db: Database, tx: Transaction, log: int) -> LogRow | None:
    """Lock a row until `tx` ends, and return it. Return None if it is gone."""
    found = tx.execute(f"SELECT {COLUMNS} FROM logs WHERE log = ?{db.for_update}", (log,)).fetchone()
    return None if found is None else LogRow._make(found)


def lock_named(db: Database, tx: Transaction, id: str, check: Check = any_log) -> LogRow:
    """Lock and return the row of the session `id`. Raise `SessionNotFound`, or whatever `check` raises."""
    return locked_row(db, ask_named(tx, id, db.for_update), id, check)


def ask_named(tx: Transaction, id: str, suffix: str) -> Result:
    """Do the first half of `lock_named`, which waits for no answer. `suffix` is the database's `for_update`."""
    return tx.execute(f"SELECT {COLUMNS} FROM logs WHERE name = ?{suffix}", (name_of(id),))


def locked_row(db: Database, asked: Result, id: str, check: Check = any_log) -> LogRow:
    """Do the second half of `lock_named`."""
    row = _checked_row(asked, id, check)
    confirm_id(db, row, id)
    return row


def confirm_id(db: Database, row: LogRow, id: str) -> None:
    """In an encrypted store, raise unless the row that `id` has led to is that session's."""
    if is_encrypted(db) and unpack_header(row.header).id != id:
        raise CorruptLog(f"the id {id!r} leads to another session's log. Restore the store from a backup.")


def _named(tx: Transaction, id: str, check: Check, suffix: str = "") -> LogRow:
    return _checked_row(ask_named(tx, id, suffix), id, check)


def _checked_row(asked: Result, id: str, check: Check) -> LogRow:
    found = asked.fetchone()
    if found is None:
        raise not_found(id)
    row = LogRow._make(found)
    check(row)
    return row


def insert(tx: Transaction, row: LogRow, header: SessionHeader) -> LogRow:
    """Store a new row and its tags, and return the row with its number. Raise `SessionExists` if the name is taken."""
    found = ask_insert(tx, row).fetchall()
    if not found:
        raise exists(header.id)
    return finish_insert(tx, row._replace(log=found[0][0]), header)


def ask_insert(tx: Transaction, row: LogRow) -> Result:
    """Do the first half of `insert`, which waits for no answer. Its result is the number, unless the name is taken."""
    if not is_encrypted(tx):
        return tx.execute(_INSERT, row[1:])
    # An encrypted header and head are tied to the row's number, and so are stored once that is known.
    number, parameter = log_numbers.next_number(tx, row.header)
    sql = f"INSERT INTO logs ({COLUMNS}) VALUES ({number}, {_UNNUMBERED}"
    return tx.execute(sql, (parameter, *row[1:-2], b"", None))


def finish_insert(tx: Transaction, row: LogRow, header: SessionHeader) -> LogRow:
    """Do the second half of `insert`, for a row that has its number."""
    if is_encrypted(tx):
        log_numbers.check_number(tx, row.header, row.log)
        stored = _stored_header(tx, row, row.header), _stored_head(tx, row, row.head)
        tx.execute("UPDATE logs SET header = ?, head = ? WHERE log = ?", (*stored, row.log))
        row = LogRow(*row[:-2], *stored)
    insert_tags(tx, row, header)
    return row


def insert_tags(tx: Transaction, row: LogRow, header: SessionHeader) -> None:
    """Add the rows of `tags` by which a session is found by its parent, labels and folder."""
    for tag in tags_of(header.cwd, header.parent_session, header.labels):
        tx.execute("INSERT INTO tags (log, tag, touched) VALUES (?, ?, ?)", (row.log, tag, row.touched))


def publish(tx: Transaction, log: int, id: str) -> None:
    """Give a fully seeded log its name. Raise `SessionExists` if the name is taken."""
    name = name_of(id)
    # Only an INSERT can wait for a rival's uncommitted row and then give way without failing the transaction.
    # So a throwaway row claims the name, and then makes way for the real one.
    rest = COLUMNS.removeprefix("log, name, ")
    claim = f"INSERT INTO logs (name, {rest}) SELECT ?, {rest} FROM logs WHERE log = ? ON CONFLICT (name) DO NOTHING"
    if not tx.execute(claim, (name, log)).rowcount:
        raise exists(id)
    tx.execute("DELETE FROM logs WHERE name = ?", (name,))
    tx.execute("UPDATE logs SET name = ? WHERE log = ?", (name, log))


def save_header(tx: Transaction, row: LogRow, packed: bytes) -> bytes:
    """Replace a log's header, and return it as it is stored."""
    stored = _stored_header(tx, row, packed)
    tx.execute("UPDATE logs SET header = ? WHERE log = ?", (stored, row.log))
    return stored


def save_head(tx: Transaction, row: LogRow, head: bytes | None) -> None:
    tx.execute("UPDATE logs SET head = ? WHERE log = ?", (_stored_head(tx, row, head), row.log))


def _stored_header(tx: Transaction, row: LogRow, packed: bytes) -> bytes:
    return encrypt(tx, packed, "header", row.log, row.base, row.base_count)


def _stored_head(tx: Transaction, row: LogRow, packed: bytes | None) -> bytes | None:
    return encrypt(tx, packed, "head", row.log, row.count)


def check_free(db: Database, tx: Transaction, row: LogRow, id: str, owner: str) -> None:
    """Raise `SessionBusy` if a store other than `owner` has the session."""
    if row.owner is not None and row.owner != owner and db.is_alive(tx, row.owner):
        raise busy(id, row.owner)


def acquire(
    db: Database, tx: Transaction, id: str, owner: str, expect_seq: int | None = None, check: Check = any_log
) -> LogRow:
    """Make `owner` the session's writer, and return its row. The new epoch locks out the writer before.

    `check` runs before any error that would reveal something about the session. If it raises, the caller must roll
    back `tx`.
    """
    if expect_seq is not None:
        check_range("expect_seq", expect_seq, 0)
    epoch = new_epoch()
    claim = f"UPDATE logs SET owner = ?, epoch = ? WHERE name = ? AND owner IS NULL RETURNING {COLUMNS}"
    if expect_seq is None and (found := tx.execute(claim, (owner, epoch, name_of(id))).fetchall()):
        row = LogRow._make(found[0])
        check(row)
        return row
    # Check first without the row's lock, so that those who queue for a session do not hold up its owner.
    check_free(db, tx, _named(tx, id, check), id, owner)
    row = _named(tx, id, check, db.for_update)
    check_free(db, tx, row, id, owner)
    if expect_seq is not None and row.count != expect_seq:
        raise SeqMismatch(f"session {id!r} has {row.count} events, not the {expect_seq} expected. Read it again.")
    tx.execute("UPDATE logs SET owner = ?, epoch = ? WHERE log = ?", (owner, epoch, row.log))
    return row._replace(owner=owner, epoch=epoch)


def release(tx: Transaction, row: LogRow) -> None:
    """Give up ownership of a log, unless another writer has taken it since `row` was read."""
    tx.execute("UPDATE logs SET owner = NULL WHERE log = ? AND epoch = ?", (row.log, row.epoch))


def release_named(tx: Transaction, id: str, owner: str) -> None:
    """Give up ownership for a store that does not know whether it got the session. The store must not have it open."""
    # The write that took it may still be on its way to the disk, and only an INSERT waits for a row that it cannot see.
    probe = LogRow(0, name_of(id), None, 0, 0, 0, IDLE, None, 0, 0, 0, b"", None)
    for (log,) in tx.execute(_INSERT, probe[1:]).fetchall():
        tx.execute("DELETE FROM logs WHERE log = ?", (log,))
    tx.execute("UPDATE logs SET owner = NULL WHERE name = ? AND owner = ?", (name_of(id), owner))


def owned_by(tx: Transaction, owner: str) -> list[str]:
    """Return the ids of the sessions that are recorded as `owner`'s. This reads the whole table."""
    rows = tx.execute("SELECT name FROM logs WHERE owner = ? AND name IS NOT NULL", (owner,)).fetchall()
    return [bytes(name).decode(errors="replace") for (name,) in rows]


def locked_by_others(db: Database, tx: Transaction, wanted: list[int]) -> set[int]:
    """Lock those of the `wanted` rows that are free, and return the numbers of the others. This is for PostgreSQL."""
    sql = "SELECT 1 FROM logs WHERE log = ?"
    asked = [(log, tx.execute(f"{sql}{db.for_update} SKIP LOCKED", (log,)), tx.execute(sql, (log,))) for log in wanted]
    return {log for log, locked, present in asked if present.fetchone() and not locked.fetchone()}


def not_found(id: str) -> SessionNotFound:
    return SessionNotFound(f"there is no session {id!r} in this store. List the sessions to see their ids.")


def exists(id: str) -> SessionExists:
    return SessionExists(f"session {id!r} already exists. Resume it, or choose another id.")


def busy(id: str, owner: str) -> SessionBusy:
    return SessionBusy(
        f"session {id!r} is open for writing in {describe_owner(owner)}. Use store.read() to look at it, "
        "or resume(..., wait=SECONDS) to queue for it."
    )
