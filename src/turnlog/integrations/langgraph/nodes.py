"""Hears of each node that starts, announces its checkpoint, and lets an async graph hand that over first.

LangGraph has no hook for this that a saver could set. So when a graph reads its checkpoint, the saver adds a callback
handler to that one run.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseRunManager

from ..callers import frames_of
from .checkpoint_queue import CheckpointQueue
from .runs import run_of

_THROUGH_WRAPPERS = 32


def follow_nodes() -> bool:
    """Add the handler to the run of the graph that is calling the saver. Return False if none could be found."""
    for frame in frames_of("langgraph", _THROUGH_WRAPPERS):
        if isinstance(manager := getattr(frame.f_locals.get("self"), "manager", None), BaseRunManager):
            if _HANDLER not in manager.inheritable_handlers:
                # The old list may be that of a callback manager which the program passed in.
                manager.inheritable_handlers = [*manager.inheritable_handlers, _HANDLER]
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


_HANDLER = _NodeHandler()
