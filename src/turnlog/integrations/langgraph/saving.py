"""Stores the checkpoints and writes that LangGraph hands over, which it does from the background and in any order."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, get_checkpoint_metadata

from ...log.errors import SessionBusy
from . import reading, sub_agents
from .access import ThreadAccess
from .conflicts import ThreadConflict, check_parent, from_graph
from .early_writes import EarlyWrites, TaskWrites
from .items import Item
from .runs import Run, run_of
from .writing import ThreadWriter

T = TypeVar("T")


def put(
    access: ThreadAccess,
    early: EarlyWrites,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    wait: float,
) -> RunnableConfig:
    """Store a checkpoint, in one commit with the writes that waited for it."""
    where, run = config["configurable"], run_of(config)
    ns, id, parent = where.get("checkpoint_ns") or "", checkpoint["id"], where.get("checkpoint_id")
    full_metadata = get_checkpoint_metadata(config, metadata)
    # No node runs between loading a thread and storing its input, so nothing has changed in place.
    changed = new_versions if from_graph(config) and metadata.get("source") == "input" else None
    own_writes: list[TaskWrites] = []

    def store(writer: ThreadWriter) -> list[Item]:
        latest = reading.latest(writer.thread, where)
        if not ns:
            check_parent(writer.thread, run, config, metadata, id, latest)
        for task in run.take_for_child(str(parent)) if run else ():
            _store_writes(run, ns, str(parent), [task], writer)
        conversation = writer.checkpoint(ns, parent, checkpoint, full_metadata, latest, changed)
        own_writes.extend(early.take((access.id, ns, id)))
        _store_writes(run, ns, id, own_writes, writer)
        if run is not None:
            run.note_counted(writer.take_counted())
            if not ns and run.saves_at_exit(ns) and "source" in metadata:  # An empty parent may come first.
                writer.record_spent(run.take_uncounted(None))
        return conversation

    try:
        conversation = _write(access, run, store, wait)
    except SessionBusy:  # An async caller tries again.
        for task in own_writes:
            early.add((access.id, ns, id), task)
        raise
    except ThreadConflict:
        early.take((access.id, ns, id))
        _record_lost_replies(access, run)
        raise
    if run is not None:
        run.sub_agents.update([ns] if conversation else [])
        run.note_saved(ns, id)
    if conversation:
        sub_agents.show(access, ns, full_metadata, conversation)
    _store_early_writes(access, early, run, ns, id)
    return reading.config_of(access.id, ns, id)


def put_writes(access: ThreadAccess, early: EarlyWrites, config: RunnableConfig, task: TaskWrites, wait: float) -> None:
    """Store a task's writes, or keep them in memory if they must wait for a checkpoint."""
    where, run = config["configurable"], run_of(config)
    ns, id = where.get("checkpoint_ns") or "", str(where["checkpoint_id"])
    if run is not None and run.keep_for_child(ns, id, task):
        return
    if not from_graph(config) or _is_stored(access, run, ns, id):
        _write(access, run, partial(_store_writes, run, ns, id, [task]), wait)
        return
    early.add((access.id, ns, id), task)
    if _is_stored(access, run, ns, id):  # The checkpoint may have been stored meanwhile, without these writes.
        _store_early_writes(access, early, run, ns, id)
    elif run is not None and run.has_failed:
        _record_lost_replies(access, run)


def _write(access: ThreadAccess, run: Run | None, change: Callable[[ThreadWriter], T], wait: float) -> T:
    """Make one commit. If it loses a race, the run gets back what that attempt had taken from it."""
    if run is None:
        return access.write(change, wait)
    with access.threads.locked(access.id):
        restore = run.snapshot()

        def attempt(writer: ThreadWriter) -> T:
            restore()
            return change(writer)

        try:
            return access.write(attempt, wait)
        except (SessionBusy, ThreadConflict):
            restore()
            raise


def _is_stored(access: ThreadAccess, run: Run | None, ns: str, id: str) -> bool:
    if run is not None:  # A run writes only to checkpoints that it has read or saved itself.
        return run.has_saved(id)
    with access.reading() as thread:
        return thread is not None and thread.find(ns, id) is not None


def _store_writes(run: Run | None, ns: str, id: str, tasks: list[TaskWrites], writer: ThreadWriter) -> None:
    """Append each task's writes, and the usage of its model calls whose replies are stored nowhere."""
    for task in tasks:
        seq = writer.writes(ns, id, task)
        if run is not None:
            run.write_seqs += [] if seq is None else [seq]
            run.note_counted(writer.take_counted())
            if not ns and not run.saves_at_exit(ns):
                writer.record_spent(run.take_uncounted(task.task))


def _store_early_writes(access: ThreadAccess, early: EarlyWrites, run: Run | None, ns: str, id: str) -> None:
    if tasks := early.take((access.id, ns, id)):
        _write(access, run, partial(_store_writes, run, ns, id, tasks), access.wait)


def _record_lost_replies(access: ThreadAccess, run: Run | None) -> None:
    """Count the model calls of a run that can store no more replies."""
    with access.threads.locked(access.id):
        if uncounted := [] if run is None else run.take_uncounted(None):
            access.write(lambda writer: writer.record_spent(uncounted if writer.thread.highest() else []), access.wait)
