"""Pruning a thread frees the space of its old checkpoints, and threads of release 0.1.0 carry on."""

import random
from itertools import chain
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import turnlog
from tests.support.langgraph_agent import AGENTS, THREAD, prompt, said, shown, stock_saver
from turnlog.integrations.langgraph import ThreadConflict, TurnlogSaver
from turnlog.operations import verify


class Drafting(MessagesState):
    draft: str


def drafting(store):
    def rewrite(state):
        return {"draft": random.Random(len(state["messages"])).randbytes(20_000).hex()}

    return StateGraph(Drafting).add_node(rewrite).add_edge(START, "rewrite").compile(checkpointer=TurnlogSaver(store))


def test_pruning_frees_old_values_and_spares_what_a_fork_sees(url):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        graph, worker, fork = drafting(store), drafting(other), {"configurable": {"thread_id": "fork"}}
        forked = graph.invoke(prompt("first", "a"), THREAD)
        graph.checkpointer.copy_thread("t", "fork")
        for n in range(10):
            latest = worker.invoke(prompt("again", str(n)), THREAD)
        before = store.disk_usage().largest[0].bytes
        graph.checkpointer.prune(["t"])
        assert store.disk_usage().largest[0].bytes < before / 4
        assert (worker.get_state(THREAD).values, graph.get_state(fork).values) == (latest, forked)
        assert len(worker.invoke(prompt("more", "z"), THREAD)["messages"]) == 12
        assert verify(store).ok


def test_deleting_a_run_leaves_none_of_its_state_in_the_log(store):
    graph = drafting(store)
    kept, deleted = [graph.invoke(prompt("write", id), THREAD | {"metadata": {"run_id": id}}) for id in "ab"]
    graph.checkpointer.delete_for_runs(["b"])
    log = str(list(store.read("t").events))
    assert (kept["draft"] in log, deleted["draft"] in log) == (True, False)
    assert (graph.get_state(THREAD).values, verify(store).ok) == (kept, True)


@pytest.mark.parametrize("kind", AGENTS)
def test_a_pruned_thread_resumes_its_interrupt(store, kind):
    graph = AGENTS[kind](TurnlogSaver(store))
    for n, text in enumerate(["lookup"] * 5 + ["approve"]):
        graph.invoke(prompt(text, str(n)), THREAD)
    graph.checkpointer.prune(["t"])
    assert list(store.read("t").events.select("langgraph/pruned"))
    assert (store.list()[0].status, verify(store).ok) == ("suspended", True)
    graph.checkpointer.copy_thread("t", "copy")
    for id in ("t", "copy"):
        config = {"configurable": {"thread_id": id}}
        assert len(graph.invoke(Command(resume="yes"), config)["messages"]) == 24
        assert shown(store, id) == said(graph, config)


def test_a_fork_at_the_end_of_a_pruned_turn_keeps_its_messages(store):
    graph, fork = TurnlogSaver(store).recovering(AGENTS["plain"](None)), {"configurable": {"thread_id": "fork"}}
    for id in "abc":
        graph.invoke(prompt(id, id), THREAD)
    graph.checkpointer.prune(["t"])
    store.fork("t", at=list(store.read("t").events.select("turn/end"))[1].seq, id="fork").close()
    graph.invoke(prompt("z", "z"), fork)
    assert said(graph, fork) == shown(store, "fork") == ["a", "reply to a", "b", "reply to b", "z", "reply to z"]


class Noting(MessagesState):
    notes: Annotated[list, DeltaChannel(lambda notes, added: [*notes, *added])]


def test_a_fork_at_a_reply_keeps_its_other_delta_channels(store):
    def note(state):
        return {"messages": [("ai", f"saw {state['notes']}")], "notes": len(state["messages"])}

    builder = StateGraph(Noting).add_node(note).add_edge(START, "note")
    saver, stock, fork = TurnlogSaver(store), stock_saver(), {"configurable": {"thread_id": "fork"}}
    graph = builder.compile(checkpointer=saver)
    for id in "abc":
        graph.invoke(prompt(id, id), THREAD)
    store.fork("t", at=store.read("t").derive_messages()[-1].seq, id="fork").close()
    assert graph.invoke(prompt("z", "z"), fork)["messages"][-1].text == "saw [1, 3]"
    saver.prune(["fork"])
    saver.export_threads(stock, ["fork"])
    for reader in (graph, builder.compile(checkpointer=stock)):
        assert reader.get_state(fork).values["notes"] == [1, 3, 7]


def test_only_ones_own_events_of_an_unchanged_session_are_pruned(store):
    with store.create("s") as session:
        session.user("kept")
        session.append("app/note", {"text": "old"})
        session.flush()
        with pytest.raises(turnlog.SessionBusy):
            store.prune_events("s", [1], placeholder="app/gone", expect_seq=2)
    with pytest.raises(turnlog.InvalidInput, match="user/message"):
        store.prune_events("s", [0, 1], placeholder="app/gone", expect_seq=2)
    with pytest.raises(turnlog.SeqMismatch):
        store.prune_events("s", [1], placeholder="app/gone", expect_seq=1)
    store.prune_events("s", [1], placeholder="app/gone", expect_seq=2)
    assert [event.type for event in store.read("s").events] == ["user/message", "app/gone"]


OLD_GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from turnlog.integrations.langgraph import ThreadConflict, TurnlogSaver
builder = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [("ai", interrupt("Well?"))]})
graph = builder.add_edge(START, "ask").compile(checkpointer=TurnlogSaver(turnlog.open(url)))
config = {"configurable": {"thread_id": "t"}}
"""


def test_a_thread_passes_back_and_forth_between_this_release_and_0_1_0(url, old_release):
    names = {"turnlog": turnlog, "url": str(url)}
    old_release.run(f"url = {str(url)!r}\n{OLD_GRAPH}graph.invoke({{'messages': ['one']}}, config)")
    exec(OLD_GRAPH, names)
    graph = names["graph"]
    with graph.checkpointer.store as store:
        graph.invoke(Command(resume="first"), THREAD)
        graph.invoke({"messages": ["two"]}, THREAD)
        graph.checkpointer.prune(["t"])
        old_release.run("graph.invoke(Command(resume='second'), config)")
        assert shown(store) == said(graph) == ["one", "first", "two", "second"]
        assert (store.list()[0].status, verify(store).ok) == ("idle", True)


def noting(saver, meanwhile):
    class Notes(TypedDict):
        notes: Annotated[list, DeltaChannel(lambda notes, added: [*notes, *chain(*added)], snapshot_frequency=4)]
        other: str

    def work(state):
        meanwhile()
        return {"other": "done"}

    return StateGraph(Notes).add_node(work).add_edge(START, "work").compile(checkpointer=saver)


@pytest.mark.parametrize("moment", ["read", "run"])
def test_a_prune_during_a_run_from_an_old_checkpoint_never_empties_its_delta_channel(store, monkeypatch, moment):
    saver, due = TurnlogSaver(store), []
    graph = noting(saver, lambda: due and moment == "run" and due.pop()())
    for n in range(9):
        graph.invoke({"notes": [n]}, THREAD)
    old = next(state for state in graph.get_state_history(THREAD) if state.values["notes"] == [0, 1] and not state.next)
    due.append(lambda: saver.prune(["t"]))
    if moment == "read":
        read = saver.get_delta_channel_history
        monkeypatch.setattr(saver, "get_delta_channel_history", lambda **given: (due and due.pop()()) or read(**given))
    with pytest.raises(ThreadConflict, match="was pruned"):
        graph.invoke({"other": "again"}, old.config, durability="exit")
    assert graph.get_state(THREAD).values["notes"] == list(range(9))
