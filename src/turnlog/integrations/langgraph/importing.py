"""Imports threads from another checkpointer, through the interface that they all have.

A live session stamps each event with the present time. So a thread is first written to a store in memory, and then
imported from there with the times of its checkpoints.
"""

import base64
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import msgspec
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from ...log.errors import InvalidState, StorageError
from ...log.events import Event
from ...sessions.ownership.bulk_import import NewSession
from ...sessions.read.views import SessionView
from ...store.store import open as open_store
from ..fold_cache import Conversations
from ..redactions import ReadPoint
from . import sub_agents
from .access import ThreadAccess
from .early_writes import TaskWrites
from .items import Item
from .reading import config_of, latest
from .references import IN_HISTORY
from .thread import Thread
from .triggers import has_next_node
from .writing import EDITS, ThreadWriter

Addresses = list[tuple[str, str, object]]
"""The id, the namespace and the source of each checkpoint of a thread."""
_Times = list[tuple[int, int]]
"""For each write to a session: the length of the log after it, and its time in epoch milliseconds."""


def checkpoints_by_thread(source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None) -> dict[str, Addresses]:
    """Return the addresses of each thread's checkpoints in `source`.

    Only addresses are kept, because savers list newest first, and a thread's checkpoints may not fit in memory.
    """
    found: dict[str, Addresses] = defaultdict(list)
    for id in [None] if thread_ids is None else dict.fromkeys(thread_ids):
        for saved in source.list(None if id is None else {"configurable": {"thread_id": id}}):
            where = saved.config["configurable"]
            address = where["checkpoint_id"], where["checkpoint_ns"], saved.metadata.get("source")
            found[str(where["thread_id"])].append(address)
    return found


def import_thread(source: BaseCheckpointSaver[Any], addresses: Addresses, access: ThreadAccess) -> bool:
    """Copy one thread from `source`, whole or not at all. Return False if its id is already in use."""
    with open_store(":memory:") as scratch:
        times = _copy(source, addresses, replace(access, threads=Conversations(scratch, Thread), recordings={}))
        thread, *others = [_with_times(scratch.read(id), times[id]) for id in times]
        outcomes = access.threads.store.import_sessions([thread])
        if outcomes[0].status == "created":
            outcomes += access.threads.store.import_sessions(others)
    for outcome in outcomes:
        if outcome.status == "failed":
            raise StorageError(f"session {outcome.id!r} could not be imported: {outcome.error}")
    return outcomes[0].status == "created"


def _copy(source: BaseCheckpointSaver[Any], addresses: Addresses, access: ThreadAccess) -> dict[str, _Times]:
    """Copy a thread's checkpoints and writes, oldest first. Return the times of its session, and of its sub-agents'."""
    times: dict[str, _Times] = defaultdict(list)
    addresses = sorted(addresses, key=lambda address: address[:2])
    roots = [(id, made_by) for id, ns, made_by in addresses if not ns]
    followed_by = {id: made_by for (id, _), (_, made_by) in pairwise(roots)}
    for id, ns, _ in addresses:
        saved = source.get_tuple(config_of(access.id, ns, id))
        if saved is None:
            raise InvalidState(f"thread {access.id!r} changed while it was imported. Stop its runs and import again.")
        conversation = access.write(partial(_store, ns, saved, waits=not ns and _has_stopped(saved, followed_by)), 0)
        changed = [access.id]
        if conversation:
            read = ReadPoint.of(access.threads.store.read(access.id))
            changed.append(sub_agents.show(access, read, ns, saved.metadata, conversation))
        for session_id in changed:
            times[session_id].append((access.threads.store.read(session_id).seq, _time_of(saved)))
    return times


def _has_stopped(saved: CheckpointTuple, followed_by: Mapping[str, object]) -> bool:
    """Return whether a run stopped at a root checkpoint. `followed_by` gives the source of the next, if there is one.

    A static interrupt leaves no other trace than a node that a run did not start. An edit adds writes of its own.
    """
    id, channels = saved.checkpoint["id"], [channel for _, channel, _ in saved.pending_writes or ()]
    if saved.metadata.get("source") != "loop" or not has_next_node(saved.checkpoint):
        return False
    if id not in followed_by:
        return not channels
    return followed_by[id] in EDITS and "__error__" not in channels


def _store(ns: str, saved: CheckpointTuple, writer: ThreadWriter, *, waits: bool) -> list[Item]:
    """Append a checkpoint and its writes. If it is a sub-agent's, return its conversation."""
    parent = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
    before = latest(writer.thread, {"checkpoint_ns": ns})
    conversation = writer.checkpoint(ns, parent, saved.checkpoint, saved.metadata, before, None)
    # A task's path sets the order of its writes, and savers give back the order but not the path.
    for place, (task, writes) in enumerate(groupby(saved.pending_writes or (), key=lambda write: write[0])):
        writer.writes(ns, saved.checkpoint["id"], TaskWrites(task, f"{place:08}", [write[1:] for write in writes]))
    if waits:
        writer.mark_waiting(saved.checkpoint["id"])
    return conversation


def _time_of(saved: CheckpointTuple) -> int:
    return max(int(datetime.fromisoformat(saved.checkpoint["ts"]).timestamp() * 1000), 0)


def _with_times(view: SessionView, times: _Times) -> NewSession:
    def events() -> Iterator[Event[Any]]:
        for event in view.events:
            _, time = times[bisect_right(times, event.seq, key=lambda entry: entry[0])]
            data = _with_attachments(view, event.data) if event.type in IN_HISTORY else event.data
            yield Event(event.type, event.seq, time, data)

    return NewSession(msgspec.structs.replace(view.header, created_at=times[0][1]), events())


def _with_attachments(view: SessionView, data: Mapping[str, Any]) -> dict[str, Any]:
    """Return an event's data, or a part of it, with each attachment's bytes in place of their hash."""
    if "blob" in data:
        fields = {name: value for name, value in data.items() if name not in ("blob", "size")}
        return fields | {"data": base64.b64encode(view.blob(data["blob"])).decode()}
    parts = {
        name: [_with_attachments(view, part) for part in data[name]] for name in data.keys() & {"content", "messages"}
    }
    return {**data, **parts}
