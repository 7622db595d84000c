"""A worker answers what was submitted, in order, and tries again when a handler raises."""

import asyncio
import threading
import time

import pytest

import turnlog
from tests.support.work import PATIENCE, aecho, echo, history_of, last_prompt, outcome_of, status_of, wait_until
from turnlog import Outcome, Submission, ToolCall, Worker
from turnlog.storage import work_queue
from turnlog.storage.backends.sqlite.database import Rows
from turnlog.store.store import live_sessions_of


class AsyncCallable:
    async def __call__(self, turn):
        await aecho(turn)


HANDLERS = pytest.mark.parametrize(
    "handler", [echo, aecho, lambda turn: aecho(turn), AsyncCallable()], ids=["sync", "async", "lambda", "object"]
)


@HANDLERS
def test_each_sessions_prompts_are_answered_in_order(store, handler):
    submitted = {(id, n): store.submit(id, f"{id}{n}") for n in range(3) for id in "abc"}
    assert store.outcome(submitted["a", 0]) is None
    with Worker(store, handler):
        for (id, n), submission in submitted.items():
            assert outcome_of(store, submission) == Outcome("completed", f"re: {id}{n}")
    assert history_of(store, "b") == ["b0", "re: b0", "b1", "re: b1", "b2", "re: b2"]
    assert not store.live()


@HANDLERS
def test_run_one_runs_only_its_session(store, handler):
    first, second, other = store.submit("s", "1"), store.submit("s", "2"), store.submit("other", "3")
    Worker(store, handler).run_one("s")
    assert [store.outcome(each).text for each in (first, second)] == ["re: 1", "re: 2"]
    assert store.outcome(other) is None


@HANDLERS
def test_the_async_twins_work_on_the_callers_loop(store, handler):
    async def main():
        worker = Worker(store, handler)
        async with worker:
            assert (await store.aoutcome(await store.asubmit("s", "1"), wait=PATIENCE)).text == "re: 1"
        later = await store.asubmit("s", "2")
        await worker.arun_one("s")
        assert (await store.aoutcome(later)).text == "re: 2"
        with pytest.raises(turnlog.InvalidState, match="arun"):
            worker.run()

    asyncio.run(main())


def test_a_worker_in_another_store_finds_what_is_submitted_later(store, url):
    with turnlog.open(url) as other, Worker(other, echo):
        assert outcome_of(store, store.submit("s", "hi")).text == "re: hi"


def test_a_worker_takes_only_its_own_queue_and_keeps_the_order_across_queues(store):
    slow, quick = store.submit("s", "1", queue="slow"), store.submit("s", "2")
    with Worker(store, echo):
        outcome_of(store, store.submit("other", "3"))
        assert (store.outcome(slow), store.outcome(quick)) == (None, None)
        Worker(store, echo, queue="slow").run_one("s")
        outcome_of(store, quick)
    assert history_of(store, "s") == ["1", "re: 1", "2", "re: 2"]


def test_no_more_than_concurrency_turns_run_at_once(store):
    running, go = [], threading.Event()

    def handler(turn):
        running.append(turn.session.id)
        go.wait(PATIENCE)

    submitted = [store.submit(f"s{n}", "hi") for n in range(5)]
    with Worker(store, handler, concurrency=3):
        wait_until(lambda: len(running) == 3)
        assert store.outcome(submitted[0], wait=0.1) is None
        wait_until(lambda: sorted(row.status for row in store.list()) == ["queued"] * 2 + ["running"] * 3)
        go.set()
        assert {outcome_of(store, each) for each in submitted} == {Outcome("completed")}
    assert status_of(store, "s0") == "idle"


def test_the_handler_sees_the_data_and_a_follower_sees_the_key(store):
    seen = []
    with store.create("s") as session:
        session.system("Be brief.")
    submission = store.submit("s", "hi", key="k", data={"model": "small", "tools": ["a"]})
    Worker(store, lambda turn: seen.append((turnlog.thaw(turn.data), turn.attempt, turn.suspended))).run_one("s")
    assert seen == [({"model": "small", "tools": ["a"]}, 1, False)]
    first = next(store.follow("s", after=submission.after))
    assert (first.type, first.data["submission"]) == ("turn/start", "k")


def test_before_rewinds_first_and_no_prompt_continues(store):
    worker = Worker(store, echo)
    store.submit("s", "first")
    worker.run_one("s")
    prompt, reply = store.read("s").derive_messages()
    regenerated = store.submit("s", before=reply.seq)
    worker.run_one("s")
    assert store.outcome(regenerated).text == "re: first"
    assert store.read("s").derive_messages()[1].seq > reply.seq
    store.submit("s", "edited", before=prompt.seq)
    worker.run_one("s")
    assert history_of(store, "s") == ["edited", "re: edited"]


def test_a_handler_that_keeps_raising_fails_and_the_next_prompt_goes_ahead(store):
    tries = []

    def handler(turn):
        if last_prompt(turn) == "bad":
            tries.append(turn.attempt)
            with turn.step() as step:
                step.text_delta("half")
                raise ValueError("no good")
        echo(turn)

    bad, good = store.submit("s", "bad"), store.submit("s", "good")
    with Worker(store, handler, attempts=3):
        assert outcome_of(store, good).status == "completed"
    assert store.outcome(bad) == Outcome("failed", "", "ValueError: no good")
    assert tries == [1, 2, 3]
    assert history_of(store, "s") == ["bad", "good", "re: good"]


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), turnlog.TurnCancelled("not asked for")])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_that_raises_what_looks_like_a_shutdown_still_uses_its_attempts(store, error, is_async):
    def handler(turn):
        raise error

    async def ahandler(turn):
        raise error

    with Worker(store, ahandler if is_async else handler, attempts=2):
        assert outcome_of(store, store.submit("s", "hi")).status == "failed"


def test_a_finished_step_gives_the_attempts_back(store):
    tries = []

    def handler(turn):
        tries.append(turn.attempt)
        if len(tries) == 6:
            return echo(turn)
        if len(tries) % 2:
            raise ConnectionError
        with turn.step() as step:
            (call,) = step.reply(content=[ToolCall("c", "look", "{}")]).tool_calls
            with step.tool(call) as run:
                run.result("")
        raise ConnectionError

    submission = store.submit("s", "hi")
    Worker(store, handler, attempts=3).run_one("s")
    assert store.outcome(submission).status == "completed"
    assert tries == [1, 2, 2, 3, 2, 3]


def test_a_handler_that_raises_after_its_final_reply_is_not_asked_for_another(store):
    def handler(turn):
        echo(turn)
        raise ConnectionError

    submission = store.submit("s", "hi")
    Worker(store, handler).run_one("s")
    assert store.outcome(submission) == Outcome("completed", "re: hi")
    assert history_of(store, "s") == ["hi", "re: hi"]


def test_a_repeated_key_submits_once_even_after_the_outcome(store):
    first, again = store.submit("s", "hi", key="k"), store.submit("s", "other words", key="k")
    Worker(store, echo).run_one("s")
    later = store.submit("s", "hi", key="k")
    assert (first, again, later) == (Submission("s", "k", -1, True), *[Submission("s", "k", -1, False)] * 2)
    assert store.outcome(Submission("s", "k")).text == "re: hi"
    assert status_of(store, "s") == "idle"


def test_racing_submits_create_the_session_once(store, url):
    results, barrier = [], threading.Barrier(4)

    def submit():
        with turnlog.open(url) as own:
            barrier.wait()
            results.append(own.submit("s", "hi", key="k").new)

    threads = [threading.Thread(target=submit) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [False, False, False, True]


def test_a_prompt_keeps_its_image(store):
    store.submit("s", ["look", {"type": "image", "mediaType": "image/png", "data": "cGl4ZWxz"}])
    Worker(store, echo).run_one("s")
    view = store.read("s")
    assert view.blob(view.derive_messages()[0].content[1].blob) == b"pixels"


def test_submit_sets_labels_and_refuses_others(store):
    store.submit("s", "hi", labels={"user": "ann"})
    with pytest.raises(turnlog.SessionExists, match="label 'user'"):
        store.submit("s", "mine now", labels={"user": "bob"})
    Worker(store, echo).run_one("s")
    assert [row.id for row in store.list(labels={"user": "ann"})] == ["s"]
    assert history_of(store, "s") == ["hi", "re: hi"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": 5},
        {"key": ""},
        {"key": 7},
        {"queue": ""},
        {"before": -1},
        {"before": 1},
        {"data": {1, 2}},
        {"data": "x" * 2**21},
        {"labels": {"user": 1}},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_a_bad_submission_is_refused_and_creates_nothing(store, arguments):
    with pytest.raises(turnlog.InvalidInput):
        store.submit("s", **{"prompt": "hi", **arguments})
    assert not list(store.list())


def test_a_full_queue_refuses_new_prompts_but_not_repeats(store, monkeypatch):
    monkeypatch.setattr("turnlog.store.submit.MAX_UNFINISHED", 2)
    store.submit("s", "1", key="k")
    store.submit("s", "2")
    with pytest.raises(turnlog.QueueFull, match="2 unfinished prompts"):
        store.submit("s", "3")
    assert not store.submit("s", "1", key="k").new
    Worker(store, echo).run_one("s")
    assert store.submit("s", "3").new


def test_the_outcome_of_what_was_never_submitted_is_an_error(store):
    with pytest.raises(turnlog.SessionNotFound):
        store.outcome(Submission("s", "k"))
    submission = store.submit("s", "hi")
    with pytest.raises(turnlog.InvalidInput, match="nothing was submitted"):
        store.outcome(Submission("s", "k"))
    store.delete("s")
    with pytest.raises(turnlog.SessionNotFound):
        store.outcome(submission)
    store.create("s").close()
    assert status_of(store, "s") == "idle"


def test_turns_and_rewinds_by_hand_wait_for_submitted_work(store):
    with store.create("s") as session:
        store.submit("s", "hi")
        with pytest.raises(turnlog.SessionBusy, match="submitted"), session.turn("by hand"):
            pass
        with pytest.raises(turnlog.SessionBusy, match="submitted"):
            session.rewind(before=0)
        assert session.seq == 0
    Worker(store, echo).run_one("s")
    with store.resume("s") as session, session.turn("by hand") as turn:
        assert (turn.session, turn.data, turn.attempt) == (session, None, 1)
        session.rewind(before=0)


def test_a_worker_waits_for_a_session_that_is_open_elsewhere(store, url):
    with turnlog.open(url) as other, Worker(store, echo):
        with other.create("s"):
            submission = store.submit("s", "hi")
            outcome_of(store, store.submit("free", "hi"))
            assert store.outcome(submission) is None
        assert outcome_of(store, submission).status == "completed"


def test_a_fork_carries_no_work(store):
    store.submit("s", "hi")
    store.fork("s", id="fork").close()
    assert (status_of(store, "s"), status_of(store, "fork")) == ("queued", "idle")


def test_a_session_that_cannot_be_opened_fails_its_prompt(store):
    def veto(session):
        raise PermissionError("not here")

    submission = store.submit("s", "hi")
    with store.on("session/created", veto), Worker(store, echo, attempts=2):
        assert outcome_of(store, submission) == Outcome("failed", "", "PermissionError: not here")


def test_async_turns_share_their_commits(store, monkeypatch):
    submitted = [store.submit(f"s{n}", "hi") for n in range(60)]
    db, writes = live_sessions_of(store).db, []
    writing = db.writing

    def slow_writing(**options):
        writes.append(options)
        time.sleep(0.02)  # As a slow disk would, so that the count does not depend on this machine's.
        return writing(**options)

    monkeypatch.setattr(db, "writing", slow_writing)
    with Worker(store, aecho, concurrency=60):
        for submission in submitted:
            outcome_of(store, submission)
    assert len(writes) < len(submitted)


def test_looking_for_work_reads_only_the_queues_indexes(path):
    with turnlog.open(path) as store:
        store.submit("s", "hi")
        db, plans = live_sessions_of(store).db, []

        class Explaining:
            dialect = "sqlite"

            def query(self, sql, parameters):
                plans.extend(row[-1] for row in db.query(f"EXPLAIN QUERY PLAN {sql}", parameters))
                return []

            def execute(self, sql, parameters):
                return Rows(self.query(sql, parameters), 0)

        work_queue.runnable(Explaining(), b"", 10)
        work_queue.holders(Explaining(), Explaining(), b"")
    assert [plan for plan in plans if plan.startswith("SCAN") or "TEMP" in plan] in ([], ["SCAN s"]), plans
    assert sum("submissions_due" in plan or "submissions_running" in plan for plan in plans) == 3
