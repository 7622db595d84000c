"""Follows one graph's checkpoints on their way to the store.

A checkpoint is *announced* when a node starts on it or writes to it. By then LangGraph has queued its `put`, which
it calls once the previous one has returned. That call *hands it over*, and from then on any thread can commit it.
So nothing that needs a checkpoint to be durable depends on the graph's event loop, which a node may be blocking.
"""

import copy
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple

from .condition import Condition
from .snapshots import snapshot
from .triggers import has_next_node, may_trigger_a_node

_LINGER = 0.003
"""A checkpoint waits this many seconds for the next, so that quick nodes share a commit."""
_MAX_DELAY = 0.02
"""A commit is put off for only this many seconds in all, or a kill could lose any number of quick steps."""
_WRAPPER_TIME = 0.5
"""A node waits only this many seconds for a wrapper to hand a checkpoint over, since the wrapper may have failed."""


class NewCheckpoint(NamedTuple):
    """The arguments of one `put`."""

    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions

    @property
    def ns(self) -> str:
        return self.config["configurable"].get("checkpoint_ns") or ""

    @property
    def id(self) -> str:
        return self.checkpoint["id"]


class CheckpointQueue:
    """The checkpoints of the root graph of a run, or of one of its subgraphs. Any thread may use it."""

    def __init__(self, durability: str, *, is_root: bool) -> None:
        self.durability, self._is_root = durability, is_root
        self.first_step: int | None = None
        """The step of the checkpoint that the graph started from, once it has read that."""
        self.committing = threading.Lock()
        self.unstored: list[NewCheckpoint] = []
        """The checkpoints that are handed over and not yet durable, oldest first."""
        self.with_writes_left: list[str] = []
        """The ids of the stored checkpoints whose early writes wait for the next commit."""
        self.error: Exception | None = None
        """Why a save failed. LangGraph saves no more checkpoints of this graph afterwards."""
        self.unfinished_at: str | None = None
        """The id of the graph's latest checkpoint, if that has a node to run."""
        self.may_be_blocked = False
        """Whether the graph is async and its nodes cannot be held, so that a sync wait may be waiting for itself."""
        self._changed = Condition()
        self._is_direct = False
        self._are_all_copies = False
        """Whether the graph can no longer change any checkpoint in `unstored`."""
        self._commit_by = 0.0
        """The time, on the monotonic clock, after which `unstored` is left for no later checkpoint."""
        self._saved: set[str] = set()
        self._handed_over: set[str] = set()
        self._highest_announced = ""
        self._last_steps: set[str] = set()
        """The checkpoints at which a task has finished, and has triggered no other."""

    def begin(self, read: CheckpointTuple | None) -> None:
        """Note the checkpoint that the graph has read. The root graph starts from the first one that it reads."""
        if self.first_step is None or not self._is_root:
            self.first_step = read.metadata.get("step", -2) if read else -2
            self.unfinished_at = read.checkpoint["id"] if read and has_next_node(read.checkpoint) else None
        if self.error is not None and not self._is_root:  # A node that is tried again runs its subgraph again.
            self.error, self.unstored = None, []
        self.note_saved([read.checkpoint["id"]] if read else [])

    def has_saved(self, id: str | None) -> bool:
        return id in self._saved

    def is_on_its_way(self, id: str) -> bool:
        return self.durability != "exit" and self.error is None and id not in self._saved

    def is_about_to_save_after(self, id: str) -> bool:
        """Return whether a later checkpoint is sure to be handed over as soon as this one's `put` returns.

        That holds only if the graph calls the saver directly. A wrapper may act on the return, or never pass it on.
        """
        return self._is_root and self._is_direct and self._highest_announced > id

    def announce(self, id: str) -> None:
        with self._changed:
            if self.is_on_its_way(id):
                self._highest_announced = max(self._highest_announced, id)

    def unless_saved(self, id: str, channels: Iterable[str], keep: Callable[[], None]) -> bool:
        """Call `keep` for a task's writes unless their checkpoint is saved, and return whether it is still to be.

        A graph writes only to checkpoints that it has read or saved itself.
        """
        with self._changed:
            if id in self._saved:
                return False
            keep()
            self._highest_announced = max(self._highest_announced, id)
            if not may_trigger_a_node(channels):
                self._last_steps.add(id)
            return self.error is None

    def hand_over(self, new: NewCheckpoint, *, is_direct: bool) -> None:
        """Queue a checkpoint. If its values cannot be copied, it does not wait for the next."""
        values = snapshot(new.checkpoint["channel_values"]) if self.durability == "async" else None
        if values is not None:
            new = new._replace(checkpoint={**new.checkpoint, "channel_values": values})
        with self._changed:
            self._is_direct = is_direct
            self._are_all_copies = values is not None and (self._are_all_copies or not self.unstored)
            if not self.unstored:
                self._commit_by = time.monotonic() + _MAX_DELAY
            self.unstored.append(new)
            self._handed_over.add(new.id)
            self.unfinished_at = new.id if has_next_node(new.checkpoint) else None

    def note_saved(self, ids: Iterable[str]) -> None:
        with self._changed:
            self._saved.update(ids)

    def note_failed(self, error: Exception) -> None:
        with self._changed:
            self.error = self.error or error

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise copy.copy(self.error)

    def is_left_for_next(self, new: NewCheckpoint) -> bool:
        """Wait a moment for the next checkpoint, and return whether `new` can be left for that one's commit."""
        self._changed.wait_until(partial(self._has_lingered, new), _LINGER)
        return self._can_be_left(new)

    async def ais_left_for_next(self, new: NewCheckpoint) -> bool:
        await self._changed.await_until(partial(self._has_lingered, new), _LINGER)
        return self._can_be_left(new)

    def wait_for_handover(self, id: str, timeout: float) -> bool:
        """Return True once a checkpoint is handed over or never will be, or False after `timeout` seconds."""
        return self._changed.wait_until(partial(self._is_in_hand, id), timeout)

    async def await_handover(self, id: str, timeout: float) -> bool:
        return await self._changed.await_until(partial(self._is_in_hand, id), timeout)

    async def hold_node(self, id: str, timeout: float) -> None:
        """Wait until a node's checkpoint is handed over, so that the node may block the event loop."""
        if not await self.await_handover(id, _WRAPPER_TIME) and self._is_direct:
            await self.await_handover(id, timeout)

    def _is_in_hand(self, id: str) -> bool:
        return id in self._handed_over or not self.is_on_its_way(id)

    def _can_be_left(self, new: NewCheckpoint) -> bool:
        return self.is_about_to_save_after(new.id) and time.monotonic() < self._commit_by

    def _has_lingered(self, new: NewCheckpoint) -> bool:
        """Return whether there is no reason, or no longer any, to wait for the checkpoint after `new`."""
        if not (self._is_root and self._is_direct and self._are_all_copies and self.is_on_its_way(new.id)):
            return True
        is_last = new.id in self._last_steps or not has_next_node(new.checkpoint)
        return is_last or self.is_about_to_save_after(new.id)
