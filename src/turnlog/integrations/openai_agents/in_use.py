"""Remembers which stored session each run began with, so that a run cannot store what was erased or redacted.

The SDK tells a store nothing of its runs. But a run begins with a read, and writes from that task or from tasks that
it starts. So a context variable keeps apart the runs that share one `TurnlogSession`.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from ...sessions.session import Session
from ..callers import frames_of
from ..redactions import ReadPoint

_DEPTH = 100
_OPENING_READ = "prepare_input_with_session"


@dataclass
class Use:
    """How the session stood when a run first read it or wrote to it. The run writes to no later one with that id."""

    start: ReadPoint | None = None
    has_read: bool = False

    def check(self, session: Session) -> None:
        """Raise `RedactedMeanwhile` if the session has been redacted since this use read it."""
        if self.has_read and self.start is not None:
            self.start.check(session)


class Uses:
    """The uses of one `TurnlogSession`. A task that has not read it shares the use of the last one that did."""

    def __init__(self) -> None:
        self._latest = Use()

    def current(self) -> Use:
        uses, use = _of_task.get() or (None, self._latest)
        return use if uses is self else self._latest

    def note_read(self, found: ReadPoint | None) -> None:
        """Note a read. Only one that begins a run, or is outside one, gets past a deletion or a redaction."""
        use = self.current()
        if use.start is None:
            use.start = found
        elif found is None or found.incarnation != use.start.incarnation:
            if _is_mid_run():
                return
            use = self._latest = Use(found)
        use.has_read = True
        _of_task.set((self, use))


_of_task: ContextVar[tuple[Uses, Use] | None] = ContextVar("turnlog_agents_use", default=None)


def runner_frames() -> list[FrameType]:
    """Return the frames of the SDK's runner among the callers, innermost first."""
    return [frame for frame in frames_of("agents", _DEPTH) if frame.f_globals["__name__"].startswith("agents.run")]


def is_opening_read(frames: list[FrameType]) -> bool:
    """Return whether the runner whose `frames` these are is reading the history that a run begins with."""
    return any(frame.f_code.co_name == _OPENING_READ for frame in frames)


def _is_mid_run() -> bool:
    """Return whether the SDK's runner is among the callers, other than to read the history that a run begins with."""
    frames = runner_frames()
    return bool(frames) and not is_opening_read(frames)
