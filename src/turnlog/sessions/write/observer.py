"""What a store tells the one observer that it may have, which is how telemetry follows its work.

Unlike a listener, an observer hears of the `with` blocks, and is spared the chunks that only extend a stream. Its
methods never raise. A store without one does no more than see that it has none.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from ...log.event_types import TraceParent
from ...log.events import Event
from ...log.open_calls import OpenCall

if TYPE_CHECKING:
    from .recorder import Recorder

Leaving: TypeAlias = Callable[[BaseException | None], None]
"""A function to call as a block starts to end, with the exception that ends it."""


class TurnOrigin(NamedTuple):
    """Where a turn comes from: the `submit` that asked for it, and the earlier turn whose work it carries on."""

    number: int
    attempt: int
    submitted: TraceParent | None
    continued: TraceParent | None


class Observer(Protocol):
    def submitting(self, id: str, queue: str) -> tuple[TraceParent | None, Leaving] | None:
        """Hear that a prompt is being submitted. Return what to store with it, and what to call afterwards."""

    def turn_starting(self, recorder: "Recorder", origin: TurnOrigin) -> TraceParent | None:
        """Hear that `turn/start` is about to be appended, and return what to store in it."""

    def turn_entered(self, recorder: "Recorder") -> Leaving | None:
        """Hear that the body of a turn's block is about to run."""

    def step_entered(self, recorder: "Recorder") -> Leaving | None:
        """Hear that the body of a step's block is about to run."""

    def tool_entered(self, recorder: "Recorder", call: OpenCall) -> Leaving | None:
        """Hear that the body of a tool's block is about to run."""

    def appended(self, recorder: "Recorder", event: Event[Any]) -> None:
        """Hear of an event that has just happened. The caller holds the recorder's `order`."""

    def committed(self, seconds: float, error: Exception | None) -> None:
        """Hear how long a commit took, and why it failed if it did."""

    def lost(self, count: int) -> None:
        """Hear that some open sessions have been taken over, deleted or erased. Each is reported once."""
