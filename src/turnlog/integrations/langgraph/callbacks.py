"""Hears of the tools and the model calls of a run, which LangGraph does not tell its saver about.

LangChain gives this one handler to every call in the process. It does nothing outside a run on a `TurnlogSaver`.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from ..fold_cache import retry_while_busy
from .conflicts import write_for
from .convert import Spent, form_of
from .model_calls import Request
from .progress import is_awaited
from .recording import Recording
from .runs import Caller, Run, callers, run_of
from .saving import amake_durable, make_durable


def _current() -> tuple[Run | None, dict[str, Any]]:
    """Return the run of the node that is executing, and the `configurable` part of that node's config."""
    config = var_child_runnable_config.get()
    return run_of(config), config.get("configurable", {}) if config else {}


def _before_tool(*args: Any, **kwargs: Any) -> None:
    """Hold a tool back until the step that calls it is durable, and log that a tool has started."""
    run, where = _current()
    if run is not None:
        id = _note_tool(run, where)
        make_durable(run, where["checkpoint_map"])
        if id in run.tools_starting:
            _mark_running(run, id, run.access.wait)


async def _abefore_tool(*args: Any, **kwargs: Any) -> None:
    run, where = _current()
    if run is not None:
        id = _note_tool(run, where)
        await amake_durable(run, where["checkpoint_map"])
        if id in run.tools_starting:
            await retry_while_busy(partial(_mark_running, run, id, 0), run.access.wait)


def _note_tool(run: Run, where: dict[str, Any]) -> str:
    """Note that a tool's start is to be logged, and return the root checkpoint's id. A recorded turn needs no note."""
    id: str = where["checkpoint_map"].get("", "")
    if run.access.id not in run.access.recordings:
        run.tools_starting.add(id)
    return id


def _mark_running(run: Run, id: str, wait: float) -> None:
    if run.has_saved("", id):
        write_for(run, run.access, lambda writer: writer.mark_running(id), wait)
    run.tools_starting.discard(id)


class _Handler(BaseCallbackHandler):
    raise_error = True
    run_inline = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    @property
    def on_tool_start(self) -> Callable[..., Any]:
        """The sync or the async function, whichever suits the caller. LangChain has one name for both."""
        return _abefore_tool if is_awaited() else _before_tool

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        run, where = _current()
        if run is not None and "checkpoint_ns" in where:
            callers.set((*_callers_around(run), Caller(run, _root_task(where), inputs)))

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        invocation_params: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        run, where = _current()
        if (spender := _spender()) is not None and messages:
            spender.run.calls.started[run_id] = Request.of(messages[0], (invocation_params or {}).get("tools"))
        is_aside = "nostream" in (tags or ()) or (metadata or {}).get("lc_source") == "summarization"
        if (
            run is not None
            and not is_aside
            and not run.saves_at_exit("")
            and (recording := _recording(run)) is not None
        ):
            recording.begin_reply(run_id, lambda: not run.sub_agents.isdisjoint(where["checkpoint_map"]))

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any) -> None:
        if chunk is not None and (recording := _recording(_current()[0])) is not None:
            recording.add_text(run_id, str(chunk.text))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if (spender := _spender()) is None:
            return
        if (recording := _recording(spender.run)) is not None:
            recording.end_reply(run_id, is_whole=True)
        calls = spender.run.calls
        request = calls.started.pop(run_id, None)
        for choices in response.generations:
            reply = getattr(choices[0], "message", None) if choices else None
            if not isinstance(reply, AIMessage):
                continue
            form = form_of(reply)
            if request is not None:
                calls.note_reply(reply.id, form, request)
            if (spent := Spent.of(form)) is not None:
                calls.note_spent(spender.task, spent)
                for outer in _callers_around(spender.run) if reply.id is not None else ():
                    outer.run.calls.counted_elsewhere.add(reply.id)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (spender := _spender()) is None:
            return
        spender.run.calls.started.pop(run_id, None)
        if (recording := _recording(spender.run)) is not None:
            recording.end_reply(run_id, is_whole=False)


def _spender() -> Caller | None:
    """Return the task that a model call counts in: that of the nearest graph around it that has a `TurnlogSaver`."""
    run, where = _current()
    if run is not None:
        return Caller(run, _root_task(where), None)
    return next(reversed(callers.get()), None)


def _callers_around(run: Run) -> tuple[Caller, ...]:
    return tuple([caller for caller in callers.get() if caller.run is not run])


def _root_task(where: dict[str, Any]) -> str:
    """Return the id of the root graph's task. A task's namespace starts with its "node:id"."""
    return str(where["checkpoint_ns"].partition("|")[0].rpartition(":")[2])


def _recording(run: Run | None) -> Recording | None:
    return None if run is None else run.access.recordings.get(run.access.id)


def listen() -> None:
    """Have LangChain add the handler to every call. Call this once."""
    register_configure_hook(ContextVar("turnlog_handler", default=_Handler()), inheritable=False)  # noqa: B039
