"""A store remembers the histories that it closed last. That must never show."""

import random

import pytest

import turnlog
from tests.support.random_sessions import random_turn
from tests.support.requests import png
from turnlog.providers import anthropic, openai_chat
from turnlog.sessions.ownership import history_cache
from turnlog.storage.stored_log import StoredLog

SECRET = "sk-0123456789abcdef"


def fill(session, text="hello"):
    for _ in range(40):
        session.user(text)
        session.assistant("hi")
    return openai_chat.request(session, model="m")


def test_workers_that_take_turns_ask_what_a_cold_reader_would(url):
    rng = random.Random(3)
    with turnlog.open(url) as first, turnlog.open(url) as second:
        for _ in range(60):
            store, provider = rng.choice([first, second]), rng.choice([anthropic, openai_chat])
            with store.open_session("s") as session:
                random_turn(session, rng)
                if rng.random() < 0.2 and (cut := session.plan_compaction(keep_tokens=40)):
                    session.compact(cut, "so far")
                if rng.random() < 0.2:
                    session.rewind(before=rng.randrange(session.seq))
                session.user("next")
                assert session.derive_messages() == store.read("s").derive_messages()
                assert provider.request(session, model="m") == provider.request(store.read("s"), model="m")


def test_resuming_even_a_short_session_reads_no_event_again(store, monkeypatch):
    with store.create("s") as session:
        session.user("hello")
        request = openai_chat.request(session, model="m")
    monkeypatch.delattr(StoredLog, "segments")
    assert openai_chat.request(store.resume("s"), model="m") == request


@pytest.mark.parametrize("change", ["redact", "recreate"])
def test_what_another_store_has_removed_does_not_come_back(store, path, change):
    with store.create("s") as session:
        fill(session, SECRET)
    with turnlog.open(path) as other:
        if change == "redact":
            other.redact(SECRET)
        else:
            other.delete("s")
            fill(other.create("s"))
    assert SECRET not in str(openai_chat.request(store.resume("s"), model="m"))


def test_what_is_remembered_is_bounded_in_number_and_in_bytes(store, monkeypatch):
    monkeypatch.setattr(history_cache, "_MOST_SESSIONS", 8)
    for _ in range(10):
        with store.create() as session:
            fill(session)
    assert len(store._live_sessions.history_cache._entries) == 8
    monkeypatch.setattr(history_cache, "_MOST_BYTES", 200_000)
    for _ in range(4):
        with store.create() as session:
            session.user([png(padding=bytes(40_000))])
            fill(session)
    assert len(store._live_sessions.history_cache._entries) == 2
