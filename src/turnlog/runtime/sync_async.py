"""One implementation for sync and async callers.

Invariant: an operation learns the outcome of every wait that it starts, so it can always clean up.

An operation is a generator that yields a `Wait` for each blocking call. `run` makes the call in place. `arun` makes
it on a worker thread, and holds back a cancellation until the call has ended.

Each kind of work has a pool of threads of its own, so that no amount of one kind keeps another waiting.
"""

import contextvars
import functools
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from ..log.errors import InvalidState
from .wakeup import Wakeup

T = TypeVar("T")
P = ParamSpec("P")
Pool: TypeAlias = Literal["sessions", "calls", "upkeep", "listeners", "user"]

_THREADS: dict[Pool, int] = {
    "sessions": 32,  # Opening sessions, and their other writes.
    "calls": 32,  # The library's other short calls.
    "upkeep": 4,  # Work on a whole store. It must leave some of PostgreSQL's 8 connections to the rest.
    "listeners": 32,
    "user": 32,  # The twins that a program makes for itself.
}


class Done:
    """A task that waits for one outcome. Call this with the result and the error, from any thread."""

    __slots__ = ("call_soon", "error", "finished", "result")

    def __init__(self, call_soon: Callable[..., object], finished: Any) -> None:
        """`call_soon` runs a function in the task's event loop, and `finished` is an event of that loop."""
        self.call_soon, self.finished = call_soon, finished
        self.result: Any = None
        self.error: BaseException | None = None

    def __call__(self, result: Any, error: BaseException | None) -> None:
        finish_together([(self, result, error)])


Outcome: TypeAlias = tuple[Done, Any, BaseException | None]
"""A task, with the result and the error that it is to get."""


def finish_together(outcomes: Iterable[Outcome]) -> None:
    """Give each task its result and its error. Each event loop is woken once, since that costs a switch of threads."""
    by_loop: dict[Callable[..., object], list[Done]] = {}
    for done, result, error in outcomes:
        done.result, done.error = result, error
        by_loop.setdefault(done.call_soon, []).append(done)
    for call_soon, tasks in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting any more.
            call_soon(_wake, tasks)


def _wake(tasks: list[Done]) -> None:
    for done in tasks:
        done.finished.set()


def run_in_pool(pool: Pool, work: Callable[[], None]) -> None:
    """Have a thread of `pool` call `work`, in a copy of the caller's context."""
    _workers(os.getpid(), pool).submit(contextvars.copy_context().run, work)


class Wait:
    """A blocking call that an operation needs made. For an async caller, a thread of `pool` makes it."""

    def __init__(self, call: Callable[[], Any], pool: Pool = "sessions") -> None:
        self.call, self.pool = call, pool

    def block(self) -> Any:
        """Make the call on this thread, and return its result."""
        return self.call()

    def start(self, done: Done) -> None:
        """Start the call without blocking. When it ends, `done(result, error)` is called from any thread."""

        def work() -> None:
            try:
                result = self.call()
            except BaseException as error:
                done(None, error)
            else:
                done(result, None)

        run_in_pool(self.pool, work)


class Preload(Wait):
    """A read that only async callers make now, since later it would block their loop. Sync callers skip it."""

    def block(self) -> None:
        pass


class Pause(Wait):
    """A sleep. It is the one kind of wait that any cancellation cuts short."""

    def __init__(self, seconds: float) -> None:
        super().__init__(lambda: time.sleep(seconds))
        self.seconds = seconds


class Nap(Pause):
    """A pause that any thread can end early with `wake`, even before it has begun."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self._wakeup = Wakeup()
        self._done: Done | None = None

    def block(self) -> None:
        self._wakeup.wait(self.seconds)

    def start(self, done: Done) -> None:
        self._done = done
        if self._wakeup.is_set():
            done(None, None)

    def wake(self) -> None:
        """End the pause. Call this at most once."""
        self._wakeup.set()
        if self._done is not None:
            self._done(None, None)


class Await(Wait):
    """A wait for the awaitable that an async listener returned. A sync caller runs it in a new event loop."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self.awaitable = awaitable

    async def result(self) -> Any:
        return await self.awaitable

    def block(self) -> Any:
        import asyncio

        if in_event_loop():
            if hasattr(self.awaitable, "close"):  # Otherwise Python warns of a coroutine that was never awaited.
                self.awaitable.close()
            raise InvalidState(
                "a session/flush listener is async, so inside an event loop use aflush and `async with`."
            )
        return asyncio.run(self.result())


Steps: TypeAlias = Generator[Wait, Any, T]


def run(steps: Steps[T]) -> T:
    """Run an operation on this thread, and return its result.

    Whatever is raised while the operation is suspended is thrown into it, even a Ctrl-C between two waits.
    """
    advance: Callable[[Any], Wait] = steps.send
    outcome: Any = None
    while True:
        try:
            wait = advance(outcome)
            while True:
                wait = steps.send(wait.block())
        except BaseException as error:
            if steps.gi_suspended:  # type: ignore[attr-defined]
                advance, outcome = steps.throw, error
            elif error.__class__ is StopIteration:  # A Ctrl-C at a call of `isinstance` would lose the result.
                return error.value  # type: ignore[no-any-return]
            else:
                outcome = None  # The error refers to this frame, and a cycle would keep both.
                raise


async def arun(steps: Steps[T], *, interruptible: bool = True) -> T:
    """Run an operation without blocking the event loop, and return its result.

    A cancellation is thrown into the operation once its current wait has ended. If `interruptible` is false, the
    operation runs to its end instead. Either way, the cancellation is then raised.
    """
    result: Any = None
    error: BaseException | None = None
    cancelled: BaseException | None = None
    while True:
        try:
            wait = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as finished:
            if cancelled is not None:
                raise cancelled from None
            return finished.value  # type: ignore[no-any-return]
        except Exception:
            if cancelled is not None:
                raise cancelled from None
            raise
        result, error, interrupt = await _finish(wait, interruptible=interruptible and cancelled is None)
        if interrupt is not None and cancelled is None:
            cancelled = interrupt
            error = interrupt if interruptible else error


def twin(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make the async twin of a blocking function or method. A program's own twins never use turnlog's threads."""
    # The adapters use this public function too, so only the caller tells whose twin it is.
    caller = str(sys._getframe(1).f_globals.get("__name__"))  # noqa: SLF001
    return _twin(function, "calls" if caller.startswith("turnlog.") else "user")


def upkeep_twin(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make the async twin of a call that may work through a whole store. Only a few of them run at a time."""
    return _twin(function, "upkeep")


def _twin(function: Callable[P, T], pool: Pool) -> Callable[P, Coroutine[Any, Any, T]]:
    def steps(call: Callable[[], T]) -> Steps[T]:
        return (yield Wait(call, pool))  # type: ignore[no-any-return]

    @functools.wraps(function)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(steps(functools.partial(function, *args, **kwargs)))

    return wrapper


def in_event_loop() -> bool:
    """Return whether asyncio or trio is running on this thread."""
    return _asyncio_loop() is not None or ("trio" in sys.modules and sys.modules["trio"].lowlevel.in_trio_task())


def _asyncio_loop() -> Any:
    # asyncio is looked up and not imported, because importing it would double the time that `import turnlog` takes.
    events = sys.modules.get("asyncio.events")
    return events and events._get_running_loop()  # noqa: SLF001


def _anyio_in_use() -> Any:
    """Return anyio, or None if it has never run on asyncio. Then no task is in one of its scopes.

    Many programs import it without using it, and its first use takes 20 ms to load its backend.
    """
    return sys.modules["anyio"] if "anyio._backends._asyncio" in sys.modules else None


async def _finish(wait: Wait, *, interruptible: bool) -> tuple[Any, BaseException | None, BaseException | None]:
    """Carry out one wait. Return its result, its error, and any cancellation that came meanwhile."""
    loop = _asyncio_loop()
    library: Any = sys.modules["asyncio" if loop else "trio"]
    cancellation = library.CancelledError if loop else library.Cancelled
    # anyio's and trio's scopes cancel at every await until they are left, unless shielded.
    scopes: Any = _anyio_in_use() if loop else library
    shield: AbstractContextManager[Any] = scopes.CancelScope(shield=True) if scopes else nullcontext()
    call_soon = loop.call_soon_threadsafe if loop else library.lowlevel.current_trio_token().run_sync_soon
    done = Done(call_soon, library.Event())
    interrupt = None
    try:
        if isinstance(wait, Pause):
            await _sleep(wait, done, library)
            return None, None, None
        with shield:
            if isinstance(wait, Await):
                done.result = await wait.result()
            else:
                wait.start(done)
                while not done.finished.is_set():
                    try:
                        await done.finished.wait()
                    except cancellation as error:
                        interrupt = error
        if scopes and interruptible and interrupt is None:
            await scopes.lowlevel.checkpoint_if_cancelled()
    except cancellation as error:
        interrupt = error
    except Exception as error:
        done.error = error
    return done.result, done.error, interrupt


async def _sleep(pause: Pause, done: Done, library: Any) -> None:
    """Sleep through a pause with `library`, which is asyncio or trio."""
    if not isinstance(pause, Nap):
        await library.sleep(pause.seconds)
        return
    pause.start(done)
    if library.__name__ == "trio":
        with library.move_on_after(pause.seconds):
            await done.finished.wait()
    else:
        library.get_running_loop().call_later(pause.seconds, done.finished.set)
        await done.finished.wait()


@functools.cache
def _workers(pid: int, pool: Pool) -> Any:
    """Return a pool's executor, whose threads start only as they are needed.

    `pid` is in the cache's key because threads do not survive a fork.
    """
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS[pool], thread_name_prefix=f"turnlog-{pool}")
