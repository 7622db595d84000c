"""What a question costs must follow the question, and not the size of the store. Work is counted, never timed."""

from datetime import timedelta

import pytest

import turnlog
from tests.support.cost import sqlite_steps
from tests.support.remains import remains
from turnlog.log.header import new_header
from turnlog.storage import logs, search_candidates, session_list, store_scans
from turnlog.storage.backends.sqlite.database import SqliteDatabase

COMMON, RARE = {"app": "chat"}, {"user": "ann"}
YEAR = timedelta(days=365)


def store_of(sessions):
    """Return a store of sessions with a common label. The oldest also has a rare one, and is suspended."""
    store = turnlog.open(":memory:")
    with store.create("first", labels=COMMON | RARE) as session:
        session.append("tool/deferred", {"callId": "c", "name": "tool", "arguments": "{}"})
    said = {"type": "user/message", "seq": 0, "time": session.header.created_at + 1000, "data": {"content": "hello"}}
    headers = (new_header(f"s{n}", created_at=said["time"], labels=COMMON) for n in range(sessions))
    store.import_sessions(turnlog.NewSession(header, [said]) for header in headers)
    store.search("hello")
    return store


@pytest.fixture(scope="module")
def stores():
    with store_of(60) as small, store_of(600) as large:
        yield small, large


@pytest.fixture(autouse=True)
def few_is_fewer(monkeypatch):
    for module in (search_candidates, session_list, store_scans):
        monkeypatch.setattr(module, "_FEW_SESSIONS", 20)


def search_after_a_write(store):
    with store.resume("s0") as session:
        session.user("news")
    return store.search("news")


QUESTIONS = {
    "list, common label first": lambda store: store.list(labels=COMMON | RARE),
    "list, rare label first": lambda store: store.list(labels=RARE | COMMON),
    "list, common label and status": lambda store: store.list(labels=COMMON, status="suspended"),
    "search": lambda store: store.search("hello"),
    "search, common label": lambda store: store.search("hello", labels=COMMON),
    "search after a write": search_after_a_write,
    "pick, both labels": lambda store: store_scans.matching_sessions(
        store._db, logs.tags_of(None, None, COMMON | RARE), 2**62, None
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_costs_the_same_in_a_store_ten_times_the_size(stores, name):
    ask = QUESTIONS[name]
    assert all(ask(store) for store in stores)
    small, large = (sqlite_steps(store, lambda store=store: ask(store)) for store in stores)
    assert large < 1.5 * small


def test_picking_sessions_by_a_common_label_reads_its_index_only_once(stores, monkeypatch):
    monkeypatch.setattr(store_scans, "_ROWS_PER_PAGE", 10)
    tags = logs.tags_of(None, None, COMMON)
    small, large = (
        sqlite_steps(store, lambda db=store._db: store_scans.matching_sessions(db, tags, 2**62, None))
        for store in stores
    )
    assert large < 12 * small


def test_deleting_one_fork_of_a_deleted_parent_costs_the_same_however_many_it_has():
    def cost(forks):
        with turnlog.open(":memory:") as store:
            with store.create("parent", labels=RARE) as session:
                session.user("hello")
            for n in range(forks):
                store.fork("parent", id=f"f{n}").close()
            store.delete("parent")
            return sqlite_steps(store, lambda: store.delete("f1"))

    assert cost(60) < 1.1 * cost(3)


def test_a_prune_that_removes_nothing_vacuums_only_after_a_deletion(path, old_release, monkeypatch):
    vacuums, reclaim = [], SqliteDatabase.reclaim
    monkeypatch.setattr(SqliteDatabase, "reclaim", lambda db: vacuums.append(reclaim(db)))
    with turnlog.open(path) as store:

        def vacuums_of_two_prunes():
            vacuums.clear()
            assert store.prune(older_than=YEAR).sessions == store.prune(older_than=YEAR).sessions == ()
            return len(vacuums)

        for id in ("ours", "theirs"):
            with store.create(id) as session:
                session.user(f"said in {id}")
        assert vacuums_of_two_prunes() == 0
        store.delete("ours")
        store.create("another").close()
        assert vacuums_of_two_prunes() == 1
        old_release.run(f"turnlog.open({str(path)!r}).delete('theirs')")
        assert vacuums_of_two_prunes() == 1
        assert b"said in" not in remains(store)
