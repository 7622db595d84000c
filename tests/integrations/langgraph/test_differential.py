"""The same runs on LangGraph's own saver and on turnlog give the same answers and the same state history."""

import asyncio
import operator
import random
import time
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send, interrupt

import turnlog
from tests.support.langgraph_agent import (
    AGENTS,
    THREAD,
    DeltaState,
    agent,
    comparable,
    history,
    prompt,
    said,
    shown,
    stock_saver,
    stored_text,
    texts,
)
from turnlog.integrations.langgraph import TurnlogSaver


def same_on_both(url, build, scenario):
    """The history is compared warm, and again in a store that has nothing cached."""
    stock = build(stock_saver())
    expected = comparable(scenario(stock))
    with turnlog.open(url) as store:
        graph = build(TurnlogSaver(store))
        assert comparable(scenario(graph)) == expected
        assert history(graph) == history(stock)
    with turnlog.open(url) as store:
        assert history(build(TurnlogSaver(store))) == history(stock)


def random_step(graph, rng, n, durability, node):
    """One thing that an application does to a thread that is between turns."""
    messages = graph.get_state(THREAD).values.get("messages", [])
    prompts = [at for at, message in enumerate(messages) if isinstance(message, HumanMessage)]
    action = rng.choice(["chat", "tools", "tools", "approve", "edit", "trim", "summarise", "branch", "replay"])
    if action == "approve":
        paused = graph.invoke(prompt("lookup approve", f"p{n}"), THREAD, durability=durability)
        return paused, graph.invoke(Command(resume=f"yes {n}"), THREAD, durability=durability)
    if action in ("chat", "tools") or len(prompts) < 2:
        text = "lookup " * rng.randint(1, 3) if action == "tools" else "hello"
        return graph.invoke(prompt(text, f"p{n}"), THREAD, durability=durability)
    if action in ("branch", "replay"):
        wanted = () if action == "branch" else (node,)
        states = [s for s in graph.get_state_history(THREAD, limit=12) if s.next == wanted and not s.interrupts]
        states = [s for s in states if not wanted or "approve" not in s.values["messages"][-1].text]
        given = prompt("lookup", f"p{n}") if action == "branch" else None
        return states and graph.invoke(given, rng.choice(states).config, durability=durability)
    update = {
        "edit": [rng.choice(messages).model_copy(update={"content": f"edited {n}"})],
        "trim": [RemoveMessage(message.id) for message in messages[: prompts[1]]],
        "summarise": Overwrite([HumanMessage(f"summary {n}", id=f"s{n}"), *messages[prompts[-1] :]]),
    }[action]
    graph.update_state(THREAD, {"messages": update}, as_node=node)
    return graph.get_state(THREAD).values


@pytest.mark.parametrize(
    ("kind", "durability", "seed"),
    [*((kind, "async", 1) for kind in AGENTS), ("plain", "exit", 1), ("delta", "exit", 1), ("nested", "sync", 1)],
)
def test_random_conversations_match_the_stock_saver_and_the_session_shows_them(path, kind, durability, seed):
    node = {"prebuilt": "agent", "nested": "worker"}.get(kind, "model")
    stock, mine = random.Random(f"{kind}{durability}{seed}"), random.Random(f"{kind}{durability}{seed}")
    expected = AGENTS[kind](stock_saver())
    with turnlog.open(path) as first, turnlog.open(path) as second:
        workers = [AGENTS[kind](TurnlogSaver(store)) for store in (first, second)]
        for n in range(14):
            graph = workers[n % 3 == 0]
            answer = random_step(graph, mine, n, durability, node)
            assert comparable(answer) == comparable(random_step(expected, stock, n, durability, node))
            view = first.read("t")
            assert texts(view.derive_messages()) == texts(graph.get_state(THREAD).values["messages"])
            assert view.pending_calls == ()
    with turnlog.open(path) as store:
        assert history(AGENTS[kind](TurnlogSaver(store))) == history(expected)


def test_an_agent_with_approval_matches_on_every_backend(url):
    def scenario(graph):
        first = graph.invoke(prompt("lookup lookup", "a"), THREAD)
        return first, graph.invoke(prompt("approve", "b"), THREAD), graph.invoke(Command(resume="yes"), THREAD)

    same_on_both(url, agent, scenario)


@pytest.mark.parametrize("kind", AGENTS)
def test_an_async_run_stores_what_a_sync_run_does(store, kind):
    graph, stock = AGENTS[kind](TurnlogSaver(store)), AGENTS[kind](stock_saver())
    inputs = [prompt("lookup lookup", "a"), prompt("approve", "b"), Command(resume="yes")]

    async def run():
        for given in inputs:
            await graph.ainvoke(given, THREAD)
        return [state.metadata["step"] async for state in graph.aget_state_history(THREAD, limit=2)]

    steps = asyncio.run(run())
    for given in inputs:
        stock.invoke(given, THREAD)
    assert history(graph) == history(stock)
    assert steps == [state.metadata["step"] for state in stock.get_state_history(THREAD, limit=2)]


def test_a_copy_of_a_checkpoint_and_a_replay_inside_a_subgraph_match(path):
    def scenario(graph):
        graph.invoke(prompt("hello", "a"), THREAD)
        graph.update_state(THREAD, None, as_node="__copy__")
        graph.invoke(prompt("approve", "b"), THREAD)
        inside = graph.get_state(THREAD, subgraphs=True).tasks[0].state.config
        return graph.invoke(Command(resume="yes"), THREAD), graph.invoke(None, inside)

    same_on_both(path, AGENTS["nested"], scenario)


def test_a_call_edited_before_it_runs_is_the_one_that_the_session_shows(path):
    def scenario(graph):
        reply = graph.invoke(prompt("lookup", "a"), THREAD)["messages"][-1]
        reply.tool_calls[0]["args"]["query"] = "safer"
        graph.update_state(THREAD, {"messages": [reply]})
        return graph.invoke(None, THREAD)

    same_on_both(path, lambda saver: agent(saver, interrupt_before=["tools"]), scenario)
    with turnlog.open(path) as store:
        view = store.read("t")
        assert [call.arguments for m in view.derive_messages() for call in m.tool_calls] == ['{"query":"safer"}']
        assert view.pending_calls == ()


def test_messages_changed_in_place_are_stored_and_earlier_states_keep_theirs(path):
    def meddle(state):
        first, *_, last = state["messages"]
        first.content += "!"
        first.additional_kwargs["seen"] = [1, True, 1.0][len(state["messages"]) % 3]
        last.mood = "fine"
        return {"messages": [AIMessage("ok", id=f"ok{len(state['messages'])}")]}

    def build(saver):
        return StateGraph(MessagesState).add_node(meddle).add_edge(START, "meddle").compile(checkpointer=saver)

    def scenario(graph):
        given = [{"messages": [HumanMessage("a", id=f"a{n}"), HumanMessage("b", id=f"b{n}")]} for n in range(3)]
        for each in given:
            graph.update_state(THREAD, each, as_node=START)
            graph.invoke(None, THREAD, durability="sync")

    same_on_both(path, build, scenario)


def test_a_summary_in_place_of_everything_matches(path):
    def scenario(graph):
        graph.invoke(prompt("lookup", "a"), THREAD)
        fresh = [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("summary", id="s"), HumanMessage("go", id="g")]
        return graph.invoke({"messages": fresh}, THREAD)

    same_on_both(path, agent, scenario)
    with turnlog.open(path) as store:
        assert texts(store.read("t").derive_messages()) == ["summary", "go", "reply to g"]
        assert texts(store.page("t").messages)[:2] == ["lookup", "reply to a"]


class Plain(TypedDict):
    messages: Annotated[list, operator.add]
    parts: Annotated[list, operator.add]


def test_plain_dict_messages_and_a_fan_out_with_a_failure_match(path):
    def build(saver):
        failed = set()

        def part(n):
            if n == 2 and not failed:
                failed.add(n)
                raise OSError("once")
            return {"parts": [n]}

        builder = StateGraph(Plain).add_node(part).add_edge("part", "answer")
        builder.add_node("answer", lambda state: {"messages": [{"role": "assistant", "content": "yes"}]})
        builder.add_conditional_edges(START, lambda state: [Send("part", n) for n in range(3)])
        return builder.compile(checkpointer=saver)

    def scenario(graph):
        given, config = {"messages": [{"role": "user", "content": "again"}]}, THREAD | {"max_concurrency": 1}
        with pytest.raises(OSError, match="once"):
            graph.invoke(given, config)
        return graph.invoke(None, config), graph.invoke(given, config), graph.invoke(given, config)

    same_on_both(path, build, scenario)
    with turnlog.open(path) as store:
        assert texts(store.read("t").derive_messages()) == ["again", "yes"] * 3


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_parallel_nodes_are_shown_in_the_graphs_order_whichever_finishes_first(store, state):
    def first(values):
        while shown(store)[-1] != "second":
            time.sleep(0.005)
        return {"messages": [AIMessage("first")]}

    builder = StateGraph(state).add_node(first).add_node("second", lambda values: {"messages": AIMessage("second")})
    graph = builder.add_edge(START, "first").add_edge(START, "second").compile(checkpointer=TurnlogSaver(store))
    graph.invoke(prompt("go", "a"), THREAD, durability="sync")
    assert shown(store) == said(graph) == ["go", "first", "second"]


def test_steps_that_are_saved_together_at_exit_are_shown_in_order_and_stored_once(store):
    class Slow(TurnlogSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            time.sleep(0.1 if "tools" in task_path else 0)
            super().put_writes(config, writes, task_id, task_path)

    graph = AGENTS["delta"](Slow(store))
    graph.invoke(prompt("lookup", "a"), THREAD, durability="exit")
    assert shown(store) == said(graph)
    assert [stored_text(store).count(f'"{text}"') for text in said(graph)[1:]] == [1, 1, 1]


@pytest.mark.parametrize("memory", [None, True])
def test_a_subgraph_with_a_delta_channel_that_is_saved_at_exit_matches(path, memory):
    def build(saver):
        builder = StateGraph(MessagesState).add_node("worker", agent(memory, DeltaState), input_schema=MessagesState)
        return builder.add_edge(START, "worker").compile(checkpointer=saver)

    inputs = [prompt("lookup", "a"), prompt("lookup approve", "b"), Command(resume="yes"), prompt("hello", "c")]
    same_on_both(path, build, lambda graph: [graph.invoke(given, THREAD, durability="exit") for given in inputs])


def test_a_subgraph_with_its_own_memory_matches_and_stays_out_of_the_history(path):
    def build(saver):
        helper = agent(True)

        def ask(state):
            seen = helper.invoke(prompt("lookup", f"q{len(state['messages'])}"))["messages"]
            return {"messages": [AIMessage(f"helper has {len(seen)}", id=f"r{len(seen)}")]}

        return StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(checkpointer=saver)

    same_on_both(path, build, lambda graph: [graph.invoke(prompt("hi", id), THREAD) for id in "ab"])
    with turnlog.open(path) as store:
        assert texts(store.read("t").derive_messages()) == ["hi", "helper has 4", "hi", "helper has 8"]


def test_the_functional_api_matches(path):
    def build(saver):
        @task
        def double(n):
            return 2 * n

        @entrypoint(checkpointer=saver)
        def total(n, *, previous=None):
            return (previous or 0) + double(n).result() + interrupt("add?")

        return total

    inputs = [1, Command(resume=10), 2, Command(resume=100)]
    same_on_both(path, build, lambda graph: [graph.invoke(given, THREAD) for given in inputs])
