"""`with` blocks that an exception from a signal handler cannot leave half done.

Invariant: once a `Guarded` block has called `_guard`, either its `_leave` runs to the end or its `_abandon` is
called, before any outer block exits.

An interrupt is an exception from a signal handler, such as Ctrl-C or an alarm's timeout. It can be raised as any
Python function starts, `__exit__` included, so no `try` inside that function is enough. But a `with` statement
keeps the `__exit__` that it looked up for exactly as long as the statement runs. So each lookup here returns a new
object, and the block holds a weak reference to it. If that object is freed before the exit has finished, the weak
reference's callback calls `_abandon` at once.
"""

import contextlib
import logging
import signal
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator
from functools import partial, wraps
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

from ..log.errors import TurnlogError
from .garbage_collection import collecting

T = TypeVar("T")
P = ParamSpec("P")


class _Method(property):
    """A property that stands in for a method. It can also be called on its class, as `ExitStack` does."""

    def __call__(self, instance: object, *args: object) -> Any:
        return self.__get__(instance)(*args)


class Guarded:
    """A context manager that cleans up even if its entry or its exit is interrupted.

    A subclass writes `_leave` and `_abandon` in place of `__exit__`. Its `__enter__` calls `_guard` before it
    acquires anything.
    """

    _offered: object = None
    """A weak reference to the `__exit__` that was last looked up."""
    _watched: object = None
    """The same reference, from `_guard` until the exit has finished."""

    def _leave(self, error: BaseException | None) -> bool | None:
        """Do the work of `__exit__`."""
        raise NotImplementedError

    def _abandon(self) -> None:
        """Clean up after an entry or an exit that was cut short at any point, or that never started."""
        raise NotImplementedError

    def _guard(self) -> None:
        """Start watching the `__exit__` that the `with` statement looked up just before it called `__enter__`."""
        self._watched, self._offered = self._offered, None

    def _offer_exit(self) -> Callable[..., bool | None]:
        """Return a new `__exit__` for one `with` statement, and keep a weak reference to it."""
        offer = partial(self._run_exit)  # The interpreter would unpack a bound method, and drop it early.
        self._offered = weakref.ref(offer, self._exit_dropped)
        return offer

    def _run_exit(self, kind: object, error: BaseException | None, traceback: object) -> bool | None:
        """Run `_leave`, and stop watching unless something unexpected cut it short."""
        try:
            handled = self._leave(error)
        except TurnlogError:  # The exit ran its course, and this is its outcome.
            self._watched = None
            raise
        self._watched = None
        return handled

    def _exit_dropped(self, offer: object) -> None:
        """Call `_abandon` if the `with` statement has let go of an `__exit__` that never finished."""
        # The collector drops the exit of a suspended generator first, and then runs it all the same.
        if offer is self._watched and not collecting():
            self._watched = None
            try:
                self._abandon()
            except Exception as error:
                logging.getLogger("turnlog").error("while cleaning up after an interrupt: %s", error)

    if TYPE_CHECKING:

        def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    else:
        __exit__ = _Method(_offer_exit)


class GuardedResource(Guarded):
    """A guarded block for something that is held before its `with` statement starts, such as an open session.

    An interrupt before `_guard` would leak it, so looking up `__exit__` and calling `__enter__` need protection
    too. Each of them resumes a generator, because a generator can resume inside a `try`, while a function starts
    outside it.
    """

    def __init__(self) -> None:
        self._next_entry, self._next_exit = self._covered(self._enter), self._covered(self._offer_exit)

    def _enter(self) -> Self:
        self._guard()
        return self

    def _covered(self, function: Callable[[], T]) -> Callable[[], T | None]:
        """Wrap `function` so that an interrupt at any moment of a call, even the first, leads to `_abandon`."""

        def calls() -> Generator[T | None, None, None]:
            try:
                yield None
                while True:
                    yield function()
            except GeneratorExit:
                raise
            except BaseException:
                GuardedResource.__init__(self)  # This generator has ended, so the next call needs a new one.
                self._abandon()
                raise

        call = calls().__next__
        call()  # This runs the generator to its first `yield`, inside the `try`.
        return call

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...

    else:
        __enter__ = _Method(attrgetter("_next_entry"))
        __exit__ = _Method(methodcaller("_next_exit"))


class Finally(Guarded):
    """A `finally` clause that is run again if it is interrupted. Acquire what it releases inside the block."""

    def __init__(self, release: Callable[[], object]) -> None:
        self._release = release

    def __enter__(self) -> None:
        self._guard()

    def _leave(self, error: BaseException | None) -> None:
        self._release()

    def _abandon(self) -> None:
        self._release()


class _GeneratorBlock(Guarded, Generic[T]):
    """The guarded block that `guarded` makes. Abandoning it closes the generator, which runs its `finally`."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        self._guard()
        return self._manager.__enter__()  # type: ignore[no-any-return]

    def _leave(self, error: BaseException | None) -> bool | None:
        kind = None if error is None else type(error)
        return self._manager.__exit__(kind, error, getattr(error, "__traceback__", None))  # type: ignore[no-any-return]

    def _abandon(self) -> None:
        self._manager.gen.close()


def guarded(function: Callable[P, Iterator[T]]) -> Callable[P, _GeneratorBlock[T]]:
    """Decorate a generator as `contextlib.contextmanager` does, except that no interrupt can leave it suspended."""
    manager = contextlib.contextmanager(function)

    @wraps(function)
    def block(*args: P.args, **kwargs: P.kwargs) -> _GeneratorBlock[T]:
        return _GeneratorBlock(manager(*args, **kwargs))

    return block


class Converted(Generic[T]):
    """A block that yields `convert` of what another yields. Its exit is that block's own, and so is as safe."""

    __slots__ = ("_block", "_convert")

    def __init__(self, block: contextlib.AbstractContextManager[Any], convert: Callable[[Any], T]) -> None:
        self._block, self._convert = block, convert

    def __enter__(self) -> T:
        return self._convert(self._block.__enter__())

    if TYPE_CHECKING:

        def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    else:
        __exit__ = _Method(attrgetter("_block.__exit__"))


def reraise_interrupt(error: Exception) -> None:
    """Raise `error` again if it came from a signal handler, and otherwise return.

    Call this wherever any `Exception` is caught and logged. An alarm's exception is meant for the program, and does
    not mean that the code which it interrupted has failed.
    """
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    try:
        if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error
        if error.__suppress_context__ and isinstance(error.__context__, Exception):  # A library has wrapped it.
            reraise_interrupt(error.__context__)
    finally:
        # The error's traceback holds this frame. That cycle would leave a dropped connection to the garbage
        # collector, and Python discards an interrupt that is raised in the connection's `__del__`.
        del error
