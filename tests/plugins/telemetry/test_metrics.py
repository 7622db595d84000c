"""The plugin's metrics, as OpenTelemetry's SDK collects them."""

import asyncio
import time
from contextlib import suppress

import pytest

import turnlog
from tests.support.stores import log_of
from tests.support.torture import eventually
from tests.support.work import echo
from turnlog import ToolCall
from turnlog.storage import work_queue
from turnlog.store.store import live_sessions_of


def by(points, attribute, field="value"):
    return {point.attributes.get(attribute): getattr(point, field) for point in points}


def test_tokens_equal_the_stores_totals_and_a_fork_adds_none(store, collected):
    collected.watch(store)
    with store.create("s") as session:
        with session.turn("Hi.") as turn, turn.step() as step:
            step.text_delta("Hello.")
            step.reply({"inputTokens": 10, "cacheReadTokens": 90, "outputTokens": 7}, model="big")
        session.record_usage({"inputTokens": 3, "outputTokens": 1}, model="small", purpose="title")
        with session.turn("More.") as turn, turn.step():
            store.fork("s").close()
    points = collected.points("gen_ai.client.token.usage")
    tokens = {
        (each.attributes["gen_ai.response.model"], each.attributes["gen_ai.token.type"]): each.sum for each in points
    }
    assert tokens == {("big", "input"): 100, ("big", "output"): 7, ("small", "input"): 3, ("small", "output"): 1}
    assert sum(tokens.values()) == store.usage().total.total
    assert collected.points("turnlog.repairs") == []


def test_durations_are_those_of_the_spans(store, collected):
    collected.watch(store)
    with store.create() as session, session.turn("Hi.") as turn, turn.step() as step:
        step.tool_call_delta("c", "look", "{}")
        with step.tool(step.reply().tool_calls[0]) as run:
            run.result("missing", is_error=True)
    metrics = {
        "invoke_agent": "gen_ai.invoke_agent.duration",
        "chat": "gen_ai.client.operation.duration",
        "execute_tool": "gen_ai.execute_tool.duration",
    }
    for name, metric in metrics.items():
        (span,), (point,) = collected.spans(name), collected.points(metric)
        assert point.sum == pytest.approx((span.end_time - span.start_time) / 1e9)
        assert "gen_ai.conversation.id" not in point.attributes
    assert collected.points("gen_ai.execute_tool.duration")[0].attributes["error.type"] == "tool_error"
    assert collected.points("gen_ai.client.operation.time_to_first_chunk")[0].count == 1
    assert collected.points("turnlog.commit.duration")[0].count >= 3


def test_each_store_reports_its_unwritten_bytes_until_its_plugin_closes(store, tmp_path, collected):
    with turnlog.open(tmp_path / "other.db") as other, store.create() as session:
        collected.watch(other)
        with collected.watch(store):
            with session.together():  # No commit is made inside this block.
                session.user("x" * 5000)
                sizes = sorted(point.value for point in collected.points("turnlog.unwritten.size"))
                assert [size // 1000 for size in sizes] == [0, 5]
            session.flush()
            assert [point.value for point in collected.points("turnlog.unwritten.size")] == [0, 0]
        assert len(collected.points("turnlog.unwritten.size")) == 1


def test_the_queues_depth_and_age(url, collected):
    def defer(turn):
        with turn.step() as step:
            step.defer(step.reply(content=[ToolCall("c", "pay", "{}")]).tool_calls[0])

    with turnlog.open(url) as store:
        collected.watch(store, queues=["default", "mail"])
        assert by(collected.points("turnlog.queue.depth"), "turnlog.queue") == {"default": 0, "mail": 0}
        store.submit("waits for a person", "Pay.")
        turnlog.Worker(store, defer).run_one("waits for a person")
        for id, queue in [("a", "default"), ("a", "default"), ("b", "mail"), ("c", "x"), ("d", "y")]:
            store.submit(id, "Go.", queue=queue)
        time.sleep(0.02)
        assert by(collected.points("turnlog.queue.depth"), "turnlog.queue") == {"default": 2, "mail": 1, "_OTHER": 2}
        assert all(0.01 < point.value < 180 for point in collected.points("turnlog.queue.age"))
        turnlog.Worker(store, echo).run_one("a")
        assert by(collected.points("turnlog.queue.depth"), "turnlog.queue")["default"] == 0
        assert by(collected.points("turnlog.queue.age"), "turnlog.queue")["default"] == 0


def evict(store, id):
    """Take a session from its owner, as a worker does from one that seems dead."""
    log = log_of(store, id)
    with live_sessions_of(store).db.writing() as tx:
        work_queue.evict(tx, log)


def test_a_lost_session_is_counted_and_its_spans_end(store, collected):
    collected.watch(store)
    with suppress(turnlog.OwnershipLost), store.create() as session, session.turn("Hi.") as turn:
        evict(store, session.id)
        with turn.step():
            pass
    assert [point.value for point in collected.points("turnlog.ownership.lost")] == [1]
    assert [span.attributes["error.type"] for span in collected.spans()] == ["OwnershipLost"]


LOSSES = {
    "taken over": lambda store, other: (evict(other, "s"), other.resume("s")),
    "deleted": lambda store, other: (evict(other, "s"), other.delete("s")),
    "erased here": lambda store, other: store.erase({"user": "ann"}, wait=0),
    "erased elsewhere": lambda store, other: other.erase({"user": "ann"}, wait=0),
}
DISCOVERIES = {
    "a flush": lambda store, session: (session.user("Hi."), session.flush()),
    "an async flush": lambda store, session: (session.user("Hi."), asyncio.run(session.aflush())),
    "a background commit": lambda store, session: session.user("Hi."),
    "closing it": lambda store, session: session.close(),
    "closing the store": lambda store, session: store.close(),
}


@pytest.mark.parametrize("discovery", DISCOVERIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_way_of_losing_a_session_is_counted_once(url, collected, loss, discovery):
    def counts():
        return [point.value for point in collected.points("turnlog.ownership.lost")]

    with turnlog.open(url) as store, turnlog.open(url) as other:
        collected.watch(store)
        session = store.create("s", labels={"user": "ann"})
        LOSSES[loss](store, other)
        with suppress(turnlog.OwnershipLost):
            DISCOVERIES[discovery](store, session)
        eventually(counts)
        with suppress(turnlog.OwnershipLost):
            session.close()
    assert counts() == [1]


def test_a_closed_session_that_cannot_be_reopened_is_not_counted_as_lost(store, collected):
    collected.watch(store)
    session = store.create("s")
    session.close()
    store.resume("s").close()
    with pytest.raises(turnlog.OwnershipLost), session.reopened():
        session.user("Hi.")
    assert collected.points("turnlog.ownership.lost") == []
