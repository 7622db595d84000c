"""`open_session` keeps one tenant out of another's session of the same id."""

import asyncio

import pytest

import turnlog
from tests.support.stores import query

ACME, GLOBEX = {"tenant": "acme", "plan": "gold"}, {"tenant": "globex"}


def assert_refused(store, **options):
    with pytest.raises(turnlog.SessionExists, match="label 'tenant' is not 'globex'") as refusal:
        store.open_session("s", labels=GLOBEX, **options)
    assert "acme" not in str(refusal.value)
    assert "gold" not in str(refusal.value)


def test_a_contradicting_label_is_refused_before_anything_is_repaired_delivered_or_told(url):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        with store.create("s", labels=ACME) as session:
            session.turn("private").__enter__()
            session.flush()
            assert_refused(store)
            assert_refused(other)
            cut_off = list(session.events)
        store.delete("s")
        store.create("s", labels=ACME, seed=cut_off).close()
        store.send("s", "waiting")
        before, announced = query(store, "SELECT * FROM logs"), []
        store.on("session/created", announced.append)
        assert_refused(store)
        assert_refused(store, expect_seq=99)
        with pytest.raises(turnlog.SessionExists):
            asyncio.run(store.aopen_session("s", labels=GLOBEX))
        assert (query(store, "SELECT * FROM logs"), announced) == (before, [])
        with other.open_session("s", labels=ACME) as session:
            assert session.recovery is not None


@pytest.mark.parametrize("labels", [None, {"tenant": "acme"}, {"tenant": "acme", "region": "eu"}])
def test_a_label_that_one_side_lacks_is_no_contradiction_and_is_not_added(store, labels):
    store.create("s", labels=ACME).close()
    with store.open_session("s", labels=labels) as session:
        assert session.header.labels == ACME


CALLS_BY_ID = {
    "read": lambda store, labels: store.read("s", labels=labels),
    "resume": lambda store, labels: store.resume("s", labels=labels, wait=5).close(),
    "delete": lambda store, labels: store.delete("s", labels=labels),
    "aread": lambda store, labels: asyncio.run(store.aread("s", labels=labels)),
    "aresume": lambda store, labels: asyncio.run(store.aresume("s", labels=labels)).close(),
    "adelete": lambda store, labels: asyncio.run(store.adelete("s", labels=labels)),
}


@pytest.mark.parametrize("call", CALLS_BY_ID.values(), ids=CALLS_BY_ID)
def test_a_call_by_id_refuses_another_tenants_session_whether_or_not_it_is_open(url, call):
    with turnlog.open(url) as store:
        with store.create("s", labels={"tenant": "acme"}), pytest.raises(turnlog.SessionExists):
            call(store, {"tenant": "globex"})
        before = query(store, "SELECT * FROM logs")
        with pytest.raises(turnlog.SessionExists):
            call(store, {"tenant": "globex"})
        with pytest.raises(turnlog.InvalidInput, match="must be a string"):
            call(store, {"tenant": None})
        assert query(store, "SELECT * FROM logs") == before
        call(store, {"tenant": "acme", "lacking": "label"})


def test_a_submission_gives_only_a_new_session_its_cwd(store, tmp_path):
    store.submit("s", "first", cwd=tmp_path)
    store.submit("s", "second", cwd=tmp_path / "other")
    assert [row.header.cwd for row in store.list(cwd=tmp_path)] == [str(tmp_path)]
