"""The usual ways to open a session, written so that any number of them can share a transaction with commits.

An opening never fails the transaction, and never changes a row that its caller may not have. Whatever is unusual, such
as a session that has an owner, it leaves to its caller, who then uses a transaction of its own. Sending an opening a
second time does no harm.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ..log.header import SessionHeader
from . import checkpoints, logs, marks
from .database import Database, Result, Transaction, is_pipelined, skip_locked
from .logs import COLUMNS, LogRow
from .read_ahead import ReadAhead, ask_segments
from .restore_detection import ask_generation
from .segment_table import NO_CHUNKS, segments_in
from .tag_filters import has_tags

_LOOK_AROUND = f"""
SELECT l.log, EXISTS (SELECT 1 FROM inbox i WHERE i.log = l.log AND i.body IS NOT NULL),
    EXISTS (SELECT 1 FROM marks m WHERE m.log = l.log AND m.kind = '{marks.HISTORY}'), c.shelf, c.body, c.format
FROM logs l LEFT JOIN checkpoints c ON c.log = l.log AND l.epoch = ? WHERE l.name = ?
"""


class Opened(NamedTuple):
    """A log that this store now owns, and the database's generation. `summary` is its summary shelf, as stored."""

    row: LogRow
    generation: str
    summary: bytes | None = None
    read_ahead: ReadAhead | None = None


class Missing:
    """The answer to a claim of a session that does not exist."""


Answer: TypeAlias = Opened | Missing | None
"""None means that the opening needs a transaction of its own."""
Reader: TypeAlias = Callable[[str], Answer]
"""A function that takes the generation, and reads the results of an opening's statements."""


@dataclass(slots=True, eq=False)
class Claim:
    """Taking a session that has no owner and nothing waiting in its inbox.

    It must have each of `tags`, and `expect_seq` events if that is given. The caller has its first `known` events.
    """

    name: bytes
    owner: str
    tags: list[bytes]
    expect_seq: int | None
    known: int

    def send(self, db: Database, tx: Transaction) -> Reader:
        """Send the statements. Their reader sends no more, so it can run after the commit."""
        epoch = logs.new_epoch()
        condition = has_tags(self.tags, "l.log")
        values: list[object] = [*self.tags]
        if self.expect_seq is not None:
            condition, values = f"{condition} AND count = ?", [*values, self.expect_seq]
        taken = ask_take(db, tx, self.name, self.owner, epoch, condition, *values)
        read_around = look_around(db, tx, self.name, epoch, self.known)

        def read(generation: str) -> Answer:
            columns, around = taken.fetchone(), read_around()
            if around is None:
                return Missing()
            if columns is None or around.has_mail:
                return None
            return Opened(LogRow._make(columns), generation, around.summary, around.read_ahead)

        return read


def ask_take(
    db: Database, tx: Transaction, name: bytes, owner: str, epoch: int, condition: str = "1 = 1", *values: object
) -> Result:
    """Send the statement that takes the log `l`, if it is free and meets `condition`. Its result is the log's row."""
    free = f"SELECT log FROM logs l WHERE name = ? AND owner IS NULL AND {condition}{skip_locked(db)}"
    sql = f"UPDATE logs SET owner = ?, epoch = ? WHERE log = ({free}) RETURNING {COLUMNS}"
    return tx.execute(sql, (owner, epoch, name, *values))


class Surroundings(NamedTuple):
    """What a new owner needs besides its log's row. `has_mail` says whether anything waits in the inbox."""

    has_mail: bool
    summary: bytes | None
    read_ahead: ReadAhead


def look_around(
    db: Database, tx: Transaction, name: bytes, epoch: int, known: int
) -> Callable[[], Surroundings | None]:
    """Send the queries for whoever has just tried to take a log under `epoch`, and has its first `known` events.

    The function that is returned reads the answer, which is None if no log has that name.
    """
    around = tx.execute(_LOOK_AROUND, (epoch, name))
    # Without a network in between, reading events now would only hold the write lock for longer.
    newest = ask_segments(tx, name, epoch, known) if is_pipelined(db) else None

    def read() -> Surroundings | None:
        if not (found := around.fetchall()):
            return None
        log, has_mail, has_history_mark = found[0][:3]
        shelves = {each[3]: each[4:] for each in found if each[3] is not None}
        summary, _ = shelves.get(checkpoints.SUMMARY_SHELF, (None, None))
        segments = [] if newest is None else segments_in(tx, newest, log, NO_CHUNKS)
        return Surroundings(has_mail, summary, ReadAhead(list(shelves.values()), has_history_mark, segments))

    return read


@dataclass(slots=True, eq=False)
class Creation:
    """Making a session that has no events."""

    row: LogRow
    header: SessionHeader
    checkpoint: checkpoints.Update | None

    def send(self, db: Database, tx: Transaction) -> Reader:
        """Send the first statements. Their reader sends the rest, so it must run inside the transaction."""
        inserted = logs.ask_insert(tx, self.row)
        ours = tx.execute(f"SELECT {COLUMNS} FROM logs WHERE name = ? AND epoch = ?", (self.row.name, self.row.epoch))

        def read(generation: str) -> Answer:
            numbers, earlier = inserted.fetchall(), ours.fetchall()
            if not numbers:  # Either the name is another session's, or this creation has landed before.
                return Opened(LogRow._make(earlier[0]), generation) if earlier else None
            row = logs.finish_insert(tx, self.row._replace(log=numbers[0][0]), self.header)
            shelves = {} if self.checkpoint is None else checkpoints.packed(tx, row.log, self.checkpoint, None)
            checkpoints.store(tx, row.log, shelves)
            return Opened(row, generation, shelves.get(checkpoints.SUMMARY_SHELF))

        return read


Opening: TypeAlias = Claim | Creation


def send(db: Database, tx: Transaction, openings: list[Opening]) -> Callable[[], dict[Opening, Answer]]:
    """Send the statements of every opening, and return a function that reads all of their answers."""
    if not openings:
        return dict
    asked = ask_generation(db, tx)
    readers = {opening: opening.send(db, tx) for opening in openings}

    def read() -> dict[Opening, Answer]:
        generation = asked()
        return {opening: reader(generation) for opening, reader in readers.items()}

    return read
