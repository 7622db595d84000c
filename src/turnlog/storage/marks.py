"""The `marks` table. A mark is a snapshot of what a log's first `count` events add up to.

A read of the past starts from the nearest mark, not from seq 0. A state mark holds the open state and the
projections' states, and a history mark holds the seqs of the messages in the history. Every mark can be rebuilt
from the events, so a damaged one is ignored.
"""

from itertools import accumulate
from operator import sub
from typing import NamedTuple

import msgspec

from ..log.errors import CorruptLog
from ..log.open_state import OpenState
from ..log.values import to_json
from .checkpoints import Rows
from .database import Database, Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at

STATE, HISTORY = "state", "history"


class Mark(NamedTuple):
    kind: str
    count: int  # type: ignore[assignment]
    body: bytes


class State(msgspec.Struct, array_like=True):
    """The body of a state mark."""

    open_state: OpenState
    rows: Rows
    detailed: bool = False
    """This is as in `logs.Head`."""


def state_mark(count: int, state: State) -> Mark:
    return Mark(STATE, count, pack(to_json(State(state.open_state, state.rows, True)), level=3))


def history_mark(count: int, seqs: list[int]) -> Mark:
    """Return a history mark for the messages at `seqs`, in that order. Each is stored as its step from the last."""
    return Mark(HISTORY, count, pack(to_json(list(map(sub, seqs, [0, *seqs])))))


def save(tx: Transaction, log: int, mark: Mark) -> None:
    tx.execute(
        "INSERT INTO marks (log, kind, count, body) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (log, kind, count) DO UPDATE SET body = excluded.body",
        (log, mark.kind, mark.count, encrypt(tx, mark.body, "marks", log, mark.kind, mark.count)),
    )


def latest_state(db: Database, log: int, count: int) -> tuple[int, State] | None:
    """Return the count and the body of a log's last state mark within its first `count` events, or None."""
    found = _latest(db, log, STATE, count)
    return found and (found[0], decode_state(found[1]))


def latest_history(db: Database, log: int, count: int) -> tuple[int, list[int]] | None:
    """Return the count and the seqs of a log's last history mark within its first `count` events, or None."""
    found = _latest(db, log, HISTORY, count)
    return found and (found[0], decode_history(found[1]))


def decode_state(unpacked: bytes) -> State:
    state = _STATE.decode(unpacked)
    state.open_state.partial |= not state.detailed
    return state


def decode_history(unpacked: bytes) -> list[int]:
    return list(accumulate(msgspec.json.decode(unpacked)))


def _latest(db: Database, log: int, kind: str, count: int) -> tuple[int, bytes] | None:
    sql = "SELECT count, body FROM marks WHERE log = ? AND kind = ? AND count <= ? ORDER BY count DESC LIMIT 1"
    for found, body in db.query(sql, (log, kind, count)):
        try:
            return found, unpack(found_at(body, "marks", log, kind, found))
        except CorruptLog:
            break
    return None


_STATE = msgspec.json.Decoder(State)
