"""Appends a step of a recorded run ahead of the SDK, which saves a step only after its last tool.

A reply is appended once one of its tools starts, and each result as it finishes. These events are drafts, because
the SDK decides what is kept: the drafts that it then saves stay where they are, and a guardrail or a filter can
still take them out.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from ...log.blocks import ToolCall
from ...log.errors import InvalidState
from ...log.events import Event
from ...runtime.sync_async import twin
from ..appender import Appender, defer
from ..runs import Run
from ..usage import log_usage
from .convert import field, groups_of, is_output
from .history import DRAFT, SAVED

_Draft: TypeAlias = tuple[Event[Any], list[Any]]


class Drafts:
    """The drafts of a run's current step."""

    def __init__(self, run: Run) -> None:
        self._run, self._session = run, run.session
        self._reply: list[Any] = []
        self._reply_details: Mapping[str, Any] = {}
        """The reply's usage and model, which wait here until an event stores them."""
        self._events: list[_Draft] = []
        self._started: dict[str, ToolCall] = {}
        """The calls that have started, and whose results the SDK has not saved."""
        self._outputs: dict[str, Any] = {}
        self._taken_back: set[str] = set()
        """The ids of the calls whose drafts were rewound, because the SDK saved something else."""
        self._in_history: set[str] = set()
        """The ids of the started calls that the SDK itself has saved."""
        self.in_run_state = False
        """Whether the SDK is about to save the step, and has put it in the run's state in case that fails."""

    def expect(self, reply: list[Any], details: Mapping[str, Any]) -> None:
        """Start a step with the model's reply and its usage and model `details`. Nothing is appended yet."""
        self.end_step()
        # The SDK saves items without a null status.
        self._reply = [{k: v for k, v in item.items() if (k, v) != ("status", None)} for item in reply]
        self._reply_details = details

    def end_step(self) -> None:
        """Forget the step. If no event holds its reply, as when a guardrail refused it, log the reply's usage."""
        self._reply, self._events, self._started, self._outputs = [], [], {}, {}
        self._in_history, self.in_run_state = set(), False
        details, self._reply_details = self._reply_details, {}
        if details:
            log_usage(self._session, details["usage"], details.get("model"))

    def note_read(self) -> None:
        """Note a read of the last few items. The SDK makes one before each save that a resumed run would repeat."""
        self.in_run_state = bool(self._started) and self._started.keys() <= self._outputs.keys()

    def starting(self, call: ToolCall) -> list[ToolCall]:
        """Append the reply that asked for `call`, and return the calls to log as started.

        That is `call` itself, or nothing if it belongs to a run nested in this one.
        """
        if any(call.id == pending.id for pending in self._session.pending_calls):
            self._in_history.add(call.id)
        elif not self._reply:  # A run resumed from a state whose reply the SDK was holding back.
            self._append([_call_item(call)])
        elif not any(field(item, "call_id") == call.id for item in self._reply):
            return []
        elif not self._events:
            self._append(self._reply)
        self.in_run_state = False
        self._started[call.id] = call
        return [call]

    def starting_native(self, kind: str | None) -> list[ToolCall]:
        """Do as `starting` for every call of the native tool `kind`, since the hooks do not say which starts."""
        blocks = [block for group in groups_of(self._reply) for block in group.data["content"]]
        asked = [ToolCall(b["id"], b["name"], b["arguments"]) for b in blocks if b["type"] == "tool-call"]
        calls = [call for call in (*asked, *self._session.pending_calls) if call.name == kind]
        return [started for call in calls if call.id not in self._started for started in self.starting(call)]

    def finished(self, output: Mapping[str, Any], *, keep: bool) -> None:
        """Note the end of a call that this run started, and append its result if it is one to `keep`."""
        if output["call_id"] in self._started:
            self._outputs[output["call_id"]] = output if keep else None
            if keep:
                self._append([output])

    def save(self, items: Sequence[Any]) -> None:
        """Append the items that the SDK saves, except for those at the start that are drafts already."""
        refuse_encrypted(self._session.id, items)
        appender, rest = Appender(self._session), items
        for event, drafted in self._confirm(appender, items):
            appender.note(event)
            rest = rest[len(drafted) :]
        self._append_groups(appender, rest, {})
        appender.finish()
        for item in filter(is_output, items):
            self._started.pop(item["call_id"], None)
        self._in_history |= self._started.keys() & {field(item, "call_id") for item in items}
        self.in_run_state = False

    @property
    def incomplete(self) -> bool:
        """Return whether some call of the step may have no result. That is unknown for a resumed step."""
        asked = {field(item, "call_id") for item in self._reply} - {""}
        return not self._reply or not asked <= self._outputs.keys()

    async def withdraw(self) -> None:
        """Leave the history as the SDK saved it: rewind the other drafts, and let its unanswered calls wait."""
        unsaved, unanswered = self._events, [call for call in self._started.values() if call.id in self._in_history]
        self._reply, self._events, self._started, self._outputs = [], [], {}, {}

        def take_back() -> None:
            with self._session.together():
                if unsaved:
                    self._session.rewind(before=unsaved[0][0].seq)
                waiting = {call.id for call in self._session.pending_calls}
                for call in unanswered:
                    if call.id not in waiting:
                        defer(self._session, call.id, call.name, call.arguments)

        if unsaved or unanswered:
            await twin(take_back)()

    def restore(self) -> None:
        """Log again each started call that a failing run left out of its save, so that the model hears of it."""
        saved = {call.id for call in self._session.pending_calls}
        if self._events:  # The step was never saved, so its drafts still hold every call.
            return
        for call in self._started.values():
            if call.id not in saved and call.id in self._taken_back:
                self._append([_call_item(call)])
            if self._outputs.get(call.id) is not None:
                self._append([self._outputs[call.id]])
            else:
                self._log_started(call)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Move the drafts to after the block's edit, as when a tool clears or compacts the session.

        The SDK saves the step after such an edit, so the edit must not take the step's calls with it.
        """
        with self._session.together():
            drafts = self._events.copy()
            if drafts:
                self._session.rewind(before=drafts[0][0].seq)
                self._events.clear()
            try:
                yield
            finally:
                for _, items in drafts:
                    self._append(items)
                asked = {field(item, "call_id") for _, items in drafts for item in items}
                for call in list(self._started.values()):
                    if call.id in asked and self._outputs.get(call.id) is None:
                        self._log_started(call)

    def _log_started(self, call: ToolCall) -> None:
        self._session.append("tool/call", {"callId": call.id, "name": call.name, "arguments": call.arguments})

    def _confirm(self, appender: Appender, items: Sequence[Any]) -> list[_Draft]:
        """Return the drafts that the SDK's `items` confirm, in that order, and rewind the others."""
        drafts, self._events = self._events, []
        agreed = _leading_drafts(drafts, items)
        if len(agreed) < len(drafts):
            # Only the first draft, which is the reply, can stay. The rest is appended again as the SDK has it.
            agreed = agreed[:1] if agreed[:1] == drafts[:1] else []
            appender.rewind(drafts[0][0].seq + len(agreed))
            self._taken_back = {
                field(item, "call_id") for _, own in drafts[len(agreed) :] for item in own if not is_output(item)
            }
        elif drafts:
            self._session.append(SAVED, {"order": [event.seq for event, _ in agreed]})
        return agreed

    def _append(self, items: Sequence[Any]) -> None:
        with self._session.together():  # Another tool's edit may be setting the drafts aside, in a thread.
            self._events += self._append_groups(Appender(self._session), items, {DRAFT: True})

    def _append_groups(self, appender: Appender, items: Sequence[Any], extra: Mapping[str, Any]) -> list[_Draft]:
        appended = []
        for group in groups_of(items):
            details = self._reply_details if group.type == "assistant/message" else {}
            appended.append((appender.append(group.type, {**group.packed(), **extra, **details}), group.items))
            if details:
                self._reply_details = {}
                self._run.replied()
        return appended


def refuse_encrypted(id: str, items: Sequence[Any]) -> None:
    """Raise if `items` come from an `EncryptedSession`.

    A recording sees replies and results before they are encrypted, and would log them as plain text.
    """
    if any(isinstance(item, dict) and "__enc__" in item for item in items):
        raise InvalidState(
            f"session {id!r} is encrypted by an EncryptedSession, and a recording would log plain text. Run it "
            "without one, or drop that wrapper and encrypt the store: turnlog.open(url, encryption_key=...)."
        )


def _leading_drafts(drafts: list[_Draft], items: Sequence[Any]) -> list[_Draft]:
    """Return the drafts that `items` begins with, in the order that it has them."""
    left, found, count = drafts.copy(), [], 0
    while True:
        for event, drafted in left:
            if drafted == items[count : count + len(drafted)]:
                left.remove((event, drafted))
                found.append((event, drafted))
                count += len(drafted)
                break
        else:
            return found


def _call_item(call: ToolCall) -> dict[str, Any]:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
