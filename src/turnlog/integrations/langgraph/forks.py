"""Gives a fork that was cut at a message the state that its history shows.

A message is logged ahead of the checkpoint that holds it, so such a fork has messages that no checkpoint has. So does
one that was cut where the checkpoints have been pruned. Reads make up the missing checkpoint, the same each time, and
the fork's first write stores it.
"""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from ...log.events import Event
from ..appender import MESSAGE_TYPES
from . import reading
from .history import items_of
from .items import FIELD, Item, as_message
from .thread import PRUNED, REMOVED, Record, Thread
from .triggers import TRIGGERS
from .writing import ThreadWriter

_FIRST_ID = "00000000-0000-6000-8000-000000000000"


def cut_state(thread: Thread, channel: str) -> CheckpointTuple | None:
    """Return the checkpoint that a fork lacks, or None if it lacks none. It has no node to run next."""
    source = thread.cache.source
    cut = source.header.inherited_event_count
    if not cut or ((latest := thread.latest("")) is not None and latest.seq >= cut):
        return None
    (last,) = source.events[cut - 1 : cut]
    if not (_is_of_a_message(last) or _is_pruned(thread, latest, cut)):
        return None
    items = [item for item in items_of(thread, source.derive_messages()) if item.is_ours]
    before = reading.checkpoint_tuple(thread, source.id, latest) if latest else None
    checkpoint = before.checkpoint if before else empty_checkpoint()
    values = {name: value for name, value in checkpoint["channel_values"].items() if not name.startswith(TRIGGERS)}
    checkpoint["channel_values"] = values | {channel: _messages(thread, latest, channel, items)}
    checkpoint["id"] = str(UUID(int=UUID(latest.id).int + 1)) if latest else _FIRST_ID
    checkpoint["ts"] = datetime.fromtimestamp(last.time / 1000, UTC).isoformat()
    checkpoint["updated_channels"] = [channel]
    versions = checkpoint["channel_versions"]
    versions[channel] = reading.next_version(max(versions.values(), default=None))
    metadata: Any = {"source": "update", "step": before.metadata.get("step", -1) + 1 if before else 0, "parents": {}}
    # They say which other channels are rebuilt from earlier checkpoints, so that pruning and exports keep those.
    counters = before.metadata.get("counters_since_delta_snapshot") if before else None
    if others := {name: counts for name, counts in (counters or {}).items() if name != channel}:
        metadata["counters_since_delta_snapshot"] = others
    config = reading.config_of(source.id, "", checkpoint["id"])
    return CheckpointTuple(config, checkpoint, metadata, before.config if before else None, [])


def store_cut_state(writer: ThreadWriter, channel: str) -> None:
    """Append the checkpoint that a fork lacks, if it lacks one."""
    if (saved := cut_state(writer.thread, channel)) is not None:
        latest = writer.thread.latest("")
        writer.checkpoint("", latest and latest.id, saved.checkpoint, saved.metadata, latest, None)


def _is_of_a_message(event: Event[Any]) -> bool:
    """Return whether an event is one of the saver's messages, or one of those that follow a reply in its commit."""
    if event.type in MESSAGE_TYPES:
        return FIELD in event.data or FIELD in (event.data.get("providerData") or ())
    return event.type == "tool/deferred" or (event.type == "step/end" and "usage" not in event.data)


def _is_pruned(thread: Thread, latest: Record | None, cut: int) -> bool:
    """Return whether the state at `cut` has been pruned. A fork that has the removal too has what that left."""
    events = list(thread.cache.source.events.select(PRUNED, REMOVED, start=latest.seq if latest else 0, stop=cut))
    return bool(events) and events[-1].type == PRUNED


def _messages(thread: Thread, latest: Record | None, channel: str, items: list[Item]) -> list[Any]:
    """Return the history's messages as the channel would hold them."""
    stored = reading.messages_in(thread, latest.values.get(channel)) if latest else []
    versions = {item.original: item.build(thread.cache.serde) for item in stored}
    keeps_plain_values = any(not isinstance(value, BaseMessage) for value in versions.values())

    def as_reduced(item: Item) -> Any:
        value = item.build(thread.cache.serde)
        if keeps_plain_values or (message := as_message(value)) is None:
            return value
        message.id = message.id or f"message-{item.seq}"
        return message

    return [versions[item] if item in versions else as_reduced(item) for item in items]
