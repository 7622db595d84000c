"""One approval runs one call, and no log says that a call had no effect while another log can run it."""

import pytest

import turnlog
from tests.support.calls import REFUND, run_all, told, waiting
from turnlog.operations import copy, export, release_held_work, verify
from turnlog.plugins import load_jsonl


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


@pytest.mark.parametrize("way", ["seed", "export"])
def test_an_approval_stays_with_the_original_log(store, tmp_path, way):
    key = waiting(store, note="Over the limit.")
    store.decide("s", key, approve=True, arguments='{"amount": 50}')
    store.resume("s").close()
    original = store.read("s")
    with turnlog.open(tmp_path / "other.db") as other:
        if way == "seed":
            other.create("s", seed=original.events).close()
        else:
            (tmp_path / "s.jsonl").write_bytes(b"".join(export(store, "s")))
            other.import_sessions([load_jsonl(tmp_path / "s.jsonl")])
        assert [(row.key, row.call, row.note) for row in other.approvals()] == [(key, REFUND, "Over the limit.")]
        with other.resume("s") as session:
            assert session.approved_calls == ()
            session.user("Never mind.")
            session.rewind(before=original.seq)  # The call was approved at that point.
            assert (session.pending_calls, session.approved_calls) == ((REFUND,), ())
        assert verify(other).ok
    assert len(original.approved_calls) == 1


@pytest.mark.parametrize("keep_pending", [False, True])
def test_a_parent_says_that_a_call_had_no_effect_only_if_no_fork_could_run_it(store, keep_pending):
    waiting(store)
    with store.fork("s", id="fork", keep_pending=keep_pending) as fork:
        run_all(fork, fork.pending_calls)
    store.delete("fork")
    with store.resume("s") as session:
        before = session.user("Never mind.").seq - 1
        (result,) = told(session)
        assert ("no effect" in result, "may have run" in result) == (not keep_pending, keep_pending)
        session.rewind(before=before)
        assert session.pending_calls == (REFUND,)


@pytest.mark.parametrize("logged", [False, True])
def test_a_copy_holds_an_approval_until_it_is_released_or_given_again(store, tmp_path, logged):
    keys = {id: waiting(store, id=id) for id in ("held", "released", "undecided")}
    for id in ("held", "released"):
        store.decide(id, keys[id], approve=True)
        if logged:
            store.resume(id).close()

    def approved_in(opened, id):
        with opened.resume(id) as session:
            return session.approved_calls

    with turnlog.open(tmp_path / "backup.db") as backup:
        copy(store, backup)
        assert (copy(store, backup).unchanged, verify(backup).ok) == (3, True)
        assert approved_in(backup, "held") == ()
        for id in ("held", "undecided"):
            assert backup.decide(id, keys[id], approve=True)
            assert approved_in(backup, id) == (REFUND,)
        release_held_work(backup)
        assert approved_in(backup, "released") == (REFUND,)
    assert approved_in(store, "held") == (REFUND,)


@pytest.mark.parametrize("way", ["copy", "released copy", "seed"])
def test_an_approval_that_was_rewound_away_comes_back_only_where_it_was_given(store, tmp_path, way):
    store.decide("s", waiting(store), approve=True)
    with store.resume("s") as session:
        approved_at = session.seq
        session.rewind(before=0)

    def after_going_back(opened):
        with opened.resume("s") as session:
            session.rewind(before=approved_at)
            return session.pending_calls, session.approved_calls

    with turnlog.open(tmp_path / "other.db") as other:
        if way == "seed":
            other.create("s", seed=store.read("s").events).close()
        else:
            copy(store, other)
        if way == "released copy":
            release_held_work(other)
        assert after_going_back(other) == ((REFUND,), (REFUND,) if way == "released copy" else ())
    assert after_going_back(store) == ((REFUND,), (REFUND,))


def test_a_copy_holds_an_approval_without_the_sessions_head(store, tmp_path):
    key = waiting(store)
    store.decide("s", key, approve=True)
    with store._db.writing() as tx:
        tx.execute("UPDATE logs SET head = NULL")
    with turnlog.open(tmp_path / "first.db") as first, turnlog.open(tmp_path / "second.db") as second:
        for source, backup in ((store, first), (first, second)):
            copy(source, backup)
            with backup.resume("s") as session:
                assert (session.pending_calls, session.approved_calls) == ((REFUND,), ())
            assert backup.decide("s", key, approve=True)
            with backup.resume("s") as session:
                assert session.approved_calls == (REFUND,)
