"""The queries behind approvals. They need no table of their own.

A waiting call is in its log's head. A decision is an inbox entry until the commit that logs it, which also puts it in
the head. So whoever reads both at one moment sees every decision, and the lock on the log's row lets only one win.

A few more facts about calls are kept as *flags*, which are inbox rows with a key and no body. That is what a delivered
entry leaves behind, so release 0.1.0 passes over them, and they need no upgrade.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..log.open_calls import OpenCall
from . import inbox
from .clock import NOW_MS
from .database import Database, Transaction
from .logs import SUSPENDED, UNFINISHED, LogRow, tag_of
from .tag_filters import has_tags

DECIDED = "tool/decided"
_HAS_FLAG = "SELECT 1 FROM inbox WHERE log = ? AND key = ?"
_DROP_FLAG = "DELETE FROM inbox WHERE log = ? AND key = ?"
_HELD_FLAG = tag_of("held", "approvals")
_COLUMNS = ", ".join(f"l.{column}" for column in LogRow._fields)


class Verdicts(NamedTuple):
    """What bears on a log's waiting calls from outside it: its waiting inbox entries, and the database's time."""

    inbox_entries: list[inbox.InboxEntry]
    now: int

    @property
    def decisions(self) -> list[Mapping[str, Any]]:
        return decisions_in(self.inbox_entries)


def is_decision(entry: inbox.InboxEntry) -> bool:
    return isinstance(entry.body, inbox.SentEvent) and entry.body.event_type == DECIDED


def decisions_in(entries: list[inbox.InboxEntry]) -> list[Mapping[str, Any]]:
    """Return the data of the decisions among inbox entries."""
    return [entry.body.data for entry in entries if isinstance(entry.body, inbox.SentEvent) and is_decision(entry)]


def waiting_decisions(tx: Transaction, log: int) -> list[Mapping[str, Any]]:
    """Return the data of the decisions that a log's owner has yet to log."""
    return decisions_in(inbox.waiting(tx, log, 0))


def verdicts(db: Database, tx: Transaction, log: int) -> Verdicts:
    now = tx.execute(f"SELECT {NOW_MS[db.dialect]}")
    return Verdicts(inbox.waiting(tx, log, 0), int(now.fetchone()[0]))


def close_to_decisions(tx: Transaction, row: LogRow, call: OpenCall) -> None:
    """Flag that the owner of a locked log is about to pass over an undecided call."""
    _set_flag(tx, row.log, _closed_flag(row, call))


def is_closed_to_decisions(db: Database, tx: Transaction, row: LogRow, call: OpenCall) -> bool:
    """Return whether a decision would come too late. The flag lapses with its owner, which may have died first."""
    if row.owner is None or not tx.execute(_HAS_FLAG, (row.log, _closed_flag(row, call))).fetchall():
        return False
    return db.is_alive(tx, row.owner)


def share_with_fork(tx: Transaction, log: int, key: str) -> None:
    """Flag that the call with this key, in a locked log, also waits in a fork."""
    _set_flag(tx, log, tag_of("shared", key))


def is_shared_with_fork(db: Database, log: int, key: str) -> bool:
    return bool(db.query(_HAS_FLAG, (log, tag_of("shared", key))))


def note_approval(tx: Transaction, log: int, key: str) -> None:
    """Flag that the call with this key, in a locked log, has just been approved. An earlier such flag is replaced."""
    flag = tag_of("approved", key)
    tx.execute(_DROP_FLAG, (log, flag))
    _set_flag(tx, log, flag)


def hold(tx: Transaction, log: int, mail: int) -> None:
    """Hold every approval that a log has had so far. It has just been copied, and the original may yet run them."""
    tx.execute(_DROP_FLAG, (log, _HELD_FLAG))
    # A number below zero leaves `mail` as the original's, by which a later copy sees that nothing has changed.
    tx.execute("INSERT INTO inbox (log, number, key) VALUES (?, ?, ?)", (log, -1 - mail, _HELD_FLAG))


def origin_of_approval(db: Database, log: int, key: str) -> Literal["here", "copy", "elsewhere"]:
    """Return where the approval of the call with this key comes from.

    It is "here" if `decide` gave it to this log, and "copy" if it came with a copy that has not been released.
    Otherwise it was among the events of a seed or an import, or was appended by hand.
    """
    # The later of the two flags counts. Without its sign, the number of a hold says when it was made.
    sql = "SELECT number FROM inbox WHERE log = ? AND key IN (?, ?) ORDER BY abs(number) DESC LIMIT 1"
    latest = db.query(sql, (log, _HELD_FLAG, tag_of("approved", key)))
    if not latest:
        return "elsewhere"
    return "copy" if latest[0][0] < 0 else "here"


def release_held(tx: Transaction) -> None:
    """Let every approval that came with a copy stand."""
    tx.execute("DELETE FROM inbox WHERE number < 0")


def _closed_flag(row: LogRow, call: OpenCall) -> bytes:
    assert call.deferral is not None
    return tag_of("closed", str(row.epoch), str(call.deferral.seq))


def _set_flag(tx: Transaction, log: int, flag: bytes) -> None:
    tx.execute("UPDATE logs SET mail = mail + 1 WHERE log = ?", (log,))
    tx.execute(
        "INSERT INTO inbox (log, number, key) VALUES (?, (SELECT mail FROM logs WHERE log = ?), ?) "
        "ON CONFLICT DO NOTHING",
        (log, log, flag),
    )


def open_logs(db: Database, tags: list[bytes], start: tuple[int, int], limit: int) -> list[tuple[LogRow, Verdicts]]:
    """Return sessions that have something open and all of `tags`, by `touched` and `log` from `start` on."""
    if tags:
        # CROSS JOIN fixes the order of the loops in SQLite, so that the first tag's index gives the order.
        others = has_tags(tags[1:], "l.log")
        walks = [("tags t CROSS JOIN logs l", "t", f"t.tag = ? AND l.log = t.log AND l.state > 0 AND {others}")]
    else:
        # The index is in this order only within one state, so each is walked by itself.
        walks = [("logs l", "l", f"l.state > 0 AND l.state = {state}") for state in (UNFINISHED, SUSPENDED)]
    with db.reading() as tx:
        asked = tx.execute(f"SELECT {NOW_MS[db.dialect]}")
        results = [
            tx.execute(
                f"SELECT {_COLUMNS}, (SELECT count(body) FROM inbox i WHERE i.log = l.log) FROM {source} "
                f"WHERE {where} AND l.name IS NOT NULL AND ({order}.touched, {order}.log) >= (?, ?) "
                f"ORDER BY {order}.touched, {order}.log LIMIT ?",
                (*tags, *start, limit),
            )
            for source, order, where in walks
        ]
        now = int(asked.fetchone()[0])
        found = [(LogRow._make(columns), waiting) for result in results for *columns, waiting in result.fetchall()]
        found.sort(key=lambda each: (each[0].touched, each[0].log))
        return [
            (row, Verdicts(inbox.waiting(tx, row.log, 0) if waiting else [], now)) for row, waiting in found[:limit]
        ]
