"""What a question costs must follow the question, and not the size of the store. Work is counted, never timed."""

import random
from datetime import timedelta

import pytest

import turnlog
from tests.support.cost import sqlite_steps
from tests.support.remains import remains
from tests.support.requests import png
from tests.support.round_trips import counting_store
from turnlog.log.header import new_header
from turnlog.operations import verify
from turnlog.providers import anthropic
from turnlog.storage import logs, search_candidates, session_list, store_scans
from turnlog.storage.backends.sqlite.database import Connection, SqliteDatabase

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


def images_in(request):
    return [block for message in request["messages"] for block in message["content"] if block["type"] == "image"]


def chain(store, forks, *, regenerating=False):
    """Make a chain of forks that each add an image, and return the id of the last.

    With `regenerating`, each leaves out its parent's last reply, so that nothing stored at a parent's end is of use.
    """
    with store.create("c0") as session:
        session.user("my key is sk-12345")
        last = session.assistant("Noted.")
    for n in range(1, forks + 1):
        with store.fork(f"c{n - 1}", at=last.seq - regenerating, id=f"c{n}") as session:
            session.user(["Look.", png(n)])
            last = session.assistant("Seen.")
    return f"c{forks}"


@pytest.mark.parametrize("regenerating", [False, True])
def test_the_work_on_a_chain_of_forks_follows_its_length(regenerating):
    def costs(forks):
        with turnlog.open(":memory:") as store:
            jobs = {
                "fork": lambda: chain(store, forks, regenerating=regenerating),
                "request": lambda: anthropic.request(store.read(f"c{forks}"), model="m", max_tokens=5),
                "verify": lambda: verify(store),
                "redact": lambda: store.redact("sk-12345"),
            }
            found = {name: sqlite_steps(store, job) for name, job in jobs.items()}
            assert len(images_in(jobs["request"]())) == forks
            assert store.read(f"c{forks}").derive_messages()[0].text == "my key is [REDACTED]"
            assert verify(store).findings == ()
            return found

    short, long = costs(15), costs(60)
    assert {name: long[name] / short[name] for name in long if long[name] > 5.5 * short[name]} == {}


def test_a_chain_of_100_forks_is_read_in_a_few_round_trips(cluster, postgres_url):
    with counting_store(cluster, postgres_url) as (store, trips):
        id, counts = chain(store, 100), []
        for read, length in (
            (lambda: store.read(id).derive_messages(), 202),
            (lambda: store.page(id, messages=500).messages, 202),
            (lambda: images_in(anthropic.request(store.read(id), model="m", max_tokens=5)), 100),
        ):
            trips.clear()
            assert len(read()) == length
            counts.append(len(trips))
        assert counts == [9, 7, 15]


def test_a_request_takes_the_same_round_trips_with_50_images_as_with_2(cluster, postgres_url):
    with counting_store(cluster, postgres_url) as (store, trips):
        for count in (2, 50):
            with store.create() as session:
                session.user([png(n + 1) for n in range(count)])
            trips.clear()
            assert len(images_in(anthropic.request(store.read(session.id), model="m", max_tokens=5))) == count
            assert len(trips) == 5


def test_a_reply_with_many_large_calls_is_not_written_again_as_each_one_runs(monkeypatch):
    written, execute, rng = [], Connection.execute, random.Random(1)

    def counting(connection, sql, parameters=()):
        written.extend(len(value) for value in parameters if isinstance(value, bytes))
        return execute(connection, sql, parameters)

    monkeypatch.setattr(Connection, "execute", counting)
    with turnlog.open(":memory:") as store:
        with store.create("s") as session, session.turn("Write.") as turn, turn.step() as step:
            for n in range(60):
                step.tool_call_delta(f"c{n}", "write", f'{{"text":"{rng.randbytes(25_000).hex()}"}}')
            calls = step.reply().tool_calls
            for call in calls:
                with step.tool(call) as run:
                    if call is calls[30]:
                        assert verify(store).ok
                        with store.fork("s") as fork:
                            assert sum(len(message.tool_results) for message in fork.derive_messages()) == 60
                    run.result("ok")
        assert verify(store).ok
    assert sum(written) < 5 * 60 * 50_000


def test_a_turn_whose_calls_are_too_large_for_the_head_can_be_cancelled_and_repaired(url, old_release):
    def play(store):
        with store.create("s") as session, session.turn("Write.") as turn:
            with turn.step() as step:
                step.tool_call_delta("c", "write", f'"{"x" * 200_000}"')
                with step.tool(step.reply().tool_calls[0]) as run:
                    assert logs.find(store._db, "s").head is None
                    old_release.run(f"fork = turnlog.open({str(url)!r}).fork('s')")
                    assert old_release.run("result = fork.derive_messages()[-1].tool_results[0].tool_call_id") == "c"
                    assert store.cancel("s")
                    run.result("ok")
            with turn.step():
                pass

    with turnlog.open(url) as store, pytest.raises(turnlog.TurnCancelled):
        play(store)
