"""A condition variable on which both threads and asyncio tasks can wait."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager


class Condition:
    """A lock, whose waiters are checked at the end of each `with` block. A waiter does not hold the lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiters: dict[futures.Future[None], Callable[[], bool]] = {}

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        try:
            for future, is_met in self._waiters.items():
                if not future.done() and is_met():
                    future.set_result(None)
        finally:
            self._lock.release()

    def wait_until(self, is_met: Callable[[], bool], timeout: float) -> bool:
        """Wait up to `timeout` seconds for `is_met` to return True, and return whether it does."""
        if not is_met():
            with self._waiter(is_met) as future:
                futures.wait([future], timeout)
        return is_met()

    async def await_until(self, is_met: Callable[[], bool], timeout: float) -> bool:
        if not is_met():
            with self._waiter(is_met) as future:
                await asyncio.wait([asyncio.wrap_future(future)], timeout=timeout)
        return is_met()

    @contextmanager
    def _waiter(self, is_met: Callable[[], bool]) -> Iterator[futures.Future[None]]:
        future: futures.Future[None] = futures.Future()
        with self:
            self._waiters[future] = is_met
        try:
            yield future
        finally:
            with self._lock:
                del self._waiters[future]
