"""Follows each run of a graph, from its first read of the thread until LangGraph drops it.

LangGraph names no run to its saver. But every config of a run holds the same runtime, whose `stream_writer` is a
new function for each run, and whose `control` is shared with the run's subgraphs.
"""

import asyncio
import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID, uuid5
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from ...log.errors import StorageError
from ..redactions import ReadPoint
from .early_writes import TaskWrites
from .model_calls import ModelCalls

if TYPE_CHECKING:
    from .access import ThreadAccess
    from .saving import NewCheckpoint

RUNTIME, DURABILITY = "__pregel_runtime", "__pregel_durability"
_SAVE_TIME = 60.0
"""The seconds that a save may take, besides its wait for the session."""
_BLOCKED_AFTER = 0.5
"""An event loop that runs no callback for this many seconds is taken to be blocked."""


class _Start(NamedTuple):
    """Where one graph of a run began: the root graph, or a subgraph."""

    step: int
    saves_at_exit: bool


class Run:
    """One run of a graph on a thread, with its subgraphs. Any thread may use it."""

    def __init__(self, access: "ThreadAccess", control: object, *, branches: bool, start_seq: int) -> None:
        self.access = access
        self.branches = branches
        """Whether the run named the checkpoint that it starts from."""
        self.start_seq = start_seq
        """The length of the log when the run read it."""
        self.read_point: ReadPoint | None = None
        """The thread as the run first found it. The run stores nothing once that is deleted or redacted."""
        self.write_seqs: list[int] = []
        self.calls = ModelCalls()
        self.shares_commits = False
        """Whether a checkpoint may wait for the next, because nothing stands between the graph and the saver."""
        self.unstored: list[NewCheckpoint] = []
        """The root graph's checkpoints that wait for the commit of a later one."""
        self.with_writes_left: list[str] = []
        """The ids of its stored checkpoints whose early writes wait for that commit too."""
        self._highest_unsaved = ""
        self.sub_agents: set[str] = set()
        """The namespaces of the subgraphs that have a conversation of their own."""
        self.loops: dict[str, asyncio.AbstractEventLoop] = {}
        """The event loops on which the async graphs save, by namespace."""
        self._blocked: set[asyncio.AbstractEventLoop] = set()
        self._control = control  # Holding it keeps its id from being used again.
        self._lock = threading.Lock()
        self._starts: dict[str, _Start] = {}
        self._saved: set[str] = set()
        self._awaited: dict[tuple[str, str], futures.Future[None]] = {}
        self._errors: dict[str, Exception] = {}
        """Why a save failed, by namespace. LangGraph saves nothing more of that graph afterwards."""
        self._for_child: dict[str, list[TaskWrites]] = {}

    def begin(self, where: Mapping[str, Any], id: str | None, step: int) -> None:
        """Note the checkpoint that a graph has read. The root graph starts from the first one that it reads."""
        ns = where.get("checkpoint_ns") or ""
        if ns:  # A node that is tried again runs its subgraph again.
            self._errors.pop(ns, None)
            self._starts.pop(ns, None)
        self._starts.setdefault(ns, _Start(step, where.get(DURABILITY) == "exit"))
        if id is not None:
            self._saved.add(id)

    def saves_at_exit(self, ns: str) -> bool:
        return ns in self._starts and self._starts[ns].saves_at_exit

    def has_saved(self, id: str | None) -> bool:
        return id in self._saved

    def unless_saved(self, ns: str, id: str, keep: Callable[[], None]) -> bool:
        """Call `keep` unless checkpoint `id` is saved, and return whether that save is still to be expected.

        A run writes only to checkpoints that it has read or saved itself.
        """
        with self._lock:
            if id in self._saved:
                return False
            keep()
            if not ns:
                self._highest_unsaved = max(self._highest_unsaved, id)
            return "" not in self._errors

    def is_about_to_save_after(self, id: str) -> bool:
        """Return whether the save of a later root checkpoint is sure to come. It is queued before its writes are."""
        return self.shares_commits and self._highest_unsaved > id

    @contextmanager
    def saving(self, config: RunnableConfig) -> Iterator[None]:
        """If the block raises, note that its graph has failed, and wake whatever waits for that graph's checkpoints."""
        ns = config["configurable"].get("checkpoint_ns") or ""
        try:
            yield
        except BaseException as error:
            with self._lock:
                self._errors.setdefault(ns, self._without_traceback(error))
                for key in [key for key in self._awaited if key[0] == ns]:
                    self._awaited.pop(key).set_result(None)
            raise

    def note_saved(self, ns: str, id: str) -> None:
        """Note that a checkpoint is durable, and wake whatever waits for it."""
        with self._lock:
            self._saved.add(id)
            if (ns, id) in self._awaited:
                self._awaited.pop((ns, id)).set_result(None)

    def wait_for(self, checkpoints: Mapping[str, str]) -> None:
        """Return once these checkpoints, given by namespace, are durable. Raise if the run could not save them.

        It does not wait for a save on a blocked event loop. An async node that makes a sync call blocks its loop
        until that call returns, so the call would be waiting for itself.
        """
        unsaved = [save for ns, id in checkpoints.items() for save in self._unsaved({ns: id}) if self._can_save(ns)]
        if unsaved and futures.wait(unsaved, self.access.wait + _SAVE_TIME).not_done:
            raise self._not_stored()
        self.raise_if_failed(checkpoints)

    async def await_for(self, checkpoints: Mapping[str, str]) -> None:
        unsaved = list(map(asyncio.wrap_future, self._unsaved(checkpoints)))
        if unsaved and (await asyncio.wait(unsaved, timeout=self.access.wait + _SAVE_TIME))[1]:
            raise self._not_stored()
        self.raise_if_failed(checkpoints)

    def raise_if_failed(self, namespaces: Iterable[str]) -> None:
        for ns in namespaces:
            if ns in self._errors:
                raise copy.copy(self._errors[ns])

    def keep_for_child(self, ns: str, id: str, task: TaskWrites) -> bool:
        """Keep writes that mean nothing until the run stores a child of checkpoint `id`. Return False for any others.

        They are a delta channel's input and, with `durability="exit"`, its writes of every step. Stored ahead of that
        child, they would be replayed into the child of any run that won the race.
        """
        start = self._starts.get(ns)
        if start is None:
            return False
        # At exit, LangGraph makes up task ids that begin with the step, and paths that sort last for later steps.
        first_steps = (f"{start.step + 1:08}-", f"{start.step + 2:08}-")
        is_made_up = start.saves_at_exit and (task.path.startswith("~~") or task.task.startswith(first_steps))
        if not is_made_up and (task.path or task.task != _input_task(id)):
            return False
        with self._lock:
            self._for_child.setdefault(id, []).append(task)
        return True

    def take_for_child(self, id: str) -> list[TaskWrites]:
        """Return the writes that were kept for a child of checkpoint `id`, in the order of their steps."""
        with self._lock:
            return sorted(self._for_child.pop(id, []), key=lambda task: task.path)

    def snapshot(self) -> Callable[[], None]:
        """Return a function that gives back what a write has taken from the run since, and forgets what it noted."""
        with self._lock:
            for_child, writes, restore_calls = self._for_child.copy(), len(self.write_seqs), self.calls.snapshot()

        def restore() -> None:
            restore_calls()
            with self._lock:
                self._for_child = for_child | self._for_child
                del self.write_seqs[writes:]

        return restore

    def _unsaved(self, checkpoints: Mapping[str, str]) -> list[futures.Future[None]]:
        """Return a future for each of the checkpoints that is on its way to the store."""
        with self._lock:
            return [
                self._awaited.setdefault((ns, id), futures.Future())
                for ns, id in checkpoints.items()
                if ns in self._starts and not (self.saves_at_exit(ns) or ns in self._errors or id in self._saved)
            ]

    def _can_save(self, ns: str) -> bool:
        """Return False if the graph in namespace `ns` saves on an event loop that is blocked."""
        if (loop := self.loops.get(ns)) is None:
            return True
        if loop in self._blocked or loop.is_closed():
            return False
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if answered.wait(_BLOCKED_AFTER):
            return True
        self._blocked.add(loop)
        loop.call_soon_threadsafe(self._blocked.discard, loop)
        return False

    def _without_traceback(self, error: BaseException) -> Exception:
        """Return a copy of a save's error. Its traceback would keep the run's config, and so the run, alive."""
        with suppress(TypeError):
            if isinstance(error, Exception):
                return copy.copy(error)
        return self._not_stored()

    def _not_stored(self) -> StorageError:
        return StorageError(
            f"a step of this run on thread {self.access.id!r} was not stored, so the run goes no further. "
            "Invoke the graph again to continue from the latest state."
        )


class Caller(NamedTuple):
    """A task of a run's root graph, with the input of what it called last."""

    run: Run
    task: str
    given: object


callers: ContextVar[tuple[Caller, ...]] = ContextVar("turnlog_callers", default=())
"""The tasks that the current code runs within, outermost first. Each is of another run.

A graph that a node invokes with a thread_id of its own gets nothing of that node's config, but does get its context.
"""
_by_writer: WeakKeyDictionary[object, dict[str, Run]] = WeakKeyDictionary()
_by_control: WeakValueDictionary[tuple[int, str], Run] = WeakValueDictionary()


def run_of(config: RunnableConfig | None) -> Run | None:
    """Return the run that a config belongs to, or None if it belongs to none that uses a `TurnlogSaver`."""
    where = config.get("configurable", {}) if config else {}
    if (runtime := _runtime(where)) is None:
        return None
    thread_id = str(where.get("thread_id"))
    run = _by_writer.get(runtime.stream_writer, {}).get(thread_id)
    if run is None and where.get("checkpoint_ns"):
        return _by_control.get((id(runtime.control), thread_id))
    return run


def join_run(access: "ThreadAccess", config: RunnableConfig, start_seq: int) -> Run | None:
    """Return the run of a graph that reads its checkpoint, or None for any other read. A root graph's run is new."""
    where = config["configurable"]
    # A node that reads a state passes on its own config, which names its task.
    if (runtime := _runtime(where)) is None or (not where.get("checkpoint_ns") and "__pregel_task_id" in where):
        return None
    if (run := run_of(config)) is None:
        run = Run(access, runtime.control, branches=bool(where.get("checkpoint_id")), start_seq=start_seq)
        _by_control[id(runtime.control), access.id] = run
        for caller in callers.get()[-1:]:
            given = caller.given.get(access.channel) if isinstance(caller.given, dict) else None
            replies = [each for each in given if isinstance(each, AIMessage)] if isinstance(given, list) else []
            run.calls.counted_elsewhere.update([reply.id for reply in replies if reply.id is not None])
    _by_writer.setdefault(runtime.stream_writer, {})[access.id] = run
    return run


def _runtime(where: Mapping[str, Any]) -> Any:
    """Return a config's runtime, or None. One from before LangGraph 1.2 has no `control` to follow a run by."""
    runtime = where.get(RUNTIME)
    return runtime if hasattr(runtime, "control") else None


def _input_task(checkpoint_id: str) -> str | None:
    """Return the task id under which LangGraph stores a delta channel's input."""
    try:
        return str(uuid5(UUID(checkpoint_id), "__input__"))
    except ValueError:
        return None
