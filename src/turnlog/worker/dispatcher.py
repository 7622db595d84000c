"""The loop that finds work for one running worker. It runs on a thread of its own, so no handler can hold it up."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..log.errors import SessionClosed, StorageError, TurnlogError
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.turns.scope import is_cancellation
from ..sessions.work.attempts import suspects_allowed
from ..sessions.work.claiming import claim, recover
from ..sessions.work.submitted_turn import SubmittedTurn
from ..storage import work_queue
from ..storage.upgrade import is_upgraded
from ..storage.work_queue import Candidate

logger = logging.getLogger("turnlog")

POLL = 0.025
"""The seconds between an idle worker's looks at the queue. A submit through the same store wakes it at once."""
GATHER = 0.02
"""The least seconds between a busy worker's looks. What comes meanwhile starts together, and shares its commits."""
PATROL = 0.5
"""The seconds between its looks for dead workers and for cancels."""
_MOST_AT_ONCE = 64
"""The most sessions that one transaction claims. None of their turns starts until all of them are open."""
_TIME_TO_UNWIND = 2.0
"""The seconds that an interrupted async handler has to end, before its turn is handed on without it."""


@dataclass(eq=False)
class Job:
    """One claimed turn. `suspects` is how many suspects may run beside it, itself included, if it is one."""

    turn: SubmittedTurn
    suspects: int | None
    started: bool = False
    interrupt: Callable[[], object] | None = None
    """Cancels the task of an async handler, from any thread. A sync handler cannot be interrupted."""
    interrupted: bool = False

    @property
    def needs_solitude(self) -> bool:
        return self.suspects == 1 and (self.turn.is_last_try or not self.started)


@dataclass(frozen=True)
class Settings:
    """What a worker was constructed with. `queue` is the tag of the queue's name."""

    queue: bytes
    concurrency: int
    attempts: int
    grace: float


class Dispatcher:
    """Claims submissions and passes each to `start`, which must call `finished` when its turn has ended."""

    def __init__(self, live_sessions: LiveSessions, settings: Settings, start: Callable[[Job], None]) -> None:
        self._live_sessions, self._db, self._settings, self._start = live_sessions, live_sessions.db, settings, start
        self._jobs: set[Job] = set()
        self._wake = threading.Event()
        self._hurry = threading.Event()
        """Set when the worker stops being busy."""
        self._deadline: float | None = None
        """When the turns that are still running are handed on. It is set by `stop`."""
        self._next_patrol = 0.0
        self._passed_over = 0
        """How many suspects the last look found no room for. The next looks that much further."""
        self._has_queue = self._failing = self._was_full = False

    def run(self) -> None:
        """Dispatch until `stop` is called or the store is closed, and return once every turn has ended."""
        registration = self._live_sessions.work_listeners.add(self._wake.set)
        try:
            while self._deadline is None and not self._live_sessions.closed:
                self._wake.clear()
                if not self._look_for_work():
                    self._wait_for_work()
        finally:
            registration.close()
            self.stop(0 if self._deadline is None else self._settings.grace)
            self._wind_down()

    def stop(self, grace: float) -> None:
        """Claim nothing more, and hand on whatever still runs after `grace` seconds.

        This takes no lock, so a signal handler may call it. The loop notices at its next poll.
        """
        deadline = time.monotonic() + grace
        self._deadline = deadline if self._deadline is None else min(self._deadline, deadline)

    def finished(self, job: Job) -> None:
        self._jobs.discard(job)
        if not self._is_busy():
            self._hurry.set()
        self._wake.set()

    def _is_shutdown(self, error: BaseException) -> bool:
        return self._live_sessions.closed or (self._deadline is not None and is_cancellation(error))

    def _wait_for_work(self) -> None:
        """Wait until it is time for the next look at the queue."""
        gathered_at = time.monotonic() + GATHER
        self._wake.wait(PATROL if self._failing else POLL)
        self._hurry.clear()
        if self._is_busy() and (left := gathered_at - time.monotonic()) > 0:
            self._hurry.wait(left)

    def _is_busy(self) -> bool:
        """Return whether enough turns are running that the next claim can wait for more to gather.

        If work was left in the queue for lack of room, waiting with half of the room unused would only slow it down.
        """
        return len(self._jobs) > (self._settings.concurrency // 2 if self._was_full else 0)

    def _look_for_work(self) -> bool:
        """Start what can be started, and return whether there may be more. An outage is only logged."""
        try:
            # Only a submit raises the store's version, so a worker can be deployed beside an older release.
            self._has_queue = self._has_queue or is_upgraded(self._db)
            if self._has_queue and time.monotonic() >= self._next_patrol:
                self._patrol()
            claimed = self._has_queue and self._claim()
            self._failing = False
        except SessionClosed:
            claimed = False
        except StorageError as error:
            if not self._failing:
                logger.error("the worker cannot read its queue, and keeps trying: %s", error)
            self._failing, self._has_queue, claimed = True, False, False
        self._start_claimed()
        return claimed

    def _patrol(self) -> None:
        """Take work back from dead workers, and stop this worker's turns that have been cancelled."""
        self._next_patrol = time.monotonic() + PATROL
        jobs = {job.turn.row.log: job for job in self._jobs.copy()}
        with self._db.reading() as tx:
            holders = work_queue.holders(self._db, tx, self._settings.queue)
        for holder in holders:
            job = jobs.get(holder.log)
            if holder.cancelled and job and job.turn.row.number == holder.number and job.turn.request_cancel():
                self._interrupt(job)
            id = holder.name.decode(errors="replace")
            if job is None and holder.owner == self._db.owner() and not self._live_sessions.get(id):
                # A restore can bring back a claim of ours that has ended. Nobody else would take it from a live owner.
                self._live_sessions.release_retry.release_later(id)
        if holders:
            recover(self._db, holders)

    def _claim(self) -> bool:
        settings, jobs = self._settings, self._jobs.copy()
        room = min(settings.concurrency - len(jobs), _MOST_AT_ONCE)
        if room <= 0 or any(job.needs_solitude for job in jobs):
            return False
        candidates = work_queue.runnable(self._db, settings.queue, room + self._passed_over)
        claims = claim(self._live_sessions, self._choose(candidates, room, jobs), settings.attempts, settings.queue)
        for taken in claims:
            suspects = suspects_allowed(taken.row.failures, taken.row.crashes, settings.attempts)
            alone = suspects == 1 or settings.concurrency == 1
            turn = SubmittedTurn(taken, settings.attempts, alone=alone, is_shutdown=self._is_shutdown)
            # One that is only to be closed runs no handler, so it can kill nothing.
            self._jobs.add(Job(turn, None if taken.row.last_try or taken.row.cancelled else suspects))
        self._was_full = len(claims) == room
        return len(claims) == _MOST_AT_ONCE

    def _choose(self, candidates: list[Candidate], room: int, jobs: set[Job]) -> list[Candidate]:
        """Return up to `room` of the candidates, with no more suspects than each of those allows."""
        limits = [job.suspects for job in jobs if job.suspects is not None and job.turn.row.crashes]
        chosen: list[Candidate] = []
        self._passed_over = 0
        for candidate in candidates:
            limit = suspects_allowed(candidate.failures, candidate.crashes, self._settings.attempts)
            if limit is not None:
                if len(limits) >= min([limit, *limits]):
                    self._passed_over += 1
                    continue
                limits.append(limit)
            chosen.append(candidate)
            if len(chosen) == room or limit == 1:
                break
        return chosen

    def _start_claimed(self) -> None:
        """Start the claimed turns. A suspect's last try first waits for every other turn to end."""
        unstarted = [job for job in self._jobs.copy() if not job.started]
        for job in sorted(unstarted, key=lambda job: job.needs_solitude):
            if not job.needs_solitude or not any(other.started for other in self._jobs.copy()):
                job.started = True
                self._start(job)

    def _wind_down(self) -> None:
        """Let the running turns finish until the deadline, and then hand them on."""
        self._hand_on([job for job in self._jobs.copy() if not job.started])
        self._wait_for_jobs(lambda: 0 if self._live_sessions.closed else self._deadline or 0)
        jobs = self._jobs.copy()
        self._hand_on([job for job in jobs if job.interrupt is None])
        for job in jobs:
            self._interrupt(job)
        deadline = time.monotonic() + _TIME_TO_UNWIND
        self._wait_for_jobs(lambda: deadline)
        self._hand_on(list(self._jobs.copy()))

    def _wait_for_jobs(self, deadline: Callable[[], float]) -> None:
        while self._jobs and time.monotonic() < deadline():
            self._wake.wait(POLL)
            self._wake.clear()

    def _interrupt(self, job: Job) -> None:
        """Cancel an async handler's task. It is done only once, so that the handler can clean up."""
        if job.interrupt is not None and not job.interrupted:
            job.interrupted = True
            job.interrupt()

    def _hand_on(self, jobs: list[Job]) -> None:
        for job in jobs:
            try:
                job.turn.hand_on()
            except TurnlogError as error:  # The next worker takes it for a crash.
                logger.error("session %r could not be handed on: %s", job.turn.session.id, error)
            self._jobs.discard(job)
