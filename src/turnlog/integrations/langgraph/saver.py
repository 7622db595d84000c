"""Implements LangGraph's checkpointer interface over a store. A thread is the session with the same id."""

import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ...log.errors import InvalidInput, SessionExists, SessionNotFound
from ...runtime.sync_async import twin
from ...store.store import SessionStore
from ..callers import frames_of
from ..fold_cache import Conversations, retry_while_busy
from ..listing import all_rows
from ..redactions import ReadPoint
from . import reading, saving
from .access import ThreadAccess
from .checkpoint_queue import NewCheckpoint
from .conflicts import pruned_meanwhile, read_as_latest, thread_read
from .early_writes import EarlyWrites, TaskWrites
from .exporting import export_thread
from .forks import cut_state
from .importing import checkpoints_by_thread, import_thread
from .progress import follow
from .pruning import free_hidden
from .recording import Recording
from .recovering import recovering
from .recovery import missing_results
from .runs import join_run, run_of
from .thread import Record, Thread
from .values import decode

G = TypeVar("G")


class TurnlogSaver(BaseCheckpointSaver[str]):
    """A checkpointer for sync and async graphs.

    A checkpoint is durable when `put` returns, unless a graph is the caller and has queued the next by then.
    It owns a session only while it writes. `channel` is the key of the state whose messages make the session's
    history. A write waits up to `wait` seconds for another process that has the session open. `serde` handles your
    own classes, as in any saver. New threads get `labels`, and a thread with another value for one of them raises
    `SessionExists`. A run adds its own with `turnlog_labels` in its config's `configurable`.
    """

    def __init__(
        self,
        store: SessionStore,
        *,
        channel: str = "messages",
        wait: float = 30.0,
        serde: JsonPlusSerializer | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(store, SessionStore):
            raise InvalidInput(f"TurnlogSaver takes a store from turnlog.open(), not {type(store).__name__}.")
        super().__init__(serde=BaseCheckpointSaver.serde if serde is None else serde)
        self.store, self._channel, self._wait = store, channel, wait
        self._labels = None if labels is None else dict(labels)
        self._threads = Conversations(store, Thread)
        self._early = EarlyWrites()
        self._recordings: dict[str, Recording] = {}

    @property
    def serde(self) -> SerializerProtocol:
        """The serializer of your own classes. Only a `JsonPlusSerializer` can be assigned."""
        return self._serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        if type(serde) is not JsonPlusSerializer:
            raise InvalidInput(
                f"turnlog cannot store a thread through {type(serde).__name__}: messages and plain data become "
                "readable events, which that serializer would never see. Use a JsonPlusSerializer, and if you need "
                "encryption, open the store with turnlog.open(url, encryption_key=...)."
            )
        self._serde = serde

    def setup(self) -> Awaitable[None]:
        """Do nothing, since opening the store made its tables. As with other savers, async code can await it."""
        return _Done()

    def recovering(self, graph: G) -> G:
        """Return a copy of a compiled graph that uses this saver, and carries on by itself after a kill.

        Each run owns the session, saves every step before the next, and logs its streamed text. A prompt gets
        `missing_results`, and the text of a reply that was cut off, put in front of it.
        """
        return recovering(graph, self, TurnlogSaver._access)

    def _access(self, config: RunnableConfig) -> ThreadAccess:
        """Return the thread that `config` names."""
        where = config.get("configurable", {})
        if where.get("thread_id") is None:
            raise InvalidInput('the config names no thread. Pass {"configurable": {"thread_id": ...}}.')
        id, labels = str(where["thread_id"]), _labels(self._labels, where.get("turnlog_labels"))
        return ThreadAccess(
            id, labels, self._channel, self._wait, self.serde, self._threads, self._recordings, self._early
        )

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = self._get_tuple(config)
        if (run := run_of(config)) is not None:
            follow(run, config)
        return _noted(config, saved)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield the matching checkpoints, newest first. With no `config`, it reads every session in the store."""
        where = config["configurable"] if config else {}
        below = before and before["configurable"].get("checkpoint_id")
        found: builtins.list[tuple[str, str, str]] = []
        for access in [self._access(config)] if config else map(self._access_to, self._session_ids()):
            with access.reading() as thread:
                if thread is None:
                    continue
                addresses = reading.matching(thread, cut_state(thread, self._channel), where, filter or {}, below)
                found += [(id, access.id, ns) for id, ns in islice(addresses, limit)]
        for id, thread_id, ns in sorted(found, reverse=True)[:limit]:
            if saved := self._get_tuple(reading.config_of(thread_id, ns, id)):
                yield saved

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        access, where, run = self._access(config), config["configurable"], run_of(config)
        with access.reading() as thread:
            if thread is not None:
                latest = thread.latest("")
                if latest is not None and self._unstored(thread, where) is not None:
                    return {channel: reading.delta_history_through(thread, latest, channel) for channel in channels}
                record = reading.addressed(thread, where, removed=True)
                if record is not None or self._unstored(thread, where) is not None:
                    return reading.delta_history(thread, record, channels)
        if run is not None and run.has_saved(where.get("checkpoint_ns") or "", where.get("checkpoint_id")):
            raise pruned_meanwhile(access.id)
        return {channel: {"writes": []} for channel in channels}

    def missing_results(self, config: RunnableConfig) -> builtins.list[BaseMessage]:
        """Return a result for each tool call that the last run left unanswered. Put them before the next prompt.

        A call that had finished gets its real result. Any other gets an error that says its outcome is unknown. If
        prompts were sent after the calls, the list also moves them behind the results.
        """
        saved = self.get_tuple(config)
        return [] if saved is None else missing_results(self, saved, self._channel)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint. Raises `ThreadConflict` if the graph's run has been overtaken by another."""
        access, run = self._access(config), run_of(config)
        new = NewCheckpoint(config, checkpoint, metadata, new_versions)
        if run is None:
            saving.put_update(access, new, self._wait)
        else:
            queue = saving.hand_over(run, new, is_direct=self._is_called_directly())
            with run.saving(queue):
                if not queue.is_left_for_next(new):
                    saving.make_durable(run, _enclosing(config))
                    saving.commit(run, queue, self._wait)
                    queue.raise_if_failed()
        return reading.config_of(access.id, new.ns, new.id)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        access, run = self._access(config), run_of(config)
        new = NewCheckpoint(config, checkpoint, metadata, new_versions)
        if run is None:
            await retry_while_busy(partial(saving.put_update, access, new, 0), self._wait)
        else:
            queue = saving.hand_over(run, new, is_direct=self._is_called_directly())
            with run.saving(queue):
                if not await queue.ais_left_for_next(new):
                    await saving.amake_durable(run, _enclosing(config))
                    await retry_while_busy(partial(saving.commit, run, queue, 0), self._wait)
                    queue.raise_if_failed()
        return reading.config_of(access.id, new.ns, new.id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        access, task, run = self._access(config), TaskWrites(task_id, task_path, tuple(writes)), run_of(config)
        if run is None or not saving.keep_writes(run, config, task):
            with run.saving(run.queue_of(config["configurable"])) if run else nullcontext():
                saving.put_writes(access, config, task, self._wait)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        access, task, run = self._access(config), TaskWrites(task_id, task_path, tuple(writes)), run_of(config)
        if run is None or not saving.keep_writes(run, config, task):
            with run.saving(run.queue_of(config["configurable"])) if run else nullcontext():
                await retry_while_busy(partial(saving.put_writes, access, config, task, 0), self._wait)

    def delete_thread(self, thread_id: str) -> None:
        with suppress(SessionNotFound), self._access_to(thread_id).reading():
            self.store.delete(str(thread_id), labels=self._labels)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Fork a thread, which copies no event. The target must not exist."""
        with suppress(SessionNotFound):
            source = self.store.read(str(source_thread_id), labels=self._labels)
            self.store.fork(source, id=str(target_thread_id)).close()

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove all but the latest checkpoints and free their space, or with `delete` delete the threads."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in _ids("thread_ids", thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self._remove(thread_id, lambda thread, record: record is not thread.latest(record.ns))
                free_hidden(self._access_to(thread_id))
        self.store.prune(ids=[])  # This gives the free space back.

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove the checkpoints of these runs and free their space. It reads every session in the store."""
        runs = set(_ids("run_ids", run_ids))

        def is_of_a_run(thread: Thread, record: Record) -> bool:
            return str(decode(thread.cache, record.metadata).get("run_id")) in runs

        for thread_id in self._session_ids() if runs else ():
            if self._remove(thread_id, is_of_a_run):
                free_hidden(self._access_to(thread_id))

    def import_threads(
        self, source: BaseCheckpointSaver[Any], thread_ids: Sequence[str] | None = None
    ) -> builtins.list[str]:
        """Copy threads from another checkpointer, by default all, and return the ids of those copied.

        Each is copied whole or not at all. One whose id is already in use here is skipped.
        """
        if not isinstance(source, BaseCheckpointSaver):
            raise InvalidInput(f"import_threads takes a LangGraph checkpointer, not {type(source).__name__}.")
        threads = checkpoints_by_thread(source, None if thread_ids is None else _ids("thread_ids", thread_ids))
        unused = [id for id in threads if not self._exists(id)]
        return [id for id in unused if import_thread(source, threads[id], self._access_to(id))]

    def export_threads(
        self, target: BaseCheckpointSaver[Any], thread_ids: Sequence[str] | None = None
    ) -> builtins.list[str]:
        """Copy threads to another checkpointer, by default all, and return the ids of those copied.

        One that `target` has already is skipped, unless that is a copy which stops short and has not been added to.
        """
        if not isinstance(target, BaseCheckpointSaver):
            raise InvalidInput(f"export_threads takes a LangGraph checkpointer, not {type(target).__name__}.")
        exported = []
        for id in self._session_ids() if thread_ids is None else _ids("thread_ids", thread_ids):
            # The thread gets a cache of its own, so that none stays locked while another saver works.
            with suppress(SessionNotFound):
                thread = Thread().attach(self.store.read(id, labels=self._labels), self.serde)
                if export_thread(thread, cut_state(thread, self._channel), target):
                    exported.append(id)
        return exported

    def get_next_version(self, current: str | int | float | None, channel: None) -> Any:
        return reading.next_version(current)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved, read = await twin(lambda: (self.get_tuple(config), thread_read.get()))()
        thread_read.set(read)
        if (run := run_of(config)) is not None and not follow(run, config):
            run.queue_of(config["configurable"]).may_be_blocked = True
        return _noted(config, saved)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await twin(self.get_delta_channel_history)(config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await twin(self.delete_thread)(thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await twin(self.copy_thread)(source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await twin(self.prune)(thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await twin(self.delete_for_runs)(run_ids)

    amissing_results = twin(missing_results)
    aimport_threads = twin(import_threads)
    aexport_threads = twin(export_threads)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while saved := await twin(lambda: next(found, None))():
            yield saved

    def _is_called_directly(self) -> bool:
        """Return whether the `put` that asks was called by a graph, with no subclass or wrapper in between."""
        callers = list(frames_of("langgraph", 3))  # The first two are this method and that `put`.
        return type(self) is TurnlogSaver and any(".pregel." in frame.f_globals["__name__"] for frame in callers)

    def _access_to(self, thread_id: str) -> ThreadAccess:
        return self._access({"configurable": {"thread_id": thread_id}})

    def _get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        access, where = self._access(config), config["configurable"]
        with access.reading() as thread:
            read = None if thread is None else ReadPoint.of(thread.cache.source)
            thread_read.set(read and (id(self.store), read))
            run = join_run(access, config, thread.applied if thread else 0)
            if run is not None:
                run.read_point = run.read_point or read
            saved = None if thread is None else self._unstored(thread, where)
            if thread is not None and saved is None:
                record = reading.addressed(thread, where)
                # Caching pays from the second use on, and a run is sure to make one.
                keep = run is not None or not thread.is_first_use
                saved = None if record is None else reading.checkpoint_tuple(thread, access.id, record, keep=keep)
        if run is not None:
            run.queue_of(where).begin(saved)
        return saved

    def _unstored(self, thread: Thread, where: Mapping[str, Any]) -> CheckpointTuple | None:
        """Return the checkpoint that a fork lacks, if it is the one that the config `where` names."""
        saved = None if where.get("checkpoint_ns") else cut_state(thread, self._channel)
        return saved if saved is not None and where.get("checkpoint_id") in (None, saved.checkpoint["id"]) else None

    def _exists(self, thread_id: str) -> bool:
        try:
            with self._access_to(thread_id).reading() as thread:
                return thread is not None
        except SessionExists:
            return True

    def _remove(self, thread_id: str, should_remove: Callable[[Thread, Record], bool]) -> bool:
        """Hide some of a thread's checkpoints, and return whether there were any."""

        def to_remove(thread: Thread) -> builtins.list[Record]:
            return [record for record in builtins.list(thread.newest_first(None)) if should_remove(thread, record)]

        access = self._access_to(thread_id)
        with access.reading() as thread:
            if thread is None or not to_remove(thread):
                return False
            access.write(lambda writer: writer.remove(to_remove(writer.thread)), self._wait)
            return True

    def _session_ids(self) -> builtins.list[str]:
        return builtins.list(dict.fromkeys(row.id for row in all_rows(self.store, self._labels)))


class _Done:
    """An awaitable that has nothing to wait for. Unlike a coroutine, it need not be awaited."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


def _noted(config: RunnableConfig, saved: CheckpointTuple | None) -> CheckpointTuple | None:
    """Return `saved`, having noted for an update that may follow whether it was read as the latest."""
    is_latest = saved is not None and not config["configurable"].get("checkpoint_id")
    read_as_latest.set(saved.checkpoint["id"] if saved and is_latest else None)
    return saved


def _enclosing(config: RunnableConfig) -> dict[str, str]:
    """Return the checkpoints of the graphs around a subgraph. Its own come after them, in the log too."""
    where = config["configurable"]
    own = where.get("checkpoint_ns") or ""
    return {ns: id for ns, id in (where.get("checkpoint_map") or {}).items() if own.startswith(ns) and ns != own}


def _labels(savers: Mapping[str, str] | None, runs: object) -> Mapping[str, str] | None:
    """Return the saver's labels together with a run's."""
    if runs is None:
        return savers
    if not isinstance(runs, Mapping):
        raise InvalidInput(f"turnlog_labels must be a dict such as {{'user': '42'}}, not {type(runs).__name__}.")
    for name, value in (savers or {}).items():
        if runs.get(name, value) != value:
            raise InvalidInput(f"turnlog_labels gives label {name!r} another value than the saver's. Set it once.")
    return {**(savers or {}), **runs}


def _ids(name: str, ids: Sequence[str]) -> list[str]:
    if isinstance(ids, str):
        raise InvalidInput(f"{name} must be a list of ids, not one string.")
    return [str(id) for id in ids]
