"""What submitting, claiming and reading an outcome cost, counted in statements and round trips."""

import asyncio
import threading

import pytest
import trio

import turnlog
from tests.support.backups import Backup
from tests.support.round_trips import counting_store
from tests.support.work import PATIENCE, echo, outcome_of, wait_until
from turnlog import Outcome, Worker
from turnlog.sessions.work.claiming import claim
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import submissions, work_queue
from turnlog.storage.backends.sqlite.database import Connection
from turnlog.store.store import live_sessions_of
from turnlog.worker import dispatcher

QUEUE = submissions.queue_tag("default")


@pytest.fixture
def nothing_in_the_background(monkeypatch):
    """The number of the background thread's commits depends on the clock."""
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)


def answered(store, id):
    submission = store.submit(id, "hi")
    Worker(store, echo).run_one(id)
    assert store.outcome(submission).status == "completed"
    return submission


def gained(log, work):
    """Return what `log` gains during `work`."""
    log.clear()
    work()
    return log.copy()


def test_a_submit_takes_two_round_trips_and_an_outcome_one(cluster, postgres_url, nothing_in_the_background):
    with counting_store(cluster, postgres_url) as (store, trips):
        submission = answered(store, "s")
        assert len(gained(trips, lambda: store.outcome(submission))) == 1
        assert len(gained(trips, lambda: store.submit("s", "again"))) == 2
        assert len(gained(trips, lambda: store.submit("new", "hi"))) == 4


@pytest.mark.parametrize("sessions", [1, 8])
def test_a_claim_takes_two_round_trips_with_the_histories_of_any_number_of_sessions(cluster, postgres_url, sessions):
    with turnlog.open(postgres_url) as other:
        for n in range(sessions):
            answered(other, f"s{n}")
            other.submit(f"s{n}", "again")
    with counting_store(cluster, postgres_url) as (store, trips):
        live_sessions = live_sessions_of(store)
        live_sessions.db.owner()
        candidates = work_queue.runnable(live_sessions.db, QUEUE, 100)
        trips.clear()
        claims = claim(live_sessions, candidates, 5, QUEUE)
        assert [len(each.session.derive_messages()) for each in claims] == [2] * sessions
        assert len(trips) == 2


def test_the_statements_of_a_prompt_on_sqlite(path, monkeypatch, nothing_in_the_background):
    statements, execute = [], Connection.execute

    def counting(self, sql, parameters=()):
        if not sql.startswith("PRAGMA"):
            statements.append(sql)
        return execute(self, sql, parameters)

    with turnlog.open(path) as store:
        submission, live_sessions = answered(store, "s"), live_sessions_of(store)
        monkeypatch.setattr(Connection, "execute", counting)
        assert len(gained(statements, lambda: store.outcome(submission))) == 1
        assert len(gained(statements, lambda: store.submit("s", "again"))) == 6
        candidates = work_queue.runnable(live_sessions.db, QUEUE, 1)
        assert len(gained(statements, lambda: claim(live_sessions, candidates, 5, QUEUE))) == 6


def test_what_is_submitted_to_a_busy_worker_is_claimed_together(store, monkeypatch):
    monkeypatch.setattr(dispatcher, "GATHER", 3600)
    batches, release = [], threading.Event()

    def noting_claim(*arguments):
        claims = claim(*arguments)
        batches.append(len(claims))
        return claims

    def handler(turn):
        assert release.wait(PATIENCE)
        echo(turn)

    monkeypatch.setattr(dispatcher, "claim", noting_claim)
    with Worker(store, handler):
        store.submit("first", "hi")
        wait_until(lambda: 1 in batches)
        submitted = [store.submit(f"s{n}", "hi") for n in range(5)]
        release.set()
        assert {outcome_of(store, each).status for each in submitted} == {"completed"}
    assert [size for size in batches if size] == [1, 5]


@pytest.mark.parametrize(
    "wait_for",
    [
        lambda store, submission: store.outcome(submission, wait=3600),
        lambda store, submission: asyncio.run(store.aoutcome(submission, wait=3600)),
        lambda store, submission: trio.run(lambda: store.aoutcome(submission, wait=3600)),
    ],
    ids=["sync", "asyncio", "trio"],
)
def test_a_worker_wakes_whoever_waits_through_its_store(path, monkeypatch, wait_for):
    monkeypatch.setattr("turnlog.store.submit._FIRST_POLL", 3600)
    endings, ending_of = [], submissions.ending_of

    def noting_ending(*arguments):
        endings.append(ending_of(*arguments))
        return endings[-1]

    def handler(turn):
        wait_until(lambda: endings)
        echo(turn)

    monkeypatch.setattr(submissions, "ending_of", noting_ending)
    with turnlog.open(path) as store, Worker(store, handler):
        assert wait_for(store, store.submit("s", "hi")).status == "completed"
        assert [ending.outcome for ending in endings] == [None, "completed"]
        assert not live_sessions_of(store).outcome_waiters._naps


@pytest.mark.parametrize("run", [lambda wait: asyncio.run(wait()), trio.run], ids=["asyncio", "trio"])
def test_an_async_wait_that_nobody_wakes_runs_out(path, run):
    with turnlog.open(path) as store:
        submission = store.submit("s", "hi")
        assert run(lambda: store.aoutcome(submission, wait=0.02)) is None
        store.cancel("s")
        assert store.outcome(submission) == Outcome("cancelled")


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_store_that_is_restored_to_before_its_first_submit_takes_prompts_again(path, tmp_path, asks_first):
    with turnlog.open(path) as store:
        store.create("s").close()
        backup = Backup(str(path), tmp_path / "backup")
        backup.take()
        lost = answered(store, "s")
        backup.restore()
        if asks_first:
            with pytest.raises(turnlog.InvalidInput, match="nothing was submitted"):
                store.outcome(lost)
        answered(store, "s")
