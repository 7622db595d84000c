"""What a store asks of the server: connections, locks, round trips and leftovers."""

import asyncio
import gc
import time

import pytest

import turnlog
from tests.support.round_trips import counting_store
from tests.support.sessions import play_turn
from tests.support.torture import eventually


def backends_of(cluster, client):
    with cluster.connect() as admin:
        sql = "SELECT pid FROM pg_stat_activity WHERE application_name LIKE %s"
        return [pid for (pid,) in admin.execute(sql, (f"turnlog:% {client}",))]


def test_connections_and_locks_are_bounded_however_many_sessions_are_live(cluster, postgres_url):
    async def work(id):
        session = await store.acreate(id)
        session.user("hello")
        await session.aflush()
        await store.apage(id)

    async def all_work():
        await asyncio.gather(*[work(str(n)) for n in range(150)])

    with turnlog.open(f"{postgres_url}&connections=3&application_name=bounded") as store, cluster.connect() as admin:
        asyncio.run(all_work())
        pids = backends_of(cluster, "bounded")
        assert (len(store.live()), len(pids)) == (150, 3 + 1)
        locks = admin.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = ANY(%s)", (pids,))
        assert locks.rowcount == 1
    eventually(lambda: not backends_of(cluster, "bounded"))


def test_a_pool_with_nothing_free_raises_a_typed_error_and_recovers(postgres_url):
    with turnlog.open(f"{postgres_url}&connections=1", timeout=0.05) as store:
        with store._db.reading(), pytest.raises(turnlog.StoreBusy, match="connections option"):
            store.list()
        assert list(store.list()) == []


def test_connections_that_the_server_closed_are_replaced_without_an_error(cluster, postgres_url):
    url = f"{postgres_url}&lease=2&application_name=replaced"
    with turnlog.open(url) as store, store.create("s") as session, cluster.connect() as admin:
        old = backends_of(cluster, "replaced")
        assert len(old) == 2
        admin.execute("SELECT pg_terminate_backend(pid, 30000) FROM unnest(%s::int[]) AS pid", (old,))
        play_turn(session)
        with turnlog.open(postgres_url) as other:
            session.append("turn/start", {"turn": 2})
            session.flush()
            eventually(lambda: other.list()[0].status == "running")


def test_a_quiet_owner_outlives_its_lease(cluster, pgbouncer):
    url = cluster.new_url(pgbouncer) + "&lease=2"
    with turnlog.open(url) as store, turnlog.open(url) as other, store.create("s"):
        with pytest.raises(turnlog.SessionBusy):
            other.resume("s", wait=2.5)
        assert store.get_live("s").user("still mine")


def test_an_owner_whose_lease_lapsed_keeps_the_sessions_that_nobody_took(cluster, postgres_url):
    with turnlog.open(f"{postgres_url}&lease=9999") as store, turnlog.open(postgres_url) as other:
        taken, kept = store.create("taken"), store.create("kept")
        with cluster.connect(postgres_url) as admin:  # As when the server's clock jumps forward.
            admin.execute("UPDATE owners SET expires = now()")
        other.resume("taken")
        play_turn(kept)
        with pytest.raises(turnlog.OwnershipLost):
            play_turn(taken)
        store._db._lease._renew()
        with pytest.raises(turnlog.SessionBusy):
            other.resume("kept")
        assert (other.read("taken").seq, other.read("kept").seq) == (0, kept.seq)


def test_a_store_that_is_dropped_unclosed_gives_up_its_lease(cluster, postgres_url):
    store = turnlog.open(postgres_url)
    store._db.owner()
    del store
    gc.collect()
    with cluster.connect(postgres_url) as admin:
        eventually(lambda: not admin.execute("SELECT 1 FROM owners").rowcount)


@pytest.mark.parametrize("by", ["a heartbeat", "a process too brief to have one"])
def test_expired_leases_and_receipts_are_swept(cluster, postgres_url, monkeypatch, by):
    monkeypatch.setattr("turnlog.storage.backends.postgres.lease._BEATS_PER_SWEEP", 2 if by == "a heartbeat" else 10**6)
    with turnlog.open(postgres_url) as first, cluster.connect(postgres_url) as admin:
        first.create("s").close()
        admin.execute("UPDATE receipts SET expires = now()")
        admin.execute("INSERT INTO owners VALUES ('killed', now(), NULL, now())")
        with turnlog.open(f"{postgres_url}&lease=1") as second:
            second.resume("s")
            if by != "a heartbeat":
                second.close()
            sql = "SELECT (SELECT count(*) FROM receipts), (SELECT count(*) FROM owners WHERE token = 'killed')"
            eventually(lambda: admin.execute(sql).fetchone() == (1, 0))


def test_a_long_write_that_keeps_going_is_not_taken_for_a_frozen_one(postgres_url):
    """A copy into a store that is in use makes one, and has no lease."""
    url = f"{postgres_url}&lease=1"
    with turnlog.open(url) as evictor, evictor.create("s"), turnlog.open(url) as store:
        with store._db.writing() as tx:
            for _ in range(15):
                assert tx.execute("UPDATE logs SET mail = mail + 1").rowcount == 1
                time.sleep(0.1)
        assert store._db.query("SELECT mail FROM logs") == [(15,)]


def test_large_values_do_not_pile_up_in_memory_before_they_are_sent(postgres_url):
    with turnlog.open(postgres_url) as store, store._db.writing() as tx:
        first, *_ = [tx.execute("SELECT length(?)", (bytes(5_000_000),)) for _ in range(3)]
        assert first.count is not None


def test_statements_that_ran_once_do_not_keep_later_ones_from_being_prepared(postgres_url):
    with turnlog.open(f"{postgres_url}&connections=1") as store:
        for number in range(300):  # Each question of `usage` has SQL of its own.
            store._db.query(f"SELECT {number}")
        prepared = [sql for (sql,) in store._db.query("SELECT statement FROM pg_prepared_statements")]
        assert "SELECT 299" in prepared
        assert len(prepared) <= 256


def test_nothing_is_left_on_a_poolers_connections(cluster):
    with cluster.pgbouncer(pool_size=1) as port, turnlog.open(cluster.new_url(port)) as store:
        play_turn(store.create("s"))
        store._db.reclaim()
        with cluster.connect(port=port) as next_borrower:
            leftovers = next_borrower.execute(
                "SELECT name FROM pg_prepared_statements UNION ALL "
                "SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() UNION ALL "
                "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
            )
            assert leftovers.fetchall() == []


@pytest.mark.parametrize("sessions", [1, 40])
def test_a_commit_takes_one_round_trip_however_many_sessions_share_it(cluster, postgres_url, sessions):
    with counting_store(cluster, postgres_url) as (store, trips):
        live = [store.create(str(n), labels={"a": "b"}) for n in range(sessions)]
        committer = store._live_sessions.committer
        with committer._turn:
            for session in live:
                session.append("turn/start", {"turn": 1})
                session.append("turn/end", {"turn": 1, "reason": {"kind": "completed"}})
            trips.clear()
            committer._write({session._buffer: None for session in live})
            assert len(trips) == 1


def test_an_interrupt_in_the_middle_of_a_round_trip_leaves_no_stale_answer(postgres_url, monkeypatch):
    def interrupt(connection):
        time.sleep(0.05)
        raise KeyboardInterrupt

    with turnlog.open(postgres_url) as store:
        with monkeypatch.context() as patch:
            patch.setattr("turnlog.storage.backends.postgres.connection.Connection._wait", interrupt)
            with pytest.raises(KeyboardInterrupt):
                store._db.query("SELECT 'first' FROM pg_sleep(0.1)")
        assert store._db.query("SELECT 'second'") == [("second",)]


@pytest.mark.parametrize("removal", ["prune", "redact"])
def test_removing_data_vacuums_the_tables(cluster, postgres_url, removal):
    with turnlog.open(postgres_url) as store:
        with store.create("s") as session:
            session.user("sk-made-up-1234")
        if removal == "prune":
            store.prune(ids=["s"])
        else:
            store.redact("sk-made-up-1234")
    with cluster.connect(postgres_url) as connection:
        assert connection.execute("SELECT pg_stat_get_vacuum_count('segments'::regclass)").fetchone()[0] > 0
