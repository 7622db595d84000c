"""Reading the alternatives at a message. Only the log from the message before it on is read."""

from itertools import chain

from ...log.arguments import check_range
from ...log.branches import Branch, alternatives_after, branches_after
from ...log.errors import InvalidInput
from ...log.events import Selection
from ...log.transcript import last_messages
from .prefix import Prefix

_REWINDS = Selection(frozenset(["history/rewind"]))


def read_branches(prefix: Prefix, seq: int) -> list[Branch]:
    """Return the branches that start with the message at `seq` or in its place, oldest first."""
    check_range("seq", seq, 0)
    id = prefix.header.id
    start = _after_parent(prefix, seq)
    branches = branches_after(id, start, chain.from_iterable(prefix.entries(start)), prefix.count)
    if not any(branch.seq == seq for branch in branches):
        raise InvalidInput(
            f"the transcript of session {id!r} has no message with seq {seq}. Pass the seq of one from store.page()."
        )
    return branches


def read_alternatives(prefix: Prefix, seq: int) -> dict[int, list[int]]:
    """Return the seqs of the branches at each message, from the one at `seq` on, that has more than one."""
    start = _after_parent(prefix, seq)
    if next(prefix.read(start, prefix.count, _REWINDS), None) is None:
        return {}
    return alternatives_after(start, chain.from_iterable(prefix.entries(start)))


def _after_parent(prefix: Prefix, seq: int) -> int:
    parent, _ = last_messages(prefix.entries_before, min(seq, prefix.count), 1, rewound=False)
    return parent[0].seq + 1 if parent else 0
