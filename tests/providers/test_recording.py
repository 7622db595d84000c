"""`record` and `stream`, given plain JSON."""

import asyncio
import json
from contextlib import suppress

import pytest

import turnlog
from tests.support.model_wire import WIRES, Answer
from tests.support.requests import checked
from turnlog.providers import PROVIDERS, anthropic, openai_chat

each_provider = pytest.mark.parametrize("name", PROVIDERS)
ANSWER = Answer("Let me look.", [("read", {"path": "a"}), ("write", {})], "Two files.")


@pytest.fixture
def session(store):
    return store.create("s")


@pytest.fixture
def step(session):
    with session.turn("go") as turn, turn.step() as opened:
        yield opened


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def calling(index, id, name, arguments):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


@each_provider
@pytest.mark.parametrize("streamed", [False, True])
def test_the_deltas_add_up_to_the_reply(session, step, name, streamed):
    stream = PROVIDERS[name].stream(step, WIRES[name](checked(name, session), ANSWER)[streamed])
    said = {}
    for delta in stream:
        said[delta.index] = said.get(delta.index, "") + delta.text
    *texts, first, second = said.values()
    assert (texts, json.loads(first), second) == (["Two files.", "Let me look."], {"path": "a"}, "{}")
    assert session.derive_messages()[-1] == stream.reply.message
    assert [call.arguments for call in stream.reply.tool_calls] == [first, second]


@each_provider
def test_a_stream_cut_at_any_event_is_incomplete_and_the_step_can_try_again(session, step, name):
    _, events = WIRES[name](checked(name, session), ANSWER)
    for count in range(len(events)):
        with pytest.raises(turnlog.IncompleteStream, match="session 's' ended early"):
            PROVIDERS[name].record(step, events[:count])
        assert len(session.derive_messages()) == 1
    assert PROVIDERS[name].record(step, events).text == ANSWER.text


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("openai-chat", {"error": {"message": "Overloaded"}}),
        ("openai-responses", {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}}),
        ("anthropic", {"type": "error", "error": {"message": "Overloaded"}}),
        ("gemini", {"error": {"message": "Overloaded"}}),
    ],
)
def test_an_error_inside_a_stream_is_reported_and_closes_it(session, step, name, event):
    closed = []

    async def events():
        try:
            for each in [*WIRES[name](checked(name, session), ANSWER)[1][:3], event]:
                yield each
        finally:
            closed.append(True)

    with pytest.raises(turnlog.IncompleteStream, match="Overloaded"):
        asyncio.run(PROVIDERS[name].arecord(step, events()))
    assert (closed, len(session.derive_messages())) == ([True], 1)


def test_the_event_that_closes_a_failed_attempt_has_its_cause(store, session):
    def breaking():
        yield chunk(content="Half")
        raise TimeoutError("no bytes from sk-secret-key")

    with session.turn("go") as turn:
        with pytest.raises(ValueError, match="overloaded"), turn.step():
            raise ValueError("overloaded")
        with suppress(KeyError), turn.step() as step:
            with pytest.raises(TimeoutError):
                openai_chat.record(step, breaking())
            openai_chat.record(step, [chunk("stop", content="Whole")])
            raise KeyError("after the reply")
    session.close()
    store.redact("sk-secret-key")

    closing = store.read("s").events.select("step/retry", "step/end")
    first, second, third = (event.data.get("error") for event in closing)
    assert (first, third) == ("ValueError: overloaded", None)
    assert second.startswith("TimeoutError: no bytes from")
    assert "sk-secret-key" not in second


def test_a_crash_during_a_retry_keeps_only_the_retrys_text(store, session, step):
    with pytest.raises(turnlog.IncompleteStream):
        openai_chat.record(step, [chunk(content="first")])
    deltas = iter(openai_chat.stream(step, [chunk(content="second"), chunk("stop")]))
    next(deltas)
    session.flush()
    assert [message.text for message in store.read("s").derive_messages(repaired=True)] == ["go", "second"]


@each_provider
@pytest.mark.parametrize("response", ["text", None, {"unrelated": 1}, [5]])
def test_what_is_not_a_response_is_refused(session, step, name, response):
    with pytest.raises(turnlog.InvalidInput, match=name):
        PROVIDERS[name].record(step, response)
    assert len(session.derive_messages()) == 1


def test_a_call_that_the_token_limit_cut_in_half_is_not_kept(step):
    reply = openai_chat.record(step, [calling(0, "a", "read", "{}"), calling(1, "b", "write", '{"te'), chunk("length")])
    assert ([call.id for call in reply.tool_calls], reply.finish) == (["a"], "max-tokens")


def test_calls_stay_apart_when_a_server_repeats_an_index_or_an_id_or_gives_none(step):
    events = [calling(0, "a", "read", "{"), calling(0, None, None, "}"), calling(0, "b", "write", "{}")]
    reply = openai_chat.record(
        step, [*events, calling(1, None, "list", "{}"), calling(2, "a", "list", "{}"), chunk("stop")]
    )
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        (n, "{}") for n in ("read", "write", "list", "list")
    ]
    assert len({call.id for call in reply.tool_calls}) == 4


def test_a_character_split_between_events_is_joined(step):
    assert openai_chat.record(step, [chunk(content="\ud83d"), chunk(content="\ude00"), chunk("stop")]).text == "😀"


def test_citations_go_back_with_their_text(session, step):
    cited = [{"type": "char_location", "cited_text": text} for text in "ab"]
    _, events = WIRES["anthropic"](checked("anthropic", session), Answer("So."))
    events[2:2] = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": c}} for c in cited
    ]
    anthropic.record(step, events)
    assert checked("anthropic", session)["messages"][1]["content"] == [
        {"type": "text", "text": "So.", "citations": cited}
    ]


def test_a_block_cannot_hold_two_calls(step):
    step.tool_call_delta("a", "read", "{}", index=0)
    with pytest.raises(turnlog.InvalidEvent, match="is call 'a'"):
        step.tool_call_delta("b", "write", "{}", index=0)
    assert step.reply().tool_calls == (turnlog.ToolCall("a", "read", "{}"),)
