"""Holding a tool back until its call is durable never stops a graph that other savers can run."""

import asyncio
import contextvars
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

import turnlog
from tests.support.langgraph_agent import THREAD, agent, lookup, prompt, said, shown
from turnlog.integrations.langgraph import ThreadConflict, TurnlogSaver, checkpoint_queue


def batch_of_tools(state):
    return {"messages": [("ai", text) for text in lookup.batch([{"query": "ab"}, {"query": "cd"}])]}


@pytest.mark.parametrize(
    ("call", "replies"),
    [
        (batch_of_tools, ["found: ba", "found: dc"]),
        (agent(None).invoke, ["reply to a", "found: a fo 0 tnemugra", "reply to a.0"]),
    ],
    ids=["tools", "subgraph"],
)
def test_an_async_node_can_make_a_sync_call(store, call, replies):
    async def blocking(state):
        return call(state)

    builder = StateGraph(MessagesState).add_node(blocking).add_edge(START, "blocking")
    graph = builder.compile(checkpointer=TurnlogSaver(store))
    asyncio.run(graph.ainvoke(prompt("lookup", "a"), THREAD))
    assert shown(store) == said(graph) == ["lookup", *replies]


def graph_with_a_blocking_node(saver, call):
    """Return a graph whose model asks for a tool at once, and whose async node then makes the sync `call`."""

    async def model(state):
        return {"messages": [AIMessage("", tool_calls=[{"id": "c1", "name": "pay", "args": {}}])]}

    async def blocking(state):
        call(state)

    builder = StateGraph(MessagesState).add_sequence([model, blocking]).add_edge(START, "model")
    return builder.compile(checkpointer=saver)


def in_a_subgraph(pay):
    builder = StateGraph(MessagesState).add_node("inner", lambda _: pay.invoke({})).add_edge(START, "inner")
    return builder.compile().invoke


SYNC_CALLS = {
    "tool": lambda pay: lambda _: pay.invoke({}),
    "batch": lambda pay: lambda _: pay.batch([{}, {}]),
    "subgraph": in_a_subgraph,
}


@pytest.mark.parametrize("kind", SYNC_CALLS)
@pytest.mark.parametrize("saver", [TurnlogSaver, type("Subclass", (TurnlogSaver,), {})])
def test_a_sync_tool_of_an_async_node_starts_once_its_call_is_durable(path, kind, saver):
    seen = set()
    with turnlog.open(path) as store, turnlog.open(path) as other:

        @tool
        def pay():
            """Pay."""
            stored = other.read("t")
            seen.add((stored.status, *[call.id for call in stored.pending_calls]))

        graph = graph_with_a_blocking_node(saver(store), SYNC_CALLS[kind](pay))
        asyncio.run(graph.ainvoke(prompt("Pay.", "a"), THREAD))
    assert seen == {("interrupted", "c1")}


@pytest.mark.parametrize("kind", SYNC_CALLS)
def test_a_sync_tool_of_an_async_node_does_not_start_if_its_call_cannot_be_stored(store, monkeypatch, kind):
    monkeypatch.setattr(checkpoint_queue, "_LINGER", 3600)  # So the tool finds its checkpoint not yet stored.
    paid = []

    @tool
    def pay():
        """Pay."""
        paid.append(1)

    def overtaken(state):
        contextvars.Context().run(agent(TurnlogSaver(store)).invoke, prompt("Hello", "b"), THREAD, durability="sync")
        SYNC_CALLS[kind](pay)(state)

    with pytest.raises(ThreadConflict):
        asyncio.run(graph_with_a_blocking_node(TurnlogSaver(store), overtaken).ainvoke(prompt("Pay.", "a"), THREAD))
    assert not paid


def test_the_runtime_of_langgraph_1_1_is_passed_over(store):
    runtime = SimpleNamespace(stream_writer=lambda chunk: None)
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": "node:1", "__pregel_runtime": runtime}}
    assert TurnlogSaver(store).get_tuple(config) is None
    assert RunnableLambda(lambda query: lookup.invoke(query)).invoke("ab", config) == "found: ba"
