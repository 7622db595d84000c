import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from tests.support.round_trips import counting_store
from tests.support.sessions import play_turn


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


def say(store, id, *prompts, **header):
    with store.create(id, **header) as session:
        for prompt in prompts:
            session.user(prompt)


def found(store, query, **options):
    return [(hit.session_id, hit.seq) for hit in store.search(query, **options)]


def test_a_phrase_only_in_a_compacted_turn_is_found_among_a_thousand_sessions(store):
    def chat(n):
        event = {"type": "user/message", "seq": 0, "time": n, "data": {"content": f"the heron of lake {n} is violet"}}
        header = turnlog.SessionHeader(version=1, id=f"s{n}", created_at=n, inherited_event_count=0)
        return turnlog.NewSession(header, [event])

    store.import_sessions(map(chat, range(999)))
    with store.create("wanted") as session:
        play_turn(session)
        seq = session.user("we saw a violet heron").seq
        for _ in range(3):
            play_turn(session)
        session.compact(session.plan_compaction(keep_tokens=1), "birds")
        assert not any("heron" in message.text for message in session.derive_messages())
    (hit,) = store.search('"violet heron"')
    assert (hit.session_id, hit.seq, hit.type, hit.snippet) == ("wanted", seq, "user/message", "we saw a violet heron")
    assert hit.snippet[slice(*hit.match)] == "violet heron"


def test_prompts_answers_and_tool_traffic_are_each_found_once(store):
    with store.create("s") as session:
        play_turn(session, "ask", "outcome", "reply")
        session.append("tool/call", {"callId": "lone", "name": "deploy", "arguments": "{}"})
        session.append("session/title", {"title": "named"})
        types = {word: [hit.type for hit in store.search(word)] for word in ("ask", "outcome", "reply", "a.txt")}
        assert types == {
            "ask": ["user/message"],
            "outcome": ["tool/result"],
            "reply": ["assistant/message"],
            "a.txt": ["assistant/message"],
        }
        assert [hit.type for hit in store.search("deploy") + store.search("named")] == ["tool/call", "session/title"]


def test_a_call_is_found_once_though_a_search_came_between_its_message_and_its_start(store):
    with store.create("s") as session, session.turn("go") as turn, turn.step() as step:
        step.tool_call_delta("c", "read", '{"path":"needle"}')
        (call,) = step.reply().tool_calls
        assert len(store.search("needle")) == 1
        with step.tool(call) as run:
            run.result("ok")
    assert len(store.search("needle")) == 1


CASES = [
    ("请帮我修复数据库连接的问题", "数据库", "数据库", ["库数据", "数据连"]),
    ("请帮我修复数据库连接的问题", "修", "修", ["猫"]),
    ("用Python写脚本", "python写", "Python写", ["pyth"]),
    ("データベースのエラー", "エラー", "エラー", ["エラス"]),
    ("open src/foo_bar.py now", "foo_bar.py", "foo_bar.py", ["bar_foo.py", "foo.py", "foobar"]),
    ("open src/foo_bar.py now", "BAR", "bar", ["ba"]),
    ("Straße zum Café Zoë", "cafe", "Café", ["caf"]),
    ("ПРИВЕТ, мир", "привет", "ПРИВЕТ", ["прив"]),
    ("यह हिन्दी है", "हिन्दी", "हिन्दी", ["मराठी", "हन्दू"]),
    ("שָׁלוֹם עולם", "שלום", "שָׁלוֹם", ["שלם"]),
    ("Café ﬁn " * 2000 + "Zoë é", "zoe", "Zoë", ["zo"]),
    ("shipped 🎉 today", "🎉", "🎉", ["🐛"]),
    ("a\0b NEAR or AND", "NEAR( OR -and*", "NEAR", ["near NOT"]),
    (json.dumps({"text": "第一行\nsecond"}), "second 一行", "second", ["nsecond"]),
    ("big red dog", '"red dog" big', "red dog", ['"dog red"', '"big dog"']),
]


def test_words_are_found_in_any_script_and_inside_identifiers(store):
    for n, (text, query, match, misses) in enumerate(CASES):
        labels = {"case": str(n)}
        say(store, f"s{n}", text, labels=labels)
        assert [hit.snippet[slice(*hit.match)] for hit in store.search(query, labels=labels)] == [match]
        assert [miss for miss in misses if store.search(miss, labels=labels)] == []


def test_anything_typed_is_a_query_and_finds_itself(store):
    session = store.create("s")

    @settings(max_examples=60)
    @given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\"'*^:()-&|!\\ \0ab数"), max_size=20))
    def check(text):
        store.search(text)
        seq = session.user(f"anchor {text}").seq
        assert found(store, f"anchor {text}", limit=1) == [("s", seq)]

    check()
    assert store.search("") == store.search('"') == store.search("word " * 100_000) == []


def test_recent_hits_come_first_and_near_misses_do_not_use_up_the_limit(store):
    say(store, "old", "red dog")
    say(store, "new", "red dog", *["dog red"] * 30)
    assert found(store, '"red dog"', limit=2) == [("new", 0), ("old", 0)]
    assert found(store, "dog", limit=2) == [("new", 30), ("new", 29)]


def test_a_shared_prefix_is_found_once_and_only_under_labels_that_can_see_it(store):
    say(store, "ann", "shared plan", "private plan", labels={"user": "ann"})
    with store.fork("ann", at=0, id="bob", labels={"user": "bob"}) as fork:
        fork.user("own plan")
    store.fork("bob", at=0, id="cy", labels={"user": "cy"}).close()
    assert found(store, "shared") == [("ann", 0)]
    assert found(store, "plan", labels={"user": "ann"}) == [("ann", 1), ("ann", 0)]
    assert found(store, "plan", labels={"user": "bob"}) == [("bob", 1), ("bob", 0)]
    assert found(store, "plan", labels={"user": "cy"}) == [("cy", 0)]
    assert found(store, "plan", labels={"user": "dee"}) == []


@pytest.mark.parametrize("indexed_before", [False, True])
def test_hits_in_a_forks_prefix_outlive_its_parent_and_no_others_do(store, indexed_before):
    say(store, "parent", "shared plan", "private plan")
    store.fork("parent", at=0, id="child").close()
    if indexed_before:
        store.search("plan")
    store.delete("parent")
    assert found(store, "plan") == [("child", 0)]
    store.delete("child")
    say(store, "parent", "another plan")
    assert found(store, "plan") == [("parent", 0)]
    assert found(store, "shared") == []


def test_searches_that_race_with_each_other_and_a_writer_miss_nothing_and_repeat_nothing(store, url):
    def searching():
        with turnlog.open(url) as other:
            for _ in range(10):
                other.search("word")

    threads = [threading.Thread(target=searching) for _ in range(3)]
    with store.create("s") as session:
        for thread in threads:
            thread.start()
        for n in range(30):
            session.user("word")
            assert sorted(found(store, "word", limit=100)) == [("s", seq) for seq in range(n + 1)]
    for thread in threads:
        thread.join()


def test_the_index_takes_no_space_until_a_search_and_reports_progress(store):
    say(store, "s", "one", "two")
    assert store.disk_usage().parts["search"] == 0
    calls = []
    assert len(asyncio.run(store.asearch("two", progress=lambda *call: calls.append(call)))) == 1
    assert calls[-1] == (2, 2)
    assert store.disk_usage().parts["search"] > 0


def test_a_damaged_session_is_reported_and_the_others_are_searched(path, caplog):
    with turnlog.open(path) as store:
        say(store, "broken", "word")
        say(store, "whole", "word")
        with closing(sqlite3.connect(path)) as raw, raw:
            raw.execute("UPDATE segments SET messages = x'0001020304' WHERE log = 1")
        assert found(store, "word") == [("whole", 0)]
    assert "'broken' are damaged" in caplog.text


@pytest.mark.parametrize("options", [{"query": None}, {"query": "a", "limit": 0}, {"query": "a", "labels": {"a": 1}}])
def test_bad_arguments_are_refused(options):
    with turnlog.open(":memory:") as store, pytest.raises(turnlog.InvalidInput):
        store.search(**options)


def test_an_index_that_is_mostly_of_deleted_sessions_shrinks_at_a_later_search():
    with turnlog.open(":memory:") as store:
        say(store, "large", *[f"word{n} other{n}" for n in range(500)])
        say(store, "small", "word1")
        store.search("word1")
        full = store.disk_usage().parts["search"]
        store.delete("large")
        say(store, "new", "word1")
        assert found(store, "word1") == [("new", 0), ("small", 0)]
        assert store.disk_usage().parts["search"] < full / 10


PREFIX_CASES = [
    ("run the Migrations", "migrat", "Migrat", ["igrat", "migrate", "migrationsx"]),
    ("a migraine, not remigration", "m", "m", ["migrat", "x"]),
    ("internationalisation", "internationalis", "internationalis", ["internationaliz"]),
    ("open src/foo_bar.py now", "foo_ba op", "foo_ba", ["fo_bar"]),
    ("the connection pool", '"connection po"', "connection po", ['"conn pool"']),
    ("ПРИВЕТ, сприказ", "прив", "ПРИВ", ["прик"]),
    ("用Python写数据库", "pyth 数据", "Pyth", ["ython"]),
    ("Zum Café", "cafe", "Café", ["cafes"]),
]


def test_a_prefix_matches_the_start_of_a_word_and_nothing_else(store):
    for n, (text, query, match, misses) in enumerate(PREFIX_CASES):
        labels = {"case": str(n)}
        say(store, f"s{n}", text, labels=labels)
        assert [hit.snippet[slice(*hit.match)] for hit in store.search(query, prefix=True, labels=labels)] == [match]
        assert [miss for miss in misses if store.search(miss, prefix=True, labels=labels)] == []
    assert found(store, "migrat") == []
    assert found(store, "migrations") == [("s0", 0)]


def test_prefixes_catch_up_on_what_others_indexed_and_go_with_what_is_erased(store):
    say(store, "a", "migration one", "hunter2secret")
    assert found(store, "hunt", prefix=True) == [("a", 1)]
    say(store, "b", "migration two")
    assert found(store, "two") == [("b", 0)]
    assert found(store, "migr", prefix=True) == [("b", 0), ("a", 0)]
    store.redact("hunter2secret")
    store.prune(ids=["b"])
    assert found(store, "hunt", prefix=True) == []
    assert found(store, "migr", prefix=True) == [("a", 0)]


def test_no_term_of_a_pruned_session_stays_in_the_index(path):
    def terms():
        with closing(sqlite3.connect(path)) as raw:
            raw.execute("CREATE VIRTUAL TABLE temp.v USING fts5vocab(main, search_terms, row)")
            return raw.execute("SELECT * FROM v").fetchall()

    with turnlog.open(path) as store:
        say(store, "kept", "migration")
        store.search("mig", prefix=True)
        before = terms()
        say(store, "gone", "migraine hunter2")
        store.search("mig", prefix=True)
        assert terms() != before
        store.prune(ids=["gone"])
        assert terms() == before


def test_pages_give_each_hit_once_while_more_is_written(store):
    say(store, "s", *["red dog", "dog red"] * 150)
    first = store.search('"red dog"', limit=100)
    say(store, "later", "red dog")
    rest = store.search('"red dog"', limit=50, cursor=first.next_cursor)
    assert [hit.seq for hit in first + rest] == list(range(298, -1, -2))
    assert rest.next_cursor is None
    with pytest.raises(turnlog.InvalidInput, match="not a cursor"):
        store.search("dog", cursor="1.2")


def test_a_search_takes_the_filters_of_a_list(store, tmp_path):
    say(store, "top", "plan", cwd=tmp_path)
    assert found(store, "plan", status="queued") == []
    say(store, "child", "plan", parent="top")
    say(store, "waiting", "plan")
    store.fork("top", id="fork").close()
    store.tag("fork", add=["starred"])
    store.submit("waiting", "next")

    def ids(**filters):
        return {id for id, _ in found(store, "plan", **filters)}

    with store.create("busy") as session, session.turn("plan"):
        assert ids(status="running") == {"busy"}
        assert ids(status="interrupted") == set()
        assert ids(status="queued") == {"waiting"}
        assert ids(status="idle") == {"top", "child"}
        assert ids(roots=True) == {"top", "waiting", "busy"}
        assert ids(tags=["starred"]) == {"fork"}
        assert ids(cwd=tmp_path) == {"top"}
        assert ids(parent="top") == {"child", "fork"}


def test_the_first_release_shares_an_index_that_has_prefixes(store, url, old_release):
    old_release.run(f"store = turnlog.open({str(url)!r}); store.search('warm')")
    say(store, "a", "migration hunter2secret")
    assert found(store, "migr", prefix=True) == [("a", 0)]
    old_release.run("with store.create('b') as session: session.user('migration')")
    assert old_release.run("result = [hit.session_id for hit in store.search('migration')]") == ["b", "a"]
    assert found(store, "migr", prefix=True) == [("b", 0), ("a", 0)]
    old_release.run("store.redact('hunter2secret')")
    assert found(store, "hunt", prefix=True) == []
    assert found(store, "migr", prefix=True) == [("a", 0), ("b", 0)]


def test_a_search_takes_the_same_few_round_trips_however_many_hits_it_has(cluster, postgres_url):
    with counting_store(cluster, postgres_url) as (store, trips):
        for n in range(30):
            say(store, f"s{n}", f"word only{n}", labels={"user": "ann"})
        store.search("word")
        for query, hits in (("only1", 1), ("word", 30)):
            trips.clear()
            assert len(store.search(query, labels={"user": "ann"}, limit=50)) == hits
            assert len(trips) == 8
