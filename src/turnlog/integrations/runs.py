"""Records a framework's run as one turn of a session, with a step for each call to the model."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar

from ..log.errors import InvalidState, TurnCancelled
from ..log.values import FrozenDict
from ..runtime.sync_async import twin
from ..sessions.session import Session
from ..sessions.turns.step import Step
from ..sessions.turns.turn import Turn
from ..store.store import SessionStore

# This is a context variable, so that a run's own writes are told from those of another task with the same adapter.
_runs: ContextVar[FrozenDict[tuple[SessionStore, str], "Run"]] = ContextVar("runs", default=FrozenDict())  # noqa: B039


class Run:
    """A run in progress, which owns its session until it ends.

    Whoever records the run sets `outcome` if it failed without an exception leaving the block. `stops` are the
    framework's own exceptions for a run that was cancelled.
    """

    def __init__(self, session: Session, stops: tuple[type[Exception], ...] = ()) -> None:
        self.session = session
        self._stops: tuple[type[Exception], ...] = (TurnCancelled, *stops)
        self.open = True
        self.outcome: BaseException | None = None
        self.used_tools = False
        self.saved = False
        """Whether the framework has stored all that the run has done."""
        self._turn: Turn = session.turn()
        self._in_turn = ExitStack()
        self._step: Step | None = None
        self._streaming = False

    async def next_step(self) -> bool:
        """Start the next step, and make everything so far durable before the model is called.

        Return whether anything from the inbox may have been appended.
        """
        step, self._step = self._step, None
        if step is not None:
            await step.__aexit__(None, None, None)
        start = self.session.seq
        self._step = await self._turn.step().__aenter__()
        self._streaming, self.saved = True, False
        return self.session.seq > start + 1

    def delta(self, kind: str, text: str) -> None:
        """Log a piece of streamed text, unless the step has its reply. `kind` is "text" or "reasoning"."""
        if self._step is not None and self._streaming:
            (self._step.text_delta if kind == "text" else self._step.reasoning_delta)(text)

    def restart_stream(self) -> None:
        """Discard what this step has streamed so far."""
        if self._step is not None and self._streaming:
            self._step.discard()

    def replied(self) -> None:
        """Stop logging the stream once the step's reply is appended, so that its text is not kept twice."""
        self.restart_stream()
        self._streaming = False

    async def start_tool(self, id: str, name: str, arguments: str) -> None:
        """Log durably that a tool is about to run. Raises `TurnCancelled` if the turn was cancelled."""
        await self._turn.acheck_cancelled()
        self.used_tools = True
        self.session.append("tool/call", {"callId": id, "name": name, "arguments": arguments})
        await self.session.aflush()

    def stop(self) -> None:
        """Mark the run as cancelled, unless it has already failed."""
        self.outcome = self.outcome or TurnCancelled()

    @property
    def cancelled(self) -> bool:
        error = self.outcome
        return error is not None and (isinstance(error, self._stops) or not isinstance(error, Exception))

    @asynccontextmanager
    async def turn(self, store: SessionStore) -> AsyncIterator[None]:
        """Make the block one turn. In it, and in tasks started there, `current` finds this run."""
        _runs.set(_runs.get() | {(store, self.session.id): self})
        try:
            await twin(self._in_turn.enter_context)(self._turn)  # `async with` would read the whole history.
            yield
        except BaseException as error:
            self.outcome = error
            raise
        finally:
            self.open = False
            # Another task may be the one that ends the block, and it must keep its own runs.
            _runs.set(FrozenDict({key: run for key, run in _runs.get().items() if run is not self}))
            await twin(self._end_turn)()

    async def next_turn(self) -> None:
        """End the turn with its outcome, and start another. Raises `TurnCancelled` if the turn was cancelled."""

        def turn_over() -> None:
            self._turn.check_cancelled()
            self._end_turn()
            self.outcome, self._turn, self._step = None, self.session.turn(), None
            self._in_turn.enter_context(self._turn)

        await twin(turn_over)()

    def _end_turn(self) -> None:
        # A framework has exceptions of its own for a stop. Any other cancellation already tells the turn its cause.
        outcome = self.outcome
        if self.cancelled and isinstance(outcome, Exception) and not isinstance(outcome, TurnCancelled):
            outcome = TurnCancelled()
        elif isinstance(outcome, GeneratorExit):
            outcome = TurnCancelled(cause="abandoned")
        self._in_turn.__exit__(None if outcome is None else type(outcome), outcome, None)


def current(store: SessionStore, id: str) -> Run | None:
    """Return the run of session `id` that the calling task is part of, if there is one."""
    run = _runs.get().get((store, id))
    return run if run is not None and run.open else None


def refuse_nesting(store: SessionStore, id: str) -> None:
    """Raise if the calling task is already recording session `id`, since it would wait for itself."""
    if current(store, id) is not None:
        raise InvalidState(
            f"session {id!r} is already being recorded by this task. Use that recording, or end it first."
        )
