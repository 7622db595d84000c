"""Tells a run that its session was redacted after it read it.

A run keeps what it has read in memory, and its model has seen that too. So whatever it writes next may bring the
secret back. The secret itself is kept nowhere, so it cannot be taken out of that write.
"""

from typing import NamedTuple, Self

from ..log.errors import TurnlogError
from ..log.header import SessionHeader
from ..sessions.read.views import SessionView
from ..sessions.session import Session

REDACTED = "session/redacted"


class RedactedMeanwhile(TurnlogError):
    """A session was redacted after a run read it, so the run's write was not stored."""


class ReadPoint(NamedTuple):
    """How a session stood when a run read it. Pass its `header` to a write as `same_as`, and `check` in that write."""

    header: SessionHeader
    incarnation: str
    seq: int

    @classmethod
    def of(cls, source: Session | SessionView) -> Self:
        return cls(source.header, source.incarnation, source.seq)

    def is_redacted_in(self, source: Session | SessionView) -> bool:
        """Return whether the session has been redacted since. It reads nothing unless some event was rewritten."""
        if source.incarnation == self.incarnation:
            return False
        return next(source.events.select(REDACTED, start=self.seq), None) is not None

    def check(self, source: Session | SessionView) -> None:
        """Raise `RedactedMeanwhile` if the session has been redacted since."""
        if self.is_redacted_in(source):
            raise RedactedMeanwhile(
                f"session {source.id!r} was redacted after this run had read it, and the run may still hold the "
                "secret, so nothing more of it is stored. Start a new run, which reads the session again."
            )
