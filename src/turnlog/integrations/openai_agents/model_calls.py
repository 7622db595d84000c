"""Finds the model and the tools of each call that a run pays for, including those of sub-agents and compaction.

The SDK tells its hooks of neither, and runs no hook at all while a sub-agent carries on after an approval. But it adds
each call's tokens to the run's `Usage`, from the function that made the call. So `Usage.add` is wrapped, and the rest
is read from that function's variables. Outside a recording, the wrapper only calls the SDK's method.
"""

from collections.abc import Callable, Mapping
from functools import wraps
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


def before_each_add(listener: Callable[[Usage, Usage], None]) -> None:
    """From now on, call `listener(total, used)` just before any `total.add(used)` in this process."""
    add = Usage.add

    @wraps(add)
    def add_aloud(self: Usage, other: Usage) -> None:
        listener(self, other)
        add(self, other)

    Usage.add = add_aloud  # type: ignore[method-assign]


def call_being_added(total: Usage, used: Usage) -> ModelCall | None:
    """Return the call that `used` is for, or None unless the SDK is adding one to a run's `total`."""
    for frame in frames_of("agents", _DEPTH):
        names = frame.f_locals
        if isinstance(session := names.get("self"), OpenAIResponsesCompactionSession):
            return ModelCall(used, session.model)
        if isinstance(names.get("model"), Model) and {"all_tools", "handoffs", "run_config"} <= names.keys():
            is_the_runs = getattr(names.get("context_wrapper"), "usage", None) is total
            return ModelCall(used, _model_in(names), (names["all_tools"], names["handoffs"])) if is_the_runs else None
    return None


def _model_in(names: Mapping[str, Any]) -> str | None:
    """Return the model's own name, or else the name that it was looked up by."""
    asked_for = names["run_config"].model or getattr(names.get("execution_agent"), "model", None)
    return next((name for name in (getattr(names["model"], "model", None), asked_for) if isinstance(name, str)), None)
