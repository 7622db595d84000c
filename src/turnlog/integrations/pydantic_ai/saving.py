"""Writes to a conversation: first entries, whose messages enter turnlog's history once, and then a record."""

import base64
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.usage import RunUsage

from ...log.events import Event
from ...sessions.session import Session
from ..appender import Appender
from ..usage import Spent, log_by_model, log_usage
from .convert import EventData, Prompt, attempts_before, counts_of, events_of, mark_tool_content, messages_of
from .tree import ENTRY, RECORD, Node, Tree, entries_of, position_of
from .values import pack_message, pack_record, reference

FRAMEWORK_LABEL = {"framework": "pydantic-ai"}


def labels_for(scope: str | None) -> dict[str, str]:
    return FRAMEWORK_LABEL if scope is None else FRAMEWORK_LABEL | {"scope": scope}


class Saver:
    """Adds entries after `parent`. It only reads the tree, which catches up once the write has ended.

    Use it inside `session.together()`, since an entry counts on nothing being appended in between.
    """

    def __init__(self, session: Session, tree: Tree, parent: Node | None) -> None:
        self._session, self._tree, self._appender = session, tree, Appender(session)
        self._history_position, self._unlinked = tree.position, tree.unlinked.copy()
        self.id = parent.id if parent else None
        """The id of the entry that the next one will follow."""
        self._position = position_of(parent)
        self._instructions = parent.instructions if parent else None
        self._run_id = parent.run_id if parent else None
        self._counted = tree.counted.copy()

    def add(self, message: ModelMessage, id: str | None = None, *, prompt: Prompt = None) -> None:
        """Append an entry for `message`. Events that a recorded run has appended for it are reused if they match.

        `prompt` is what the user gave the message's run, if that is known.
        """
        wanted = events_of(message)
        is_mid_run = message.run_id is not None and message.run_id == self._run_id
        mark_tool_content(wanted, is_mid_run=is_mid_run, prompt=prompt)
        self._run_id = message.run_id
        node, drafted = self._tree.drafts.get(self._position, (None, []))
        found = _match(wanted, drafted)
        reused = node is not None and found is not None and None not in found
        if not reused:
            found = _match(wanted, self._unlinked) if self._history_position == self._position else None
            if found is None:
                self._rewind()
        content = [block for _, data in wanted for block in data["content"]]
        packed = pack_message(message, content, self._instructions)
        events = []
        for (event_type, data), event in zip(wanted, found or [None] * len(wanted), strict=True):
            if event is not None:
                self._appender.note(event)
            elif isinstance(message, ModelResponse):
                # A history processor that changes one message has every later one saved again.
                if (message.timestamp, message.provider_response_id) in self._tree.replies:
                    data["usageCounted"] = True
                else:
                    self._count(message)
            events.append(event or self._appender.append(event_type, data))
        self._append_entry(message, id, packed, events, node.position if reused and node else None)

    def link_messages(self) -> list[ModelMessage]:
        """Append entries for the messages that the framework did not write, and return those messages."""
        recent = entries_of(self._tree.path(self.id, 8)) if self.id else []
        adopted = messages_of(self._unlinked, _tool_names(recent), self._session.blob)
        for message, events in adopted:
            content = [block for event in events for block in event.data["content"]]
            self._append_entry(message, None, pack_message(message, content, self._instructions), events, None)
        return [message for message, _ in adopted]

    def log_rest(self, total: RunUsage, calls: Sequence[Spent] = ()) -> None:
        """Log what the conversation's `total` has gained since its last save, apart from what is counted already.

        That is what sub-agents and summaries spent, and the replies that the conversation did not keep. `calls` are
        those of them that a recording has seen.
        """
        saved = self._tree.record()
        if rest := counts_of(total) - counts_of(saved.usage if saved else RunUsage()) - self._counted:
            log_by_model(self._session, rest, calls)
            self._counted += rest

    def finish(self, record: ConversationRecord) -> None:
        """End the save with `record`, whose head must be the last entry added, or else the parent."""
        if self._history_position != self._position or self._unlinked:
            self._rewind()
        self._appender.finish()
        append_record(self._session, self._tree, record)

    def _count(self, reply: ModelResponse) -> None:
        """Note the tokens that a reply's event will count, and log those of the attempts before it."""
        self._counted += counts_of(reply.usage)
        for model, counts in attempts_before(reply):
            if counts:
                log_usage(self._session, counts, model)
                self._counted += counts

    def _append_entry(
        self, message: ModelMessage, id: str | None, packed: Any, events: Sequence[Event[Any]], position: int | None
    ) -> None:
        """Append the entry event that links to `events`. `position` is given if it reuses a draft's."""
        seq, id = self._session.seq, id or str(uuid4())
        if position is None:
            position = self._history_position = seq + 1
            self._unlinked = []
        entry = {"id": id, "parent": reference(self.id), "shown": [event.seq - seq for event in events]}
        self._session.append(ENTRY, entry | {"position": position - seq, "message": packed})
        self.id, self._position = id, position
        if isinstance(message, ModelRequest):
            self._instructions = message.instructions

    def _rewind(self) -> None:
        self._appender.rewind(self._position)
        self._history_position, self._unlinked = self._position, []


def append_record(session: Session, tree: Tree, record: ConversationRecord) -> Event[Any]:
    """Append a record event, after a title event if the title has changed."""
    old = tree.record()
    if record.title != (old and old.title):
        session.append("session/title", {"title": record.title or ""})
    return session.append(RECORD, pack_record(record))


def needs_reconciling(id: str, tree: Tree) -> bool:
    """Return whether the log holds messages that no record accounts for, or another conversation's record."""
    return bool(tree.drafts or tree.unlinked) or (tree.saved is not None and tree.saved.data["conversation_id"] != id)


def reconcile(session: Session, tree: Tree, *, keep: bool = True) -> None:
    """Save the messages that no record accounts for, or take them back if `keep` is false.

    They are what an interrupted run recorded, with its repair, and whatever `store.send` left. A session made by
    `store.fork` also gets a record of its own here.
    """
    path = tree.draft_path() if keep else []
    tip = tree.tip if keep else tree.head
    unlinked = tree.unlinked if keep and tree.position == position_of(tip) else []
    saver = Saver(session, tree, tip)
    record = tree.record() or ConversationRecord(conversation_id=session.id, head_id=None)
    if record.conversation_id != session.id:
        record = _forked(record, session.id)
    elif not (path or unlinked):
        session.rewind(before=position_of(tip))
        return
    for entry in entries_of(path):
        if isinstance(entry.message, ModelResponse):
            record.usage.incr(entry.message.usage)
            record.usage.requests += 1
    if unlinked:
        saver.link_messages()
    saver.finish(
        ConversationRecord(
            **{name: getattr(record, name) for name in _CARRIED_OVER},
            head_id=saver.id,
            scope=session.header.labels.get("scope"),
            deferred_tool_requests=record.deferred_tool_requests if session.pending_calls and not path else None,
        )
    )


_CARRIED_OVER = (
    "conversation_id",
    "usage",
    "forked_from",
    "forked_at",
    "title",
    "metadata",
    "branches",
    "branch_deferred_tool_requests",
)


def _forked(record: ConversationRecord, id: str) -> ConversationRecord:
    return dataclasses.replace(record, conversation_id=id, forked_from=record.conversation_id, forked_at=record.head_id)


def _tool_names(entries: Sequence[ConversationEntry]) -> dict[str, str]:
    responses = [entry.message for entry in entries if isinstance(entry.message, ModelResponse)]
    return {call.tool_call_id: call.tool_name for response in responses for call in response.tool_calls}


def _match(wanted: Sequence[EventData], events: Sequence[Event[Any]]) -> list[Event[Any] | None] | None:
    """Return, for each wanted event, the equal one in `events` or None.

    Return None in place of the list if `events` holds one that is not wanted.
    """
    left = list(events)
    found: list[Event[Any] | None] = []
    for event_type, data in wanted:
        key = (event_type, data.get("callId"), data.get("isError"), _as_stored(data["content"]) if left else None)
        same = (e for e in left if (e.type, e.data.get("callId"), e.data.get("isError"), e.data["content"]) == key)
        event = next(same, None)
        found.append(event)
        if event is not None:
            left.remove(event)
    return None if left else found


def _as_stored(content: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return `content` with a hash in place of each attachment's data, as `append` stores it."""
    blocks: list[Mapping[str, Any]] = []
    for block in content:
        if "data" in block:
            body = base64.b64decode(block["data"])
            block = {"type": block["type"], "mediaType": block["mediaType"]}
            block |= {"blob": hashlib.sha256(body).hexdigest(), "size": len(body)}
        blocks.append(block)
    return blocks
