"""Failures known from other session stores, end to end on each backend: from the disk to a provider's request."""

import json
import signal
import tracemalloc

import turnlog
from tests.support.children import Child, tell
from tests.support.requests import checked
from tests.support.sessions import call, texts
from turnlog.providers import PROVIDERS


def requests(source):
    """Each provider's, validated, as the bytes that would be sent."""
    return {name: json.dumps(checked(name, source), ensure_ascii=False).encode("utf-8") for name in PROVIDERS}


def kill_after(url, work):
    def owner():
        session = turnlog.open(url).create("s")
        work(session)
        session.flush()
        tell("flushed")
        signal.pause()

    with Child(owner) as child:
        child.hear()


def test_after_a_kill_only_the_unanswered_call_gets_a_result(url):
    def work(session):
        session.user("go")
        session.assistant([call("A"), call("B")])
        for id in "AB":
            session.append("tool/call", {"callId": id, "name": "tool", "arguments": "{}"})
        session.append("tool/result", {"callId": "A", "content": "done", "isError": False})

    kill_after(url, work)
    with turnlog.open(url) as store:
        with store.resume("s", wait=30) as session:
            results = [(e.data["callId"], e.data.get("error")) for e in session.events.select("tool/result")]
            assert results == [("A", None), ("B", {"code": "TOOL_OUTCOME_UNKNOWN"})]
        assert all(b"done" in request for request in requests(store.read("s")).values())
        assert store.resume("s").seq == session.seq


def test_after_a_kill_partial_text_is_sent_and_half_a_call_is_not(url):
    def work(session):
        step = session.turn("go").__enter__().step().__enter__()
        step.text_delta("half a ")
        step.text_delta("thought")
        step.tool_call_delta("c", "never_finished", '{"pa')

    kill_after(url, work)
    with turnlog.open(url) as store, store.resume("s", wait=30) as session:
        assert [event.data["interrupted"] for event in session.events.select("assistant/message")] == [True]
        for request in requests(session).values():
            assert (b"half a thought" in request, b"never_finished" in request) == (True, False)


def test_requests_are_byte_equal_live_and_reopened_and_are_strict_utf8(url):
    arguments = '{"z":1,   "a" :1.0}'
    with turnlog.open(url) as store, store.create("s") as session:
        session.user("go")
        session.assistant([turnlog.ToolCall("c", "tool", arguments)])
        session.append("tool/result", {"callId": "c", "content": "cut \ud83d", "isError": False})
        live = requests(session)
    with turnlog.open(url) as store, store.resume("s") as session:
        assert requests(session) == live
    assert all("cut \ufffd".encode() in request for request in live.values())
    assert json.dumps(arguments).encode() in live["openai-chat"]


def test_the_tail_of_a_huge_compacted_session_is_read_in_little_memory(url):
    with turnlog.open(url) as store, store.create("s") as session:
        for n in range(100):
            session.user(f"{n:<10}" * 30_000)
        session.compact(session.plan_compaction(keep_tokens=0), "summary")
        session.user("a long goodbye " * 30_000)
        for n in range(60):
            session.user(str(n))
    tracemalloc.start()
    try:
        with turnlog.open(url) as store, store.resume("s") as session:
            assert texts(session.derive_messages()[-60:]) == list(map(str, range(60)))
            assert len(store.page("s").messages) == 50
            assert store.projections.snapshot(session).as_of_seq == session.last_seq
        assert tracemalloc.get_traced_memory()[1] < 5_000_000  # The log holds 30 MB.
    finally:
        tracemalloc.stop()
