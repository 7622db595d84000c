"""A session that this process owns."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from ..log import edits
from ..log.admission import Draft, admit, admit_text
from ..log.arguments import check_kind
from ..log.blocks import Content, ToolCall
from ..log.branches import Branch
from ..log.clearing import clearings
from ..log.edits import Cut
from ..log.errors import InvalidEvent, InvalidInput, StaleCut, TurnlogError
from ..log.events import Event
from ..log.history import History
from ..log.messages import Message
from ..log.open_calls import OpenCall
from ..log.payloads import Payload
from ..log.repair import Recovery
from ..runtime.interrupts import GuardedResource, guarded
from ..runtime.sync_async import arun, in_event_loop, run, twin
from .read.calls import read_verdicts, still_waiting
from .read.views import Reader
from .turns.call_lookup import settleable_calls
from .turns.decisions import apply_decisions
from .turns.rewound_calls import correct_passed_over_calls, restore_waiting_calls
from .turns.scope import aleave, leave
from .turns.turn import Turn, admit_prompt, append_prompt, moves_on, settle_for_prompt
from .write.recorder import Recorder
from .write.side_calls import GivenUsage, admit_usage, record_usage

P = TypeVar("P", bound=Payload)

_DRIVES_A_TURN = frozenset(["turn/start", "user/message", "tool/call", "tool/deferred", "tool/result"])
"""By hand, these could answer a submitted prompt's waiting calls behind its back, and leave it waiting for ever."""


class Session(Reader, GuardedResource):
    """A session that is open for writing. Get one from a store.

    It is the log's only writer until `close`, and any thread may use it.
    """

    recovery: Recovery | None
    """What opening the session repaired, or None if it had ended cleanly."""

    def __init__(self, recorder: Recorder, recovery: Recovery | None) -> None:
        Reader.__init__(self, recorder.buffer.prefix)
        self.recovery = recovery
        self._recorder, self._buffer, self._cells = recorder, recorder.buffer, recorder.buffer.cells
        recorder.session = self
        GuardedResource.__init__(self)

    @overload
    def append(self, payload: P, /) -> Event[P]: ...
    @overload
    def append(self, type: str, data: object) -> Event[Any]: ...
    def append(self, type: str | Payload, data: object = None) -> Event[Any]:
        """Validate, copy and append an event, then tell the listeners. It starts for the disk within 50 ms.

        It does no I/O, except that a `history/` event may have to read the history that it edits. Outside a turn, a
        prompt or a tool's event may also have to check that no submitted work is unfinished.
        """
        draft = self._admit(type, data)
        if self._buffer.inbox_number and draft.type in _DRIVES_A_TURN:
            self._recorder.check_not_in_the_way()
        return self._recorder.append(draft)

    def user(self, content: Content) -> Event[Any]:
        """Append a prompt. Calls that were still waiting to run are answered as not run, unless they are approved."""
        drafts = admit_prompt(content)
        if self._buffer.inbox_number:
            self._recorder.check_not_in_the_way()
        if self._buffer.open_state.calls:
            apply_decisions(self._recorder, last_chance=moves_on(drafts))
        with self._recorder.order:
            settle_for_prompt(self._recorder, drafts)
            return append_prompt(self._recorder, drafts)

    def system(self, content: Content) -> Event[Any]:
        """Append a system message."""
        return self._append_message("system/message", content)

    def assistant(self, content: Content) -> Event[Any]:
        """Append a message from the model, outside any step."""
        return self._append_message("assistant/message", content)

    @guarded
    def together(self) -> Iterator[None]:
        """Keep the block's appends in one commit, so that a crash keeps all of them or none.

        Other threads' appends wait for it. Do not flush or await inside it. An exception undoes nothing.
        """
        buffer = self._buffer
        with self._recorder.order:
            outer, buffer.held_by = buffer.held_by, threading.get_ident()
            try:
                yield
            finally:
                buffer.held_by = outer

    def reopened(self) -> AbstractContextManager[None]:
        """Append to a closed session again, in one commit, without the cost of opening it.

        The block owns nothing, so its commit lands only if nobody has opened, changed or sent to the session since it
        closed. Otherwise nothing is stored, and `OwnershipLost` is raised: open the session and do the work again. That
        is also raised on entry whenever only a real opening will do. Do not flush or await inside the block.
        """
        return self._recorder.reopening()

    def turn(self, prompt: Content | None = None) -> Turn:
        """Return a `with` block for one turn. With no prompt, the turn carries on from the history as it stands."""
        return Turn(self._recorder, prompt)

    def request_header(self) -> Event[Any] | None:
        """Return the latest `request/header` event, or None if there is none. It reads only that event."""
        seq = self._buffer.open_state.request_header
        return None if seq is None else self.events[seq]

    @property
    def pending_calls(self) -> tuple[ToolCall, ...]:
        """The deferred calls that have no result yet, apart from those that are refused or expired.

        While a call is undecided, this and `approved_calls` ask the store for decisions, except in an async handler.
        """
        return tuple([call.call for call in self._waiting()])

    @property
    def approved_calls(self) -> tuple[ToolCall, ...]:
        """The calls that are approved and have not run, with the approver's arguments."""
        return tuple([call.call for call in self._waiting() if call.is_approved])

    @property
    def unknown_calls(self) -> tuple[ToolCall, ...]:
        """The calls whose outcome is unknown. Until the next step, `turn.tool` can give each another result."""
        return tuple([call.call for call in settleable_calls(self._recorder)])

    def derive_messages(self) -> list[Message]:
        """Return the model's history, in a new list. Only the first call reads the store."""
        return self._recorder.history.messages()

    aderive_messages = twin(derive_messages)

    def rewind(self, *, before: int) -> Event[Any]:
        """Make the history what it was just before seq `before`. The log keeps everything.

        A call that waited for approval there waits again, unless it has since run.
        """
        with self.together():
            with self._recorder.history.current() as current:
                changes_branch = type(before) is int and not current.only_appended_since(before)
            event = self._edit("history/rewind", lambda history: {"before": before})
            if changes_branch:
                correct_passed_over_calls(self._recorder, before)
            restore_waiting_calls(self._recorder, before)
        return event

    def switch(self, branch: Branch | int) -> Event[Any] | None:
        """Go back to one of `branches`, or to the one at that seq, as it last stood. It is logged as a rewind.

        Returns None, and logs nothing, if the session is already there.
        """
        check_kind("branch", branch, (Branch, int), "one of session.branches(seq), or its seq")
        if isinstance(branch, Branch) and branch.session_id != self.id:
            raise InvalidInput(f"that is not a branch of session {self.id!r}. Get one from its branches().")
        seq = branch.seq if isinstance(branch, Branch) else branch
        with self._recorder.order:
            # The branch may have grown since it was listed.
            end = next(each.end for each in self.branches(seq) if each.seq == seq)
            return None if end == self.seq else self.rewind(before=end)

    def replace(
        self,
        start: int,
        end: int,
        messages: Iterable[Message | Mapping[str, Any]],
        *,
        data: Mapping[str, Any] | None = None,
    ) -> Event[Any]:
        """Put `messages` in place of the history's messages from seq `start` through seq `end`.

        Each is a `Message`, or a dict of `role` and `content`. They all get the edit's seq. `data` holds
        fields of your own for the event, such as a `reason`.
        """
        check_kind("data", data, Mapping | None, "a dict")
        return self.append("history/replace", {**(data or {}), **edits.replacement(start, end, messages)})

    def exclude(self, seq: int, *, block: int | tuple[int, int] | None = None) -> Event[Any]:
        """Take a message out of the history, or put a placeholder in place of one of its blocks.

        `(0, 2)` is the third block inside the message's first, a tool result. Calls and results are
        emptied and not removed, so that they still pair. What remains gets the edit's seq.
        """
        return self._edit("history/replace", lambda history: edits.exclusion(history, seq, block))

    def clear_results(self, *, keep_last: int = 3, keep_chars: int = 5120) -> list[Event[Any]]:
        """Shorten the old tool results in the history, and return an edit for each message that changed.

        A long result keeps `keep_chars` characters from its two ends, and attachments become notes. The last
        `keep_last` results stay whole, as do those that the model has not read yet. The log keeps everything.
        """
        with self._recorder.order:
            planned = clearings(self.derive_messages(), keep_last, keep_chars)
            return [self.append("history/replace", data) for data in planned]

    aclear_results = twin(clear_results)

    def plan_compaction(self, *, keep_tokens: int, pin: int = 0) -> Cut | None:
        """Return the oldest span whose removal leaves about `keep_tokens` after it, or None if there is none.

        The first `pin` messages stay, as does the system prompt. A call is never parted from its result.
        """
        with self._recorder.order:
            open_calls = [call.id for call in self._buffer.open_state.calls]
            return edits.plan_cut(self.id, self.derive_messages(), open_calls, keep_tokens, pin)

    def compact(
        self, cut: Cut, summary: Content, *, usage: GivenUsage | None = None, model: str | None = None
    ) -> Event[Any]:
        """Put `summary` in place of the cut. Raises `StaleCut` if an edit has touched it since it was planned.

        `usage` is what `model` spent on the summary. It is recorded even if the cut is stale.
        """
        if not isinstance(cut, Cut) or cut.session_id != self.id:
            raise InvalidInput(f"that is not a cut of session {self.id!r}. Get one from its plan_compaction().")
        spent = None if usage is None else admit_usage(usage, model, "summary")
        billing = {} if spent is None else {"usage": spent.data["usage"], "model": model}
        try:
            return self._edit("history/replace", lambda history: edits.compaction(history, cut, summary) | billing)
        except StaleCut:
            if spent is not None:
                record_usage(self._recorder, spent)
            raise

    def record_usage(self, usage: GivenUsage, *, model: str, purpose: str | None = None) -> Event[Any]:
        """Count a model call that adds no reply, such as one for a title. It raises the store's format version."""
        return record_usage(self._recorder, admit_usage(usage, model, purpose))

    arecord_usage, arequest_header = twin(record_usage), twin(request_header)

    arewind, aexclude, acompact = twin(rewind), twin(exclude), twin(compact)
    areplace, aplan_compaction, aswitch = twin(replace), twin(plan_compaction), twin(switch)

    def flush(self) -> None:
        """Return once everything appended so far is durable, and every `session/flush` listener has run."""
        run(self._recorder.flushing())

    async def aflush(self) -> None:
        await arun(self._recorder.flushing())

    def close(self) -> None:
        """Flush the session and give up its ownership. A turn whose block is still open ends as aborted.

        If the last write fails this raises, and keeps the events: they are retried in the background, and by another
        `close`.
        """
        try:
            self._leave(None)
        except TurnlogError:
            raise
        except BaseException:
            self._abandon()
            raise

    async def aclose(self) -> None:
        await aleave(self._recorder, self._recorder.closing(), None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await aleave(self._recorder, self._recorder.closing(), error)

    def _leave(self, error: BaseException | None) -> None:
        leave(self._recorder, self._recorder.closing(), error)

    def _abandon(self) -> None:
        self._recorder.abort_open_turn()
        self._recorder.release()

    def _waiting(self) -> list[OpenCall]:
        buffer = self._buffer
        # A worker's loop is not held up: the turn read the decisions as it began, and a later one wakes the prompt.
        is_current = buffer.refusal is not None or (self._recorder.runs_submission and in_event_loop())
        verdicts = None if is_current else read_verdicts(buffer.stored, buffer.open_state)
        return still_waiting(buffer.open_state, verdicts)

    def _append_message(self, event_type: str, content: Content) -> Event[Any]:
        if type(content) is str:
            return self._recorder.append(admit_text(event_type, content))
        return self.append(event_type, {"content": content})

    def _admit(self, event_type: str | Payload, data: object) -> Draft:
        try:
            return admit(event_type, data)
        except InvalidEvent as error:
            raise InvalidEvent(f"session {self.id!r}: {error}") from None

    def _edit(self, event_type: str, plan: Callable[[History], dict[str, Any]]) -> Event[Any]:
        """Append the edit that `plan` makes from the current history, with no other append in between."""
        with self._recorder.order:
            with self._recorder.history.current() as history:
                draft = self._admit(event_type, plan(history))
            return self._recorder.append(draft)


def recorder_of(session: Session) -> Recorder:
    """Return what stands behind a session's public methods. This is for turnlog's own upper layers."""
    return session._recorder  # noqa: SLF001
