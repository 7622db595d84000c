"""Finds the model and the tools of each call that a run pays for, including those of sub-agents and compaction.

The SDK tells its hooks of neither. But it adds each call's tokens to the run's `Usage`, from the function that made
the call. So that object is watched, and the rest is read from that function's variables.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple

from agents import FunctionTool, Model, Usage
from agents.memory import OpenAIResponsesCompactionSession

from ..callers import frames_of
from ..request_header import function_tool

_DEPTH = 8


class ModelCall(NamedTuple):
    """One call. `model` and `offered`, which has its tools and then its handoffs, are None if they are not known."""

    used: Usage
    model: str | None = None
    offered: tuple[list[Any], list[Any]] | None = None

    def tools(self) -> list[dict[str, Any]]:
        tools, handoffs = self.offered or ([], [])
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        return [
            *(function_tool(tool.name, tool.description, tool.params_json_schema) for tool in functions),
            *(function_tool(each.tool_name, each.tool_description, each.input_json_schema) for each in handoffs),
        ]


_listeners: dict[int, Callable[[ModelCall], None]] = {}


class _WatchedUsage(Usage):
    """A run's total while it is watched. A copy or a pickle of it is an ordinary `Usage`."""

    def __new__(cls, *values: Any, **named: Any) -> Any:
        return Usage(*values, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return Usage, (), vars(self)

    def __repr__(self) -> str:
        return repr(copy(self))

    def add(self, other: Usage) -> None:
        super().add(other)
        if (listener := _listeners.get(id(self))) is not None:
            listener(_call_that_used(other))

    def __eq__(self, other: object) -> bool:
        return copy(self) == other

    __hash__ = Usage.__hash__


def watch(total: Usage, listener: Callable[[ModelCall], None]) -> None:
    """Tell `listener` of each call that is added to `total`, until `unwatch`."""
    if type(total) in (Usage, _WatchedUsage):
        total.__class__ = _WatchedUsage
        _listeners[id(total)] = listener


def unwatch(total: Usage) -> None:
    if _listeners.pop(id(total), None) is not None:
        total.__class__ = Usage


def _call_that_used(used: Usage) -> ModelCall:
    for frame in frames_of("agents", _DEPTH):
        names = frame.f_locals
        if isinstance(session := names.get("self"), OpenAIResponsesCompactionSession):
            return ModelCall(used, session.model)
        if isinstance(names.get("model"), Model) and {"all_tools", "handoffs", "run_config"} <= names.keys():
            return ModelCall(used, _model_in(names), (names["all_tools"], names["handoffs"]))
    return ModelCall(used)


def _model_in(names: Mapping[str, Any]) -> str | None:
    """Return the model's own name, or else the name that it was looked up by."""
    asked_for = names["run_config"].model or getattr(names.get("execution_agent"), "model", None)
    return next((name for name in (getattr(names["model"], "model", None), asked_for) if isinstance(name, str)), None)
