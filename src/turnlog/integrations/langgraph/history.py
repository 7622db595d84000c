"""Keeps the session's history equal to the thread's messages.

Checkpoints are the truth, and the history follows them. A message enters it as soon as a node writes it, so that
its text need not be stored anywhere else; the next checkpoint corrects any wrong guess.
"""

from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

from langchain_core.messages import RemoveMessage

from ...log.errors import InvalidEvent, InvalidInput, InvalidState
from ...log.messages import Message, replacements_of
from ...sessions.session import Session
from ..request_header import UNSEEN, log_header
from .convert import Spent
from .items import FIELD, REMOVE_ALL, Item
from .thread import Thread
from .value_cache import COUNTED
from .values import Encoder, is_wrapper, unwrapped


def items_in(encoder: Encoder, value: object) -> list[Item]:
    """Return the items of the messages in a channel's value."""
    return [item.original for item in encoder.identify(unwrapped(value))[1] if item is not None]


def items_after(encoder: Encoder, messages: list[Item], update: object) -> list[Item]:
    """Return the items that `messages` would have once `add_messages` had applied `update`."""
    if is_wrapper(update, "Overwrite"):
        return items_in(encoder, update)
    entries, items = encoder.identify(update)
    by_id = encoder.cache.by_id
    if all(item is not None and item.original.seq is None and item.id not in by_id for item in items):
        return messages + [item for item in items if item is not None]
    result: list[Item | None] = list(messages)
    places = {item: place for place, item in enumerate(messages)}
    for entry, item in zip(entries, items, strict=True):
        id = entry.id if isinstance(entry, RemoveMessage) else item and item.id
        place = places.get(by_id[id].original) if id in by_id else None
        if id == REMOVE_ALL:
            result, places = [], {}
        elif item is not None and item.original in places:
            result[places[item.original]] = item.original
        elif place is not None:
            result[place] = item and item.original
        elif item is not None:
            result.append(item.original)
    return [item for item in result if item is not None]


def items_of(thread: Thread, messages: list[Message]) -> list[Item]:
    """Return the item of each message of a session's history."""
    seqs = list(map(_origin, messages))
    thread.cache.load(seqs)
    return [thread.cache.nodes[seq] for seq in seqs]


class History:
    """Reads and changes the session's history as a list of items, during one write.

    With `counted_elsewhere`, another session has the usage of its replies.
    """

    def __init__(self, thread: Thread, session: Session, *, counted_elsewhere: bool = False) -> None:
        self._counted_elsewhere = counted_elsewhere
        self._thread, self._cache, self._session = thread, thread.cache, session

    @property
    def items(self) -> list[Item]:
        if self._thread.history_items is None:
            self._thread.history_items = self._stored()[1]
        return self._thread.history_items

    def rewind(self, before: int) -> None:
        self._session.rewind(before=before)
        self._thread.history_items = None

    def check_is_langgraphs(self) -> None:
        """Raise if the session has a conversation, and no checkpoint."""
        if not self._thread.highest() and not all(item.is_ours for item in self.items):
            raise InvalidState(
                f"session {self._session.id!r} holds a conversation that is not LangGraph's. Use another thread_id."
            )

    def drop_partial_reply(self) -> None:
        """Take back the text that repair kept of a broken stream. The graph has its own copy by now, or wants none."""
        if self.items and not self.items[-1].is_ours and (last := self._session.derive_messages()[-1]).interrupted:
            self.rewind(last.seq)

    def change_to(self, wanted: list[Item]) -> None:
        """Append the messages and edits that make the history equal to `wanted`."""
        kept = len(self.items)
        if wanted[:kept] != self.items:
            kept = self._edit(wanted)
        for item in wanted[kept:]:
            self._append(item)
        self._thread.history_items = wanted

    def _stored(self) -> tuple[list[Message], list[Item]]:
        """Return the history's messages as the session derives them, and the item of each."""
        messages = self._session.derive_messages()
        return messages, items_of(self._thread, messages)

    def _append(self, item: Item) -> None:
        """Append an item's message. If the item is stored already, the new event refers back to it."""
        session, data = self._session, dict(item.form.data)
        steps = self._thread.steps(session)
        is_new_reply = item.form.type == "assistant/message" and not (item.usage_counted or "interrupted" in data)
        if is_new_reply:
            self._log_request(item)
            steps.start_step(session)
        if item.usage_counted or self._counted_elsewhere:
            if data.pop("usage", None) or "model" in data:
                data["usageCounted"] = True
        elif (spent := Spent.of(item.form)) is not None:
            self._cache.counted.append(spent)
        if item.seq is None:
            # A reply with nothing in it would otherwise be no message at all.
            empty: dict[str, Any] = {} if data["content"] else {"providerData": {FIELD: {}}}
            event = session.append(item.form.type, {**data, **empty, FIELD: item.rest})
            self._cache.add_item(event, session.blob, item)
        else:
            own = {name: value for name, value in data.items() if name not in (FIELD, COUNTED, "type", "role")}
            event = session.append(item.form.type, own | {"providerData": _copy_of(item)})
        steps.apply(event)
        item.usage_counted = True
        if is_new_reply:
            steps.end_step(session)
        # The session is released after each write, and repair would answer a call that was not deferred.
        for block in item.form.content:
            if block["type"] == "tool-call":
                call = {"callId": block["id"], "name": block["name"], "arguments": block["arguments"]}
                session.append("tool/deferred", call)

    def _log_request(self, reply: Item) -> None:
        """Log the system prompt and the tools that a reply answered, if they differ from the last reply's."""
        thread, session, calls = self._thread, self._session, self._cache.calls
        if thread.header is None:
            latest = session.request_header()
            thread.header = UNSEEN if latest is None else latest.data
        request = calls and calls.request_for(reply.id, reply.form)
        header = request.header(item.form for item in self.items) if request else UNSEEN
        try:
            thread.header = log_header(session, header, thread.header)
        except (InvalidEvent, InvalidInput):  # A tool's schema that is not JSON must not stop the run.
            thread.header = log_header(session, UNSEEN, thread.header)

    def _edit(self, wanted: list[Item]) -> int:
        """Edit the history until it is a prefix of `wanted`, and return the length of that prefix."""
        messages, current = self._stored()
        if (before := self._withdrawn_call(messages, current, wanted)) is not None:
            self.rewind(before)
            messages, current = self._stored()
        kept = len(wanted)
        for start, stop, low, high in reversed(_differences(current, wanted)):
            if high == len(wanted):  # What is new at the end is appended, so that the transcript has it.
                edited = {item.id for item in current[start:stop]} - {None}
                high = max([at + 1 for at in range(low, high) if wanted[at].id in edited], default=low)
                kept = high
            if start < stop or low < high:
                self._replace(messages, start, stop, wanted[low:high])
        return kept

    def _withdrawn_call(self, messages: list[Message], current: list[Item], wanted: list[Item]) -> int | None:
        """Return the seq to rewind to if `wanted` drops an open call, or edits the history before answering it.

        Only a rewind or an appended result closes a call, so a `history/replace` would leave it open.
        """
        pending = {call.id for call in self._session.pending_calls}
        if not pending:
            return None
        for at in reversed(range(len(messages))):
            if asked := pending & {call.id for call in messages[at].tool_calls}:
                pending -= asked
                after = wanted[wanted.index(current[at]) :] if current[at] in wanted else []
                answered = any(item.form.data.get("callId") in asked for item in after)
                if not after or (answered and after[: len(current) - at] != current[at:]):
                    return messages[at].seq
        return None

    def _replace(self, messages: list[Message], start: int, stop: int, items: list[Item]) -> None:
        """Put `items` in place of `messages[start:stop]`, in the session and in that list."""
        # A span is named by seqs, so it cannot be empty or part two messages that share one.
        low, high = start, max(stop, start + 1)
        while low and messages[low - 1].seq == messages[low].seq:
            low -= 1
        while high < len(messages) and messages[high].seq == messages[high - 1].seq:
            high += 1
        data: dict[str, Any] = {}
        stores_item = (low, high) == (start, stop) and len(items) == 1 and items[0].seq is None
        if stores_item:
            new = [items[0].form.in_history({FIELD: {}})]
            data[FIELD] = items[0].rest
        else:
            encoder = Encoder(self._cache, self._session)
            before = [self._cache.nodes[_origin(message)] for message in messages[low:start]]
            after = [self._cache.nodes[_origin(message)] for message in messages[stop:high]]
            for item in items:
                encoder.ref(item)
            new = [item.form.in_history(_copy_of(item)) for item in (*before, *items, *after) if item.is_ours]
        event = self._session.replace(messages[low].seq, messages[high - 1].seq, new, data=data)
        if stores_item:
            self._cache.add_item(event, self._session.blob, items[0])
        messages[low:high] = replacements_of(event)


def _differences(old: list[Item], new: list[Item]) -> list[tuple[int, int, int, int]]:
    """Return `(start, stop, low, high)` for each span `old[start:stop]` that must become `new[low:high]`."""
    same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b), min(len(old), len(new)))
    changes = SequenceMatcher(None, old[same:], new[same:]).get_opcodes()
    return [(same + a, same + b, same + c, same + d) for kind, a, b, c, d in changes if kind != "equal"]


def _copy_of(item: Item) -> dict[str, Any]:
    """Return the `providerData` of a message whose item is stored in another event."""
    return {FIELD: {"copyOf": item.seq}}


def _origin(message: Message) -> int:
    """Return the seq of the event that stores a message's item."""
    results = message.tool_results
    provider_data: Mapping[str, Any] = (results[0] if results else message).provider_data or {}
    return int(provider_data.get(FIELD, {}).get("copyOf", message.seq))
