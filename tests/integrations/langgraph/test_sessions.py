"""What a thread looks like as a session: its status, its turns, its forks and its labels."""

import asyncio
from contextlib import aclosing, closing

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import turnlog
from tests.support.children import Child
from tests.support.langchain_agents import invoke
from tests.support.langgraph_agent import AGENTS, THREAD, agent, prompt, said, shown, stock_saver
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.operations import verify

FORK = {"configurable": {"thread_id": "fork"}}


def statuses(store):
    return [row.status for row in store.list()]


@pytest.mark.parametrize(("kind", "mode"), [("plain", "sync"), ("prebuilt", "async"), ("nested", "sync")])
def test_a_tool_that_was_killed_does_not_wait_for_approval(url, kind, mode):
    with Child(lambda: invoke(mode, AGENTS[kind](TurnlogSaver(turnlog.open(url))), prompt("hang", "a"))) as child:
        assert child.hear() == "hanging"
        child.kill()
    with turnlog.open(url) as store:
        assert statuses(store) == ["interrupted"]
        assert verify(store).ok
        saver = TurnlogSaver(store)
        AGENTS[kind](saver).invoke({"messages": saver.missing_results(THREAD) + prompt("hi", "b")["messages"]}, THREAD)
        assert statuses(store) == ["idle"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_at_an_interrupt_is_suspended_until_it_is_resumed(url, durability):
    builder = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [("ai", interrupt("Pay?"))]})
    with turnlog.open(url) as store:
        graph = builder.add_edge(START, "ask").compile(checkpointer=TurnlogSaver(store))
        graph.invoke(prompt("pay", "a"), THREAD, durability=durability)
        assert statuses(store) == ["suspended"]
        assert verify(store).ok
        graph.invoke(Command(resume="yes"), THREAD, durability=durability)
        assert statuses(store) == ["idle"]


def two_nodes():
    nodes = [(name, lambda _, name=name: {"messages": [("ai", name)]}) for name in ("draft", "send")]
    return StateGraph(MessagesState).add_edge(START, "draft").add_sequence(nodes)


def around(subgraph):
    return StateGraph(MessagesState).add_node("inner", subgraph).add_edge(START, "inner")


STATIC_INTERRUPTS = {
    "before": (lambda saver: two_nodes().compile(saver, interrupt_before=["send"]), 1),
    "after": (lambda saver: two_nodes().compile(saver, interrupt_after=["draft"]), 1),
    "after the last": (lambda saver: two_nodes().compile(saver, interrupt_after=["send"]), 0),
    "in a subgraph": (lambda saver: around(two_nodes().compile(interrupt_before="*")).compile(saver), 2),
    "recovering": (lambda saver: saver.recovering(two_nodes().compile(interrupt_before=["send"])), 1),
}


@pytest.mark.parametrize(("mode", "durability"), [("sync", "async"), ("async", "async"), ("sync", "exit")])
@pytest.mark.parametrize("kind", STATIC_INTERRUPTS)
def test_a_thread_at_a_static_interrupt_is_suspended_until_it_is_resumed(store, kind, mode, durability):
    build, stops = STATIC_INTERRUPTS[kind]
    graph, seen = build(TurnlogSaver(store)), []
    for given in [prompt("go", "a"), *[None] * stops]:
        invoke(mode, graph, given, durability=durability)
        seen.append(store.read("t").status)
    assert (seen, said(graph)) == ([*["suspended"] * stops, "idle"], ["go", "draft", "send"])


def stream_until(mode, graph, key):
    """Close a run's stream at the first update that has `key`."""

    async def astream():
        async with aclosing(graph.astream(prompt("go", "a"), THREAD)) as updates:
            async for update in updates:
                if key in update:
                    return

    if mode == "async":
        asyncio.run(astream())
    else:
        with closing(graph.stream(prompt("go", "a"), THREAD)) as updates:
            next(update for update in updates if key in update)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("kind", ["before", "after", "in a subgraph", "recovering"])
def test_a_thread_is_suspended_when_its_stream_is_closed_at_a_static_interrupt(store, kind, mode):
    stream_until(mode, STATIC_INTERRUPTS[kind][0](TurnlogSaver(store)), "__interrupt__")
    assert statuses(store) == ["suspended"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_thread_is_not_suspended_when_its_stream_is_closed_midway(store, mode):
    stream_until(mode, two_nodes().compile(TurnlogSaver(store)), "draft")
    assert statuses(store) == ["idle"]


def asking():
    return StateGraph(MessagesState).add_node("send", lambda _: interrupt("?")).add_edge(START, "send")


@pytest.mark.parametrize(("builder", "options"), [(two_nodes, {"interrupt_before": ["send"]}), (asking, {})])
@pytest.mark.parametrize(("last_node", "values"), [("send", prompt("sent", "c")), (END, None)])
def test_an_edited_thread_stays_suspended_while_it_has_a_node_to_run(store, builder, options, last_node, values):
    graph = builder().compile(TurnlogSaver(store), **options)
    graph.invoke(prompt("go", "a"), THREAD)
    for text in ("edited", "edited again"):
        graph.update_state(THREAD, prompt(text, "b"))
        assert (graph.get_state(THREAD).next, statuses(store)) == (("send",), ["suspended"])
    graph.update_state(THREAD, values, as_node=last_node)
    assert (graph.get_state(THREAD).next, statuses(store)) == ((), ["idle"])


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize("edits", [["edit"], ["edit", "edit"], ["copy"]], ids=" and ".join)
@pytest.mark.parametrize(("builder", "options"), [(two_nodes, {"interrupt_before": ["send"]}), (asking, {})])
def test_a_thread_stays_suspended_when_the_state_at_its_stop_is_edited(store, builder, options, edits, is_imported):
    saver = stock_saver() if is_imported else TurnlogSaver(store)
    graph = builder().compile(saver, **options)
    graph.invoke(prompt("go", "a"), THREAD)
    stop = graph.get_state(THREAD).config
    for edit in edits:
        graph.update_state(stop, *([None, "__copy__"] if edit == "copy" else [prompt("edited", "b")]))
    if is_imported:
        TurnlogSaver(store).import_threads(saver)
    assert (graph.get_state(THREAD).next, statuses(store)) == (("send",), ["suspended"])


def test_an_imported_thread_that_failed_and_was_edited_is_not_suspended(store):
    old = stock_saver()
    graph = StateGraph(MessagesState).add_node("send", lambda _: 1 / 0).add_edge(START, "send").compile(old)
    with pytest.raises(ZeroDivisionError):
        graph.invoke(prompt("go", "a"), THREAD)
    graph.update_state(THREAD, prompt("edited", "b"))
    TurnlogSaver(store).import_threads(old)
    assert (graph.get_state(THREAD).next, statuses(store)) == (("send",), ["idle"])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_subgraph_that_stops_again_after_an_approved_tool_is_suspended(store, mode):
    graph, seen = around(agent(None, interrupt_after=["tools"])).compile(TurnlogSaver(store)), []
    for given in (prompt("approve", "a"), Command(resume="yes"), None):
        invoke(mode, graph, given)
        seen += statuses(store)
    assert seen == ["suspended", "suspended", "idle"]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_is_suspended_when_its_stream_is_closed_at_a_subgraphs_interrupt(store, durability):
    graph = around(asking().compile()).compile(TurnlogSaver(store))

    async def stream():
        async with aclosing(graph.astream(prompt("go", "a"), THREAD, subgraphs=True, durability=durability)) as updates:
            assert "__interrupt__" in (await anext(updates))[1]

    asyncio.run(stream())
    assert store.read("t").status == "suspended"


def test_an_update_does_not_suspend_a_thread_that_was_not_waiting(store):
    graph = two_nodes().compile(TurnlogSaver(store))
    graph.invoke(prompt("go", "a"), THREAD)
    graph.update_state(THREAD, prompt("note", "b"), as_node="draft")
    assert (graph.get_state(THREAD).next, statuses(store)) == (("send",), ["idle"])


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize(("started", "status"), [(["a"], "idle"), (["a", "b"], "suspended")])
def test_a_thread_waits_at_a_join_only_if_all_its_nodes_have_run(store, defer, started, status):
    builder = StateGraph(MessagesState).add_conditional_edges(START, lambda _: started)
    builder.add_node("a", lambda _: None).add_node("b", lambda _: None).add_node("c", lambda _: None, defer=defer)
    graph = builder.add_edge(["a", "b"], "c").compile(TurnlogSaver(store), interrupt_before=["c"])
    graph.invoke(prompt("go", "a"), THREAD)
    assert statuses(store) == [status]
    graph.invoke(None, THREAD)
    assert statuses(store) == ["idle"]


@pytest.mark.parametrize(("stops", "status"), [(["send"], "suspended"), ([], "idle")])
def test_an_imported_thread_at_a_static_interrupt_is_suspended(store, stops, status):
    old = stock_saver()
    two_nodes().compile(old, interrupt_before=stops).invoke(prompt("go", "a"), THREAD)
    TurnlogSaver(store).import_threads(old)
    assert statuses(store) == [status]


@pytest.mark.parametrize(("text", "options"), [("lookup approve", {}), ("lookup", {"interrupt_before": ["tools"]})])
def test_a_call_that_waits_is_suspended_and_is_not_the_stores_to_approve(store, text, options):
    agent(TurnlogSaver(store), **options).invoke(prompt(text, "a"), THREAD)
    assert (statuses(store), list(store.approvals())) == (["suspended"], [])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("kind", AGENTS)
def test_the_list_counts_turns_and_steps_whichever_worker_ran_them(path, kind, durability):
    with turnlog.open(path) as first, turnlog.open(path) as second:
        for store, text in [(first, "lookup"), (second, "hello"), (first, "again")]:
            AGENTS[kind](TurnlogSaver(store)).invoke(prompt(text, text), THREAD, durability=durability)
        stats = first.list()[0].values["stats"]
        assert (stats.turns, stats.steps) == (3, 4)


@pytest.mark.parametrize("kind", AGENTS)
def test_a_fork_at_any_message_has_the_state_that_it_shows(url, kind):
    with turnlog.open(url) as store:
        saver = TurnlogSaver(store)
        graph = AGENTS[kind](saver)
        graph.invoke({"messages": ["one"]}, THREAD)
        graph.invoke(prompt("lookup", "b"), THREAD)
        whole = said(graph)
        for count, message in enumerate(store.read("t").derive_messages(), 1):
            store.fork("t", at=message.seq, id="fork").close()
            seq = store.read("fork").seq
            assert said(graph, FORK) == whole[:count]
            assert next(graph.get_state_history(FORK)) == graph.get_state(FORK)
            assert store.read("fork").seq == seq
            results = saver.missing_results(FORK)
            invoke(["sync", "async"][count % 2], graph, {"messages": results + prompt("other", "o")["messages"]}, FORK)
            assert shown(store, "fork") == said(graph, FORK)
            assert said(graph, FORK) == [*whole[:count], *(result.text for result in results), "other", "reply to o"]
            store.delete("fork")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_run_gives_its_thread_labels_and_cannot_reach_anothers(url, mode):
    def config(user):
        return {"configurable": {"thread_id": "t", "turnlog_labels": {"user": user}}}

    with turnlog.open(url) as store:
        graph = agent(TurnlogSaver(store, labels={"app": "chat"}))
        invoke(mode, graph, prompt("mine", "a"), config("ann"))
        assert store.read("t").header.labels == {"app": "chat", "user": "ann"}
        with pytest.raises(turnlog.SessionExists):
            invoke(mode, graph, prompt("theirs", "b"), config("bob"))
        with pytest.raises(turnlog.SessionExists):
            list(graph.get_state_history(config("bob")))
        assert said(graph, config("ann")) == ["mine", "reply to a"]


@pytest.mark.parametrize(("labels", "cause"), [("ann", "must be a dict"), ({"app": "other"}, "another value")])
def test_bad_labels_in_a_config_are_named(store, labels, cause):
    with pytest.raises(turnlog.InvalidInput, match=cause):
        TurnlogSaver(store, labels={"app": "chat"}).get({"configurable": {"thread_id": "t", "turnlog_labels": labels}})


def test_setup_can_be_called_or_awaited(store):
    async def set_up():
        return await TurnlogSaver(store).setup()

    TurnlogSaver(store).setup()
    assert asyncio.run(set_up()) is None


def test_a_serializer_that_encrypts_cannot_be_assigned(store):
    saver = TurnlogSaver(store)
    with pytest.raises(turnlog.InvalidInput, match=r"a thread through EncryptedSerializer.*encryption_key="):
        saver.serde = EncryptedSerializer(cipher=None)
    assert type(saver.serde) is JsonPlusSerializer
