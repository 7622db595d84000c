"""A `with` block over a live session, written once for `with` and `async with`."""

from types import TracebackType
from typing import Self

from ..log.boundary import clean_text
from ..log.errors import InvalidState, TurnCancelled
from ..log.registration import logger
from .waiting import Steps, arun, run

_LONGEST_ERROR = 4000


class Scope:
    """Entering can be cancelled, and then undoes itself. Leaving always runs to its end."""

    _entered = False

    def _enter(self) -> Steps[None]:
        raise NotImplementedError

    def _exit(self, error: BaseException | None) -> Steps[None]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        run(self._entering())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        run(self._leaving(error))

    async def __aenter__(self) -> Self:
        await arun(self._entering())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await arun(self._leaving(error), interruptible=False)

    def _entering(self) -> Steps[None]:
        if self._entered:
            raise InvalidState(f"a {type(self).__name__} can be entered only once. Make a new one.")
        self._entered = True
        return self._enter()

    def _leaving(self, error: BaseException | None) -> Steps[None]:
        return unless_raising(self._exit(error), error)


def unless_raising(steps: Steps[None], error: BaseException | None) -> Steps[None]:
    """Clean up. If `error` is already on its way out, a failure here is logged and does not hide it."""
    try:
        yield from steps
    except Exception as failure:
        if error is None:
            raise
        logger.error("while handling %s: %s", type(error).__name__, failure)


def is_cancellation(error: BaseException | None) -> bool:
    """Whether the block was stopped from outside, as opposed to failing."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return error is not None and (isinstance(error, TurnCancelled) or not isinstance(error, Exception))


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return clean_text(f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_ERROR])
