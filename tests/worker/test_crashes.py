"""A turn that a kill or a shutdown cut off is carried on, and a prompt that kills workers fails alone."""

import asyncio
import os
import signal
import threading
import time

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.work import PATIENCE, echo, history_of, last_prompt, outcome_of, status_of, wait_until
from turnlog import Outcome, ToolCall, Worker
from turnlog.store.store import live_sessions_of


def kill_during(url, handler):
    """Run `handler` in another process, and kill that process once the handler has returned and flushed."""

    def hang(turn):
        handler(turn)
        stop_here(turn)

    with Child(lambda: Worker(turnlog.open(url), hang).run()) as child:
        child.hear()


def stop_here(turn):
    turn.session.flush()
    tell("ready")
    time.sleep(PATIENCE)


def stream_half(turn):
    with turn.step() as step:
        step.text_delta("half of a re")
        stop_here(turn)


def never(turn):
    pytest.fail("the handler must not be called")


def recording_attempts(tries):
    def handler(turn):
        tries.append(turn.attempt)
        echo(turn)

    return handler


@pytest.mark.parametrize("opened", [False, True])
def test_a_killed_turn_goes_on_without_its_partial_reply(store, url, opened):
    submission, tries = store.submit("s", "hi"), []
    kill_during(url, stream_half)
    wait_until(lambda: not store.list(status="running"))
    if opened:
        store.resume("s").close()
    assert (status_of(store, "s"), store.outcome(submission)) == ("queued", None)
    with Worker(store, recording_attempts(tries)):
        assert outcome_of(store, submission) == Outcome("completed", "re: hi")
    assert (history_of(store, "s"), tries) == (["hi", "re: hi"], [2])
    assert [message.text for message in store.page("s").messages] == ["hi", "re: hi"]


def test_what_was_sent_after_the_kill_outlives_the_partial_reply(store, url):
    submission = store.submit("s", "hi")
    kill_during(url, stream_half)
    store.send("s", "be brief")
    with Worker(store, echo):
        outcome_of(store, submission)
    prompt, steering, _ = history_of(store, "s")
    assert (prompt, "be brief" in steering) == ("hi", True)


def test_a_killed_turn_that_has_its_final_reply_completes_without_the_handler(store, url):
    submission = store.submit("s", "hi")
    kill_during(url, echo)
    with Worker(store, never, attempts=2):
        assert outcome_of(store, submission) == Outcome("completed", "re: hi")


def test_a_paused_reply_is_not_final(store, url):
    def pause(turn):
        with turn.step() as step:
            step.reply(content="searching", provider_data={"paused": True})

    submission = store.submit("s", "hi")
    kill_during(url, pause)
    with Worker(store, echo):
        assert outcome_of(store, submission).text == "re: hi"


def test_a_rewind_is_made_once_however_often_the_turn_is_tried(store, url):
    def look(turn):
        with turn.step() as step:
            (call,) = step.reply(content=["looking", ToolCall("c", "look", "{}")]).tool_calls
            with step.tool(call) as run:
                run.result("found")

    with store.create("s") as session:
        first = session.user("first")
    submission = store.submit("s", "edited", before=first.seq)
    kill_during(url, look)
    with Worker(store, echo):
        outcome_of(store, submission)
    assert history_of(store, "s") == ["edited", "looking", "re: edited"]


def test_work_is_taken_from_a_dead_owner_that_was_no_worker(store, url):
    def hold():
        turnlog.open(url).create("s")
        tell("ready")
        time.sleep(PATIENCE)

    with Child(hold) as child:
        child.hear()
        submission, tries = store.submit("s", "hi"), []
    with Worker(store, recording_attempts(tries)):
        outcome_of(store, submission)
    assert tries == [1]


def test_a_frozen_worker_behind_pgbouncer_loses_its_turn_and_cannot_finish_it_again(cluster, pgbouncer):
    url = cluster.new_url(pgbouncer) + "&lease=1"

    def late(turn):
        with turn.step() as step:
            tell("ready")
            while not os.getenv("THAWED"):
                time.sleep(0.01)
            step.reply(content="late")

    def work():
        signal.signal(signal.SIGCONT, lambda *_: os.environ.update(THAWED="1"))
        Worker(turnlog.open(url), late).run_one("s")

    with turnlog.open(url) as store:
        submission = store.submit("s", "hi")
        with Child(work) as child:
            child.hear()
            child.freeze()
            with Worker(store, echo):
                outcome_of(store, submission)
            child.thaw()
            child.join()
        assert (store.outcome(submission).text, history_of(store, "s")) == ("re: hi", ["hi", "re: hi"])


@pytest.mark.parametrize("attempts", [1, 2, 4])
def test_a_prompt_that_kills_workers_fails_alone(store, url, attempts):
    def handler(turn):
        with turn.step() as step:
            if last_prompt(turn) == "poison":
                time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.1)  # So no innocent turn can end a step beside the poison.
            step.reply(content="fine")

    innocent = [store.submit(f"s{n}", "hi") for n in range(2)]
    poison, after = store.submit("p", "poison"), store.submit("p", "hi")
    deaths = 0
    while not all(store.outcome(each) for each in (*innocent, after)):
        with Child(lambda: Worker(turnlog.open(url), handler, attempts=attempts).run()) as child:
            wait_until(lambda: child.has_ended() or all(store.outcome(each) for each in (*innocent, after)))
            deaths += child.has_ended()
    assert {store.outcome(each) for each in (*innocent, after)} == {Outcome("completed", "fine")}
    assert (store.outcome(poison).status, store.outcome(poison).error[:10]) == ("failed", "WorkerDied")
    assert deaths == max(attempts, 2)  # A first crash never shows which turn caused it.


def test_a_last_try_after_a_crash_runs_alone_until_it_has_ended_a_step(store, url):
    store.submit("suspect", "hi")
    kill_during(url, stream_half)
    store.submit("earlier", "hi")
    order = []

    def handler(turn):
        id = turn.session.id
        order.append(f"{id} starts")
        later = store.submit("later", "hi") if id == "suspect" else None
        time.sleep(0.15)  # This gives the worker time to start what it should not.
        order.append(f"{id} replies")
        echo(turn)
        if later:
            outcome_of(store, later)

    with Worker(store, handler, attempts=2):
        wait_until(lambda: len(order) == 6)
    assert order == [f"{id} {what}" for id in ("earlier", "suspect", "later") for what in ("starts", "replies")]


def test_a_session_whose_opening_kills_workers_fails_in_the_end(store, url):
    def work():
        own = turnlog.open(url)
        own.on("session/created", lambda session: os.kill(os.getpid(), signal.SIGKILL))
        Worker(own, never, attempts=1).run_one("s")

    submission = store.submit("s", "hi")
    for _ in range(30):
        with Child(work) as child:
            wait_until(child.has_ended)
        if store.outcome(submission):
            break
    assert store.outcome(submission).error.startswith("WorkerDied")


def streaming_for_ever(started, *, is_async):
    def handler(turn):
        with turn.step() as step:
            step.text_delta("half")
            started.set()
            time.sleep(PATIENCE)

    async def ahandler(turn):
        async with turn.step() as step:
            step.text_delta("half")
            started.set()
            await asyncio.sleep(PATIENCE)

    return ahandler if is_async else handler


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("how", ["stop", "close", "cancel the task", "cancel run_one"])
def test_a_shutdown_hands_the_turn_on_and_uses_no_attempt(store, url, is_async, how):
    submission, started, tries = store.submit("s", "hi"), threading.Event(), []

    async def cancel(work):
        task = asyncio.create_task(work)
        await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    with turnlog.open(url) as own:
        worker = Worker(own, streaming_for_ever(started, is_async=is_async), attempts=1, grace=0.01)
        if how.startswith("cancel"):
            asyncio.run(cancel(worker.arun() if how == "cancel the task" else worker.arun_one("s")))
        else:
            with worker:
                started.wait(PATIENCE)
                if how == "close":
                    own.close()
        assert (own.live(), status_of(store, "s")) == ([], "queued")
    Worker(store, recording_attempts(tries), attempts=1).run_one("s")
    assert (store.outcome(submission).text, history_of(store, "s"), tries) == ("re: hi", ["hi", "re: hi"], [1])


def test_a_stopped_worker_lets_its_turn_finish_and_takes_no_more(store):
    first, second = store.submit("s", "1"), store.submit("s", "2")

    def handler(turn):
        worker.stop()
        time.sleep(0.1)
        echo(turn)

    worker = Worker(store, handler)
    worker.run()
    assert (store.outcome(first), store.outcome(second)) == (Outcome("completed", "re: 1"), None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_running_prompt_is_cancelled_from_another_store(store, url, is_async):
    started = threading.Event()

    def checking(turn):
        with turn.step() as step:
            step.text_delta("half")
            started.set()
            while True:
                step.text_delta("")
                time.sleep(0.005)

    submission = store.submit("s", "hi")
    with turnlog.open(url) as own, Worker(own, streaming_for_ever(started, is_async=True) if is_async else checking):
        started.wait(PATIENCE)
        assert store.cancel("s")
        assert outcome_of(store, submission) == Outcome("cancelled", "half")
    assert (status_of(store, "s"), store.cancel("s")) == ("idle", False)


def test_a_cancel_ends_only_the_oldest_prompt(store):
    first, second = store.submit("s", "1"), store.submit("s", "2")
    assert store.cancel("s")
    assert (store.outcome(first), store.outcome(second)) == (Outcome("cancelled"), None)
    Worker(store, echo).run_one("s")
    assert history_of(store, "s") == ["2", "re: 2"]


def test_a_cancel_that_the_turn_never_notices_still_holds_and_spares_the_next_prompt(store):
    def handler(turn):
        echo(turn)
        if last_prompt(turn) == "1":
            assert store.cancel("s")

    first, second = store.submit("s", "1"), store.submit("s", "2")
    Worker(store, handler).run_one("s")
    assert [store.outcome(each).status for each in (first, second)] == ["cancelled", "completed"]


def test_a_cancel_outlives_the_worker(store, url):
    submission = store.submit("s", "hi")
    with Child(lambda: Worker(turnlog.open(url), stop_here).run()) as child:
        child.hear()
        assert store.cancel("s")
    with Worker(store, never):
        assert outcome_of(store, submission).status == "cancelled"


def test_a_crashed_prompt_is_cancelled_with_no_worker(store, url):
    submission = store.submit("s", "hi")
    kill_during(url, stream_half)
    wait_until(lambda: not store.list(status="running"))
    assert store.cancel("s")
    assert (store.outcome(submission), status_of(store, "s")) == (Outcome("cancelled", "half of a re"), "idle")


def test_a_prompt_that_is_backing_off_is_cancelled_at_once(store, monkeypatch):
    monkeypatch.setattr("turnlog.sessions.work.attempts.FIRST_DELAY", 3600)
    submission = store.submit("s", "hi")
    with Worker(store, lambda turn: 1 / 0):
        wait_until(lambda: list(store.read("s").events.select("turn/end")))
    assert (status_of(store, "s"), store.outcome(submission)) == ("queued", None)
    assert store.cancel("s")
    assert store.outcome(submission) == Outcome("cancelled")


def test_a_worker_takes_back_its_own_claim_when_a_restore_has_revived_it(store):
    db, submission = live_sessions_of(store).db, store.submit("s", "hi")
    owner = db.owner()
    with db.writing() as tx:
        tx.execute("UPDATE logs SET owner = ?", (owner,))
        tx.execute("UPDATE submissions SET stage = 'running', due = NULL, worker = ?", (owner,))
    with Worker(store, echo):
        assert outcome_of(store, submission).status == "completed"


def test_a_worker_outlives_an_outage(store, monkeypatch):
    db, failures = live_sessions_of(store).db, []

    def down(*args):
        failures.append(args)
        raise turnlog.StorageError("the database is down")

    with Worker(store, echo):
        with monkeypatch.context() as patch:
            patch.setattr(db, "query", down)
            wait_until(lambda: len(failures) > 2)
        assert outcome_of(store, store.submit("s", "hi")).status == "completed"


@pytest.mark.parametrize("crashed", [False, True])
def test_a_cancel_reaches_a_sub_agent(store, url, crashed):
    def delegate(turn):
        with turn.step() as step:
            (call,) = step.reply(content=[ToolCall("c", "research", "{}")]).tool_calls
            with step.tool(call) as run, run.child("sub") as child, child.turn("dig") as inner, inner.step():
                tell("ready")
                while True:
                    inner.check_cancelled()
                    time.sleep(0.005)

    submission = store.submit("s", "hi")
    with Child(lambda: Worker(turnlog.open(url), delegate).run()) as child:
        child.hear()
        if crashed:
            child.kill()
            wait_until(lambda: not store.list(status="running"))
        assert store.cancel("s")
        assert outcome_of(store, submission).status == "cancelled"
    assert status_of(store, "sub") == ("interrupted" if crashed else "idle")
