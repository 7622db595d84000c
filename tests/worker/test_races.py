"""What happens when a decision, a claim or somebody's own code gets between two steps of submitted work."""

import signal
from unittest import mock

import pytest

import turnlog
from tests.support.calls import REFUND, key_in, told, waiting
from tests.support.children import Child
from tests.support.work import echo, outcome_of
from turnlog import Worker
from turnlog.sessions.turns import turn as turns
from turnlog.storage import approvals
from turnlog.worker import dispatcher


def ask_for_a_refund(turn):
    with turn.step() as step:
        step.defer(step.reply(content=[REFUND]).tool_calls[0])


def suspend(store):
    submission = store.submit("s", "Refund me.")
    Worker(store, ask_for_a_refund).run_one("s")
    return submission


def prompt_by_turn(store):
    with store.resume("s") as session, session.turn("Never mind."):
        pass


def prompt_by_user(store):
    with store.resume("s") as session:
        session.user("Never mind.")


def prompt_by_submit(store):
    store.submit("s", "Never mind.")
    Worker(store, echo).run_one("s")


@pytest.mark.parametrize(
    ("defer", "prompt"),
    [(waiting, prompt_by_turn), (waiting, prompt_by_user), (waiting, prompt_by_submit), (suspend, prompt_by_submit)],
)
def test_a_decision_is_refused_once_a_prompt_has_set_out_to_pass_over_its_call(store, url, defer, prompt):
    defer(store)
    key, answer, accepted = key_in(store, "s"), turns._passed_over, []
    with turnlog.open(url) as other:

        def decide_and_answer(recorder, call):
            accepted.append(other.decide("s", key, approve=True))
            return answer(recorder, call)

        with mock.patch.object(turns, "_passed_over", decide_and_answer):
            prompt(store)
    assert accepted == [False]
    assert "not run" in told(store.read("s"))[0]


def test_a_call_can_still_be_decided_if_the_prompt_that_would_pass_over_it_is_killed(store, url):
    def die_before_the_prompt():
        with mock.patch.object(turns, "_passed_over", side_effect=lambda *_: signal.raise_signal(signal.SIGKILL)):
            prompt_by_turn(turnlog.open(url))

    key = waiting(store)
    with Child(die_before_the_prompt) as child, pytest.raises(AssertionError):
        child.join()
    assert child.status == -signal.SIGKILL
    with store.resume("s", wait=60) as session:
        assert store.decide("s", key, approve=True)
        assert session.approved_calls == (REFUND,)


def test_a_call_of_a_cancelled_prompt_cannot_be_decided(store):
    submission = suspend(store)
    with store.resume("s"):  # While the session is open, nobody can close the cancelled turn.
        assert store.cancel("s")
        assert not store.decide("s", key_in(store, "s"), approve=True)
    Worker(store, echo).run_one("s")
    assert outcome_of(store, submission).status == "cancelled"


def test_a_worker_does_not_take_another_queues_prompt_that_has_moved_up_since_it_looked(store):
    store.submit("s", "first", key="first")
    second = store.submit("s", "second", queue="other")
    claim, ran = dispatcher.claim, []

    def claim_too_late(*arguments):
        store.withdraw("s", "first")
        worker.stop()
        return claim(*arguments)

    worker = Worker(store, ran.append)
    with mock.patch.object(dispatcher, "claim", claim_too_late):
        worker.run()
    assert (ran, store.outcome(second)) == ([], None)
    assert [row.key for row in store.inbox("s")] == [second.key]


@pytest.mark.parametrize(
    "by_hand",
    [
        lambda session: session.user("Never mind."),
        lambda session: session.append("tool/result", {"callId": REFUND.id, "content": "Paid."}),
        lambda session: session.append("turn/start", {"turn": 2}),
    ],
)
def test_nothing_by_hand_can_take_a_waiting_prompts_call_away(store, by_hand):
    suspend(store)
    with store.resume("s") as session:
        with pytest.raises(turnlog.SessionBusy, match="submitted work"):
            by_hand(session)
        session.append("note/added", {"text": "An event of one's own is in nobody's way."})
    assert len(store.approvals()) == 1
    store.cancel("s")
    with store.resume("s") as session:
        session.user("Now it is free.")


def test_an_async_handler_sees_its_waiting_calls_without_reading_the_store(store):
    seen = []

    async def handler(turn):
        ask_for_a_refund(turn)
        with mock.patch.object(approvals.inbox, "waiting", side_effect=AssertionError("it read the inbox")):
            seen.append((turn.session.pending_calls, turn.session.approved_calls))

    store.submit("s", "Refund me.")
    Worker(store, handler, attempts=1).run_one("s")
    assert seen == [((REFUND,), ())]
