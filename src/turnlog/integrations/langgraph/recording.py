"""Logs one run as a turn, with its streamed text, in a session that is owned for the whole run."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from uuid import UUID

from ...sessions.session import Session
from .history import History
from .steps import Steps
from .thread import Thread

if TYPE_CHECKING:
    from .access import ThreadAccess


class Recording:
    """One run's turn. It streams one reply at a time, and passes over any that overlap it."""

    def __init__(self, access: "ThreadAccess", session: Session) -> None:
        self.session, self._access = session, access
        self.is_waiting = False
        """Whether the graph has stopped with a node left to run."""
        self._lock = threading.Lock()
        self._call: UUID | None = None
        """The model call whose text is logged."""
        self._is_a_sub_agents: Callable[[], bool] = bool
        self._text: list[str] = []
        """The text of the last reply, while it is unfinished."""

    def start(self) -> None:
        with self._steps() as (steps, thread):
            History(thread, self.session).check_is_langgraphs()
            steps.start_turn(self.session)
            self._access.recordings[self._access.id] = self

    def end(self, error: BaseException | None) -> None:
        """End the turn. If the run failed inside a reply, its text so far is kept."""
        with self._steps() as (steps, thread):
            if self._access.recordings.pop(self._access.id, None) is None:
                return  # The turn never started.
            with self._lock:
                text, self._call = "".join(self._text), None
            if error is not None and text:
                self.session.append("assistant/message", {"content": text, "interrupted": True})
            is_waiting = self.is_waiting or thread.is_at_an_interrupt() or bool(self.session.pending_calls)
            steps.end_turn(self.session, _reason(error, is_waiting))

    def begin_reply(self, call: UUID, is_a_sub_agents: Callable[[], bool]) -> None:
        """Follow a model call, unless another is being followed. Its first text says whether it is the thread's."""
        with self._lock:
            if self._call is None:
                self._call, self._is_a_sub_agents, self._text = call, is_a_sub_agents, []

    def add_text(self, call: UUID, text: str) -> None:
        if call != self._call or not text:
            return
        if not self._text and not self._start_step():
            self._call = None
            return
        with self._lock:
            if call == self._call:
                self._text.append(text)
                self.session.append("assistant/chunk", {"index": 0, "kind": "text", "delta": text})

    def end_reply(self, call: UUID, *, is_whole: bool) -> None:
        with self._lock:
            if call == self._call:
                self._call = None
                if is_whole:
                    self._text = []

    def _start_step(self) -> bool:
        """Start the step of a reply. Return False if the model call is a tool's or a sub-agent's."""
        if self.session.pending_calls or self._is_a_sub_agents():
            return False
        with self._access.threads.cached(self._access.id, self.session) as thread:
            steps = thread.attach(self.session, self._access.serde).steps(self.session)
            if steps.in_step:
                self.session.append("step/retry", {"turn": steps.turn, "step": steps.step})
            steps.start_step(self.session)
        return True

    @contextmanager
    def _steps(self) -> Iterator[tuple[Steps, Thread]]:
        with self._access.threads.writing(self._access.id, held=self.session) as (session, thread):
            yield thread.attach(session, self._access.serde).steps(session), thread


def _reason(error: BaseException | None, is_waiting: bool) -> dict[str, str]:
    """Return why a turn ended."""
    if error is None:
        return {"kind": "suspended" if is_waiting else "completed"}
    if isinstance(error, Exception):
        return {"kind": "error"}
    causes = {asyncio.CancelledError: "task", KeyboardInterrupt: "interrupt", GeneratorExit: "abandoned"}
    return {"kind": "aborted", "cause": causes.get(type(error), "shutdown")}
