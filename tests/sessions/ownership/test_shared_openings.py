"""Sessions that are opened for each request share their transactions, and wait for the disk only for their events."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnlog
from tests.support.sessions import texts
from tests.support.stores import query
from tests.support.torture import eventually
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import shared_writes
from turnlog.storage.backends.sqlite.database import Connection

IDS = [f"s{n}" for n in range(20)]


@pytest.fixture(autouse=True)
def nothing_in_the_background(monkeypatch):
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)


@pytest.fixture
def any_store(url):
    with turnlog.open(url) as opened:
        yield opened


@pytest.fixture
def transactions(any_store, monkeypatch):
    """A list that gains an item for each write to the store."""
    made, db = [], any_store._db
    for name in {"writing", "writing_unsynced"} & set(dir(db)):
        write = getattr(db, name)
        monkeypatch.setattr(db, name, lambda write=write, **options: made.append(options) or write(**options))
    return made


async def behind_a_commit(store, calls, count_waiting):
    """Start the calls while a commit seems to be under way, and end it once they all wait. Reads go on meanwhile."""
    committer = store._live_sessions.committer
    with committer._turn:
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.to_thread(eventually, lambda: count_waiting(committer) == len(tasks))
        await store.alist()
    return await asyncio.gather(*tasks)


@pytest.mark.parametrize("call", ["acreate", "aresume"])
def test_openings_share_one_transaction_and_so_do_closes(any_store, transactions, call):
    for id in IDS if call == "aresume" else ():
        any_store.create(id, labels={"user": id}).close()
    transactions.clear()

    async def main():
        opens = [getattr(any_store, call)(id, labels={"user": id}) for id in IDS]
        sessions = await behind_a_commit(any_store, opens, lambda committer: len(committer._openers))
        assert len(transactions) == 1
        for session in sessions:
            session.user(session.id)
        closes = [session.aclose() for session in sessions]
        await behind_a_commit(any_store, closes, lambda _: sum(session._buffer._closing for session in sessions))

    asyncio.run(main())
    # The background thread may have set out with the first few closes before the others came.
    assert len(transactions) <= 3
    for id in IDS:
        (row,) = any_store.list(labels={"user": id})
        assert (row.id, row.values["title"], texts(any_store.read(id).derive_messages())) == (id, id, [id])


def test_more_sessions_than_there_are_threads_are_resumed_together_even_if_their_loop_is_blocked(store):
    ids = [f"s{n}" for n in range(40)]
    for id in ids:
        with store.create(id) as session:
            session.user(id)

    async def main():
        committer = store._live_sessions.committer
        with committer._turn:
            tasks = [asyncio.create_task(store.aresume(id)) for id in ids]
            await asyncio.sleep(0)
            assert len(committer._openers) == len(ids)
        eventually(lambda: all(map(store.get_live, ids)))
        return await asyncio.gather(*tasks)

    assert [texts(session.derive_messages()) for session in asyncio.run(main())] == [[id] for id in ids]


def test_each_opening_in_a_transaction_has_its_own_outcome(any_store, url):
    for id in ("free", "bob's", "longer", "has mail"):
        any_store.create(id, labels={"user": "bob" if id == "bob's" else "ann"}).close()
    any_store.send("has mail", "hello")
    refused = "SELECT owner, epoch FROM logs WHERE name IN (?, ?) ORDER BY name"
    before = query(any_store, refused, b"bob's", b"longer")

    async def outcome(id, **options):
        try:
            return (await any_store.aresume(id, labels={"user": "ann"}, **options)).seq
        except turnlog.TurnlogError as error:
            return type(error)

    with turnlog.open(url) as other, other.create("busy"):
        calls = [*map(outcome, ["free", "has mail", "bob's", "busy", "absent"]), outcome("longer", expect_seq=3)]
        outcomes = asyncio.run(behind_a_commit(any_store, calls, lambda committer: len(committer._openers)))
    assert outcomes == [0, 1, turnlog.SessionExists, turnlog.SessionBusy, turnlog.SessionNotFound, turnlog.SeqMismatch]
    assert query(any_store, refused, b"bob's", b"longer") == before


def test_a_commit_that_the_database_refuses_fails_nothing_that_shares_its_transaction(any_store):
    any_store.create("stored").close()
    damaged, sound, carrier = map(any_store.create, ["damaged", "sound", "carrier"])
    log, committer = damaged._buffer.stored.row.log, any_store._live_sessions.committer
    with any_store._db.writing() as tx:  # The session's first commit will collide with this row.
        tx.execute("INSERT INTO segments (log, start, stop) VALUES (?, 0, 1)", (log,))
    for session in (damaged, sound, carrier):
        session.user(session.id)

    async def main():
        with committer._turn:
            calls = [damaged.aflush(), sound.aflush(), any_store.aresume("stored"), any_store.acreate("new")]
            tasks = [asyncio.create_task(call) for call in calls]
            await asyncio.to_thread(eventually, lambda: len(committer._openers) == 2)
            committer.take_along([damaged._buffer, sound._buffer])
            carrier.flush()
        return await asyncio.gather(*tasks, return_exceptions=True)

    try:
        outcomes = asyncio.run(main())
    finally:
        with any_store._db.writing() as tx:
            tx.execute("DELETE FROM segments WHERE log = ?", (log,))
    assert list(map(type, outcomes)) == [turnlog.StorageError, type(None), turnlog.Session, turnlog.Session]
    assert query(any_store, "SELECT count FROM logs WHERE count > 0") == [(1,), (1,)]


@pytest.mark.parametrize("call", ["create", "resume"])
def test_an_opening_survives_an_interrupt_of_the_thread_that_carried_it(any_store, monkeypatch, call):
    carrier, committer, write = any_store.create("carrier"), any_store._live_sessions.committer, shared_writes.write
    if call == "resume":
        any_store.create("s").close()

    def interrupted(db, group):
        monkeypatch.setattr(shared_writes, "write", write)
        write(db, group)
        raise KeyboardInterrupt

    with ThreadPoolExecutor() as threads:
        with committer._turn:
            opening = threads.submit(getattr(any_store, call), "s")
            eventually(lambda: committer._openers)
            monkeypatch.setattr(shared_writes, "write", interrupted)
            with pytest.raises(KeyboardInterrupt):
                carrier.flush()
        with opening.result() as session:
            session.user("kept")
    assert texts(any_store.read("s").derive_messages()) == ["kept"]


def test_a_claim_that_has_landed_is_not_refused_because_a_stale_commit_failed_since(store, monkeypatch):
    def failing(db, group):
        raise turnlog.StorageError("The disk is full.")

    async def main():
        with store._live_sessions.committer._turn:
            resuming = asyncio.create_task(store.aresume("s"))
            await asyncio.sleep(0)
            carrier.flush()
            with monkeypatch.context() as patch:
                patch.setattr(shared_writes, "write", failing)
                with pytest.raises(turnlog.StorageError), closed.reopened():
                    closed.user("stale")
        await (await resuming).aclose()

    carrier, closed = store.create("carrier"), store.create("s")
    closed.close()
    asyncio.run(main())
    with pytest.raises(turnlog.OwnershipLost):
        closed.close()
    assert query(store, "SELECT owner, count FROM logs WHERE name = ?", b"s") == [(None, 0)]


def test_an_opening_that_waits_too_long_does_not_land_later(url):
    with turnlog.open(url, timeout=0.1) as store, ThreadPoolExecutor() as threads:
        with store._live_sessions.committer._turn:
            assert isinstance(threads.submit(store.create, "late").exception(), turnlog.StoreBusy)
        store.create("next").close()
        assert [row.id for row in store.list()] == ["next"]


def test_an_async_close_commits_even_when_no_thread_can_start(store, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    session = store.create("s")
    session.user("last words")
    monkeypatch.setattr(threading.Thread, "start", refuse)
    asyncio.run(session.aclose())
    assert (store.get_live("s"), texts(store.read("s").derive_messages())) == (None, ["last words"])


def test_sqlite_waits_for_the_disk_unless_a_write_only_takes_or_releases_a_session(store, monkeypatch):
    synced, execute = [], Connection.execute

    def noting(connection, sql, parameters=()):
        if sql == "COMMIT":
            synced.append(execute(connection, "PRAGMA synchronous").fetchone() == (2,))
        return execute(connection, sql, parameters)

    monkeypatch.setattr(Connection, "execute", noting)
    store.create("s").close()
    assert synced == [True, False]
    with store.resume("s") as session:
        session.user("written by the close")
    assert synced[2:] == [False, True]
    with store.resume("s") as session, session.turn("written by the turn"):
        pass
    store.send("s", "written by another call")
    assert synced[4:] == [False, True, False, True]
