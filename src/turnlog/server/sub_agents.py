"""Finding the sub-agent that each call on a page started, from the moment that its session exists.

`run.child()` names the call's key in the child's header. Frameworks and other agents' logs do not, so such a child is
known by a result that names it, or else by a first prompt that is in one of the call's arguments.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..log.blocks import ToolCall, ToolResult, text_of
from ..log.errors import SessionNotFound
from ..log.events import Event
from ..log.header import SessionHeader
from ..log.messages import Message, message_of
from ..log.open_calls import OpenCall
from ..providers.native import json_object
from ..sessions.read.calls import key_of
from ..sessions.read.views import SessionView, stored_log_of
from .call import Call
from .wire import MOST_ITEMS, ListFilter

_MOST_READ = 20
_SHORTEST_ID = 16
_SHORTEST_QUOTED = 30
_SEARCHED = 2000


@dataclass
class _Delegation:
    """A call, which is block `index` of the reply `asked`, with what the page shows to have become of it."""

    asked: Event[Any]
    index: int
    block: ToolCall
    key: str
    finished: Event[Any] | None = None
    result: str = ""
    children: list[str] = field(default_factory=list)

    @cached_property
    def arguments(self) -> list[str]:
        return [value for value in (json_object(self.block.arguments) or {}).values() if isinstance(value, str)]

    def quotes(self, prompt: str) -> bool:
        """Return whether an argument, such as a script, holds `prompt`. A short one could be there by chance."""
        return len(prompt) >= _SHORTEST_QUOTED and any(prompt in argument for argument in self.arguments)

    def was_running(self, time: int) -> bool:
        return self.asked.time <= time and (self.finished is None or time <= self.finished.time)

    def names(self, id: str) -> bool:
        stated = self.finished is not None and self.finished.data.get("subagent") == id
        return stated or (len(id) >= _SHORTEST_ID and id in self.result)


def sub_agents(
    call: Call, view: SessionView, messages: list[Message], marks: list[Event[Any]]
) -> dict[tuple[int, int], list[str]]:
    """Return the ids of the sub-agents of each call among `messages`, by its reply's seq and its block's position."""
    if not any(message.tool_calls for message in messages) or not (children := list(_children(call))):
        return {}
    calls = _delegations(view, messages, marks)
    by_key = {each.key: each for each in calls}
    unplaced: list[tuple[SessionHeader, list[_Delegation]]] = []
    for child in children:
        running = [each for each in calls if each.was_running(child.created_at)]
        # An imported child's clock may not be its parent's.
        possible = running + calls if "imported" in child.labels else running
        found = by_key.get(child.parent_call or "") or next((each for each in possible if each.names(child.id)), None)
        if found is not None:
            found.children.append(child.id)
        elif possible:
            unplaced.append((child, possible))
    # Those with the most candidates include the ones that began during a call on this page.
    unplaced.sort(key=lambda pair: (-len(pair[1]), pair[0].created_at))
    for child, possible in unplaced[:_MOST_READ]:
        if not (prompt := _prompt(call, child)):
            continue
        given = [each for each in possible if prompt in each.arguments]
        if asking := given or [each for each in possible if each.quotes(prompt)]:
            min(asking, key=lambda each: len(each.children)).children.append(child.id)
    return {(each.asked.seq, each.index): each.children for each in calls if each.children}


def _children(call: Call) -> Iterator[SessionHeader]:
    cursor = None
    while True:
        rows = call.sessions(ListFilter(limit=MOST_ITEMS, parent=call.id), cursor)
        headers = [row.header for row in rows]
        yield from (each for each in headers if not each.is_root or each.labels.get("origin") == "subagent")
        if (cursor := rows.next_cursor) is None:
            return


def _delegations(view: SessionView, messages: list[Message], marks: list[Event[Any]]) -> list[_Delegation]:
    message_at = {message.seq: message for message in messages}
    found: list[_Delegation] = []
    for mark in marks:
        content = message_at[mark.seq].content if mark.seq in message_at else ()
        blocks = [(index, block) for index, block in enumerate(content) if isinstance(block, ToolCall)]
        for nth, (index, block) in enumerate(blocks):
            asked = OpenCall(block.id, block.name, block.arguments, mark.seq, "asked", mark.time, nth)
            found.append(_Delegation(mark, index, block, key_of(stored_log_of(view), asked)))
        id = mark.data.get("callId")
        if same := next((each for each in found if each.block.id == id and each.finished is None), None):
            same.key = mark.data.get("callKey", same.key)
            if content and isinstance(content[0], ToolResult):
                same.finished, same.result = mark, text_of(content[0].content)[:_SEARCHED]
    return found


def _prompt(call: Call, child: SessionHeader) -> str | None:
    with suppress(SessionNotFound):
        for event in call.view(id=child.id).events.select("user/message", start=child.inherited_event_count):
            if (message := message_of(event)) is not None and message.kind == "prompt":
                return message.text
    return None
