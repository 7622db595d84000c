"""Follows each run of a graph, from its first read of the thread until LangGraph drops it.

LangGraph names no run to its saver. But every config of a run holds the same runtime, whose `stream_writer` is a
new function for each run, and whose `control` is shared with the run's subgraphs.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID, uuid5
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from ...log.errors import StorageError
from ..redactions import ReadPoint
from .checkpoint_queue import CheckpointQueue
from .early_writes import TaskWrites
from .model_calls import ModelCalls

if TYPE_CHECKING:
    from .access import ThreadAccess

RUNTIME, DURABILITY = "__pregel_runtime", "__pregel_durability"
_SAVE_TIME = 60.0
"""The seconds that a save may take, besides its wait for the session."""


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
        self.is_followed = False
        """Whether a handler will hear of its end."""
        self.queues: dict[str, CheckpointQueue] = {}
        """The checkpoints of each of its graphs, by namespace."""
        self.sub_agents: set[str] = set()
        """The namespaces of the subgraphs that have a conversation of their own."""
        self.tools_starting: set[str] = set()
        """The root checkpoints after which a tool is about to start. A checkpoint's own commit can log that."""
        self.interrupted_at: str | None = None
        """The last root checkpoint after which a subgraph called `interrupt`."""
        self._control = control  # Holding it keeps its id from being used again.
        self._lock = threading.Lock()
        self._for_child: dict[str, list[TaskWrites]] = {}

    @property
    def save_time(self) -> float:
        return self.access.wait + _SAVE_TIME

    def queue_of(self, where: Mapping[str, Any]) -> CheckpointQueue:
        """Return the queue of the graph whose config is `where`."""
        ns = where.get("checkpoint_ns") or ""
        return self.queues.get(ns) or self.queues.setdefault(
            ns, CheckpointQueue(where.get(DURABILITY) or "async", is_root=not ns)
        )

    def queues_for(self, checkpoints: Mapping[str, str]) -> list[tuple[CheckpointQueue, str]]:
        """Return each of these checkpoints, given by namespace, with its queue. Graphs that save none are left out."""
        return [(self.queues[ns], id) for ns, id in checkpoints.items() if ns in self.queues]

    def saves_at_exit(self, ns: str) -> bool:
        return ns in self.queues and self.queues[ns].durability == "exit"

    def has_saved(self, ns: str, id: str | None) -> bool:
        return ns in self.queues and self.queues[ns].has_saved(id)

    @contextmanager
    def saving(self, queue: CheckpointQueue) -> Iterator[None]:
        """If the block raises, note that the graph has failed, and wake whatever waits for its checkpoints."""
        try:
            yield
        except BaseException as error:
            queue.note_failed(self._without_traceback(error))
            raise

    def keep_for_child(self, ns: str, id: str, task: TaskWrites) -> bool:
        """Keep writes that mean nothing until the run stores a child of checkpoint `id`. Return False for any others.

        They are a delta channel's input and, with `durability="exit"`, its writes of every step. Stored ahead of that
        child, they would be replayed into the child of any run that won the race.
        """
        if ns not in self.queues or (step := self.queues[ns].first_step) is None:
            return False
        # At exit, LangGraph makes up task ids that begin with the step, and paths that sort last for later steps.
        first_steps = (f"{step + 1:08}-", f"{step + 2:08}-")
        is_made_up = self.saves_at_exit(ns) and (task.path.startswith("~~") or task.task.startswith(first_steps))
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

    def _without_traceback(self, error: BaseException) -> Exception:
        """Return a copy of a save's error. Its traceback would keep the run's config, and so the run, alive."""
        with suppress(TypeError):
            if isinstance(error, Exception):
                return copy.copy(error)
        return self.not_stored()

    def not_stored(self) -> StorageError:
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
