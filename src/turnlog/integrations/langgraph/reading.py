"""Answers LangGraph's reads of a thread, with new objects each time."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory, PendingWrite

from .items import Item
from .references import refs_in
from .thread import Record, Thread, Write
from .values import decode, decode_uncached, unwrapped

_TASK_NAMESPACE = re.compile(r"[^|]*:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\||$)")


def config_of(thread_id: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


def next_version(current: str | int | float | None) -> Any:
    """Return a version that sorts among those of other savers, so that their threads can carry on here."""
    if isinstance(current, int | float):
        return current + 1
    return f"{int((current or '0').partition('.')[0]) + 1:032}"


def latest(thread: Thread, where: Mapping[str, Any]) -> Record | None:
    """Return the latest checkpoint of the namespace that the config `where` names.

    Each run of a subgraph has a new namespace, so the search stops at the checkpoint that started the run.
    """
    ns = where.get("checkpoint_ns") or ""
    since = (where.get("checkpoint_map") or {}).get("", "") if _TASK_NAMESPACE.match(ns) else ""
    return thread.latest(ns, since=since)


def addressed(thread: Thread, where: Mapping[str, Any], *, removed: bool = False) -> Record | None:
    """Return the checkpoint that the config `where` names, or else the latest. With `removed`, it may be hidden."""
    id = where.get("checkpoint_id")
    return thread.find(where.get("checkpoint_ns") or "", str(id), removed=removed) if id else latest(thread, where)


def matching(
    thread: Thread, unstored: CheckpointTuple | None, where: Mapping[str, Any], filter: Mapping[str, Any], below: Any
) -> Iterator[tuple[str, str]]:
    """Yield the id and namespace of each checkpoint that matches and has an id lower than `below`, newest first.

    `unstored` is a root checkpoint that is newer than any stored. A key of `filter` may be a dotted path into the
    metadata.
    """

    def has_id(id: str) -> bool:
        return (where.get("checkpoint_id") or id) == id and not (below and id >= below)

    def has_fields(metadata: Any) -> bool:
        return all(_field(metadata, key) == value for key, value in filter.items())

    ns = where.get("checkpoint_ns")
    if unstored is not None and not ns and has_id(unstored.checkpoint["id"]) and has_fields(unstored.metadata):
        yield unstored.checkpoint["id"], ""
    for record in thread.newest_first(ns):
        if has_id(record.id) and (not filter or has_fields(decode(thread.cache, record.metadata))):
            yield record.id, record.ns


def load_all(thread: Thread, record: Record | None) -> None:
    """Bring a checkpoint's values into memory, together, so that what follows it can share them."""
    if record is not None:
        trees = [write.value for write in thread.writes(record)]
        if record.seq != thread.loaded_checkpoint:
            trees += [*record.values.values(), record.rest]
        thread.cache.load(refs_in(trees))
        thread.loaded_checkpoint = record.seq


def checkpoint_tuple(thread: Thread, thread_id: str, record: Record, *, keep: bool = True) -> CheckpointTuple:
    """Return a checkpoint with its writes. With `keep`, its values stay in the thread's cache."""
    writes = thread.writes(record)
    trees = [list(record.values.values()), record.rest, record.metadata, [write.value for write in writes]]
    if keep:
        values, rest, metadata, written = decode(thread.cache, trees)
        thread.loaded_checkpoint = record.seq
    else:
        values, rest, metadata, written = decode_uncached(thread.cache.source, thread.cache.serde, trees)
    return CheckpointTuple(
        config_of(thread_id, record.ns, record.id),
        rest | {"id": record.id, "channel_values": dict(zip(record.values, values, strict=True))},
        metadata,
        config_of(thread_id, record.ns, record.parent) if record.parent else None,
        _pending(writes, written),
    )


def messages_in(thread: Thread, tree: Any) -> list[Item]:
    """Return the items of the messages in a stored value."""
    value = unwrapped(decode(thread.cache, tree, as_items=True))
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Item)]


def delta_history(thread: Thread, record: Record | None, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
    """Return each delta channel's last snapshot before `record`, and the writes since.

    Hidden checkpoints count too, so that pruning cannot empty a delta channel.
    """
    return {channel: _delta_history(thread, record, channel) for channel in channels}


def delta_history_through(thread: Thread, record: Record, channel: str) -> DeltaChannelHistory:
    """Return the delta history that a child of `record` would have if it were stored now."""
    return _delta_history(thread, record._replace(seq=thread.applied, id="", parent=record.id), channel)


def _delta_history(thread: Thread, child: Record | None, channel: str) -> DeltaChannelHistory:
    writes: list[Write] = []
    seed: dict[str, Any] = {}
    visited = set()
    while child is not None and child.parent and not seed and child.id not in visited:
        visited.add(child.id)
        record = thread.find(child.ns, child.parent, removed=True)
        if record is not None:
            # A graph stores a step's delta writes before its checkpoint. Later ones are another run's.
            stop = child.seq if child.seq > record.seq else thread.applied
            writes += [write for write in thread.writes(record)[::-1] if write.channel == channel and write.seq < stop]
            if channel in record.values:
                seed = {"seed": decode(thread.cache, record.values[channel])}
        child = record
    writes.reverse()
    values = decode(thread.cache, [write.value for write in writes])
    return {"writes": _pending(writes, values), **seed}  # type: ignore[typeddict-item]


def needed_records(thread: Thread) -> list[Record]:
    """Return the checkpoints that are kept, and the hidden ones from which their delta channels are rebuilt."""
    needed = {record.seq: record for record in thread.newest_first(None)}
    unchecked = list(needed.values())
    while unchecked:
        record = unchecked.pop()
        parent = thread.find(record.ns, record.parent, removed=True) if record.parent else None
        if parent is not None and parent.seq not in needed and _delta_channels(thread, record):
            needed[parent.seq] = parent
            unchecked.append(parent)
    return list(needed.values())


def writes_seen_by(thread: Thread, record: Record, child: Record | None) -> list[Write]:
    """Return a checkpoint's writes, without those to a delta channel that came too late for its `child`."""
    if child is None or child.seq < record.seq:
        return thread.writes(record)
    deltas = _delta_channels(thread, child)
    return [write for write in thread.writes(record) if write.seq < child.seq or write.channel not in deltas]


def _delta_channels(thread: Thread, record: Record) -> Collection[str]:
    """Return the delta channels of which a checkpoint has no snapshot."""
    return decode(thread.cache, record.metadata).get("counters_since_delta_snapshot") or ()


def _pending(writes: list[Write], values: list[Any]) -> list[PendingWrite]:
    return [(write.task, write.channel, value) for write, value in zip(writes, values, strict=True)]


def _field(metadata: Any, key: str) -> Any:
    for name in [key] if key in metadata else key.split("."):
        metadata = metadata.get(name) if isinstance(metadata, dict) else None
    return metadata
