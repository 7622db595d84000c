"""SQLite's locks stay in force when the process that holds them opens and closes the store's files."""

import os
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.faults import read_every_file, sql_elsewhere
from turnlog.storage.backends.sqlite.descriptors import Descriptor
from turnlog.storage.backends.sqlite.lock_guard import Guard, OfdGuard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are the locks of Linux")
PUT = "INSERT INTO blobs (hash, body) VALUES (?, ?)"


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "*"])
def test_flushes_survive_a_kill_after_the_process_reads_its_own_files(path, suffix):
    def write():
        session = turnlog.open(path).create("s")
        for n in range(4):
            session.user(str(n))
            session.flush()
            for file in path.parent.glob(path.name + suffix):
                file.read_bytes()
            assert sql_elsewhere(path, "SELECT count FROM logs") == f"[({n + 1},)]"
        tell("flushed")
        time.sleep(60)

    with Child(write) as writer:
        writer.hear()
    with turnlog.open(path) as store:
        assert store.read("s").seq == 4


def test_another_process_does_not_empty_the_index_that_is_in_use(store, path):
    store.create("s").close()
    read_every_file(path)
    with open(f"{path}-shm", "ab") as shm:
        shm.write(bytes(32768))
    sql_elsewhere(path, "SELECT * FROM logs")
    assert os.path.getsize(f"{path}-shm") == 2 * 32768


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_reader_keeps_its_snapshot(path, checkpointed):
    with turnlog.open(path) as store, store._db.writing() as tx:
        for n in range(50):
            tx.execute(PUT, (str(n), b"old" * 1000))
    with turnlog.open(path) as store:
        if not checkpointed:
            store.create("s").close()
        with store._db.reading() as tx:
            tx.execute("SELECT * FROM logs")
            read_every_file(path)
            sql_elsewhere(path, "UPDATE blobs SET body = zeroblob(3000)", "PRAGMA wal_checkpoint(TRUNCATE)")
            assert tx.execute("SELECT DISTINCT body FROM blobs").fetchall() == [(b"old" * 1000,)]
        assert sql_elsewhere(path, "PRAGMA wal_checkpoint(TRUNCATE)") == "[(0, 0, 0)]"


def test_a_write_keeps_out_a_writer_that_is_not_turnlog(store, path):
    theirs = "INSERT INTO blobs (hash, body) VALUES ('theirs', x'')"
    with store._db.writing() as tx:
        tx.execute(PUT, ("ours", b""))
        read_every_file(path)
        assert sql_elsewhere(path, theirs) == "database is locked"
    sql_elsewhere(path, theirs)
    assert store._db.query("SELECT hash FROM blobs ORDER BY hash") == [("ours",), ("theirs",)]


def test_a_write_starts_over_if_another_got_in_before_its_lock_was_secured(store, path, monkeypatch):
    def interrupted(self, *span):
        monkeypatch.undo()
        read_every_file(path)
        assert sql_elsewhere(path, "INSERT INTO blobs (hash, body) VALUES ('theirs', x'')") == "[]"
        return self.try_posix_lock(*span)

    monkeypatch.setattr(Descriptor, "try_posix_lock", interrupted)
    with store._db.writing() as tx:
        tx.execute(PUT, ("ours", b""))
    assert store._db.query("SELECT hash FROM blobs ORDER BY hash") == [("ours",), ("theirs",)]


def test_closing_a_store_leaves_the_locks_of_the_applications_own_connection(path):
    with turnlog.open(path) as store:
        store.create("s").close()
        own = sqlite3.connect(path, isolation_level=None)
        own.execute("SELECT * FROM logs").fetchall()
    with closing(own):
        sql_elsewhere(path, "SELECT * FROM logs")
        own.execute(PUT, ("own", b""))
        assert sql_elsewhere(path, "SELECT hash FROM blobs") == "[('own',)]"


def test_opening_and_closing_leaks_no_descriptor_and_leaves_no_wal(path):
    def descriptors():
        links = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
        return sum(os.path.realpath(link).startswith(str(path)) for link in links)

    with turnlog.open(path) as store:
        store.create().close()
        counts = set()
        for _ in range(10):
            with turnlog.open(path) as second:
                second.create().close()
            counts.add(descriptors())
        assert len(counts) == 1
    assert descriptors() == 0
    assert sorted(file.name for file in path.parent.iterdir()) == ["store.db", "store.db-lock"]


def test_two_stores_that_close_at_once_leave_everything_in_the_database_file(path, monkeypatch):
    first, second = turnlog.open(path), turnlog.open(path)
    first.create("s").close()
    half_closed, second_closed, release = threading.Event(), threading.Event(), Guard.release

    def linger(guard):
        if not half_closed.is_set():
            half_closed.set()
            second_closed.wait(0.3)
        release(guard)

    monkeypatch.setattr(Guard, "release", linger)
    closer = threading.Thread(target=first.close)
    closer.start()
    half_closed.wait()
    second.close()
    second_closed.set()
    closer.join()
    with turnlog.open(shutil.copy(path, path.with_name("copy.db"))) as copy:
        assert [row.id for row in copy.list()] == ["s"]


def test_a_store_makes_no_first_read_while_another_is_making_its_own(path, monkeypatch):
    turnlog.open(path).close()
    order, half_open, attach = [], threading.Event(), OfdGuard.attach

    def linger(guard, files):
        order.append("read")
        if not half_open.is_set():
            half_open.set()
            time.sleep(0.2)
        order.append("guarded")
        attach(guard, files)

    monkeypatch.setattr(OfdGuard, "attach", linger)
    first = threading.Thread(target=lambda: turnlog.open(path).close())
    first.start()
    half_open.wait()
    turnlog.open(path).close()
    first.join()
    assert order == ["read", "guarded"] * 2


class TestWithoutOfdLocks:
    @pytest.fixture(autouse=True)
    def _no_ofd_locks(self, monkeypatch):
        monkeypatch.setattr(Descriptor, "has_ofd_locks", lambda self: False)

    def test_locks_that_were_lost_are_taken_again(self, store, path):
        with store.create("s") as session:
            read_every_file(path)
            session.user("one")
            session.flush()
            sql_elsewhere(path, "SELECT * FROM logs")
            session.user("two")
        assert sql_elsewhere(path, "SELECT count FROM logs") == "[(2,)]"

    def test_a_write_is_refused_once_another_process_has_removed_the_wal(self, path):
        with turnlog.open(path) as store:
            store.create("kept").close()
            read_every_file(path)
            sql_elsewhere(path, "SELECT * FROM logs")
            with pytest.raises(turnlog.StoreNotFound, match="open it again"):
                store.create("refused")
        with turnlog.open(path) as store:
            assert [row.id for row in store.list()] == ["kept"]

    @pytest.mark.parametrize("checkpointed", [False, True])
    @pytest.mark.parametrize("checkpoint", ["PASSIVE", "TRUNCATE"])
    @pytest.mark.parametrize("locks_lost", [False, True])
    def test_a_read_keeps_its_snapshot_or_raises(self, store, path, checkpointed, checkpoint, locks_lost):
        with store._db.writing() as tx:
            tx.execute(PUT, ("key", b"old"))
        if checkpointed:
            sql_elsewhere(path, "PRAGMA wal_checkpoint(PASSIVE)")

        def read():
            with store._db.reading() as tx:
                tx.execute("SELECT * FROM logs")
                if locks_lost:
                    read_every_file(path)
                sql_elsewhere(path, "UPDATE blobs SET body = x'00'", f"PRAGMA wal_checkpoint({checkpoint})")
                return tx.execute("SELECT body FROM blobs").fetchall()

        if locks_lost:
            with pytest.raises(turnlog.StoreBusy, match="while it was being read"):
                read()
        else:
            assert read() == [(b"old",)]

    def test_a_write_that_was_under_way_is_not_acknowledged(self, store, path):
        def write():
            with store._db.writing() as tx:
                tx.execute(PUT, ("lost", b""))
                read_every_file(path)
                sql_elsewhere(path, "SELECT * FROM logs")

        with pytest.raises(turnlog.StoreNotFound):
            write()


@pytest.mark.parametrize("kind", ["reading", "writing"])
def test_a_result_that_is_kept_holds_no_lock(store, path, kind):
    for id in "abc":
        store.create(id).close()
    with getattr(store._db, kind)() as tx:
        kept = tx.execute("SELECT name FROM logs")
        assert kept.fetchone()
    assert sql_elsewhere(path, "PRAGMA wal_checkpoint(TRUNCATE)") == "[(0, 0, 0)]"


def test_a_store_can_be_written_after_a_read_that_outlasted_a_fork(path):
    reading, forked = threading.Event(), threading.Event()

    def read():
        with store._db.reading():
            reading.set()
            forked.wait()

    with turnlog.open(path, timeout=0.3) as store:
        reader = threading.Thread(target=read)
        reader.start()
        reading.wait()
        with Child(lambda: None) as child:
            child.join()
        forked.set()
        reader.join()
        with store._db.writing() as tx:
            tx.execute(PUT, ("after", b""))
        assert store._db.query("SELECT hash FROM blobs") == [("after",)]
