"""Hears of each node that a run starts, and of the run's end.

LangGraph has no hook for either that a saver could set. So when a graph reads its checkpoint, the saver adds callback
handlers to that one run.
"""

import inspect
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseRunManager
from langchain_core.runnables import RunnableConfig

from ..callers import frames_of
from ..fold_cache import retry_while_busy
from .checkpoint_queue import CheckpointQueue
from .conflicts import ThreadConflict, write_for
from .runs import Run, run_of

_THROUGH_WRAPPERS = 32


def follow(run: Run, config: RunnableConfig) -> bool:
    """Add the handlers for the graph that is calling the saver. Return False if that graph cannot be found."""
    for frame in frames_of("langgraph", _THROUGH_WRAPPERS):
        loop = frame.f_locals.get("self")
        if isinstance(manager := getattr(loop, "manager", None), BaseRunManager):
            # Each list is replaced, since it may be that of a callback manager which the program passed in.
            if _NODE_HANDLER not in manager.inheritable_handlers:
                manager.inheritable_handlers = [*manager.inheritable_handlers, _NODE_HANDLER]
            if not config["configurable"].get("checkpoint_ns") and not run.is_followed:
                manager.handlers, run.is_followed = [*manager.handlers, _EndHandler(run, loop)], True
            return True
    return False


def is_awaited() -> bool:
    """Return whether LangChain will await the function that it is getting from a handler's property.

    A sync caller would run a coroutine in another thread, and drop its errors.
    """
    caller = next(frames_of("langchain_core", 3), None)
    return caller is not None and bool(caller.f_code.co_flags & inspect.CO_COROUTINE)


async def _hold(checkpoints: list[tuple[CheckpointQueue, str]], timeout: float, *args: Any, **kwargs: Any) -> None:
    for queue, id in checkpoints:
        await queue.hold_node(id, timeout)


class _NodeHandler(BaseCallbackHandler):
    """Announces the checkpoint of a node that starts, and lets an async graph hand it over first."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    @property
    def on_chain_start(self) -> Callable[..., Any]:
        # A node's config reaches no callback, and is not yet in the context.
        starter = next(frames_of("langgraph", 5), None)
        config = None if starter is None else starter.f_locals.get("config")
        if config is not None and (run := run_of(config)) is not None:
            checkpoints = run.queues_for(config["configurable"].get("checkpoint_map") or {})
            for queue, id in checkpoints:
                queue.announce(id)
            if is_awaited():
                return partial(_hold, checkpoints, run.save_time)
        return super().on_chain_start


_NODE_HANDLER = _NodeHandler()


class _EndHandler(BaseCallbackHandler):
    """Logs that a thread waits if its run ends with a node left to run. Nothing else tells of a static interrupt."""

    run_inline = True

    def __init__(self, run: Run, loop: object) -> None:
        self._run, self._loop = run, weakref.ref(loop)

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        if (id := self._run.queues[""].unfinished_at) is None:
            return super().on_chain_end
        return (
            partial(self._amark_waiting, id) if is_awaited() else partial(self._mark_waiting, id, self._run.access.wait)
        )

    on_chain_error = on_chain_end

    def _has_stopped_by_itself(self, id: str, outcome: object) -> bool:
        """Return whether the run came to its end. Its caller may have closed the stream on seeing the interrupt."""
        if isinstance(outcome, GeneratorExit):
            # A subgraph's interrupt is streamed before the root graph hears of it.
            return self._run.interrupted_at == id or getattr(self._loop(), "output", None) is not None
        return not isinstance(outcome, BaseException)

    def _mark_waiting(self, id: str, wait: float, outcome: object, **kwargs: Any) -> None:
        if not self._has_stopped_by_itself(id, outcome):
            return
        access = self._run.access
        if (recording := access.recordings.get(access.id)) is not None:
            recording.is_waiting = True
        with suppress(ThreadConflict):
            write_for(self._run, access, lambda writer: writer.mark_waiting(id), wait)

    async def _amark_waiting(self, id: str, outcome: object, **kwargs: Any) -> None:
        if self._has_stopped_by_itself(id, outcome):
            await retry_while_busy(partial(self._mark_waiting, id, 0, outcome), self._run.access.wait)
