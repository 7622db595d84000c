"""A sub-agent is a session of its own, and every token that a run spends is reported once."""

import operator
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send

import turnlog
from tests.support.langchain_agents import Scripted, call, invoke
from tests.support.langgraph_agent import AGENTS, THREAD, prompt, said, shown, stock_saver, texts
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.operations import verify


@tool
def lookup() -> str:
    """Look it up."""
    return "okapi facts"


def researching(spent):
    return Scripted(script=lambda messages: call("lookup") if messages[-1].type == "human" else "report", spent=spent)


def delegating(spent, name, **arguments):
    return Scripted(script=lambda ms: call(name, **arguments) if ms[-1].type == "human" else "done", spent=spent)


def as_a_tool(saver, spent, middleware=(), checkpointer=None):
    researcher = create_agent(researching(spent), [lookup], name="researcher", checkpointer=checkpointer)

    @tool
    def ask(brief: str) -> str:
        """Ask the researcher."""
        return researcher.invoke({"messages": [brief]})["messages"][-1].text

    return create_agent(delegating(spent, "ask", brief="brief"), [ask], middleware=middleware, checkpointer=saver)


def deep(saver, spent):
    researcher = {"name": "researcher", "description": "Researches.", "system_prompt": "Research."}
    model = delegating(spent, "task", description="brief", subagent_type="researcher")
    subagents = [researcher | {"model": researching(spent), "tools": [lookup]}]
    return create_deep_agent(model, subagents=subagents, checkpointer=saver)


def children(store):
    return [row.id for row in store.list(parent="t")]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("build", [as_a_tool, deep])
def test_a_sub_agent_is_shown_found_and_counted_and_its_brief_is_not_the_users(url, build, mode):
    spent = []
    with turnlog.open(url) as store:
        graph = build(TurnlogSaver(store, labels={"user": "ann"}), spent)
        invoke(mode, graph, {"messages": ["research"]})
        assert texts(store.page("t", rewound=True).messages) == said(graph) == ["research", "", "report", "done"]
        (child,) = children(store)
        assert child.startswith("t/researcher-")
        assert texts(store.page(child, rewound=True).messages) == ["brief", "", "okapi facts", "report"]
        assert child in [hit.session_id for hit in store.search("okapi", labels={"user": "ann"})]
        assert (store.usage().total.total, len(spent)) == (sum(spent), 4)
        assert store.usage().total.unreported_calls == 0
        assert verify(store).ok


class Reports(MessagesState):
    reports: Annotated[list, operator.add]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("with_context", [False, True])
def test_each_send_to_an_agent_is_a_sub_agent(store, mode, with_context):
    spent = []
    researcher = create_agent(researching(spent), [lookup])

    def fan_out(state):
        context = state["messages"] if with_context else []
        return [Send("research", {"messages": [*context, ("user", topic)]}) for topic in ("east", "west")]

    builder = StateGraph(Reports).add_conditional_edges(START, fan_out)
    builder.add_node("research", lambda given: {"reports": researcher.invoke(given)["messages"][-1:]})
    invoke(mode, builder.compile(checkpointer=TurnlogSaver(store)), {"messages": ["go"]})
    assert texts(store.page("t", rewound=True).messages) == ["go"]
    assert sorted(shown(store, id) for id in children(store)) == [
        ["go"] * with_context + [topic, "", "okapi facts", "report"] for topic in ("east", "west")
    ]
    assert store.usage().total.total == sum(spent)


def test_a_subgraph_that_carries_on_the_conversation_is_no_sub_agent(store):
    graph = AGENTS["nested"](TurnlogSaver(store))
    for given in (prompt("lookup", "a"), prompt("approve", "b"), Command(resume="yes")):
        graph.invoke(given, THREAD)
    assert (shown(store), children(store)) == (said(graph), [])
    assert store.usage().total.total == 4 * 13


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(("durability", "checkpointer"), [("async", None), ("exit", None), ("async", False)])
def test_reported_tokens_equal_spent_tokens_with_sub_agents_and_summarising(url, mode, durability, checkpointer):
    spent = []
    summariser = Scripted(script=lambda messages: "a summary", spent=spent)
    summarising = SummarizationMiddleware(summariser, trigger=("messages", 5), keep=("messages", 3))
    with turnlog.open(url) as first, turnlog.open(url) as second:
        for store in (first, second, first):
            graph = as_a_tool(TurnlogSaver(store), spent, [summarising], checkpointer)
            invoke(mode, graph, {"messages": ["research"]}, durability=durability)
        assert "a summary" in said(graph)[0]
        assert shown(first) == said(graph)
        assert len(spent) > 3 * 4
        assert first.usage().total.total == sum(spent)


def test_an_imported_thread_has_its_sub_agents_and_their_tokens(store):
    source, spent = stock_saver(), []
    as_a_tool(source, spent).invoke({"messages": ["research"]}, THREAD)
    TurnlogSaver(store).import_threads(source)
    assert [shown(store, id) for id in children(store)] == [["brief", "", "okapi facts", "report"]]
    assert store.usage().total.total == sum(spent)


def test_sub_agents_are_deleted_with_their_thread(store):
    saver = TurnlogSaver(store)
    as_a_tool(saver, []).invoke({"messages": ["research"]}, THREAD)
    saver.delete_thread("t")
    assert list(store.list()) == []


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("inner_saver", ["turnlog", "memory", "none"])
@pytest.mark.parametrize("shares_messages", [False, True])
def test_a_nested_graph_under_another_thread_id_is_counted_once(store, mode, inner_saver, shares_messages):
    spent, saver = [], TurnlogSaver(store)
    checkpointer = {"turnlog": saver, "memory": InMemorySaver(), "none": None}[inner_saver]
    researcher = create_agent(researching(spent), [lookup], checkpointer=checkpointer)
    other = {"configurable": {"thread_id": "other"}}

    def given(state):
        return {"messages": [*state["messages"] * shares_messages, ("user", "brief")]}

    def returned(state):
        return {"messages": state["messages"][-1:] if shares_messages else [("ai", state["messages"][-1].text)]}

    async def aresearch(state):
        return returned(await researcher.ainvoke(given(state), other))

    planner = Scripted(script=lambda messages: "a plan", spent=spent)
    builder = StateGraph(MessagesState).add_edge(START, "plan").add_edge("plan", "research")
    builder.add_node("plan", lambda state: {"messages": [planner.invoke(state["messages"])]})
    builder.add_node(
        "research", aresearch if mode == "async" else lambda s: returned(researcher.invoke(given(s), other))
    )
    invoke(mode, builder.compile(checkpointer=saver), {"messages": ["go"]})
    planner.invoke("This call is outside any run.")
    assert (store.usage().total.total, len(spent)) == (sum(spent[:3]), 4)
    assert shown(store) == ["go", "a plan", "report"]


def test_the_sub_agent_of_an_empty_fork_is_no_conversation_of_its_own(store):
    store.create("source").close()
    store.fork("source", id="t").close()
    invoke("sync", as_a_tool(TurnlogSaver(store), []), {"messages": ["research"]})
    assert len(children(store)) == 1
    assert {row.id for row in store.list(roots=True)} == {"source", "t"}
