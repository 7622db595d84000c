import asyncio
import json
import random
import threading
from contextlib import ExitStack, aclosing, contextmanager

import pytest

import turnlog
from tests.support.server import client_of, events_through, following, hosting, writer
from tests.support.sessions import play_turn
from turnlog.server import Access, create_app, hub
from turnlog.server.tracker import Tracker


@pytest.fixture
def store(url):
    """Open the store on each backend, since each has its own way to tell that a log has changed."""
    with turnlog.open(url) as opened:
        yield opened


def seqs(events):
    return [event["seq"] for event in events]


@contextmanager
def new_server(url):
    with (
        turnlog.open(url) as store,
        hosting(create_app(store, authorize=lambda request: Access())) as address,
        client_of(address) as client,
    ):
        yield client


def test_each_event_arrives_once_and_in_order_across_a_restart_while_another_process_writes(url):
    with writer(url, "s") as run:
        run("for n in range(11): session.append('app/n', n)")
        with new_server(url) as client:
            with following(client, "/api/sessions/s/follow?after=-1") as frames:
                assert seqs(events_through(frames, 10)) == list(range(11))
            run("for n in range(11, 51): session.append('app/n', n)")
        with new_server(url) as client:
            writes = "for n in range(51, 200): session.append('app/n', n); session.flush()"
            writing = threading.Thread(target=run, args=(writes,))
            writing.start()
            with following(client, "/api/sessions/s/follow?after=-1", headers={"Last-Event-ID": "10"}) as frames:
                events = events_through(frames, 199)
            writing.join()
    assert [(event["seq"], event["data"]) for event in events] == [(n, n) for n in range(11, 200)]


def test_a_client_that_drops_after_any_frame_ends_with_the_log_and_the_values(store, api):
    session, chance = store.create("s"), random.Random(6)
    events, values, last = [], {}, -1
    for round in range(25):
        play_turn(session, f"prompt {round}", result="x" * chance.choice([1, 300_000]))
        with following(api, "/api/sessions/s/follow", headers={"Last-Event-ID": str(last)}) as frames:
            for frame in frames:
                events += frame.get("events", [])
                values |= frame.get("values", {})
                last = frame["id"]
                if frame["type"] != "events":
                    assert values == turnlog.thaw(store.projections.snapshot(store.read("s", at=last)).values)
                if last == session.last_seq or (round < 24 and chance.random() < 0.4):
                    break
    assert events == turnlog.thaw(session.events)


def test_a_new_follower_gets_a_baseline_and_then_only_what_changes(store, api):
    session = store.create("s")
    session.user("first")
    with following(api, "/api/sessions/s/follow") as frames:
        baseline = next(frames)
        session.append("session/title", {"title": "a\n\ndata: {}\r\u2028b"})
        events, changed = next(frames), next(frames)

    assert (baseline["type"], baseline["id"], baseline["values"]["title"]) == ("baseline", 0, "first")
    assert events == {"type": "events", "id": 1, "events": turnlog.thaw(session.events[1:])}
    assert changed == {"type": "projection", "id": 1, "seq": 1, "values": {"title": "a\n\ndata: {}\r\u2028b"}}


def test_a_projection_that_fails_is_withdrawn_and_the_feed_goes_on(store, api):
    fragile = turnlog.Projection("fragile", state=int, version=1, initial=6, view=turnlog.View(int, lambda n: n))
    fragile.on("app/n")(lambda state, event: state // event.data)
    store.projections.register(fragile)
    session = store.create("s")
    with following(api, "/api/sessions/s/follow") as frames:
        assert next(frames)["values"]["fragile"] == 6
        session.append("app/n", 0)
        assert [next(frames).get("values") for _ in range(2)] == [None, {"fragile": None}]
        session.append("app/n", 1)
        assert seqs(next(frames)["events"]) == [1]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)  # Only there does one writer hold up all others.
def test_an_event_is_not_sent_until_it_is_durable(store, path):
    session = store.create("s")

    async def check():
        async with aclosing(hub.Hub(store).follow(store.read("s"), -1, internals=True)) as frames:
            await anext(frames)
            with turnlog.open(path) as other, other._db.writing():
                session.user("waiting for the disk")
                arriving = asyncio.ensure_future(anext(frames))
                assert not (await asyncio.wait([arriving], timeout=0.3))[0]
            assert b"waiting for the disk" in await arriving

    asyncio.run(check())


def test_many_followers_share_one_read(store, api, monkeypatch):
    session, reads, advance = store.create("s"), [], Tracker.advance
    monkeypatch.setattr(Tracker, "advance", lambda self, stop: reads.append(stop) or advance(self, stop))
    with ExitStack() as stack:
        followers = [stack.enter_context(following(api, "/api/sessions/s/follow")) for _ in range(20)]
        for frames in followers:
            next(frames)
        session.user("hello")
        assert [seqs(events_through(frames, 0)) for frames in followers] == [[0]] * 20
    assert reads == [1]


def test_a_stalled_follower_is_cut_off_while_another_keeps_up_and_then_resumes(store):
    session, count = store.create("s"), hub.MAX_BUFFER // 500_000 + 3

    def seqs_in(frames):
        return seqs(json.loads(frames.split(b"\n")[1].removeprefix(b"data: "))["events"])

    async def check():
        shared = hub.Hub(store)
        stalled, quick = (shared.follow(store.read("s"), -1, internals=True) for _ in range(2))
        await anext(stalled), await anext(quick)
        session.append("app/big", "")
        assert seqs_in(await anext(stalled)) == seqs_in(await anext(quick)) == [0]
        for seq in range(1, count + 1):
            session.append("app/big", "x" * 500_000)
            assert seqs_in(await anext(quick)) == [seq]
        assert [frames async for frames in stalled] == []
        async with aclosing(quick), aclosing(shared.follow(store.read("s"), 0, internals=True)) as resumed:
            await anext(resumed)
            assert [seqs_in(await anext(resumed)) for _ in range(count)] == [[n + 1] for n in range(count)]
        await asyncio.gather(*shared._tasks)  # With nobody following, the polling ends.

    asyncio.run(check())


@pytest.mark.parametrize("change", ["deleted", "replaced", "redacted"])
def test_a_feed_ends_when_its_log_is_no_longer_the_same(store, api, change):
    with store.create("s") as session:
        session.user("the key is sk-0123456789")
    with following(api, "/api/sessions/s/follow") as frames:
        before = next(frames)
        store.redact("sk-0123456789") if change == "redacted" else store.delete("s")
        if change == "replaced":
            store.create("s").user("another")
        assert list(frames) == []
    if change != "deleted":
        with following(api, "/api/sessions/s/follow?after=-1") as frames:
            assert next(frames)["incarnation"] != before["incarnation"]
            assert "sk-0123456789" not in str([next(frames), next(frames)])


def test_the_list_feed_tells_of_new_sessions_killed_owners_and_deletions(store, url, api):
    rows = {}

    def until(statuses):
        while {id: row["status"] for id, row in rows.items()} != statuses:
            frame = next(frames)
            rows.update({row["id"]: row for row in frame["sessions"]})
            for id in frame.get("removed", []):
                del rows[id]

    store.create("old").close()
    with following(api, "/api/sessions/follow") as frames:
        until({"old": "idle"})
        with writer(url, "new") as run:
            run("turn = session.turn('hi').__enter__()")
            until({"old": "idle", "new": "running"})
        until({"old": "idle", "new": "interrupted"})
        store.delete("old")
        last = next(frames)
    assert last == {"type": "changes", "sessions": [], "removed": ["old"], "order": ["new"], "nextCursor": None}
