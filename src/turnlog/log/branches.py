"""Rewinds make the transcript a tree. This module finds the alternatives at one of its messages.

Each message follows the one that ended the transcript when it was appended, which is its parent. A rewind moves that
end back to where it stood before some seq, so the next message becomes another child of an older one.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

import msgspec

from .history import Entry
from .messages import Message

_PARENT, _ELSEWHERE = -1, -2
"""These stand for the parent of the alternatives, and for any message that does not descend from it."""


class Branch(msgspec.Struct, frozen=True, rename="camel"):
    """A branch is one alternative at a point of the conversation, with whatever followed it.

    `message` is its first message. It is `current` if the transcript passes through that message now. The log's first
    `end` events give the history that the branch last had.
    """

    session_id: str
    message: Message
    current: bool
    end: int

    @property
    def seq(self) -> int:
        return self.message.seq


def branches_after(session_id: str, start: int, entries: Iterable[Entry], count: int) -> list[Branch]:
    """Return a branch for each child of one message, oldest first, in a log of `count` events.

    `start` is the seq after that parent's, or 0 for the messages that open the conversation. `entries` are the log's
    from `start` on.
    """
    firsts: list[Message] = []
    branch_of: dict[int, int] = {}
    """For each message that descends from the parent, this holds the seq of the first message of its branch."""
    parents: set[int] = set()
    moved_at, tips = [start - 1], [_PARENT]
    for entry, tip in _moves(start, entries):
        if isinstance(entry, Message) and tip != _ELSEWHERE:
            parent = tips[-1]
            if parent == _PARENT:
                firsts.append(entry)
            parents.add(parent)
            branch_of[entry.seq] = entry.seq if parent == _PARENT else branch_of[parent]
        moved_at.append(entry.seq)
        tips.append(tip)
    # A rewind into the middle of a branch is on its way to somewhere else, so only a last message counts as its end.
    ends = {
        branch_of[tip]: left_at
        for tip, left_at in zip(tips, [*moved_at[1:], count], strict=True)
        if tip in branch_of and tip not in parents
    }
    return [Branch(session_id, first, branch_of.get(tips[-1]) == first.seq, ends[first.seq]) for first in firsts]


def alternatives_after(start: int, entries: Iterable[Entry]) -> dict[int, list[int]]:
    """Return, for each descendant of one message that has alternatives, their seqs and its own, oldest first.

    The arguments are those of `branches_after`.
    """
    children: dict[int, list[int]] = {}
    parent = _PARENT
    for entry, tip in _moves(start, entries):
        if isinstance(entry, Message) and tip != _ELSEWHERE:
            children.setdefault(parent, []).append(entry.seq)
        parent = tip
    return {seq: seqs for seqs in children.values() if len(seqs) > 1 for seq in seqs}


def _moves(start: int, entries: Iterable[Entry]) -> Iterator[tuple[Entry, int]]:
    """Yield each message and rewind, with the message at which the transcript then ended."""
    # The transcript ended at `tips[n]` from just after seq `moved_at[n]`, until the next move.
    moved_at, tips = [start - 1], [_PARENT]
    for entry in entries:
        if isinstance(entry, Message):
            tip = _ELSEWHERE if tips[-1] == _ELSEWHERE else entry.seq
        elif entry.type == "history/rewind":
            before = entry.data["before"]
            tip = _ELSEWHERE if before < start else tips[bisect_left(moved_at, before) - 1]
        else:
            continue
        moved_at.append(entry.seq)
        tips.append(tip)
        yield entry, tip
