"""The behaviours of dsh's session service, under our names."""

import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import turnlog
from tests.support.sessions import play_turn, texts, types


class Cost(turnlog.Payload, type="test/cost"):
    cents: int


def test_append_numbers_events_from_zero_and_returns_them(store):
    session = store.create()
    assert (session.seq, session.last_seq, list(session.events)) == (0, -1, [])
    first, second = session.append("test/a", {"n": 1}), session.append(Cost(cents=5))
    assert (first.seq, second.seq, session.seq, session.last_seq) == (0, 1, 2, 1)
    assert list(session.events) == [first, second]
    assert (second.type, second.data, second.payload) == ("test/cost", {"cents": 5}, Cost(cents=5))
    assert json.loads(turnlog.to_json(first)) == {"type": "test/a", "seq": 0, "time": first.time, "data": {"n": 1}}


def test_the_json_form_of_a_typed_event_has_its_typed_view_and_keeps_unknown_fields(store):
    event = store.create().append("test/cost", {"cents": 5, "why": "tea"})
    assert (event.payload.cents, event.data["why"]) == (5, "tea")


def test_a_refused_append_changes_nothing(store):
    session, seen = store.create("s"), []
    store.on("session/event", lambda _, event: seen.append(event))
    with pytest.raises(turnlog.InvalidEvent, match=r"'s'.*data\.n"):
        session.append("test/a", {"n": float("nan")})
    assert (session.seq, seen) == (0, [])


def test_mutating_what_was_passed_in_or_handed_out_leaves_the_log_alone(store):
    session, data = store.create(), {"content": [{"type": "text", "text": "kept"}]}
    session.append("user/message", data)
    data["content"][0]["text"] = "changed"
    session.derive_messages().clear()
    with pytest.raises(AttributeError):
        session.derive_messages()[0].content[0].text = "changed"
    with pytest.raises(AttributeError):
        session.events[0].seq = 9
    assert texts(session.derive_messages()) == ["kept"]


def test_events_is_a_sequence_across_stored_and_buffered_events(store):
    session = store.create()
    for _ in range(3):
        play_turn(session)
    session.user("not flushed")
    events = list(session.events)
    assert [event.seq for event in events] == list(range(session.seq))
    assert [session.events[seq] for seq in range(-len(events), len(events))] == events * 2
    for part in (slice(5, 40), slice(None, None, -3), slice(-4, None), slice(9, 2), slice(3, 999, 7)):
        assert session.events[part] == events[part]
    assert list(reversed(session.events)) == events[::-1]
    assert list(session.events.select("tool/call", start=10)) == [e for e in events[10:] if e.type == "tool/call"]
    assert list(session.events.select(chunks=False)) == [e for e in events if e.type != "assistant/chunk"]
    with pytest.raises(IndexError):
        session.events[len(events)]


def test_only_message_events_derive_history_and_deriving_is_incremental(store):
    session = store.create()
    play_turn(session)
    before = session.derive_messages()
    session.append("context/message", {"content": "note"})
    after = session.derive_messages()
    assert [message.role for message in after] == ["user", "assistant", "user", "assistant", "user"]
    assert all(old is new for old, new in zip(before, after, strict=False))


def test_the_header_holds_the_creation_metadata_and_is_immutable(store):
    header = store.create("s", cwd="/srv/app", parent="p", labels={"user": "42"}, created_at=1000).header
    assert json.loads(turnlog.to_json(header)) == {
        "version": 1,
        "id": "s",
        "createdAt": 1000,
        "cwd": "/srv/app",
        "parentSession": "p",
        "labels": {"user": "42"},
        "inheritedEventCount": 0,
    }
    assert set(json.loads(turnlog.to_json(store.create().header))) == {
        "version",
        "id",
        "createdAt",
        "inheritedEventCount",
    }
    with pytest.raises(AttributeError):
        header.cwd = "/"
    with pytest.raises(TypeError):
        header.labels["user"] = "43"


@pytest.mark.parametrize(
    "arguments",
    [
        {"cwd": "relative"},
        {"id": ""},
        {"id": "x" * 513},
        {"id": 5},
        {"id": "\ud800"},
        {"labels": ["a"]},
        {"labels": {"a": 1}},
        {"created_at": 1.5},
        {"seed": 5},
    ],
)
def test_bad_creation_arguments_create_nothing(store, arguments):
    with pytest.raises(turnlog.InvalidInput):
        store.create(**arguments)
    assert (store.live(), list(store.list())) == ([], [])


@pytest.mark.parametrize(
    "id", ["../../etc/passwd", "a'; DROP TABLE logs; --", "nul\0", " ", "日本語😀", "😀" * 512, "%_"]
)
def test_any_id_is_safe(url, id):
    with turnlog.open(url) as store:
        with store.create(id) as session:
            session.user("hi")
        assert [row.id for row in store.list()] == [store.read(id).header.id] == [id]


def test_an_id_cannot_be_created_twice_and_default_ids_differ(store):
    session = store.create("s")
    with pytest.raises(turnlog.SessionExists):
        store.create("s")
    session.close()
    with pytest.raises(turnlog.SessionExists):
        store.create("s")
    assert store.create().id != store.create().id


def test_a_seed_is_copied_with_its_times_and_announces_no_events(store):
    source, seen = store.create(), []
    play_turn(source)
    store.on("session/event", lambda _, event: seen.append(event))
    seed = json.loads(turnlog.to_json(source.events))
    copy = store.create(seed=seed, parent=source.id)
    seed[1]["data"]["content"].clear()
    assert (list(copy.events), copy.derive_messages(), seen) == (list(source.events), source.derive_messages(), [])
    assert copy.header.inherited_event_count == source.seq
    assert copy.user("next").seq == source.seq


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seq": 2}, "seq 2"),
        ({"data": {"x": {1}}}, "set"),
        ({"time": "now"}, "time"),
        ({"type": "tool/call"}, "callId"),
    ],
)
def test_a_seed_gets_the_checks_of_append(store, change, cause):
    event = {"type": "test/a", "seq": 0, "time": 1, "data": {}}
    with pytest.raises(turnlog.InvalidEvent, match=f"seed event 1.*{cause}"):
        store.create("s", seed=[event, event | {"seq": 1} | change])
    assert store.create("s").seq == 0


def test_the_four_store_events_come_in_order(store):
    seen = []
    for name in ("created", "event", "flush", "disposed"):
        store.on(f"session/{name}", lambda session, *event, name=name: seen.append((name, session.id, *event)))
    session = store.create("s")
    event = session.user("hi")
    session.flush()
    session.close()
    session.close()
    assert seen == [("created", "s"), ("event", "s", event), ("flush", "s"), ("flush", "s"), ("disposed", "s")]


def test_listeners_see_every_chunk_and_stop_with_their_handle(store):
    session, seen = store.create(), []
    with ExitStack() as fiber:
        fiber.enter_context(store.on("session/event", lambda _, event: seen.append(event)))
        play_turn(session)
        assert seen == list(session.events)
    session.user("unheard")
    assert len(seen) == session.seq - 1


def test_an_unknown_store_event_or_an_async_listener_is_refused(store):
    async def listener(session, event):
        pass

    with pytest.raises(turnlog.InvalidInput, match="session/event"):
        store.on("session/events", print)
    with pytest.raises(turnlog.InvalidInput, match="plain function"):
        store.on("session/event", listener)


def test_a_listener_that_raises_fails_neither_the_append_nor_the_others(store, caplog):
    seen = []
    store.on("session/event", lambda *_: 1 / 0)
    store.on("session/event", lambda _, event: seen.append(event))
    session = store.create()
    play_turn(session)
    assert (seen, types(session)[-1]) == (list(session.events), "turn/end")
    assert "ZeroDivisionError" in caplog.text


def test_the_listeners_of_an_event_are_fixed_before_it(store):
    seen = []
    store.on("session/event", lambda *_: store.on("session/event", lambda _, event: seen.append(event.seq)))
    session = store.create()
    session.user("a")
    session.user("b")
    assert seen == [1]


def test_appending_from_the_sessions_own_listener_raises(store):
    session, other, errors = store.create(), store.create(), []

    def echo(source, event):
        if source is session:
            other.user("fine")
            try:
                session.user("not fine")
            except turnlog.InvalidState as error:
                errors.append(error)

    store.on("session/event", echo)
    session.user("hi")
    assert (session.seq, other.seq, len(errors)) == (1, 1, 1)


def test_closing_from_a_listener_waits_for_the_notification_to_end(store):
    seen = []
    store.on("session/event", lambda session, _: session.close())
    store.on("session/event", lambda session, _: seen.append(store.get_live(session.id) is session))
    store.on("session/disposed", lambda _: seen.append("disposed"))
    store.create("s").user("hi")
    assert (seen, store.read("s").seq) == ([True, "disposed"], 1)


def test_a_creation_listener_that_raises_rolls_the_creation_back(store):
    disposed = []
    store.on("session/disposed", lambda session: disposed.append(session.id))

    def veto(session):
        session.user("too early")
        session.flush()
        raise RuntimeError("no")

    with store.on("session/created", veto), pytest.raises(RuntimeError, match="no"):
        store.create("s")
    assert (store.live(), list(store.list()), disposed) == ([], [], ["s"])
    assert store.create("s").seq == 0


def test_a_vetoed_resume_keeps_the_session_and_releases_it(store):
    with store.create("s") as session:
        session.user("hi")
    with store.on("session/created", lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        store.resume("s")
    assert store.resume("s").seq == 1


def test_flush_commits_then_runs_every_listener_then_raises_the_first_failure(store, path):
    seen = []

    def check(session):
        with turnlog.open(path) as other:
            seen.append(other.read(session.id).seq)

    session = store.create()
    session.user("hi")
    with store.on("session/flush", lambda _: [][0]), store.on("session/flush", lambda _: 1 / 0):
        store.on("session/flush", check)
        with pytest.raises(IndexError):
            session.flush()
    assert seen == [1]


def test_close_disposes_exactly_its_own_session_and_a_stale_one_cannot_touch_a_newer(store):
    first, second = store.create("a"), store.create("b")
    assert (store.live(), store.get_live("a"), store.get_live("c")) == ([first, second], first, None)
    first.user("kept")
    first.close()
    again = store.resume("a")
    first.close()
    assert store.live() == [second, again]
    with pytest.raises(turnlog.SessionClosed):
        first.user("late")
    assert again.user("next").seq == 1


def test_a_closed_session_is_not_kept_in_memory(store):
    session = store.create()
    play_turn(session)
    session.close()
    reference = weakref.ref(session)
    del session
    gc.collect()
    assert reference() is None


def test_threads_append_without_a_gap_and_listeners_hear_them_in_order(store):
    session, seen, start = store.create(), [], threading.Barrier(8)
    store.on("session/event", lambda _, event: seen.append(event.seq))

    def work(thread):
        start.wait()
        for n in range(200):
            session.append("test/n", [thread, n])
            if n % 50 == 0:
                session.flush()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    session.close()
    stored = list(store.read(session.id).events)
    assert seen == [event.seq for event in stored] == list(range(1600))
    for thread in range(8):
        assert [event.data[1] for event in stored if event.data[0] == thread] == list(range(200))
