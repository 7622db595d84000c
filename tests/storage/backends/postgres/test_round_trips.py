"""How often a request waits for the network, and that writing without looking first loses nothing."""

import threading

import pytest

import turnlog
from tests.support.proxy import Proxy
from tests.support.round_trips import counting_store
from tests.support.stores import SPEND, query
from tests.support.torture import eventually
from turnlog.operations import verify
from turnlog.providers import openai_chat
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import checkpoints


@pytest.fixture(autouse=True)
def nothing_in_the_background(monkeypatch):
    """Nobody waits for the background thread's commits, and their number depends on the clock."""
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)


def request_with_one_tool(store, number):
    with store.open_session("s", labels={"user": "ann"}) as session, session.turn(f"question {number}") as turn:
        with turn.step() as step:
            assert len(openai_chat.request(session, model="m")["messages"]) == 4 * number + 1
            step.tool_call_delta(f"call_{number}", "bash", "{}")
            with step.tool(step.reply().tool_calls[0]) as run:
                run.result("output " * 300)
        with turn.step() as step:
            openai_chat.request(session, model="m")
            step.text_delta("done")
            step.reply()


@pytest.mark.parametrize("served_by", ["one process", "two in turn", "one that has never seen it"])
def test_a_request_with_one_tool_takes_seven_round_trips(cluster, postgres_url, served_by):
    with counting_store(cluster, postgres_url) as first, counting_store(cluster, postgres_url) as second:
        request_with_one_tool(first[0], 0)
        request_with_one_tool(second[0], 1)
        if served_by == "two in turn":
            first[0].tag("s", add=["raises the inbox's counter"])
            for store, _ in (first, second):  # Each has to find out once that the store may have submitted work.
                with store.resume("s") as session, session.turn():
                    pass
        counts = []
        for number in range(2, 10):
            store, trips = second if served_by == "two in turn" and number % 2 else first
            if served_by == "one that has never seen it":
                store._live_sessions.history_cache._entries.clear()
            trips.clear()
            request_with_one_tool(store, number)
            counts.append(len(trips))
        assert counts == [7] * 8
        # Each request stored four segments, and some of the closes merged them.
        assert query(store, "SELECT count(*) FROM segments")[0][0] < 20
        assert verify(store).ok


@pytest.mark.parametrize("labels", [{}, {"user": "ann"}, {"user": "ann", "app": "shop"}])
def test_a_list_takes_two_round_trips_however_many_labels_it_has(cluster, postgres_url, labels):
    with counting_store(cluster, postgres_url) as (store, trips):
        store.create("s", labels=labels).close()
        trips.clear()
        assert [row.id for row in store.list(labels=labels)] == ["s"]
        assert len(trips) == 2


def test_a_commit_keeps_the_checkpoints_that_a_reader_stored_meanwhile(postgres_url):
    with turnlog.open(postgres_url) as store, turnlog.open(postgres_url) as reader:
        reader.projections.register(SPEND)
        with store.create("s") as session:
            session.append("app/cost", {"cents": 3})
            session.flush()
            assert reader.projections.snapshot("s").values["spend"] == 3
            session.user("a title")
        rows = checkpoints.load(store._db, session._buffer.stored.row.log)
        assert (rows["spend"].seq, rows["title"].seq) == (0, 1)


def test_a_claim_that_is_still_on_its_way_cannot_land_after_its_caller_was_interrupted(cluster, postgres_url):
    arrive = threading.Event()

    def interrupt():
        raise KeyboardInterrupt

    def hold_back(request):
        if b"SKIP LOCKED" in request:
            arrive.wait()

    with Proxy(cluster.port) as proxy, turnlog.open(cluster.via(proxy.port, f"{postgres_url}&lease=9999")) as store:
        store.create("s").close()
        proxy.decide = hold_back
        connection = store._db._pool._idle[-1]
        connection._wait, pid = interrupt, connection._libpq.backend_pid
        with pytest.raises(KeyboardInterrupt):
            store.resume("s")
        store._live_sessions._release_unless_live("s")
        arrive.set()
        eventually(lambda: not store._db.query("SELECT 1 FROM pg_stat_activity WHERE pid = ?", (pid,)))
        assert query(store, "SELECT owner FROM logs") == [(None,)]
