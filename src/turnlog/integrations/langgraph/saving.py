"""Stores the checkpoints and writes that LangGraph hands over, which it does from the background and in any order."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_checkpoint_metadata

from ...log.errors import SessionBusy, SessionNotFound
from ..fold_cache import retry_while_busy
from ..redactions import ReadPoint
from . import reading, sub_agents
from .access import ThreadAccess
from .checkpoint_queue import CheckpointQueue, NewCheckpoint
from .conflicts import ThreadConflict, check_ancestors, check_parent, from_graph, write_for, write_update
from .early_writes import TaskWrites
from .items import Item
from .runs import RUNTIME, Run, run_of
from .snapshots import snapshot
from .writing import ThreadWriter

T = TypeVar("T")


def hand_over(run: Run, new: NewCheckpoint, *, is_direct: bool) -> CheckpointQueue:
    """Add a checkpoint to its graph's queue, and return that queue."""
    # The config holds the run's runtime, which would keep the run alive.
    where = {name: value for name, value in new.config["configurable"].items() if name != RUNTIME}
    queue = run.queue_of(where)
    queue.hand_over(new._replace(config={**new.config, "configurable": where}), is_direct=is_direct)
    return queue


def make_durable(run: Run, checkpoints: Mapping[str, str]) -> None:
    """Return once these checkpoints, given by namespace, are durable. Raise if the run could not save them."""
    for queue, id in run.queues_for(checkpoints):
        if not (queue.may_be_blocked or queue.wait_for_handover(id, run.save_time)):
            raise run.not_stored()
        if queue.is_on_its_way(id):
            commit(run, queue, run.access.wait)
        queue.raise_if_failed()


async def amake_durable(run: Run, checkpoints: Mapping[str, str]) -> None:
    for queue, id in run.queues_for(checkpoints):
        if not await queue.await_handover(id, run.save_time):
            raise run.not_stored()
        if queue.is_on_its_way(id):
            await retry_while_busy(partial(commit, run, queue, 0), run.access.wait)
        queue.raise_if_failed()


def commit(run: Run, queue: CheckpointQueue, wait: float) -> None:
    """Store a graph's queued checkpoints and the writes that waited for them, unless another thread has done so."""
    with queue.committing:
        if not (group := queue.unstored.copy()):
            return
        try:
            _put(run.access, run, group, wait)
        except SessionBusy:  # An async caller tries again.
            raise
        except BaseException:
            with run.saving(queue):
                queue.unstored.clear()  # Their writes are gone, so they must not be tried again.
                raise


def put_update(access: ThreadAccess, new: NewCheckpoint, wait: float) -> None:
    """Store a checkpoint that belongs to no run."""
    _put(access, None, [new], wait)


def _put(access: ThreadAccess, run: Run | None, group: list[NewCheckpoint], wait: float) -> None:
    """Store some checkpoints of one graph in one commit, with the writes that waited for them."""
    new, early = group[-1], access.early
    queue = None if run is None else run.queues[new.ns]
    # Writes that came while the last commit was being made have been left for this one.
    left = [] if queue is None else queue.with_writes_left
    taken: dict[str, list[TaskWrites]] = {id: [] for id in [*left, *(each.id for each in group)]}
    starting = set() if run is None else {id for id in run.tools_starting.copy() if id in taken}

    def store(writer: ThreadWriter) -> tuple[ReadPoint, list[Item]]:
        for id, tasks in taken.items():
            tasks += early.take((access.id, new.ns, id))
        for id in left:
            _store_writes(run, new.ns, id, taken[id], writer)
        for each in group:
            conversation = _store_checkpoint(run, each, taken[each.id], writer)
        for id in starting:
            writer.mark_running(id)
        return ReadPoint.of(writer.thread.cache.source), conversation

    try:
        stored, conversation = (
            _write(access, run, store, wait) if run else write_update(new.config, access, store, wait)
        )
    except SessionBusy:
        for id, tasks in taken.items():
            for task in tasks:
                early.add((access.id, new.ns, id), task)
        raise
    if run is not None and queue is not None:
        run.sub_agents.update([new.ns] if conversation else [])
        run.tools_starting -= starting
        del queue.unstored[: len(group)]
        queue.note_saved(taken)
        queue.with_writes_left = [each.id for each in group] if queue.is_about_to_save_after(new.id) else []
    if conversation:
        sub_agents.show(access, stored, new.ns, get_checkpoint_metadata(new.config, new.metadata), conversation)
    if queue is None or not queue.with_writes_left:
        _store_early_writes(access, run, new.ns, taken)


def keep_writes(run: Run, config: RunnableConfig, task: TaskWrites) -> bool:
    """Keep a run's writes in memory if they must wait for a checkpoint, and else return False. It does no I/O."""
    where = config["configurable"]
    ns, id = where.get("checkpoint_ns") or "", str(where["checkpoint_id"])
    task = task._replace(writes=[snapshot(write) or write for write in task.writes])
    if ns and any(channel == "__interrupt__" for channel, _ in task.writes):
        run.interrupted_at = (where.get("checkpoint_map") or {}).get("")
    if run.keep_for_child(ns, id, task):
        return True
    keep = partial(run.access.early.add, (run.access.id, ns, id), task)
    return run.queue_of(where).unless_saved(id, [channel for channel, _ in task.writes], keep)


def put_writes(access: ThreadAccess, config: RunnableConfig, task: TaskWrites, wait: float) -> None:
    """Store the writes that `keep_writes` did not keep, if their checkpoint is stored or can never be."""
    where, run = config["configurable"], run_of(config)
    ns, id = where.get("checkpoint_ns") or "", str(where["checkpoint_id"])
    if run is not None and not run.has_saved(ns, id):  # The run has failed.
        _record_lost_replies(access, run)
    elif run is not None:
        _write(access, run, partial(_store_writes, run, ns, id, [task]), wait)
    elif not from_graph(config) or _is_stored(access, ns, id):
        write_update(config, access, partial(_store_writes, None, ns, id, [task]), wait)
    else:
        access.early.add((access.id, ns, id), task)
        if _is_stored(access, ns, id):  # The checkpoint may have been stored meanwhile, without these writes.
            _store_early_writes(access, run, ns, [id])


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


def _store_early_writes(access: ThreadAccess, run: Run | None, ns: str, ids: Iterable[str]) -> None:
    """Store the writes that came while their checkpoints were being committed."""
    for id in ids:
        if tasks := access.early.take((access.id, ns, id)):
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
