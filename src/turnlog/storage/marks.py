"""The `marks` table. A mark is a snapshot of what a log's first `count` events add up to.

A read of the past starts from the nearest mark, not from seq 0. A state mark holds the open state and the
projections' states, and a history mark holds the seqs of the messages in the history. Every mark can be rebuilt
from the events, so a damaged one is ignored.
"""

from contextlib import suppress
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

import msgspec

from ..log.errors import CorruptLog
from ..log.open_state import OpenState
from ..log.values import to_json
from .checkpoints import Rows
from .database import Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at
from .logs import STILL_THERE

STATE, HISTORY = "state", "history"
LATEST = (
    f"SELECT count, body FROM marks WHERE {STILL_THERE} AND log = ? AND kind = ? AND count <= ? "
    "ORDER BY count DESC LIMIT 1"
)
"""The SQL for a log's last mark of a kind within its first so many events."""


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


def sound(log: int, kind: str, rows: list[Any]) -> tuple[int, bytes] | None:
    """Return the count and the unpacked body of the mark that `LATEST` gave. Return None if it is absent or damaged."""
    for count, body in rows:
        with suppress(CorruptLog):
            return count, unpack(found_at(body, "marks", log, kind, count))
    return None


def decode_state(unpacked: bytes) -> State:
    state = _STATE.decode(unpacked)
    state.open_state.partial |= not state.detailed
    return state


def decode_history(unpacked: bytes) -> list[int]:
    return list(accumulate(msgspec.json.decode(unpacked)))


_STATE = msgspec.json.Decoder(State)
