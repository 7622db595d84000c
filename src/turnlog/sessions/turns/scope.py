"""A `with` block over a live session, written once for `with` and `async with`."""

import logging
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Self

from ...log.errors import InvalidState, TurnCancelled
from ...log.strict_json import clean_text
from ...runtime.garbage_collection import collecting
from ...runtime.interrupts import Guarded, reraise_interrupt
from ...runtime.late_exits import run_later
from ...runtime.reentry import reentered
from ...runtime.sync_async import Steps, arun, run
from ..write.observer import Leaving, Observer
from ..write.recorder import Recorder

logger = logging.getLogger("turnlog")

_LONGEST_ERROR = 4000
_CAUSES = {KeyboardInterrupt: "interrupt", SystemExit: "shutdown", GeneratorExit: "abandoned"}


class Scope(Guarded):
    """The base of `Turn`, `Step` and `ToolRun`.

    Entering the block can be cancelled, and then undoes itself. Leaving it always runs to the end.
    """

    _recorder: Recorder
    _entered = False
    _leaving: Leaving | None = None
    """What the store's observer wants called as the block ends."""

    def _enter(self) -> Steps[None]:
        """Log the start of the block, and wait for whatever its body needs."""
        raise NotImplementedError

    def _tell(self, observer: Observer) -> Leaving | None:
        """Tell the store's observer that the block's body is about to run."""
        raise NotImplementedError

    def _end(self, error: BaseException | None) -> None:
        """Log whatever the block still lacks to be closed. It does not wait, and can be called again."""
        raise NotImplementedError

    def _exit(self, error: BaseException | None) -> Steps[None]:
        """End the block, and wait for whatever must be durable afterwards."""
        self._end(error)
        yield from ()

    def __enter__(self) -> Self:
        steps = self._entering()
        self._guard()
        run(steps)
        return self

    async def __aenter__(self) -> Self:
        await arun(self._entering())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._tell_of_exit(error)
        await aleave(self._recorder, self._exit(error), error)

    def _leave(self, error: BaseException | None) -> None:
        self._tell_of_exit(error)
        leave(self._recorder, self._exit(error), error)

    def _abandon(self) -> None:
        """End a block whose entry or exit was cut short by an interrupt such as Ctrl-C."""
        self._tell_of_exit(None)
        self._end(TurnCancelled("the block was interrupted", cause="interrupt"))

    def _tell_of_exit(self, error: BaseException | None) -> None:
        if self._leaving is not None:
            leaving, self._leaving = self._leaving, None
            leaving(error)

    def _entering(self) -> Steps[None]:
        if self._entered:
            raise InvalidState(f"a {type(self).__name__} can be entered only once. Make a new one.")
        self._entered = True
        return self._enter_or_undo()

    def _enter_or_undo(self) -> Steps[None]:
        try:
            yield from self._enter()
            if (observer := self._recorder.store_listeners.observer) is not None:
                self._leaving = self._tell(observer)
        except BaseException as error:
            _run_when_safe(self._recorder, error, partial(self._end, error))
            raise


def leave(recorder: Recorder, steps: Steps[None], error: BaseException | None) -> None:
    """Run the steps that leave a block. If that is unsafe here, another thread runs them later."""
    _run_when_safe(recorder, error, partial(run, unless_raising(steps, error)))


async def aleave(recorder: Recorder, steps: Steps[None], error: BaseException | None) -> None:
    """Run the steps that leave a block, off the event loop. A cancellation is held until they end."""
    if _is_unsafe_here(recorder, error):
        leave(recorder, steps, error)
    else:
        await arun(unless_raising(steps, error), interruptible=False)


def _run_when_safe(recorder: Recorder, error: BaseException | None, work: Callable[[], None]) -> None:
    if _is_unsafe_here(recorder, error):
        run_later(work)
    else:
        work()


def _is_unsafe_here(recorder: Recorder, error: BaseException | None) -> bool:
    """Return whether a dropped generator is leaving its block in the middle of other work on this thread."""
    return collecting() or (
        isinstance(error, GeneratorExit) and reentered(recorder.committer, recorder.buffer.stored.db)
    )


def unless_raising(steps: Steps[None], error: BaseException | None) -> Steps[None]:
    """Run clean-up steps. If `error` is already being raised, log their failure so that it does not hide it."""
    try:
        yield from steps
    except Exception as failure:
        if error is None:
            raise
        reraise_interrupt(failure)
        logger.error("while handling %s: %s", type(error).__name__, failure)


def is_cancellation(error: BaseException | None) -> bool:
    """Return whether `error` means that the block was stopped from outside, and not that it failed."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return error is not None and (isinstance(error, TurnCancelled) or not isinstance(error, Exception))


def abort_cause(error: BaseException | None) -> str:
    """Return the word that says why a cancellation stopped a turn."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TurnCancelled):
        return error.cause
    # asyncio, Trio and gevent each cancel a task with an exception of their own.
    return next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), "task")


def lone_cancel(error: BaseException | None) -> TurnCancelled | None:
    """Return the first `TurnCancelled` of an exception group that holds nothing else, and otherwise None."""
    if not isinstance(error, BaseExceptionGroup) or error.split(TurnCancelled)[1] is not None:
        return None
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error if isinstance(error, TurnCancelled) else None


def describe(error: BaseException) -> str:
    """Return an error's type and message, as text that is short and clean enough to store."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return clean_text(f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_ERROR])
