"""Appends a batch of the SDK's entries as events. Each entry is stored once, in order, whatever it holds."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from claude_agent_sdk import SessionKey

from ...log.errors import InvalidEvent, InvalidInput
from ...log.messages import as_replacement
from ...providers import claude_code
from ...sessions.session import Session
from ..appender import Appender
from ..lossless import pack
from ..request_header import function_tool, header_of, log_header
from .endings import ending_in
from .keys import id_of
from .transcript import ENTRIES, KEPT, STATUS, Transcript, counts_in, preserved_by, text_at

_TITLES = {"ai-title": "aiTitle", "custom-title": "customTitle"}
_CACHE_BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


@dataclass
class Group:
    """Neighbouring entries that are stored together, with the events that show them. The first event holds them."""

    entries: list[Any]
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    packed: Any = None

    @property
    def reply_id(self) -> str | None:
        return self.events[0][1].get("usageKey") if self.events else None


def groups_of(entries: Sequence[Any], transcript: Transcript) -> list[Group]:
    """Convert and pack the entries that are not stored yet. It raises `InvalidInput` if one cannot be stored."""
    groups: list[Group] = []
    for entry, is_revision in _unseen(entries, transcript):
        group = Group([entry], [] if is_revision else _events_of(entry))
        if groups and not group.events and not groups[-1].events:
            groups[-1].entries.append(entry)
            continue
        if group.reply_id is not None:
            # The SDK writes one entry for each block of a reply, and may put notes of its own between them.
            start = len(groups) - (2 if groups and not groups[-1].events else 1)
            if start >= 0 and groups[start].reply_id == group.reply_id:
                _join(groups[start], [*groups[start + 1 :], group])
                del groups[start + 1 :]
                continue
        groups.append(group)
    for group in groups:
        try:
            group.packed = pack(group.entries, group.events[0][1]["content"] if group.events else ())
        except _MALFORMED:  # Such as an image that is not base64.
            group.events, group.packed = [], pack(group.entries)
    return groups


def _unseen(entries: Sequence[Any], transcript: Transcript) -> Iterator[tuple[Any, bool]]:
    """Yield each entry that is not a repeat, and whether another entry has its uuid."""
    in_batch: dict[str | None, list[Any]] = {}
    for entry in entries:
        if not isinstance(entry, dict):
            raise InvalidInput(f"a transcript entry must be a dict, not {type(entry).__name__}.")
        uuid = text_at(entry, "uuid")
        earlier = [] if uuid is None else transcript.versions.get(uuid, []) + in_batch.get(uuid, [])
        if entry not in earlier:
            in_batch.setdefault(uuid, []).append(entry)
            yield entry, bool(earlier)


def _events_of(entry: Any) -> list[tuple[str, dict[str, Any]]]:
    try:
        return list(claude_code.events_of(entry))
    except _MALFORMED:
        return []


def _join(reply: Group, later: list[Group]) -> None:
    """Add the rest of a reply to its group. Each entry has the usage so far, so the one with most output stands."""
    data, more = reply.events[0][1], later[-1].events[0][1]
    reply.entries += [entry for group in later for entry in group.entries]
    data["content"] += more["content"]
    if "usage" in more and more["usage"].get("outputTokens", 0) >= data.get("usage", {}).get("outputTokens", 0):
        data["usage"] = more["usage"]


def _is_prompt(event_type: str, data: Any) -> bool:
    return event_type == "user/message" and text_at(data, "source", "kind") == "user"


def _header_of(snapshot: Any) -> Mapping[str, Any]:
    """Return the header for a snapshot of the prompt. The CLI writes the whole one after the first reply to it."""
    schemas = [tool["schema"] for tool in snapshot["tools"] if "input_schema" in tool["schema"]]
    tools = [function_tool(each["name"], each.get("description"), each["input_schema"]) for each in schemas]
    texts = [
        text for text in (snapshot.get("cliPrefix"), *snapshot["systemPrompt"]) if text and text != _CACHE_BOUNDARY
    ]
    return header_of("\n\n".join(texts), tools) | {"afterReply": True}


class Writer:
    """Appends the groups of one write.

    `transcript` returns the fold as of the last event that was appended. `is_counted` says whether the tokens of the
    call that made an entry are counted elsewhere.
    """

    def __init__(
        self, session: Session, key: SessionKey, transcript: Callable[[], Transcript], is_counted: Callable[[Any], bool]
    ) -> None:
        self._session, self._key, self._transcript, self._is_counted = session, key, transcript, is_counted
        self._appender = Appender(session)

    def write(self, groups: list[Group]) -> None:
        turn = self._transcript().turn
        try:
            for group in groups:
                self._write(group)
        finally:
            self._appender.finish()
            # Without this, the next write would repair an open turn, and a deferred call would seem to need approval.
            now = self._transcript()
            is_running = now.in_turn or bool(self._session.pending_calls)
            if is_running != now.is_running or (is_running and now.turn != turn):
                self._session.append(STATUS, {"status": "running" if is_running else "idle"})

    def _write(self, group: Group) -> None:
        if not group.events:
            self._session.append(KEPT, {ENTRIES: group.packed})
        elif text_at(group.events[0][1], "source", "kind") == "compaction":
            self._session.append(KEPT, {ENTRIES: pack(group.entries)})
            with suppress(InvalidEvent):
                self._compact(group.events[0][1], group.entries[0])
        else:
            self._follow(group.entries[0], is_prompt=_is_prompt(*group.events[-1]))
            (event_type, data), *others = group.events
            if event_type == "assistant/message":
                self._count_once(data, group.entries[-1])
            try:
                if event_type == "tool/result" and self._replace_result(data):
                    self._session.append(KEPT, {ENTRIES: pack(group.entries)})
                else:
                    self._message(event_type, data | {ENTRIES: group.packed})
            except InvalidEvent:
                self._session.append(KEPT, {ENTRIES: pack(group.entries)})
            for event in others:
                with suppress(InvalidEvent):  # The entry itself is stored.
                    self._message(*event)
        for entry in group.entries:
            self._retitle(entry)
            if text_at(entry, "attachment", "type") == "prompt_snapshot":
                with suppress(InvalidEvent, *_MALFORMED):
                    log_header(self._session, _header_of(entry["attachment"]), self._transcript().header)
        if group.events and text_at(group.events[0][1], "source", "kind") == "interrupt":
            self._end_turn("aborted")
        is_answered = self._transcript().is_answered and not self._session.pending_calls
        for entry in group.entries:
            if (reason := ending_in(entry, is_answered=is_answered)) is not None:
                self._end_turn(reason)

    def _message(self, event_type: str, data: dict[str, Any]) -> None:
        if "subagent" in data:
            data["subagent"] = id_of({**self._key, "subpath": f"subagents/{data['subagent']}"})
        if _is_prompt(event_type, data):
            self._appender.append(event_type, data)
        else:  # Text that the SDK adds between two results must not close the calls that are still running.
            self._appender.note(self._session.append(event_type, data))

    def _replace_result(self, result: dict[str, Any]) -> bool:
        """Put a result in place of its call's earlier one, and return whether the history had one.

        A run that resumes while another's tool is at work makes up a result for it, and the true one comes later.
        """
        if result["callId"] in self._transcript().answered:
            for message in reversed(self._session.derive_messages()):
                if [each.tool_call_id for each in message.tool_results] == [result["callId"]]:
                    self._session.replace(message.seq, message.seq, [as_replacement("tool/result", result)])
                    return True
        return False

    def _count_once(self, reply: dict[str, Any], entry: Any) -> None:
        """Leave a reply only the tokens that are not counted yet. An earlier event may hold the start of it."""
        if self._is_counted(entry):
            reply["usageCounted"] = True
            return
        usages = self._transcript().usages.get(reply.get("usageKey", ""))
        if usages is None:
            return
        counted = sum(map(counts_in, usages), Counter[str]())
        total = counts_in(reply.pop("usage", {}))
        if more := total - counted:
            reply |= {"usage": dict(more), "usageKey": f"{reply['usageKey']}+{total.total()}"}
        else:
            reply["usageCounted"] = True

    def _follow(self, entry: Any, *, is_prompt: bool) -> None:
        """Start a turn for a prompt, or for a message on another branch, as when two runs overlap."""
        transcript = self._transcript()
        before = transcript.branch_point(entry, is_prompt=is_prompt)
        if before is None and not is_prompt:
            return
        self._end_turn("completed" if transcript.is_answered else "interrupted")
        if before is not None:
            # The calls of the branch that is left stay with it, as if the batch had ended here.
            self._appender.finish()
            self._session.rewind(before=before)
            self._appender = Appender(self._session)
        self._session.append("turn/start", {"turn": transcript.turn + 1})

    def _end_turn(self, reason: str) -> None:
        if (transcript := self._transcript()).in_turn:
            self._session.append("turn/end", {"turn": transcript.turn, "reason": {"kind": reason}})

    def _compact(self, summary: dict[str, Any], entry: Any) -> None:
        """Put a summary in place of the messages that its compaction did not preserve."""
        transcript, messages = self._transcript(), self._session.derive_messages()
        uuids, summary_first = preserved_by(transcript.boundary)
        seqs = {transcript.seqs.get(uuid) for uuid in uuids}
        if kept := [position for position, message in enumerate(messages) if message.seq in seqs]:
            messages = messages[: kept[0]] if summary_first else messages[kept[-1] + 1 :]
        if not messages:
            self._session.append("user/message", summary)
            return
        data: dict[str, Any] = {"reason": "compaction", "model": transcript.model}
        if not self._is_counted(entry):
            data["usage"] = {}  # No entry has the tokens that the summary took, so it is an unreported call.
        self._session.replace(messages[0].seq, messages[-1].seq, [{"role": "user", **summary}], data=data)

    def _retitle(self, entry: Any) -> None:
        kind = text_at(entry, "type")
        if kind in _TITLES and (title := text_at(entry, _TITLES[kind])):
            transcript = self._transcript()
            if title != transcript.title and (kind == "custom-title" or not transcript.named_by_user):
                self._session.append("session/title", {"title": title})
