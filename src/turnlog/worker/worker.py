"""`Worker` runs a handler for each submitted prompt: an async one as a task, and a sync one on a thread."""

import contextvars
import inspect
import logging
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from ..log.arguments import check_kind, check_range, checked_seconds
from ..log.errors import InvalidInput, InvalidState
from ..runtime.sync_async import Steps, arun, in_event_loop, run, twin
from ..sessions.turns.turn import Turn
from ..sessions.work.one_session import claiming_next
from ..sessions.work.submitted_turn import SubmittedTurn
from ..storage.submissions import queue_tag
from ..store.store import SessionStore, live_sessions_of
from ..store.submit import checked_name
from .dispatcher import Dispatcher, Job, Settings

# asyncio is imported only where it is used, because it would double the time that `import turnlog` takes.
if TYPE_CHECKING:
    import asyncio

logger = logging.getLogger("turnlog")

Handler: TypeAlias = Callable[[Turn], object]

_ALREADY_RUNNING = "this worker is already running. Make another, or raise its concurrency."


class Worker:
    """Runs `handler(turn)` for each prompt that is submitted to `queue`, up to `concurrency` sessions at once.

    A prompt fails after `attempts` tries in a row have raised or crashed without finishing a step. When the worker
    is stopped, its turns have `grace` seconds to finish, and the rest are left to the next worker.

    `with` runs it in the background, and `async with` does so on the caller's event loop. Leaving either stops it.
    """

    def __init__(
        self,
        store: SessionStore,
        handler: Handler,
        *,
        concurrency: int = 16,
        queue: str = "default",
        attempts: int = 5,
        grace: float = 25.0,
    ) -> None:
        check_kind("store", store, SessionStore, "what turnlog.open() returned")
        if not callable(handler) or inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            raise InvalidInput(f"handler must be a function that takes a turn and does not yield, not {handler!r:.60}.")
        check_range("concurrency", concurrency, 1, 10_000)
        check_range("attempts", attempts, 1, 1_000_000)
        tag = queue_tag(checked_name(queue, "queue"))
        self._settings = Settings(tag, concurrency, attempts, checked_seconds("grace", grace))
        self.store, self.queue = store, queue
        self._live_sessions, self._handler = live_sessions_of(store), handler
        self._is_async = inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)
        self._dispatcher: Dispatcher | None = None
        self._stop_requested = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._background_thread: threading.Thread | None = None
        self._background_task: asyncio.Task[None] | None = None

    def run(self) -> None:
        """Work until `stop` is called or the store is closed.

        On the main thread, SIGTERM and Ctrl-C call `stop`, and a second signal ends the grace period.
        """
        import asyncio

        _refuse_event_loop("run")
        with self._stopping_on_signals():
            asyncio.run(self.arun())

    async def arun(self) -> None:
        """Do what `run` does on the caller's asyncio loop, but leave signals alone. A cancellation gives no grace."""
        import asyncio

        if self._dispatcher is not None:
            raise InvalidState(_ALREADY_RUNNING)
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        self._dispatcher = dispatcher = Dispatcher(
            self._live_sessions, self._settings, lambda job: self._start(dispatcher, job, loop, context.copy())
        )
        try:
            if self._stop_requested:
                dispatcher.stop(0)
            dispatching = _on_a_thread(dispatcher.run, loop)
            try:
                await asyncio.shield(dispatching)
            except asyncio.CancelledError:
                dispatcher.stop(0)
                await dispatching
                raise
        finally:
            self._dispatcher, self._stop_requested = None, False

    def stop(self) -> None:
        """Stop claiming work, so that `run` returns once the grace period allows. It does not wait for that."""
        self._stop_requested = True
        if (dispatcher := self._dispatcher) is not None:
            dispatcher.stop(self._settings.grace)

    def run_one(self, id: str) -> None:
        """Run one session's prompts here and now, and return when it has nothing runnable.

        It waits out a backoff. It returns at once if another worker is running the session.
        """
        import asyncio

        if self._is_async:
            _refuse_event_loop("run_one")
            asyncio.run(self.arun_one(id))
            return
        while (turn := run(self._claiming_next(id))) is not None:
            self._run_sync(turn, lambda result: asyncio.run(_awaited(result)))

    async def arun_one(self, id: str) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        while (turn := await arun(self._claiming_next(id))) is not None:
            if self._is_async:
                await self._run_async(turn)
                continue
            try:
                await _on_a_thread(partial(self._run_sync, turn, partial(_await_on, loop)), loop)
            except asyncio.CancelledError:
                await twin(turn.hand_on)()
                raise

    def __enter__(self) -> Self:
        if self._background_thread is not None or self._dispatcher is not None:
            raise InvalidState(_ALREADY_RUNNING)
        context = contextvars.copy_context()
        self._background_thread = threading.Thread(
            target=context.run, args=(self.run,), name="turnlog-worker", daemon=True
        )
        self._background_thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        thread, self._background_thread = self._background_thread, None
        if thread is not None:
            self.stop()
            thread.join()
            self._stop_requested = False

    async def __aenter__(self) -> Self:
        import asyncio

        if self._background_task is not None or self._dispatcher is not None:
            raise InvalidState(_ALREADY_RUNNING)
        self._background_task = asyncio.create_task(self.arun())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        task, self._background_task = self._background_task, None
        if task is not None:
            self.stop()
            await task
            self._stop_requested = False

    def _claiming_next(self, id: str) -> Steps[SubmittedTurn | None]:
        return claiming_next(self._live_sessions, id, self._settings.queue, self._settings.attempts)

    def _start(
        self, dispatcher: Dispatcher, job: Job, loop: "asyncio.AbstractEventLoop", context: contextvars.Context
    ) -> None:
        """Start a claimed turn. The dispatcher's thread calls this."""

        def on_thread() -> None:
            try:
                with suppress(BaseException):  # The turn has recorded it, even a handler's SystemExit.
                    self._run_sync(job.turn, partial(_await_on, loop))
            finally:
                dispatcher.finished(job)

        async def as_task() -> None:
            import asyncio

            task = asyncio.current_task()
            assert task is not None
            job.interrupt = partial(loop.call_soon_threadsafe, task.cancel)
            try:
                with suppress(SystemExit):
                    await self._run_async(job.turn)
            finally:
                dispatcher.finished(job)

        def create_task() -> None:
            task = loop.create_task(as_task(), context=context)
            self._tasks.add(task)  # The loop keeps only a weak reference.
            task.add_done_callback(self._tasks.discard)

        if self._is_async:
            loop.call_soon_threadsafe(create_task)
        else:
            # It is a daemon, so that a handler which outlasts the grace period does not keep the process alive.
            threading.Thread(target=context.run, args=(on_thread,), name="turnlog-handler", daemon=True).start()

    def _run_sync(self, turn: SubmittedTurn, wait_for: Callable[[Awaitable[Any]], object]) -> None:
        """Run one try. `wait_for` serves a handler that only returns a coroutine, as a lambda does."""
        with _reporting(turn), turn:
            if turn.needs_handler and inspect.isawaitable(result := self._handler(turn)):
                wait_for(result)

    async def _run_async(self, turn: SubmittedTurn) -> None:
        with _reporting(turn):
            async with turn:
                if turn.needs_handler:
                    await self._handler(turn)  # type: ignore[misc]

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(number: int, frame: object) -> None:
            if self._stop_requested and (dispatcher := self._dispatcher) is not None:
                dispatcher.stop(0)
            self.stop()

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
        previous = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


@contextmanager
def _reporting(turn: SubmittedTurn) -> Iterator[None]:
    """Keep a try's error from the worker. The turn has logged a handler's error, unless it lost its session first."""
    try:
        yield
    except Exception as error:
        if not turn.recorded:
            logger.error("the turn in session %r ended early, and is left to another try: %s", turn.session.id, error)


def _refuse_event_loop(name: str) -> None:
    if in_event_loop():
        raise InvalidState(f"{name}() would block the running event loop. Use `await worker.a{name}()`.")


async def _awaited(result: Awaitable[Any]) -> None:
    await result


def _await_on(loop: "asyncio.AbstractEventLoop", result: Awaitable[Any]) -> None:
    import asyncio

    asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()


def _on_a_thread(work: Callable[[], None], loop: "asyncio.AbstractEventLoop") -> "asyncio.Future[None]":
    """Run `work` on a daemon thread. An executor's thread would keep the process from exiting."""
    import asyncio
    from concurrent.futures import Future

    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def serve() -> None:
        try:
            work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=contextvars.copy_context().run, args=(serve,), name="turnlog-worker", daemon=True).start()
    return asyncio.wrap_future(future, loop=loop)
