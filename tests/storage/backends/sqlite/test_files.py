"""A store whose files are deleted, replaced, linked or restored."""

import os
import random
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.faults import sql
from turnlog.operations import copy, verify

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it forks, and removes files that are open")


def contents(path):
    with turnlog.open(path, create=False) as store:
        assert verify(store).ok
        return {row.id: store.read(row.id).seq for row in store.list()}


def add(store, id, size=10):
    with store.create(id) as session:
        session.user(random.Random(id).randbytes(size).hex())


def kill_after(path, work):
    def run():
        store = turnlog.open(path)
        work(store)
        tell("done")
        time.sleep(60)

    with Child(run) as child:
        child.hear()


@pytest.fixture(params=["turnlog copy", "file copy", "VACUUM INTO"])
def backup(request, path):
    """It holds the session "old". The store at `path` has since got "newer"."""
    backup = path.with_name("backup.db")
    with turnlog.open(path) as store:
        add(store, "old")
        if request.param == "turnlog copy":
            with turnlog.open(backup) as destination:
                copy(store, destination)
    if request.param == "file copy":
        shutil.copy(path, backup)
    elif request.param == "VACUUM INTO":
        sql(path, "VACUUM INTO ?", str(backup))
    with turnlog.open(path) as store:
        add(store, "newer")
    return backup


@pytest.mark.parametrize("quiet_for", [0, 0.1])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_no_flush_succeeds_after_a_file_is_deleted(path, suffix, quiet_for):
    store = turnlog.open(path)
    add(store, "before")
    time.sleep(quiet_for)  # Once the folder has been quiet, only its own time is looked at.
    session = store.create("s")
    os.unlink(f"{path}{suffix}")
    session.user("refused")
    for write in (session.flush, session.flush, store.close):
        with pytest.raises(turnlog.StoreNotFound, match=f"store.db{suffix} was removed"):
            write()
    if suffix:
        assert contents(path) == {"before": 1, "s": 0}


def test_a_file_that_is_deleted_during_a_write_fails_that_write(store, path):
    with pytest.raises(turnlog.StoreNotFound), store._db.writing():
        path.unlink()


def test_a_store_that_was_moved_while_open_gets_what_was_flushed(path):
    with turnlog.open(path) as store:
        add(store, "before")
        moved = path.rename(path.with_name("moved.db"))
        with pytest.raises(turnlog.StoreNotFound):
            store.create()
    assert contents(moved) == {"before": 1}


def test_a_new_store_in_the_place_of_a_deleted_one_is_not_disturbed_by_it(path):
    old = turnlog.open(path)
    add(old, "old")
    path.unlink()
    with turnlog.open(path) as new:
        add(new, "first")
        old.close()
        add(new, "second")
    assert contents(path) == {"first": 1, "second": 1}


def test_a_hard_link_is_refused_and_a_symbolic_link_shares_the_locks(store, path):
    with store.create("s") as session:
        os.link(path, hard := path.with_name("hard.db"))
        with pytest.raises(turnlog.StorageError, match="hard links"):
            turnlog.open(hard)
        session.user("the first writer goes on")
        session.flush()
        hard.unlink()
        os.symlink(path, soft := path.with_name("soft.db"))
        with turnlog.open(soft) as second, pytest.raises(turnlog.SessionBusy):
            second.resume("s")


@pytest.mark.parametrize("restore", [os.replace, shutil.copyfile])
def test_a_backup_is_not_mixed_with_the_wal_of_a_killed_store(path, backup, restore):
    kill_after(path, lambda store: add(store, "newest"))
    restore(backup, path)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(turnlog.StorageError, match=r"was replaced.*remove .*-wal"):
        turnlog.open(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    for suffix in ("-wal", "-shm"):
        os.unlink(f"{path}{suffix}")
    with turnlog.open(path) as store:
        add(store, "after")
    assert contents(path) == {"old": 1, "after": 1}


@pytest.mark.parametrize("restore", [os.replace, shutil.copyfile])
def test_a_backup_put_over_an_open_store_stops_its_writes_and_stays_whole(path, backup, restore):
    with turnlog.open(path) as store:
        add(store, "newest")
        time.sleep(0.02)  # A file's time moves in ticks.
        restore(backup, path)
        restored = path.read_bytes()
        for refused in (store.create, lambda: turnlog.open(path)):
            with pytest.raises(turnlog.StorageError, match="replaced"):
                refused()
    assert path.read_bytes() == restored


@pytest.mark.parametrize("seed", range(8))
def test_a_killed_stores_own_wal_is_accepted_wherever_the_folder_is_copied(path, tmp_path_factory, seed):
    rng = random.Random(seed)
    steps = [rng.choice(["add", "add", "add", "checkpoint", "behind a reader", "shrink"]) for _ in range(20)]

    def work(store):
        for n, step in enumerate(steps):
            add(store, str(n), rng.choice([10, 3000, 100_000]))
            if step == "checkpoint":
                store._db._maintain(f"PRAGMA wal_checkpoint({rng.choice(['PASSIVE', 'TRUNCATE'])})")
            elif step == "behind a reader":
                with store._db.reading() as tx:
                    tx.execute("SELECT * FROM logs")
                    store.send(str(n), "a later write")
                    sql(path, "PRAGMA wal_checkpoint(PASSIVE)")
            elif step == "shrink":
                store.delete(str(n))
                store._db._maintain("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    kill_after(path, work)
    elsewhere = shutil.copytree(path.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    expected = {str(n): 1 for n, step in enumerate(steps) if step != "shrink"}
    assert contents(elsewhere / path.name) == contents(path) == expected


@pytest.mark.parametrize("is_backup", [False, True], ids=["new", "backup"])
def test_a_store_opens_after_a_kill_in_the_switch_to_wal_mode(tmp_path, is_backup):
    before, killed = tmp_path / "before.db", tmp_path / "killed.db"
    if is_backup:
        with turnlog.open(tmp_path / "original.db") as store:
            store.create("s").close()
        sql(tmp_path / "original.db", "VACUUM INTO ?", str(before))
    else:
        sql(before, "PRAGMA auto_vacuum = INCREMENTAL")
    # The switch has changed the file's header, and has yet to delete the journal that holds the old one.
    with closing(sqlite3.connect(before, isolation_level=None)) as connection:
        for statement in ("PRAGMA synchronous = OFF", "BEGIN IMMEDIATE", "PRAGMA user_version = 9"):
            connection.execute(statement)
        (tmp_path / "killed.db-journal").write_bytes((tmp_path / "before.db-journal").read_bytes())
    content = before.read_bytes()
    killed.write_bytes(content[:18] + b"\2\2" + content[20:])
    with turnlog.open(killed, timeout=1) as store:
        store.create("next").close()
        assert [row.id for row in store.list()] == ["next", "s"][: 1 + is_backup]
