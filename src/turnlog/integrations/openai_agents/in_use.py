"""Remembers which stored session each run began with, so that a run cannot store an erased conversation again.

The SDK tells a store nothing of its runs. But a run begins with a read, and writes from that task or from tasks that
it starts. So a context variable keeps apart the runs that share one `TurnlogSession`.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from ...log.header import SessionHeader
from ..callers import frames_of

_DEPTH = 100
_OPENING_READ = "prepare_input_with_session"


@dataclass
class Use:
    """The header of the session that a run has read or written to. It writes to no later one with that id."""

    header: SessionHeader | None = None


class Uses:
    """The uses of one `TurnlogSession`. A task that has not read it shares the use of the last one that did."""

    def __init__(self) -> None:
        self._latest = Use()

    def current(self) -> Use:
        uses, use = _of_task.get() or (None, self._latest)
        return use if uses is self else self._latest

    def note_read(self, header: SessionHeader | None) -> None:
        """Note what a read found. Only a read that begins a run, or is outside one, gets past a deletion."""
        use = self.current()
        if use.header is None:
            use.header = header
        elif header is None or header.created_at != use.header.created_at:
            if _is_mid_run():
                return
            use = self._latest = Use(header)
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
