"""Keeps what the callbacks heard of a run's model calls, until the write that stores each reply."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from ..request_header import function_tool, header_of
from .convert import EventForm, Spent


class Request(NamedTuple):
    """What a model was given besides the conversation: the text of its leading system messages, and its tools."""

    system: list[str]
    tools: list[dict[str, Any]]

    @classmethod
    def of(cls, messages: list[BaseMessage], tools: Any) -> "Request":
        leading = takewhile(lambda message: isinstance(message, SystemMessage), messages)
        return cls([str(message.text) for message in leading], list(_functions(tools)))

    def header(self, history: Iterable[EventForm]) -> dict[str, Any]:
        """Return the request's header. A system message that the history starts with is not repeated in it."""
        stored = [form.text for form in takewhile(lambda form: form.type == "system/message", history)]
        header = header_of("\n\n".join([text for text in self.system if text not in stored]), self.tools)
        # The callbacks see the tools before a model's client has rewritten their schemas for its API.
        return header | {"beforeConversion": True}


class ModelCalls:
    """The model calls of one run. Any thread may use it."""

    def __init__(self) -> None:
        self.counted_elsewhere: set[object] = set()
        """The ids of the replies that another thread counts, since one of the two graphs runs inside the other."""
        self.started: dict[object, Request] = {}
        """The request of each call that has not ended, by LangChain's id for the call."""
        self._lock = threading.Lock()
        self._requests: dict[object, Request] = {}
        self._spent: dict[object, tuple[str, Spent]] = {}
        self._counted: Counter[object] = Counter()

    def note_reply(self, id: object, form: EventForm, request: Request) -> None:
        self._requests[id] = self._requests[_said(form)] = request

    def request_for(self, id: object, form: EventForm) -> Request | None:
        """Return the request that a reply answered. A node may return a copy that has another id."""
        return (id is not None and self._requests.get(id)) or self._requests.get(_said(form))

    def note_spent(self, task: str, spent: Spent) -> None:
        """Note a model call that was made within a task of the root graph."""
        with self._lock:
            self._spent[object()] = task, spent

    def note_counted(self, counted: list[Spent]) -> None:
        """Note the usage that a write has logged for the replies that it stored."""
        with self._lock:
            for spent in counted:
                self._counted[spent.counts] += 1

    def take_uncounted(self, task: str | None) -> list[Spent]:
        """Return the model calls of a finished task, or of all, whose replies were not stored.

        A reply is matched by its counts, since a node may return a copy with another id.
        """
        uncounted = []
        with self._lock:
            for call in [call for call, (of, _) in self._spent.items() if task in (None, of)]:
                _, spent = self._spent.pop(call)
                if self._counted[spent.counts]:
                    self._counted[spent.counts] -= 1
                else:
                    uncounted.append(spent)
        return uncounted

    def snapshot(self) -> Callable[[], None]:
        """Return a function that gives back the calls that were taken since, and forgets what was counted since."""
        with self._lock:
            spent, counted = self._spent.copy(), +self._counted

        def restore() -> None:
            with self._lock:
                self._spent, self._counted = spent | self._spent, counted.copy()

        return restore


def _said(form: EventForm) -> object:
    return form.text, *[block["id"] for block in form.content if block["type"] == "tool-call"]


def _functions(tools: Any) -> Iterator[dict[str, Any]]:
    """Yield the function tools, from any provider's format. A hosted tool's settings can hold credentials."""
    for tool in tools if isinstance(tools, list | tuple) else ():
        if not isinstance(tool, Mapping):
            with suppress(TypeError, ValueError):
                yield from _functions([convert_to_openai_tool(tool)])
        elif "function" in tool or "function_declarations" in tool:
            yield from _functions(tool.get("function_declarations") or [tool.get("function")])
        elif "name" in tool and tool.get("type", "function") == "function":
            schema = tool.get("parameters") or tool.get("input_schema") or tool.get("parameters_json_schema")
            yield function_tool(tool["name"], tool.get("description"), schema)
