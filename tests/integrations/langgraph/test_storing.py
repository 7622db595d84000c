"""What is stored comes back exactly, and its content is stored once."""

import base64
import dataclasses
import datetime
import pickle
import random
from decimal import Decimal

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send

import turnlog
from tests.support.langgraph_agent import AGENTS, THREAD, agent, prompt, said, shown, stored_text
from turnlog.integrations.langgraph import TurnlogSaver

PICTURE = random.Random(0).randbytes(300)
ENCODED = base64.b64encode(PICTURE).decode()


class Note(HumanMessage):
    stars: int = 0


class Batch(list):
    pass


@dataclasses.dataclass
class Order:
    placed: datetime.date
    price: Decimal


SERDE = JsonPlusSerializer(allowed_msgpack_modules=[(__name__, "Note"), (__name__, "Order")])
ORDER = Order(datetime.date(2024, 2, 29), Decimal("1.10"))
MESSAGES = [
    SystemMessage("be brief", id="é"),
    HumanMessage(""),
    HumanMessage("a lone \ud800 and a \x00", name="ann"),
    HumanMessage("with more", unknown_field=[1, 1.0, True]),
    HumanMessage([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}, "what is it?"]),
    HumanMessage([{"type": "image", "base64": "not base64"}, {"type": "hologram", "$": 1}, {"no": "type"}]),
    AIMessage([]),
    AIMessage([{"type": "thinking", "thinking": "let me see", "signature": "c2ln"}, {"type": "text", "text": ""}]),
    AIMessage("", tool_calls=[{"name": "f", "args": {"x": float("nan"), "$": {1: 2}}, "id": "1"}] * 2),
    ToolMessage("done", tool_call_id="1", artifact={"order": ORDER, "raw": b"\xff"}, status="error"),
    AIMessage("", invalid_tool_calls=[{"name": "f", "args": "{", "id": "2", "error": "cut off"}]),
    AIMessageChunk("par", tool_call_chunks=[{"name": "f", "args": '{"a', "id": "3", "index": 0}]),
    ChatMessage("no", role="critic"),
    FunctionMessage("old style", name="f"),
    Note("a subclass", stars=4),
    {"role": "user", "content": "a plain dict", "id": 5},
    {"type": "an item of the future"},
    "a plain string",
    RemoveMessage("gone"),
    None,
]
VALUES = {
    "numbers": [0, -0.0, float("inf"), 2**70, True],
    "keys": {"$": 1, None: 2, (1, 2): 3, "é": 4},
    "long": [{"n": n, "text": "x" * n} for n in range(300)],
    "wide": {str(n): n for n in range(40)},
    "objects": [ORDER, {7}, b"\x00" * 2000, datetime.timedelta(1)],
    "send": Send("node", {"messages": MESSAGES[:3]}),
}


def put(saver, values, config=THREAD):
    return saver.put(config, {**empty_checkpoint(), "channel_values": values}, {}, {})


def test_any_message_and_value_comes_back_exactly(url):
    values = {"messages": MESSAGES, **VALUES}
    with turnlog.open(url) as writer, turnlog.open(url) as reader:
        saver = TurnlogSaver(writer, serde=SERDE)
        saver.put_writes(put(saver, values, put(saver, values)), list(values.items()), "task")
        for store in (writer, reader):
            saved = TurnlogSaver(store, serde=SERDE).get_tuple(THREAD)
            assert repr(saved.checkpoint["channel_values"]) == repr(values)
            assert repr({channel: value for _, channel, value in saved.pending_writes}) == repr(values)
        image = reader.read("t").derive_messages()[4].content[0]
        assert reader.read("t").blob(image.blob) == PICTURE
        assert ENCODED not in stored_text(reader)


@pytest.mark.parametrize("value", [Batch(), Batch([HumanMessage("a")]), ("user", "a"), None, "a", {"a": 1}])
def test_a_messages_channel_of_any_shape_comes_back_as_from_langgraphs_serializer(store, value):
    saver = TurnlogSaver(store)
    saved = saver.get(put(saver, {"messages": value}))
    assert saved["channel_values"]["messages"] == SERDE.loads_typed(SERDE.dumps_typed(value))


def test_what_was_read_can_be_changed_and_pickled_without_touching_the_thread(store):
    graph = agent(TurnlogSaver(store))
    before = repr(graph.invoke(prompt("lookup", "a"), THREAD)["messages"])
    messages = graph.get_state(THREAD).values["messages"]
    assert b"turnlog" not in pickle.dumps(messages)
    messages[1].tool_calls[0]["args"].clear()
    messages[1].usage_metadata["input_token_details"].clear()
    messages[0].content = messages[0].mood = "changed"
    assert repr(graph.get_state(THREAD).values["messages"]) == before


@pytest.mark.parametrize("kind", AGENTS)
def test_each_text_is_stored_once_whichever_worker_writes(store, path, kind):
    with turnlog.open(path) as other:
        first, second = AGENTS[kind](TurnlogSaver(store)), AGENTS[kind](TurnlogSaver(other))
        first.invoke({"messages": [("user", "lookup the first thing")]}, THREAD)
        second.invoke(prompt("lookup and approve the second", "second"), THREAD)
        first.invoke(Command(resume="go right ahead"), THREAD)
    stored = stored_text(store)
    assert {text: stored.count(f'"{text}"') for text in said(first)} == dict.fromkeys(shown(store), 1)
    assert stored.count("argument 0 of second") == 1 or kind == "prebuilt"  # Its tasks' inputs repeat each call.


def test_replies_are_ordinary_events_with_their_calls_model_and_usage(store):
    agent(TurnlogSaver(store)).invoke(prompt("lookup", "a"), THREAD)
    reply = next(store.read("t").events.select(turnlog.AssistantMessage)).payload
    assert reply.content[1] == turnlog.ToolCall("a.0", "lookup", '{"query":"argument 0 of a"}')
    assert (reply.model, reply.usage) == ("fake-1", turnlog.Usage(input_tokens=6, output_tokens=3, cache_read_tokens=4))


@pytest.mark.parametrize("entry", [lambda n: HumanMessage(f"message {n}", id=str(n)), lambda n: {"row": n}])
def test_appending_to_a_long_list_stores_little(store, entry):
    saver, entries = TurnlogSaver(store), [entry(n) for n in range(1000)]
    config = put(saver, {"messages": entries, "document": "word " * 10_000})
    before = len(stored_text(store))
    put(saver, {"messages": [*entries, entry(1000)], "document": "word " * 10_000}, config)
    assert len(stored_text(store)) - before < 1000


def test_a_state_that_cannot_be_stored_changes_nothing(store):
    saver, cycle = TurnlogSaver(store), []
    cycle.append(cycle)
    config = put(saver, {"messages": [HumanMessage("kept")]})
    for bad, error in [(object(), TypeError), (cycle, turnlog.InvalidInput)]:
        with pytest.raises(error, match=r"serializable|cycle"):
            put(saver, {"messages": [HumanMessage("kept"), HumanMessage("refused")], "bad": bad}, config)
        assert saver.get_tuple(THREAD).config == config
        assert (shown(store), store.live()) == (["kept"], [])


def test_a_session_that_is_not_langgraphs_is_refused(store):
    with store.create("t") as session:
        session.user("mine")
    with pytest.raises(turnlog.InvalidState, match="not LangGraph's"):
        agent(TurnlogSaver(store)).invoke(prompt("hi", "a"), THREAD)
    assert store.read("t").seq == 1


def test_edits_made_outside_the_graph_do_not_reach_it(store):
    graph = agent(TurnlogSaver(store))
    graph.invoke(prompt("lookup", "a"), THREAD)
    before = said(graph)
    with store.resume("t") as session:
        session.compact(session.plan_compaction(keep_tokens=1), "a summary")
    store.send("t", "steer")
    graph.invoke(prompt("next", "b"), THREAD)
    assert shown(store) == said(graph) == [*before, "next", "reply to b"]


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_fork_and_a_pruned_thread_carry_on(store, kind):
    saver, fork = TurnlogSaver(store), {"configurable": {"thread_id": "fork"}}
    graph = AGENTS[kind](saver)
    graph.invoke(prompt("one", "a"), THREAD)
    at = store.read("t").last_seq
    graph.invoke(prompt("two", "b"), THREAD)
    store.fork("t", at=at, id="fork").close()
    saver.prune(["t"])
    assert len(list(saver.list(THREAD))) == 1
    for config in (THREAD, fork):
        graph.invoke(prompt("three", "c"), config)
    assert shown(store)[::2] == said(graph)[::2] == ["one", "two", "three"]
    assert shown(store, "fork")[::2] == said(graph, fork)[::2] == ["one", "three"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: TurnlogSaver("agent.db"), "turnlog.open"),
        (lambda store: TurnlogSaver(store, serde=pickle), "JsonPlusSerializer"),
        (lambda store: TurnlogSaver(store).get_tuple({}), "names no thread"),
        (lambda store: TurnlogSaver(store).prune("t"), "list of ids"),
        (lambda store: TurnlogSaver(store).prune(["t"], strategy="all"), "keep_latest"),
        (lambda store: TurnlogSaver(store).import_threads("old.db"), "checkpointer"),
    ],
)
def test_bad_input_is_named(store, call, cause):
    with pytest.raises(turnlog.InvalidInput, match=cause):
        call(store)
