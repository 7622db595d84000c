"""What an encoder or a clock could quietly change on the way to a store and back."""

import datetime
import itertools
import time

import pytest

import turnlog
from tests.support.sessions import texts


def test_what_could_not_be_loaded_as_it_was_is_never_stored(url):
    with turnlog.open(url) as store:
        with store.create("s") as session:
            for value in (float("nan"), b"bytes", {1}, datetime.date(2020, 1, 1), {1: "key"}):
                with pytest.raises(turnlog.InvalidEvent):
                    session.append("app/data", {"value": value})
            with pytest.raises(turnlog.InvalidEvent):
                session.append(turnlog.UserMessage((turnlog.Text(5),)))
            aliased = [turnlog.Text("as appended")]
            session.append(turnlog.UserMessage(aliased))
            aliased.clear()
        (event,) = store.read("s").events
        assert event.payload.content == (turnlog.Text("as appended"),)
        with pytest.raises(TypeError):
            event.data["content"][0]["text"] = "changed"


def test_unknown_fields_and_blocks_survive_merging(url):
    content = [{"type": "text", "text": "x" * 50_000, "later": [1.0]}, {"type": "hologram", "depth": 3}]
    data = {"content": content, "source": {"kind": "user"}, "addedIn": 2}
    with turnlog.open(url) as store:
        with store.create("s") as session:
            for _ in range(8):
                session.append("user/message", data)
                session.flush()
        assert store._db.query("SELECT count(*) FROM segments")[0][0] < 8
        assert [turnlog.to_json(event.data) for event in store.read("s").events] == [turnlog.to_json(data)] * 8


def test_a_surrogate_pair_split_between_deltas_and_commits_is_joined(url):
    with turnlog.open(url) as store:
        with store.create("s") as session, session.turn() as turn, turn.step() as step:
            step.text_delta("a \ud83d")
            session.flush()
            step.text_delta("\ude00 b")
            step.reply()
        view = store.read("s")
        assert texts(view.derive_messages()) == ["a 😀 b"]
        assert "".join(event.data["delta"] for event in view.events.select("assistant/chunk")) == "a 😀 b"


@pytest.mark.parametrize("step", [0, -(10**9)], ids=["standing still", "running backwards"])
def test_a_bad_clock_reorders_no_event_and_hides_no_session(url, monkeypatch, step):
    monkeypatch.setattr(time, "time_ns", itertools.count(1_800_000_000 * 10**9, step).__next__)
    with turnlog.open(url) as store:
        for id in "abcde":
            with store.create(id) as session:
                times = []
                for n in range(3):
                    session.user(str(n))
                    session.flush()
                    times += [row.updated_at for row in store.list() if row.id == id]
            assert times == sorted(times)
            assert texts(store.read(id).derive_messages()) == ["0", "1", "2"]
        pages = [store.list(limit=1)]
        while pages[-1].next_cursor:
            pages.append(store.list(limit=1, cursor=pages[-1].next_cursor))
        assert sorted(page[0].id for page in pages) == list("abcde")
