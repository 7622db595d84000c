import json

import pytest

import turnlog
from tests.support.faults import crash, sql
from tests.support.sessions import play_turn, texts
from turnlog.sessions.write.write_behind import Committer


def ids(page):
    return [row.id for row in page]


def test_the_list_is_last_updated_first_and_pages_without_a_gap(url):
    with turnlog.open(url) as store:
        for n in range(7):
            store.create(str(n), labels={"user": "u"}).close()
        with store.resume("2") as session:
            session.user("hi")
        store.resume("0").close()
        for filters in ({}, {"labels": {"user": "u"}}):
            seen, page = [], store.list(limit=3, **filters)
            while page.next_cursor is not None:
                seen, page = seen + ids(page), store.list(limit=3, cursor=page.next_cursor, **filters)
            assert seen + ids(page) == list("2654310")


def test_sessions_updated_at_one_instant_still_page_in_a_fixed_order(store):
    for n in range(4):
        store.create(str(n), created_at=5).close()
    first = store.list(limit=2)
    assert ids(first) + ids(store.list(cursor=first.next_cursor)) == list("3210")
    assert first[0].updated_at == 5


def test_filters_combine(url):
    with turnlog.open(url) as store:
        store.create("a", cwd="/x", labels={"user": "1", "team": "nul\0"})
        store.create("b", cwd="/y", labels={"user": "1"})
        store.create("c", cwd="/x", labels={"user": "2"}, parent="a")
        assert ids(store.list(labels={"user": "1"})) == ["b", "a"]
        assert (
            ids(store.list(labels={"user": "1", "team": "nul\0"}))
            == ids(store.list(cwd="/x", labels={"user": "1"}))
            == ["a"]
        )
        assert (ids(store.list(cwd="/x")), ids(store.list(parent="a"))) == (["c", "a"], ["c"])
        assert ids(store.list(labels={"user": ""})) == []


def test_status_tells_running_from_interrupted(url):
    with turnlog.open(url) as store:
        store.create("idle").user("hi")
        with store.create("interrupted") as session:
            session.append("turn/start", {"turn": 1})
        with store.create("running").turn("go") as turn, turn.step(), turnlog.open(url) as other:
            for status in ("idle", "interrupted", "running"):
                assert [(row.id, row.status) for row in other.list(status=status, limit=1)] == [(status, status)]


def test_a_row_has_the_summary_values_and_reads_no_log(store, path):
    with store.create("s") as session:
        play_turn(session, prompt="Why does it fail?")
    sql(path, "DELETE FROM segments")
    (row,) = store.list()
    assert (row.values["title"], row.values["stats"].turns, row.as_of_seq) == ("Why does it fail?", 1, session.last_seq)
    assert set(row.values) == store.projections.summary_keys()
    assert json.loads(turnlog.to_json(row))["values"]["usage"]["own"]["outputTokens"] == 30


def test_a_session_killed_in_its_first_turn_has_a_title(store):
    session = store.create("s")
    session.append("turn/start", {"turn": 1})
    session.user("my first prompt")
    session.flush()
    crash(store, session)
    assert store.list()[0].values["title"] == "my first prompt"


@pytest.mark.parametrize(
    "arguments", [{"limit": 0}, {"limit": 10**9}, {"cursor": "x"}, {"status": "busy"}, {"labels": "a"}]
)
def test_bad_list_arguments_are_refused(store, arguments):
    with pytest.raises(turnlog.InvalidInput):
        store.list(**arguments)


def test_pages_walk_back_through_the_transcript_skipping_what_was_rewound(store):
    session = store.create("s")
    for n in range(30):
        session.user(str(n))
        session.flush()
    session.rewind(before=25)
    session.user("new")
    page = store.page("s", messages=7)
    assert (texts(page.messages), page.as_of_seq) == ([*map(str, range(19, 25)), "new"], 31)
    seen = page.messages
    while page.next_before is not None:
        page = store.page("s", before=page.next_before, messages=7)
        seen = page.messages + seen
    assert seen == session.derive_messages()


def test_a_page_a_fork_and_a_snapshot_read_only_the_logs_end(store, path):
    with store.create("s") as session:
        for _ in range(80):
            play_turn(session, result="x" * 30_000)
        at = list(session.events.select("turn/end"))[59].seq
        expected = store.projections.snapshot(session)
    sql(path, "DELETE FROM segments WHERE stop < ?", at // 2)
    assert len(store.page("s").messages) == 50
    assert store.projections.snapshot("s") == expected
    values = store.projections.snapshot(store.fork("s", at=at)).values
    assert (values["stats"].turns, values["usage"].inherited.output_tokens, values["usage"].own.total) == (60, 1800, 0)


def test_the_order_follows_commits_that_come_in_a_burst(store, path):
    with turnlog.open(path) as other:
        first, second = store.create("first"), other.create("second")
        for session in (first, first, second, first, second, second, first):
            session.user("again")
            session.flush()
            assert store.list()[0].id == session.id
        store.create("third")
        first.user("again")
        first.flush()
        assert store.list()[0].id == "first"


def test_read_many_sees_what_a_live_session_of_this_store_has_not_flushed(store, monkeypatch):
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)
    session = store.create("s")
    rows = store.list()
    session.user("not flushed")
    assert [texts(view.derive_messages()) for view in store.read_many(rows)] == [["not flushed"]]


def test_read_many_keeps_the_order_of_its_rows(url):
    with turnlog.open(url) as store:
        for id in "badc":
            store.create(id).close()
        rows = store.list()
        store.delete("a")
        assert ids(store.read_many(rows)) == list("cdb")
