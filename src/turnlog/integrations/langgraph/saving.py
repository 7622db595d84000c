"""Stores the checkpoints and writes that LangGraph hands over, which it does from the background and in any order."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, get_checkpoint_metadata

from ...log.errors import SessionBusy, SessionNotFound
from ..redactions import ReadPoint
from . import reading, sub_agents
from .access import ThreadAccess
from .conflicts import ThreadConflict, check_ancestors, check_parent, from_graph, write_for, write_update
from .early_writes import EarlyWrites, TaskWrites
from .items import Item
from .runs import RUNTIME, Run, run_of
from .writing import ThreadWriter

T = TypeVar("T")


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


def keep_for_next(run: Run | None, new: NewCheckpoint, *, is_direct: bool) -> bool:
    """Keep a checkpoint for the commit of the next, if the graph has run ahead and that is about to follow.

    So a graph that is quicker than the disk shares commits. Nothing waits longer for it, since LangGraph hands over
    the next checkpoint as soon as this call returns, and a tool waits until its own is durable.

    That holds only if the graph's call `is_direct`. A wrapper may act on the return, or never pass the next one on.
    """
    if run is None or new.ns:
        return False
    run.shares_commits = is_direct
    if not run.is_about_to_save_after(new.id):
        return False
    # The config holds the run's runtime, which would keep the run alive.
    where = {name: value for name, value in new.config["configurable"].items() if name != RUNTIME}
    run.unstored.append(new._replace(config={**new.config, "configurable": where}))
    return True


def put(access: ThreadAccess, early: EarlyWrites, run: Run | None, new: NewCheckpoint, wait: float) -> None:
    """Store a checkpoint, in one commit with the checkpoints and the writes that waited for it."""
    group = [*run.unstored, new] if run is not None and not new.ns else [new]
    # Writes that came while the last commit was being made have been left for this one.
    left = [] if run is None or new.ns else run.with_writes_left
    taken: dict[str, list[TaskWrites]] = {id: [] for id in [*left, *(each.id for each in group)]}

    def store(writer: ThreadWriter) -> tuple[ReadPoint, list[Item]]:
        for id, tasks in taken.items():
            tasks += early.take((access.id, new.ns, id))
        for id in left:
            _store_writes(run, new.ns, id, taken[id], writer)
        for each in group:
            conversation = _store_checkpoint(run, each, taken[each.id], writer)
        return ReadPoint.of(writer.thread.cache.source), conversation

    try:
        stored, conversation = (
            _write(access, run, store, wait) if run else write_update(new.config, access, store, wait)
        )
    except SessionBusy:  # An async caller tries again.
        for id, tasks in taken.items():
            for task in tasks:
                early.add((access.id, new.ns, id), task)
        raise
    if run is not None:
        run.sub_agents.update([new.ns] if conversation else [])
        for id in taken:
            run.note_saved(new.ns, id)
    if conversation:
        sub_agents.show(access, stored, new.ns, get_checkpoint_metadata(new.config, new.metadata), conversation)
    if run is not None and not new.ns:
        run.unstored = []
        run.with_writes_left = [each.id for each in group] if run.is_about_to_save_after(new.id) else []
        if run.with_writes_left:
            return
    _store_early_writes(access, early, run, new.ns, taken)


def keep_writes(access: ThreadAccess, early: EarlyWrites, config: RunnableConfig, task: TaskWrites) -> bool:
    """Keep a run's writes in memory if they must wait for a checkpoint, and else return False. It does no I/O."""
    where, run = config["configurable"], run_of(config)
    ns, id = where.get("checkpoint_ns") or "", str(where["checkpoint_id"])
    return run is not None and (
        run.keep_for_child(ns, id, task) or run.unless_saved(ns, id, partial(early.add, (access.id, ns, id), task))
    )


def put_writes(access: ThreadAccess, early: EarlyWrites, config: RunnableConfig, task: TaskWrites, wait: float) -> None:
    """Store the writes that `keep_writes` did not keep, if their checkpoint is stored or can never be."""
    where, run = config["configurable"], run_of(config)
    ns, id = where.get("checkpoint_ns") or "", str(where["checkpoint_id"])
    if run is not None and not run.has_saved(id):  # The run has failed.
        _record_lost_replies(access, run)
    elif run is not None:
        _write(access, run, partial(_store_writes, run, ns, id, [task]), wait)
    elif not from_graph(config) or _is_stored(access, ns, id):
        write_update(config, access, partial(_store_writes, None, ns, id, [task]), wait)
    else:
        early.add((access.id, ns, id), task)
        if _is_stored(access, ns, id):  # The checkpoint may have been stored meanwhile, without these writes.
            _store_early_writes(access, early, run, ns, [id])


def _write(access: ThreadAccess, run: Run | None, change: Callable[[ThreadWriter], T], wait: float) -> T:
    """Make one commit. If it loses a race, the run gets back what that attempt had taken from it."""
    if run is None:
        return access.write(change, wait)
    with access.threads.locked(access.id):
        restore = run.snapshot()

        def attempt(writer: ThreadWriter) -> T:
            restore()
            writer.thread.cache.calls = run.calls
            return change(writer)

        try:
            return write_for(run, access, attempt, wait)
        except SessionBusy:
            restore()
            raise
        except ThreadConflict:
            restore()
            _record_lost_replies(access, run)
            raise


def _is_stored(access: ThreadAccess, ns: str, id: str) -> bool:
    with access.reading() as thread:
        return thread is not None and thread.find(ns, id) is not None


def _store_checkpoint(run: Run | None, new: NewCheckpoint, tasks: list[TaskWrites], writer: ThreadWriter) -> list[Item]:
    """Append a checkpoint, and then its writes. If it is a sub-agent's, return its conversation."""
    config, checkpoint, metadata, new_versions = new
    where, ns = config["configurable"], new.ns
    parent, latest = where.get("checkpoint_id"), reading.latest(writer.thread, where)
    if not ns:
        check_parent(writer.thread, run, config, metadata, new.id, latest)
    check_ancestors(writer.thread, run, config, metadata)
    if run is not None:
        _store_writes(run, ns, str(parent), run.take_for_child(str(parent)), writer)
    # No node runs between loading a thread and storing its input, so nothing has changed in place.
    changed = new_versions if from_graph(config) and metadata.get("source") == "input" else None
    conversation = writer.checkpoint(ns, parent, checkpoint, get_checkpoint_metadata(config, metadata), latest, changed)
    _store_writes(run, ns, new.id, tasks, writer)
    if run is not None:
        run.calls.note_counted(writer.take_counted())
        if not ns and run.saves_at_exit(ns) and "source" in metadata:  # An empty parent may come first.
            writer.record_spent(run.calls.take_uncounted(None))
    return conversation


def _store_writes(run: Run | None, ns: str, id: str, tasks: list[TaskWrites], writer: ThreadWriter) -> None:
    """Append each task's writes, and the usage of its model calls whose replies are stored nowhere."""
    for task in tasks:
        seq = writer.writes(ns, id, task)
        if run is not None:
            run.write_seqs += [] if seq is None else [seq]
            run.calls.note_counted(writer.take_counted())
            if not ns and not run.saves_at_exit(ns):
                writer.record_spent(run.calls.take_uncounted(task.task))


def _store_early_writes(access: ThreadAccess, early: EarlyWrites, run: Run | None, ns: str, ids: Iterable[str]) -> None:
    """Store the writes that came while their checkpoints were being committed."""
    for id in ids:
        if tasks := early.take((access.id, ns, id)):
            _write(access, run, partial(_store_writes, run, ns, id, tasks), access.wait)


def _record_lost_replies(access: ThreadAccess, run: Run | None) -> None:
    """Count the model calls of a run that can store no more replies."""
    if run is None or run.read_point is None:
        return
    with access.threads.locked(access.id), suppress(SessionNotFound):
        if uncounted := run.calls.take_uncounted(None):
            # This holds no text, so it is stored after a redaction too.
            access.write(
                lambda writer: writer.record_spent(uncounted if writer.thread.highest() else []),
                access.wait,
                run.read_point.header,
            )
