"""Filling in a commit that a write buffer has cut: its segments, its head, what it merges, and its row's columns.

Packing is slow, so it runs outside the buffer's lock. `policy.py` has the rules, and this module remembers what they
need to know about one log.
"""

from ...log.chunks import Item, Run
from ...storage import marks
from ...storage.commits import Commit
from ...storage.encoding.segments import Segment, batches_of
from ...storage.logs import Head, LogRow, Tail
from .policy import SEAL_SIZE, Merge, arguments_size, is_stale, is_worth_storing, merges_at_close, touch


class CommitMaker:
    """What one log's earlier commits mean for its next. Only the thread that is cutting or landing one uses it."""

    def __init__(self, row: LogRow, tail: Tail, first_turn: int) -> None:
        self.tail = tail
        self.tail_segments: list[Segment] | None = None
        """The tail's segments, if the last commit brought them back."""
        self.state: int | None = row.state
        """The row's column `state`, as it is stored."""
        self.touched = row.touched
        self._first_turn = first_turn
        self._size_since_mark = 0

    def fill(self, commit: Commit, items: list[Item], size: int, head: Head, merge: Merge, *, bulk: bool) -> None:
        """Complete a commit of `items`, which measure `size` and lead to `head`. `bulk` is as for `WriteBuffer.cut`."""
        closing = "owner" in commit.columns
        merging = merge is not Merge.NONE and self.tail.start != commit.start
        if merging:
            commit.merge_from, commit.tail = self.tail.start, self.tail_segments
        if not closing and self._is_merged_at_next_close(head, commit.stop):
            commit.read_from = head.tail.start
        commit.segments = [
            batch.pack(fast=bulk, loose=merge is Merge.NONE or (merging and position == 0))
            for position, batch in enumerate(batches_of(items))
        ]
        if closing or is_worth_storing(head.open_state):
            commit.head = head.pack()
        self._size_since_mark += size
        # A mark repeats the arguments of open calls, which can be far larger than what was added since the last.
        if merge is Merge.SEAL and arguments_size(head.open_state) <= max(self._size_since_mark, SEAL_SIZE):
            self._size_since_mark = 0
            rows = commit.checkpoint.rows if commit.checkpoint else {}
            commit.marks.append(marks.state_mark(commit.stop, marks.State(head.open_state, rows)))
        if head.state != self.state:
            commit.columns["state"] = head.state
        if items and not bulk and is_stale(self.touched, only_chunks=all(type(item) is Run for item in items)):
            commit.columns["touched"] = self.touched = touch(self.touched)

    def _is_merged_at_next_close(self, head: Head, stop: int) -> bool:
        """Return whether a commit ends the owner's first turn, and a close right after it would merge the tail.

        A session that is opened for one turn closes next, so this commit fetches the segments for that merge.
        """
        ends_first_turn = head.open_state.turn == self._first_turn and not head.open_state.in_turn
        return ends_first_turn and self.state != head.state and merges_at_close(head.tail, stop)
