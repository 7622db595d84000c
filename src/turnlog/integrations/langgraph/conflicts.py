"""Tells a branch that was asked for from two runs that raced.

Both store a checkpoint whose parent is not the thread's latest. The difference is how the parent was read: a caller
that named a checkpoint asked for a branch, and one that asked for the latest expects to stay at the latest.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig

from ...log.errors import SessionNotFound, TurnlogError
from ..redactions import ReadPoint
from .access import ThreadAccess
from .runs import Run
from .thread import Record, Thread
from .writing import ThreadWriter

T = TypeVar("T")

read_as_latest: ContextVar[str | None] = ContextVar("read_as_latest", default=None)
"""The id that the last read of a latest checkpoint found. `update_state` reads and stores in one context."""
thread_read: ContextVar[tuple[int, ReadPoint] | None] = ContextVar("thread_read", default=None)
"""The `id` of the store, and the thread as the last read found it. An update has no run to keep them."""


class ThreadConflict(TurnlogError):
    """Another run, a prune, a redaction or a deletion changed the thread under this run, whose step was not stored."""


def from_graph(config: RunnableConfig) -> bool:
    """Return whether the caller is a graph, and not a program that copies checkpoints.

    A graph always fills in `recursion_limit`.
    """
    return "recursion_limit" in config


def check_parent(
    thread: Thread, run: Run | None, config: RunnableConfig, metadata: Mapping[str, Any], id: str, latest: Record | None
) -> None:
    """Raise `ThreadConflict` if another run has overtaken the one that stores this root checkpoint.

    `id` is the new checkpoint's own, since the latest may be stored again.
    """
    parent = config["configurable"].get("checkpoint_id")
    expects_latest = from_graph(config) and parent in (None, read_as_latest.get()) if run is None else not run.branches
    if latest is None or latest.id == id or not expects_latest or metadata.get("source") == "fork":
        return
    if latest.id != parent or (run is not None and _has_rival_writes(thread, run, latest, metadata)):
        raise ThreadConflict(
            f"another run has added to thread {thread.cache.source.id!r} since this one read it, so this run's step "
            "was not stored. Invoke the graph again to continue from the latest state. To branch on purpose, pass "
            "the config of a state from get_state() or get_state_history()."
        )


def check_ancestors(thread: Thread, run: Run | None, config: RunnableConfig, metadata: Mapping[str, Any]) -> None:
    """Raise `ThreadConflict` if a checkpoint has delta channels, and what they are rebuilt from has been pruned.

    Pruning cannot know of a run in another process that carries on from an old checkpoint.
    """
    where = config["configurable"]
    ns, parent = where.get("checkpoint_ns") or "", where.get("checkpoint_id")
    if not parent or not metadata.get("counters_since_delta_snapshot"):
        return
    had_parent = from_graph(config) and metadata.get("step", 0) > 0 if run is None else run.has_saved(ns, parent)
    if had_parent and thread.find(ns, parent, removed=True) is None:
        raise pruned_meanwhile(thread.cache.source.id)


def pruned_meanwhile(thread_id: str) -> ThreadConflict:
    return ThreadConflict(
        f"the checkpoint that this run carries on from was pruned or deleted from thread {thread_id!r} meanwhile, and "
        "its delta channels cannot be rebuilt without it, so this run's step was not stored. Invoke the graph again "
        "to continue from the latest state."
    )


def write_for(run: Run, access: ThreadAccess, change: Callable[[ThreadWriter], T], wait: float) -> T:
    """Make one of a run's commits. Raise `ThreadConflict` if the thread that it has used was deleted or redacted."""
    read = run.read_point

    def noting_thread(writer: ThreadWriter) -> T:
        run.read_point = read or ReadPoint.of(writer.thread.cache.source)
        return change(writer)

    return _write_to_same(read, access, noting_thread, wait)


def write_update(config: RunnableConfig, access: ThreadAccess, change: Callable[[ThreadWriter], T], wait: float) -> T:
    """Make a commit outside a run. If a graph makes it, it is checked against that graph's read as a run's is."""
    store, read = thread_read.get() or (None, None)
    has_read = read is not None and (store, read.header.id) == (id(access.threads.store), access.id)
    return _write_to_same(read if has_read and from_graph(config) else None, access, change, wait)


def _write_to_same(read: ReadPoint | None, access: ThreadAccess, change: Callable[[ThreadWriter], T], wait: float) -> T:
    def checked(writer: ThreadWriter) -> T:
        if read is not None and read.is_redacted_in(writer.thread.cache.source):
            raise ThreadConflict(
                f"thread {access.id!r} was redacted while this run was under way, and the run may still hold the "
                "secret, so its step was not stored. Invoke the graph again to continue from the latest state."
            )
        return change(writer)

    try:
        return access.write(checked, wait, None if read is None else read.header)
    except SessionNotFound:
        raise ThreadConflict(
            f"thread {access.id!r} was deleted while this run was under way, so this run's step was not stored. Invoke "
            "the graph again to start a new thread."
        ) from None


def _has_rival_writes(thread: Thread, run: Run, parent: Record, metadata: Mapping[str, Any]) -> bool:
    """Return whether another run has written to a delta channel at `parent`, unseen by `run`.

    Such a channel is rebuilt from the parent's writes, so the new checkpoint would come back with those in it.
    """
    deltas = metadata.get("counters_since_delta_snapshot") or ()
    return bool(deltas) and any(
        write.channel in deltas and write.seq >= run.start_seq and write.seq not in run.write_seqs
        for write in thread.writes(parent)
    )
