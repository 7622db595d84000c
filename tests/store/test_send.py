import asyncio
import json
import time

import pytest

import turnlog
from tests.support.cli import python
from tests.support.faults import crash
from tests.support.sessions import call, play_turn, texts, types
from turnlog.runtime.sync_async import run
from turnlog.sessions.write.delivery import delivering
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import inbox
from turnlog.storage.encoding.codec import unpack


def in_another_process(url, code):
    done = python.run("-c", f"import sys, turnlog\nstore = turnlog.open(sys.argv[1])\n{code}", url)
    assert done.returncode == 0, done.stderr


def steering(session):
    return [event.data["content"][0]["text"] for event in session.events.select("steering/message")]


def test_a_message_from_another_process_arrives_at_the_next_step_once_for_each_key(url):
    with turnlog.open(url) as store, store.create("s") as session:
        with session.turn("go") as turn:
            with turn.step():
                in_another_process(url, "assert [store.send('s', 'left', key='k') for _ in 'ab'] == [True, False]")
                assert steering(session) == []
            with turn.step():
                assert "left" in session.derive_messages()[-1].text
        assert store.send("s", "left", key="k") is False
        play_turn(session)
        assert steering(session) == ["left"]


def test_a_message_to_an_idle_session_arrives_on_resume_with_its_image(url):
    with turnlog.open(url) as store:
        store.create("s").close()
        store.send("s", turnlog.UserMessage(content=[turnlog.Image.from_bytes(b"png", "image/png")]))
        store.send("s", turnlog.SessionTitle("renamed"))
        for _ in range(2):
            with store.resume("s") as session:
                assert types(session) == ["user/message", "session/title"]
                assert session.blob(session.derive_messages()[0].content[0].blob) == b"png"


def test_a_message_whose_delivery_was_lost_in_a_crash_is_delivered_again_once(store):
    session = store.create("s")
    store.send("s", "careful")
    session.user("hi")
    session.flush()
    with store._live_sessions.committer._turn:
        run(delivering(session._recorder, session._buffer.inbox_entries.copy()))
        assert types(session)[-1] == "steering/message"
        session._buffer.abandon(turnlog.SessionClosed("crashed"))
    crash(store, session)
    assert steering(store.resume("s")) == ["careful"]


def test_the_structure_of_a_turn_cannot_be_sent(store):
    store.create("s")
    with pytest.raises(turnlog.InvalidEvent, match="cannot be sent"):
        store.send("s", turnlog.TurnStart(1))


def test_cancel_from_another_process_stops_a_stream_and_keeps_its_text(url):
    with turnlog.open(url) as store, store.create("s") as session:
        with pytest.raises(turnlog.TurnCancelled), session.turn("go") as turn, turn.step() as step:  # noqa: PT012
            in_another_process(url, "assert store.cancel('s')")
            step.text_delta("partial")
            session.flush()
            step.text_delta(" never")
        assert (texts(session.derive_messages()), session.events[-1].data["reason"]) == (
            ["go", "partial"],
            {"kind": "aborted", "cause": "user"},
        )
        play_turn(session)
        assert session.events[-1].data["reason"] == {"kind": "completed"}


def test_cancel_keeps_a_tool_from_starting_and_a_long_tool_can_ask(store):
    session = store.create("s")
    with pytest.raises(turnlog.TurnCancelled), session.turn("go") as turn, turn.step() as step:  # noqa: PT012
        step.reply(content=[call("a"), call("b")])
        with step.tool("a") as run:
            turn.check_cancelled()
            store.cancel("s")
            with pytest.raises(turnlog.TurnCancelled):
                turn.check_cancelled()
            run.result("stopped early")
        with step.tool("b"):
            pytest.fail("the tool ran")
    assert [e.data.get("error") for e in session.events.select("tool/result")] == [None, {"code": "TOOL_NOT_STARTED"}]


def test_cancelling_an_idle_session_does_not_stop_its_next_turn(store):
    session = store.create("s")
    assert store.cancel("s") is False
    play_turn(session)
    assert session.events[-1].data["reason"] == {"kind": "completed"}


def cancel_with_a_wrong_clock(store, seconds):
    real = time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + seconds * 10**9)
        return store.cancel("s")


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
@pytest.mark.parametrize("moment", ["idle", "before the turn is stored", "after it is stored", "too late to be seen"])
def test_a_cancel_stops_the_running_turn_and_no_later_one_whatever_its_clock_says(url, monkeypatch, skew, moment):
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)
    with turnlog.open(url) as store, turnlog.open(url) as other, store.create("s") as session:
        if moment == "idle":
            assert cancel_with_a_wrong_clock(other, skew) is False
        elif moment == "too late to be seen":
            with session.turn("go"):
                cancel_with_a_wrong_clock(other, skew)
        else:
            with pytest.raises(turnlog.TurnCancelled), session.turn("go") as turn:  # noqa: PT012
                if moment == "after it is stored":
                    session.flush()
                cancel_with_a_wrong_clock(other, skew)
                turn.check_cancelled()
        for _ in range(2):
            play_turn(session)
            assert session.events[-1].data["reason"] == {"kind": "completed"}


def test_a_cancel_is_stored_so_that_the_first_release_stops_only_the_turn_that_it_names(store):
    with store.create("s").turn("go"):
        store.cancel("s")
        ((body,),) = store._db.query("SELECT body FROM inbox")
    assert json.loads(bytes(unpack(body))) == {"type": "cancel", "turn": 1, "time_ns": 0}


def test_the_time_in_a_cancel_from_the_first_release_is_ignored(store):
    session = store.create("s")
    with store._db.writing() as tx:
        inbox.post(tx, session._stored.row, inbox.CancelRequest(None, time_ns=2**62), None)
    play_turn(session)
    assert session.events[-1].data["reason"] == {"kind": "completed"}


WRITER = """
with store.resume("s") as session:
    for n in range(300):
        session.user("x" * 5000)
        session.flush()
"""


def test_a_follower_gets_every_event_once_while_another_process_writes_and_merges(url):
    async def follow():
        seen = []
        async for event in store.afollow("s", after=9):
            seen.append(event.seq)
            if event.seq == 299:
                return seen
        return None

    async def main():
        return await asyncio.gather(follow(), asyncio.to_thread(in_another_process, url, WRITER))

    with turnlog.open(url) as store:
        store.create("s").close()
        assert asyncio.run(main())[0] == list(range(10, 300))
        feed = store.follow("s", after=298)
        assert next(feed).seq == 299
        store.delete("s")
        store.create("s")
        with pytest.raises(turnlog.SessionNotFound, match="deleted"):
            next(feed)
