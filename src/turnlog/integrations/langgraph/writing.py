"""Appends the events of one write to a thread.

A checkpoint or a task's writes come after all that they refer to, so any prefix of the log can be read.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint

from ...sessions.session import Session
from .convert import Spent
from .early_writes import TaskWrites
from .history import History, items_after, items_in
from .items import Item
from .reading import delta_history_through, load_all, messages_in
from .thread import CHECKPOINT, REMOVED, STATUS, WRITES, Record, Thread
from .triggers import has_next_node
from .values import Encoder, decode

EDITS = ("update", "fork")
"""The sources of the checkpoints that `update_state` makes, and of the copy that time travel starts from."""
_INPUT = "__start__"


class ThreadWriter:
    """Appends checkpoints and writes. `channel` is the key of the state whose messages make the history."""

    def __init__(self, thread: Thread, session: Session, channel: str) -> None:
        self.thread, self._session, self._channel = thread, session, channel
        self._history = History(thread, session)
        thread.cache.counted, thread.cache.calls = [], None
        self.whole_up_to = session.seq
        """The seq after the last checkpoint or writes that this writer finished, or else that of its first event."""

    def checkpoint(
        self,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        latest: Record | None,
        changed: Collection[str] | None,
    ) -> list[Item]:
        """Append a checkpoint, and bring the history in line with its messages.

        `changed` names the channels that may differ from the parent's, or is None if any may. If the checkpoint is a
        sub-agent's, its conversation is returned.
        """
        thread, id = self.thread, checkpoint["id"]
        highest = thread.highest()
        self._history.check_is_langgraphs()
        parent = thread.find(ns, parent_id, removed=True) if parent_id else None
        load_all(thread, parent)
        # Another machine's clock may be behind, so a child of the latest is the latest whatever its id.
        behind = latest is not None and parent is not latest and id < latest.id
        encoder = Encoder(thread.cache, self._session)
        values, same = checkpoint["channel_values"], {}
        if changed is not None and parent is not None:
            same = {name: parent.values[name] for name in values if name in parent.values and name not in changed}
        private: list[Item] = []
        if not ns and not behind:
            self._history.drop_partial_reply()
            if metadata.get("source") == "loop":  # A node may have streamed a reply that it did not return.
                thread.steps(self._session).end_step(self._session)
            if parent is not None and parent is not latest:
                self._history.rewind(parent.seq + 1)
                if self._channel not in values and self._channel in checkpoint["channel_versions"]:
                    self._history.change_to(self._replayed(encoder, parent))
            elif parent is not None and self._channel not in values:
                self._put_in_order(parent)
            self._history.change_to(self._messages(encoder, {k: v for k, v in values.items() if k not in same}))
        elif ns:
            private = self._subgraph_step(encoder, parent, checkpoint, metadata)
        data: dict[str, Any] = {
            "ns": ns,
            "id": id,
            "parent": parent_id and str(parent_id),
            "values": {
                str(channel): same[channel] if channel in same else encoder.encode(value)
                for channel, value in values.items()
            },
            "rest": encoder.encode({k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}),
            "metadata": encoder.encode(dict(metadata)),
        }
        if highest > id:
            data["highest"] = highest
        if private:
            data["private"] = True
        if behind:
            data["behind"] = True
        if (first := thread.first_write(ns, id)) is not None:
            data["first"] = first
        self._record(CHECKPOINT, data)
        thread.loaded_checkpoint = self._session.last_seq
        is_edit = not ns and metadata.get("source") in EDITS
        if is_edit and latest is not None and has_next_node(checkpoint) and self._is_waiting_at(latest):
            self.mark_waiting(id)
        return private

    def writes(self, ns: str, id: str, task: TaskWrites) -> int | None:
        """Append a task's writes to checkpoint `id`, and return their seq, or None if they are stored already.

        If that checkpoint is the latest, their messages enter the history.
        """
        thread, encoder = self.thread, Encoder(self.thread.cache, self._session)
        record = thread.find(ns, id)
        load_all(thread, record)
        if record is not None and record is not (latest := thread.latest(ns)):
            load_all(thread, latest)  # Writes can come after the next checkpoint, which has counted their replies.
        replace = all(channel in WRITES_IDX_MAP for channel, _ in task.writes)
        taken = {write.order[1:] for write in thread.writes(record)} if record and not replace else set()
        slots = [(WRITES_IDX_MAP.get(channel, at), channel, value) for at, (channel, value) in enumerate(task.writes)]
        slots = [slot for slot in slots if (task.task, slot[0]) not in taken]
        for _, channel, value in slots:
            if channel == self._channel and record is not None and record is thread.latest(ns):
                self._history.drop_partial_reply()
                self._apply_write(record, items_after(encoder, self._history.items, value))
            elif channel == self._channel:
                encoder.identify(value)
        writes = [[index, str(channel), encoder.encode(value)] for index, channel, value in slots]
        if not writes:
            return None
        data = {"ns": ns, "id": str(id), "task": task.task, "path": task.path, "writes": writes}
        self._record(WRITES, data | ({"replace": True} if replace else {}))
        seq = self._session.last_seq
        if record is not None and record is thread.latest("") and thread.is_at_an_interrupt():
            self._session.append(STATUS, {"status": "waiting"})
        return seq

    def mark_running(self, id: str) -> None:
        """Log that a tool has started in the step after checkpoint `id`, if that is the latest."""
        latest = self.thread.latest("")
        if latest is not None and latest.id == id:
            self._session.append(STATUS, {"status": "running"})

    def mark_waiting(self, id: str) -> None:
        """Log that a run has stopped at checkpoint `id`, if that is the latest and the log does not say so yet."""
        latest = self.thread.latest("")
        if latest is not None and latest.id == id and not self._is_waiting_at(latest):
            self._session.append(STATUS, {"status": "waiting"})

    def record_spent(self, calls: list[Spent]) -> None:
        for spent in calls:
            self.thread.steps(self._session).add_step_without_reply(self._session, spent)

    def take_counted(self) -> list[Spent]:
        """Return the usage of the replies that were stored since the last call."""
        counted, self.thread.cache.counted = self.thread.cache.counted, []
        return counted

    def remove(self, records: Collection[Record]) -> None:
        """Hide checkpoints, and rewind the history if the latest is among them."""
        thread = self.thread
        before = thread.latest("")
        thread.record(self._session, REMOVED, {"seqs": sorted(record.seq for record in records)})
        if (after := thread.latest("")) is not before:
            self._history.rewind(0 if after is None else after.seq + 1)

    def _record(self, kind: str, data: dict[str, Any]) -> None:
        """Append a checkpoint or writes, after the usage of the replies that it stored outside the history."""
        cache = self.thread.cache
        self.record_spent(cache.to_count)
        cache.counted, cache.to_count = cache.counted + cache.to_count, []
        self.thread.record(self._session, kind, data)
        self.whole_up_to = self._session.seq

    def _is_waiting_at(self, record: Record) -> bool:
        """Return whether the last status that was logged after a checkpoint is `waiting`."""
        statuses = [event.data["status"] for event in self._session.events.select(STATUS, start=record.seq)]
        return statuses[-1:] == ["waiting"]

    def _messages(self, encoder: Encoder, values: Mapping[str, Any]) -> list[Item]:
        """Return a checkpoint's messages, including the input that it is about to take in.

        If `values` lacks the channel, the history's present messages stand in for it.
        """
        messages = items_in(encoder, values[self._channel]) if self._channel in values else self._history.items
        return self._with_input(encoder, messages, values)

    def _with_input(self, encoder: Encoder, messages: list[Item], values: Mapping[str, Any]) -> list[Item]:
        given = values.get(_INPUT)
        if isinstance(given, dict) and self._channel in given:
            return items_after(encoder, messages, given[self._channel])
        return messages

    def _replayed(self, encoder: Encoder, parent: Record) -> list[Item]:
        """Return the messages that a delta channel holds in a new child of `parent`."""
        deltas = delta_history_through(self.thread, parent, self._channel)
        messages = items_in(encoder, deltas.get("seed", []))
        for _, _, update in deltas["writes"]:
            messages = items_after(encoder, messages, update)
        return messages

    def _subgraph_step(
        self, encoder: Encoder, parent: Record | None, checkpoint: Checkpoint, metadata: Mapping[str, Any]
    ) -> list[Item]:
        """Add a subgraph's new messages to the history if it carries that on, and else return its conversation."""
        values, messages = checkpoint["channel_values"], []
        if self._channel in values:
            messages = items_in(encoder, values[self._channel])
        elif parent is not None and self._channel in checkpoint["channel_versions"]:
            messages = self._replayed(encoder, parent)
        messages = self._with_input(encoder, messages, values)
        if not messages or (parent is not None and parent.private):
            return messages
        known = set(self._history.items)
        if known.issuperset(messages):
            return []
        if metadata.get("source") == "input" or not known or not known.issubset(messages):
            return messages
        if self._is_in_current_step(metadata):
            self._extend(messages)
        return []

    def _put_in_order(self, parent: Record) -> None:
        """Put the messages of parallel tasks in the order that LangGraph applies them.

        They entered the history as they came, and a delta channel has no value that would correct that.
        """
        writes = [write.value for write in self.thread.writes(parent) if write.channel == self._channel]
        if len(writes) > 1:
            current = self._history.items
            added = [item.original for tree in writes for item in messages_in(self.thread, tree)]
            if added and Counter(added) == Counter(current[-len(added) :]):
                self._history.change_to(current[: -len(added)] + added)

    def _is_in_current_step(self, metadata: Mapping[str, Any]) -> bool:
        """Return whether a subgraph's checkpoint was started by the root graph's latest checkpoint."""
        latest = self.thread.latest("")
        return latest is not None and (metadata.get("parents") or {}).get("") == latest.id

    def _apply_write(self, record: Record, wanted: list[Item]) -> None:
        """Change the history for a write to `record`. A subgraph's counts only if it continues the conversation."""
        if not record.ns:
            self._history.change_to(wanted)
        elif not record.private and self._is_in_current_step(decode(self.thread.cache, record.metadata)):
            seen = {item.original for item in messages_in(self.thread, record.values.get(self._channel))}
            if seen and seen == set(self._history.items[: len(seen)]):
                self._extend(wanted)

    def _extend(self, wanted: list[Item]) -> None:
        """Add a subgraph's new messages to the history, unless it has a conversation of its own."""
        current = self._history.items
        known = set(current)
        if known and known.issubset(wanted):
            self._history.change_to(current + [item for item in wanted if item not in known])
