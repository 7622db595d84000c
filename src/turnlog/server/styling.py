"""What the inspector needs besides messages to draw them: a styled page's display, a stream, and a tool's card."""

from typing import Any

from ..log.blocks import ToolCall, ToolResult
from ..log.errors import InvalidInput
from ..log.events import Event
from ..log.messages import Message, message_of
from ..sessions.read.branches import read_alternatives
from ..sessions.read.views import SessionView, prefix_of
from . import wire
from .call import Call
from .display import messages as display
from .display.colouring import Colourer
from .display.types import Card, Display
from .sub_agents import sub_agents
from .transcript import MarkedPage, open_stream

_MOST_COLOURED = 100_000


def stream(call: Call, given: wire.Nothing) -> wire.Stream:
    """Return the reply in flight, with its text as the inspector draws it."""
    view = call.view()
    return wire.Stream(open_stream(view, styled=True), view.last_seq)


def card(call: Call, given: wire.CardQuery) -> Card:
    """Return a call's arguments and its result's output as the inspector draws them."""
    view = call.view()
    asked = None if given.seq is None else _block(view, given.seq, given.block, ToolCall)
    result = None if given.result is None else _block(view, given.result, 0, ToolResult)
    colourer = Colourer(_MOST_COLOURED)
    sections = [] if asked is None else display.sections(asked, colourer)
    return Card(sections, [] if result is None else display.output(asked, result, colourer))


def page_display(call: Call, view: SessionView, page: MarkedPage) -> dict[int, Display]:
    """Return how to draw a page. It is made only from what the caller sees, so it needs no narrowing of its own."""
    messages: list[Message] = call.shown(page.messages)
    marks: list[Event[Any]] = call.shown(page.marks)
    found = display.displays(messages, marks, Colourer(_MOST_COLOURED))
    delegated = sub_agents(call, view, messages, marks) if call.access.sees_internals else {}
    for (seq, index), ids in delegated.items():
        if (block := found[seq].blocks[index]) is not None:
            block.sub_agents = ids
    live = [message.seq for message in messages if not any(message.seq in span for span in page.rewound)]
    alternatives = read_alternatives(prefix_of(view), min(live)) if live else {}
    for seq in alternatives.keys() & live:
        versions = [each for each in alternatives[seq] if _is_version(call, view, each)]
        if seq in versions and len(versions) > 1:
            found[seq].versions = versions
    return found


def _is_version(call: Call, view: SessionView, seq: int) -> bool:
    message = call.shown(message_of(view.events[seq]))
    return message is not None and message.kind != "result"


def _block(view: SessionView, seq: int, index: int, kind: type[Any]) -> Any:
    message = message_of(view.events[seq]) if seq < view.seq else None
    if message is None or index >= len(message.content) or not isinstance(message.content[index], kind):
        raise InvalidInput(f"session {view.id!r} has no {kind.type} block at position {index} of seq {seq}.")
    return message.content[index]
