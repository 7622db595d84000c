"""Prompts run while workers are killed, frozen, stopped and restarted.

Every prompt must get exactly one outcome, in order. A payment service that honours `run.key` must pay once for each
call, and a prompt that kills its worker must fail alone.
"""

import asyncio
import json
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from itertools import cycle

import pytest

import turnlog
from tests.support.children import Child
from tests.support.torture import persist, report, rounds
from turnlog import Outcome
from turnlog.operations import verify

SESSIONS, PROMPTS_EACH = rounds(12, 200), rounds(3, 10)
WORKERS = 3
LEASE = 1
POISON = "s0/1"
NEEDS_APPROVAL = 5
"""The last prompt of every fifth session defers its payment. An earlier one would be cancelled by the next prompt."""


class Payments:
    """This service notes every request in a file, and makes a payment only for a key that it has not seen."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "paid").mkdir()

    def pay(self, key, order):
        with open(self._folder / "requests", "ab", buffering=0) as requests:
            requests.write(f"{key} {order}\n".encode())
        with suppress(FileExistsError):  # A link is made whole or not at all, and fails if its name is taken.
            os.symlink(order.replace("/", "-"), self._folder / "paid" / key)

    def paid(self):
        return Counter(os.readlink(link).replace("-", "/") for link in (self._folder / "paid").iterdir())

    def requests(self):
        return (self._folder / "requests").read_text().splitlines()


def agent_using(payments):
    async def pay(block, call):
        async with block.tool(call) as run:
            await asyncio.sleep(random.uniform(0, 0.02))
            payments.pay(run.key, json.loads(call.arguments)["order"])
            await asyncio.sleep(random.uniform(0, 0.02))
            run.result("paid")

    async def agent(turn):
        session, order = turn.session, turn.data["order"]
        for call in (*session.unknown_calls, *session.approved_calls):
            await pay(turn, call)
        while not turn.suspended:
            results = session.derive_messages()[-1].tool_results
            async with turn.step() as step:
                if order == POISON:
                    os.kill(os.getpid(), signal.SIGKILL)
                is_paid = bool(results) and not results[0].is_error
                for word in ("paid ", "for ", order) if is_paid else ("one ", "moment"):
                    step.text_delta(word)
                    await asyncio.sleep(random.uniform(0, 0.04))
                if not is_paid:
                    step.tool_call_delta("call_0", "pay", json.dumps({"order": order}))  # Models do repeat ids.
                reply = step.reply()
                for call in reply.tool_calls:
                    if turn.data["approval"]:
                        step.defer(call)
                    else:
                        await pay(step, call)
            if not reply.tool_calls:
                return

    return agent


class Fleet:
    """The worker processes, and what is done to them."""

    def __init__(self, url, payments):
        self._work = lambda: turnlog.Worker(turnlog.open(url), agent_using(payments), concurrency=8, grace=0.05).run()
        self._children = [Child(self._work) for _ in range(WORKERS)]
        self._thaw_at = {}
        self._random = random.Random(15)
        self._kinds = cycle(["freezes", "kills", "stops", "kills"])
        self.counts = Counter()

    def tend(self):
        """Thaw the workers whose time has come, and replace those that have ended."""
        for child, when in list(self._thaw_at.items()):
            if time.monotonic() >= when:
                del self._thaw_at[child]
                child.thaw()
        for position, child in enumerate(self._children):
            if child not in self._thaw_at and child.has_ended():
                child.kill()
                self._children[position] = Child(self._work)
                self.counts["restarts"] += 1

    def strike(self):
        child = self._random.choice(self._children)
        if child in self._thaw_at or child.has_ended():
            return
        kind = next(self._kinds)
        self.counts[kind] += 1
        os.kill(child.pid, {"kills": signal.SIGKILL, "stops": signal.SIGTERM, "freezes": signal.SIGSTOP}[kind])
        if kind == "freezes":
            self._thaw_at[child] = time.monotonic() + self._random.uniform(0.1, 2 * LEASE)

    def close(self):
        for child in self._children:
            child.kill()


@pytest.fixture(params=["sqlite", "postgresql", "pgbouncer"])
def url(request, path):
    if request.param == "sqlite":
        return str(path)
    port = request.getfixturevalue("pgbouncer") if request.param == "pgbouncer" else None
    return request.getfixturevalue("cluster").new_url(port) + f"&lease={LEASE}"


def test_every_prompt_gets_one_outcome_in_order_and_every_call_is_paid_once(url, tmp_path, monkeypatch, request):
    monkeypatch.setattr("turnlog.sessions.work.attempts.FIRST_DELAY", rounds(1, 10) * 0.05)
    monkeypatch.setattr("turnlog.worker.dispatcher.PATROL", rounds(1, 5) * 0.1)
    payments, started = Payments(tmp_path), time.monotonic()
    orders = [(f"s{id}", f"s{id}/{n}", n == PROMPTS_EACH - 1 and not id % NEEDS_APPROVAL) for n, id in positions()]
    with turnlog.open(url, timeout=0.5) as store:
        fleet = Fleet(url, payments)
        try:
            outcomes = drive(store, fleet, orders)
        finally:
            fleet.close()
        innocent = [order for _, order, _ in orders if order != POISON]
        assert outcomes.pop(POISON).error.startswith("WorkerDied")
        assert outcomes == {order: Outcome("completed", f"paid for {order}") for order in innocent}
        assert payments.paid() == Counter(innocent)
        for id in range(SESSIONS):
            check_session(store.read(f"s{id}"))
        assert {row.status for row in store.list(limit=SESSIONS)} == {"idle"}
        assert verify(store).ok
    repeats, seconds = len(payments.requests()) - len(innocent), round(time.monotonic() - started)
    report(
        "Workers behind PgBouncer" if "pgbouncer" in request.node.name else "Workers",
        url,
        prompts=len(orders),
        **fleet.counts,
        repeated_requests=repeats,
        seconds=seconds,
    )


def positions():
    return [(n, id) for n in range(PROMPTS_EACH) for id in range(SESSIONS)]


def drive(store, fleet, orders):
    """Submit each order twice, approve what asks for it, and strike the workers until every order has an outcome."""
    to_submit, unfinished, outcomes = orders[::-1], defaultdict(list), {}
    next_strike, deadline = time.monotonic() + 0.2, time.monotonic() + rounds(120, 1200)
    while len(outcomes) < len(orders):
        assert time.monotonic() < deadline, f"these never finished: {dict(unfinished)}"
        fleet.tend()
        if time.monotonic() >= next_strike:
            fleet.strike()
            next_strike = time.monotonic() + 0.5
        # A frozen worker may hold the write lock, so this process must come back to thaw it.
        with suppress(turnlog.StoreBusy):
            for id, order, approval in to_submit[:-21:-1]:
                for _ in range(2):
                    submission = store.submit(id, order, key=order, data={"order": order, "approval": approval})
                assert not submission.new
                unfinished[id].append(submission)
                to_submit.pop()
            for row in store.approvals():
                store.decide(row.session_id, row.key, approve=True)
        for waiting in unfinished.values():
            while waiting and (outcome := persist(partial(store.outcome, waiting[0]))):
                outcomes[waiting.pop(0).key] = outcome
        time.sleep(0.1)
    return outcomes


def check_session(view):
    """Check that the prompts were answered one at a time and in order, and that only whole replies are left."""
    orders = [f"{view.id}/{n}" for n in range(PROMPTS_EACH)]
    turns = [event.data["submission"] for event in view.events.select("turn/start")]
    assert turns == sorted(turns, key=orders.index)
    ends = [event.data for event in view.events.select("turn/end")]
    final = [end["turn"] for end in ends if end["reason"]["kind"] == "completed" or "outcome" in end]
    assert [turns[number - 1] for number in final] == orders
    texts = [message.text for message in view.derive_messages() if message.text not in ("", "one moment")]
    assert texts == [text for order in orders for text in (order, f"paid for {order}") if text != f"paid for {POISON}"]
