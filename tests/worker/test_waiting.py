"""A submitted prompt waits for approvals, and goes on after a decision, an expiry or a crash in a tool."""

import os
import signal
from datetime import timedelta

import pytest

import turnlog
from tests.support.children import Child
from tests.support.work import history_of, last_prompt, outcome_of, status_of, wait_until
from turnlog import Outcome, ToolCall, Worker


class Agent:
    """This agent asks for one refund for each word of a prompt that starts with "refund", and defers them all."""

    def __init__(self, expires=None, on_defer=lambda turn: None):
        self.paid, self.turns, self._expires, self._on_defer = [], 0, expires, on_defer

    def __call__(self, turn):
        session = turn.session
        self.turns += 1
        for call in (*session.unknown_calls, *session.approved_calls):
            with turn.tool(call) as run:
                self.paid.append(call.arguments)
                run.result("paid")
        while not turn.suspended:
            words = last_prompt(turn).split()
            asks = words[0] == "refund" and not session.derive_messages()[-1].tool_results
            with turn.step() as step:
                calls = [ToolCall(f"c{amount}", "refund", amount) for amount in words[1:]]
                reply = step.reply(content=calls if asks else f"done: {words[0]}")
                for call in reply.tool_calls:
                    step.defer(call, expires=self._expires)
            if not reply.tool_calls:
                return
            self._on_defer(turn)


def suspend(store, agent, prompt="refund 500"):
    submission = store.submit("s", prompt)
    Worker(store, agent).run_one("s")
    assert (store.outcome(submission), status_of(store, "s")) == (None, "suspended")
    return submission


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize(
    ("decision", "paid"), [({"approve": True, "arguments": "50"}, ["50"]), ({"approve": False}, [])]
)
def test_a_decision_wakes_the_prompt(store, decision, paid, opened):
    agent = Agent()
    submission = suspend(store, agent)
    (row,) = store.approvals()
    assert store.decide("s", row.key, **decision)
    if opened:
        store.resume("s").close()
    assert status_of(store, "s") == "queued"
    with Worker(store, agent):
        assert outcome_of(store, submission) == Outcome("completed", "done: refund")
    assert (agent.paid, agent.turns) == (paid, 2)


def test_an_expiry_wakes_the_prompt(store):
    agent = Agent(expires=timedelta(milliseconds=50))
    with Worker(store, agent):
        assert outcome_of(store, store.submit("s", "refund 500")) == Outcome("completed", "done: refund")
    assert agent.paid == []


@pytest.mark.parametrize("logged", [False, True])
def test_a_decision_made_before_the_turn_has_ended_is_not_missed(store, logged):
    def approve(turn):
        store.decide("s", store.approvals()[0].key, approve=True)
        if logged:
            assert turn.session.approved_calls

    agent = Agent(on_defer=approve)
    submission = store.submit("s", "refund 500")
    Worker(store, agent, attempts=1).run_one("s")
    assert (store.outcome(submission).status, agent.paid) == ("completed", ["500"])


def test_the_prompt_waits_until_every_call_is_decided(store):
    agent = Agent()
    submission = suspend(store, agent, "refund 1 2 3")
    for row, approve in zip(store.approvals(), (False, True, True), strict=True):
        assert (store.outcome(submission), status_of(store, "s")) == (None, "suspended")
        store.decide("s", row.key, approve=approve)
        Worker(store, agent).run_one("s")
    assert (store.outcome(submission).status, agent.paid, agent.turns) == ("completed", ["2", "3"], 3)


def test_a_later_prompt_cancels_the_waiting_one_after_its_approved_calls_have_run(store):
    agent = Agent()
    waiting = suspend(store, agent, "refund 1 2")
    first, second = store.approvals()
    store.decide("s", first.key, approve=True)
    later = store.submit("s", "thanks")
    Worker(store, agent).run_one("s")
    assert (store.outcome(waiting).status, store.outcome(later).text) == ("cancelled", "done: thanks")
    assert (agent.paid, list(store.approvals()), store.decide("s", second.key, approve=True)) == (["1"], [], False)
    results = [result for message in store.read("s").derive_messages() for result in message.tool_results]
    assert [result.is_error for result in results] == [False, True]


def test_a_prompt_that_was_already_queued_does_not_wait_for_the_approval(store):
    agent = Agent()
    waiting, later = store.submit("s", "refund 1"), store.submit("s", "thanks")
    Worker(store, agent).run_one("s")
    assert [store.outcome(each).status for each in (waiting, later)] == ["cancelled", "completed"]
    assert (agent.paid, agent.turns) == ([], 2)


def test_a_later_prompt_that_is_withdrawn_in_time_cancels_nothing(store):
    agent = Agent()
    waiting = suspend(store, agent)
    assert store.withdraw("s", store.submit("s", "thanks").key)
    events = store.read("s").seq
    Worker(store, agent).run_one("s")
    assert (store.outcome(waiting), status_of(store, "s"), store.read("s").seq) == (None, "suspended", events)


def test_a_cancel_ends_the_waiting_calls_even_an_approved_one(store):
    agent = Agent()
    submission = suspend(store, agent, "refund 1 2")
    store.decide("s", store.approvals()[0].key, approve=True)
    assert store.cancel("s")
    assert (store.outcome(submission).status, status_of(store, "s"), list(store.approvals())) == (
        "cancelled",
        "idle",
        [],
    )
    store.submit("s", "thanks")
    Worker(store, agent).run_one("s")
    assert agent.paid == []


def test_a_handler_that_ignores_approved_calls_fails_and_is_told_why(store):
    submission = suspend(store, Agent())
    store.decide("s", store.approvals()[0].key, approve=True)
    Worker(store, lambda turn: None, attempts=2).run_one("s")
    assert "approved_calls" in store.outcome(submission).error


def die_in_a_tool(turn):
    calls = turn.session.unknown_calls
    if not calls:
        with turn.step() as step:
            first, second = step.reply(content=[ToolCall("a", "pay", "1"), ToolCall("b", "pay", "2")]).tool_calls
            with step.tool(first) as run:
                run.result("paid")
            with step.tool(second):
                os.kill(os.getpid(), signal.SIGKILL)
    with turn.tool(calls[0]):
        os.kill(os.getpid(), signal.SIGKILL)


def crash(store, url, attempts):
    with Child(lambda: Worker(turnlog.open(url), die_in_a_tool, attempts=attempts).run_one("s")) as child:
        wait_until(child.has_ended)
    wait_until(lambda: not store.list(status="running"))


def test_only_the_call_that_a_crash_cut_off_runs_again(store, url):
    agent, submission = Agent(), store.submit("s", "hi")
    crash(store, url, attempts=5)
    Worker(store, agent).run_one("s")
    assert (store.outcome(submission).status, agent.paid) == ("completed", ["2"])


@pytest.mark.parametrize("end", ["failed", "cancelled"])
def test_the_next_prompt_does_not_repeat_the_cut_off_call_of_one_that_was_given_up(store, url, end):
    agent, first, second = Agent(), store.submit("s", "hi"), store.submit("s", "thanks")
    crash(store, url, attempts=2)
    if end == "failed":
        crash(store, url, attempts=2)
    else:
        store.cancel("s")
    Worker(store, agent, attempts=2).run_one("s")
    assert [store.outcome(each).status for each in (first, second)] == [end, "completed"]
    assert (agent.paid, history_of(store, "s")) == ([], ["hi", "thanks", "done: thanks"])
