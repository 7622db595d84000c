"""A turn opens no session that the store wrote last, and shares commits, and neither loses or repeats anything."""

import threading

import pytest
from langgraph.graph import START, MessagesState, StateGraph

import turnlog
from tests.support.langchain_agents import Scripted, invoke
from tests.support.langgraph_agent import AGENTS, THREAD, history, prompt, said, shown, stock_saver
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.operations import verify


def before_each(monkeypatch, cls, name, action):
    method = getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *given, **options: (action(), method(*given, **options))[1])


def test_a_thread_that_the_store_wrote_last_is_not_opened_again(store, monkeypatch):
    graph, opens = AGENTS["plain"](TurnlogSaver(store)), []
    before_each(monkeypatch, turnlog.SessionStore, "open_session", lambda: opens.append(1))
    for id in "ab":
        graph.invoke(prompt("lookup", id), THREAD, durability="sync")
    assert (len(opens), store.list()[0].status, shown(store)) == (1, "idle", said(graph))


def test_checkpoints_that_queue_behind_a_slow_commit_share_the_next(store, monkeypatch):
    finished, commits = threading.Event(), []
    nodes = [(f"n{n}", lambda _, n=n: {"messages": [("ai", str(n))]}) for n in range(12)]
    builder = StateGraph(MessagesState).add_edge(START, "n0").add_sequence([*nodes, ("last", lambda _: finished.set())])
    graph = builder.compile(checkpointer=TurnlogSaver(store))
    before_each(monkeypatch, turnlog.Session, "together", lambda: commits.append(finished.wait(60)))
    graph.invoke({"messages": ["go"]}, THREAD | {"max_concurrency": 40})
    assert len(commits) <= 7  # One for each checkpoint would be 15.
    assert shown(store) == ["go", *map(str, range(12))]
    sizes = [len(state.values["messages"]) for state in graph.get_state_history(THREAD)]
    assert sizes == [13, *range(13, -1, -1)]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_write_is_repeated_whole_if_another_store_has_opened_the_session(path, monkeypatch, mode, durability, kind):
    with turnlog.open(path) as store, turnlog.open(path) as other:
        held = []
        before_each(monkeypatch, turnlog.Session, "reopened", lambda: held.append(other.resume("t")))
        for name in ("open_session", "resume"):
            monkeypatch.setattr(store, name, busy_once(getattr(store, name), held))
        graph, stock = AGENTS[kind](TurnlogSaver(store)), AGENTS[kind](stock_saver())
        for id in "ab":
            invoke(mode, graph, prompt("lookup", id), durability=durability)
            stock.invoke(prompt("lookup", id), THREAD, durability=durability)
        assert (history(graph), shown(store)) == (history(stock), said(stock))
        assert (store.usage().total.total, verify(store).ok) == (4 * 13, True)


def busy_once(open_session, held):
    """Release the held session for an opening that would wait for it, and after one that would not."""

    def opening(*given, **options):
        if held and options["wait"]:
            held.pop().close()
        try:
            return open_session(*given, **options)
        finally:
            if held:
                held.pop().close()

    return opening


def test_a_reply_that_no_node_returns_is_counted_once_when_its_write_is_repeated(store):
    spent = []
    model = Scripted(script=lambda messages: "aside", spent=spent)

    def think(state):
        model.invoke("Think.")
        store.resume("t").close()

    graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile(checkpointer=TurnlogSaver(store))
    graph.invoke({"messages": ["go"]}, THREAD, durability="sync")
    assert store.usage().total.total == sum(spent)
