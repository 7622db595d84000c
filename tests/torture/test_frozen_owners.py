"""Owners that stop without dying: by SIGSTOP, or behind a network that has gone silent."""

import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.proxy import Proxy
from tests.support.sessions import play_turn, texts
from tests.support.torture import FULL, eventually, persist, report, rounds


def owner(url, id):
    with turnlog.open(url) as store:
        session = store.create(id)
        try:
            for n in itertools.count():
                session.user(str(n))
                persist(session.flush)
                tell(n + 1)
        except turnlog.OwnershipLost:
            tell("lost")


def freeze_and_replace(url, id, rng):
    """Returns the seconds that the takeover took."""
    with Child(owner, url, id) as child, turnlog.open(url) as store:
        child.hear()
        time.sleep(rng.uniform(0, 0.02))
        child.freeze()
        frozen = time.monotonic()
        with store.resume(id, wait=60) as session:
            waited, count = time.monotonic() - frozen, session.seq
            session.user("successor")
        child.thaw()
        *acknowledged, last = child.join()
        assert (last, max(acknowledged, default=0) <= count) == ("lost", True)
        assert texts(store.read(id).derive_messages()) == [*map(str, range(count)), "successor"]
    return waited


@pytest.mark.parametrize("route", ["direct", "PgBouncer"])
def test_a_frozen_owner_is_replaced_and_its_later_writes_are_refused(cluster, pgbouncer, route):
    url, rng = cluster.new_url(pgbouncer if route == "PgBouncer" else None), random.Random(2)
    for n in range(freezes := rounds(1, 25)):
        freeze_and_replace(f"{url}&lease=1", str(n), rng)
    if FULL:  # The promise about the default lease takes that long to test.
        longest = max(freeze_and_replace(url, f"default {n}", rng) for n in range(3))
        assert longest <= 15
        report(f"SIGSTOP ({route})", url, freezes=freezes + 3, s_to_take_over_by_default=round(longest, 1))


def test_an_owner_cut_off_in_the_middle_of_a_request_is_evicted(cluster, postgres_url):
    """The server's idle timeout does not run while it waits for the rest of a pipeline."""
    url = f"{postgres_url}&lease=1"
    with ThreadPoolExecutor() as threads, Proxy(cluster.port) as proxy, turnlog.open(url) as store:
        cut_off = turnlog.open(cluster.via(proxy.port, url))
        stale = cut_off.create("s")
        proxy.decide = lambda request: "stall" if b"UPDATE logs" in request else None
        # With an image, the commit needs a second round trip, and holds the log's lock until then.
        stale.assistant([turnlog.Image.from_bytes(b"png", "image/png")])
        flush = threads.submit(persist, stale.flush)
        eventually(lambda: not proxy.flowing.is_set())
        with store.resume("s", wait=60) as session:
            session.user("successor")
        proxy.decide = lambda request: None
        proxy.flowing.set()
        assert isinstance(flush.exception(), turnlog.OwnershipLost)
        cut_off.close()
        assert [event.type for event in store.read("s").events] == ["user/message"]


def test_the_proxy_recognises_a_statement_that_is_already_prepared(cluster, postgres_url):
    """Only a statement's name is sent after its first use, and a fault that waited for its SQL would never strike."""
    with Proxy(cluster.port) as proxy, turnlog.open(cluster.via(proxy.port, postgres_url)) as store:
        requests = []
        proxy.decide = requests.append
        for _ in range(3):
            store._db.query("SELECT 'marked'")
        assert [b"SELECT 'marked'" in request for request in requests] == [True] * 3


def test_an_owner_gets_past_a_dead_connection_of_its_own(postgres_url):
    """After a network fault, the server may go on waiting for the rest of a request whose client has given up."""
    with turnlog.open(f"{postgres_url}&lease=1") as store, store.create("s") as session:
        dead = store._db._pool.connect()
        dead.execute("BEGIN")
        dead.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        dead.execute("SELECT 1 FROM logs FOR UPDATE").fetchall()
        session.user("lands")
        session.flush()
        eventually(dead.is_stale)
        store._db._pool.drop(dead)
        assert store.read("s").seq == 1


def paused_in_a_tool(url):
    with turnlog.open(url) as store, store.create("s") as session, session.turn("pay") as turn, turn.step() as step:
        step.tool_call_delta("c", "pay", "{}")
        with step.tool(step.reply().tool_calls[0]) as run:
            tell("paying")
            os.kill(os.getpid(), signal.SIGSTOP)
            run.result("paid")


def test_a_call_whose_owner_was_paused_gets_exactly_one_result(url):
    """On SQLite the system vouches for a frozen owner, so it keeps its session."""
    replaceable = "://" in url
    url += "&lease=1" if replaceable else ""
    with Child(paused_in_a_tool, url) as child, turnlog.open(url) as store:
        child.hear()
        os.waitpid(child.pid, os.WUNTRACED)
        assert list(store.read("s").events.select("tool/result")) == []
        if replaceable:
            play_turn(store.resume("s", wait=60))
            child.thaw()
            with pytest.raises(AssertionError, match="OwnershipLost"):
                child.join()
        else:
            with pytest.raises(turnlog.SessionBusy, match=f"process {child.pid} "):
                store.resume("s")
            child.thaw()
            child.join()
        results = [event.data for event in store.read("s").events.select("tool/result") if event.data["callId"] == "c"]
        assert [result["isError"] for result in results] == [replaceable]
