"""A turn opens no session that the store wrote last, and shares commits, and neither loses or repeats anything."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.graph import END, START, MessagesState, StateGraph

import turnlog
from tests.support.langchain_agents import Scripted, invoke
from tests.support.langgraph_agent import AGENTS, THREAD, DeltaState, history, lookup, prompt, said, shown, stock_saver
from turnlog.integrations.langgraph import TurnlogSaver, checkpoint_queue
from turnlog.integrations.langgraph.early_writes import EarlyWrites
from turnlog.operations import verify


def before_each(monkeypatch, cls, name, action):
    method = getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *given, **options: (action(), method(*given, **options))[1])


def wait_for_ever(monkeypatch):
    """Let a checkpoint wait for the next however slow the machine is."""
    monkeypatch.setattr(checkpoint_queue, "_LINGER", 3600)
    monkeypatch.setattr(checkpoint_queue, "_MAX_DELAY", 3600)


def test_a_thread_that_the_store_wrote_last_is_not_opened_again(store, monkeypatch):
    graph, opens = AGENTS["plain"](TurnlogSaver(store)), []
    before_each(monkeypatch, turnlog.SessionStore, "open_session", lambda: opens.append(1))
    for id in "ab":
        graph.invoke(prompt("lookup", id), THREAD, durability="sync")
    assert (len(opens), store.list()[0].status, shown(store)) == (1, "idle", said(graph))


def chain(saver, last=lambda _: None, state=MessagesState):
    nodes = [(f"n{n}", lambda _, n=n: {"messages": [("ai", str(n))]}) for n in range(12)]
    builder = StateGraph(state).add_edge(START, "n0").add_sequence([*nodes, ("last", last)])
    return builder.compile(checkpointer=saver)


def graph_that_runs_ahead(saver, monkeypatch):
    """Return a graph whose commits wait until its last node has run, and a list with an item for each commit."""
    monkeypatch.setattr(checkpoint_queue, "_MAX_DELAY", 3600)
    finished, commits = threading.Event(), []
    before_each(monkeypatch, turnlog.Session, "together", lambda: commits.append(finished.wait(60)))
    return chain(saver, lambda _: finished.set()), commits


def run_ahead(mode, graph):
    result = getattr(graph, mode)({"messages": ["go"]}, THREAD | {"max_concurrency": 40})
    if mode == "ainvoke":
        asyncio.run(result)


@pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_quick_nodes_share_a_commit_and_the_last_checkpoint_waits_for_no_other(store, monkeypatch, mode, kind):
    wait_for_ever(monkeypatch)
    commits = []
    before_each(monkeypatch, turnlog.Session, "together", lambda: commits.append(1))
    graph = chain(TurnlogSaver(store), state=DeltaState if kind == "delta" else MessagesState)
    run_ahead(mode, graph)
    assert len(commits) <= 4
    assert shown(store) == said(graph) == ["go", *map(str, range(12))]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_long_run_of_quick_nodes_is_stored_as_it_goes(store, monkeypatch, mode):
    monkeypatch.setattr(checkpoint_queue, "_LINGER", 10)
    builder = StateGraph(MessagesState).add_node("poll", lambda _: None).add_edge(START, "poll")
    builder.add_conditional_edges("poll", lambda _: END if store.list() else "poll")
    invoke(mode, builder.compile(TurnlogSaver(store)), prompt("go", "a"), THREAD | {"recursion_limit": 3000})
    assert shown(store) == ["go"]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("kind", AGENTS)
def test_no_checkpoint_of_an_agent_waits_for_one_that_cannot_come(store, monkeypatch, mode, kind):
    wait_for_ever(monkeypatch)
    invoke(mode, AGENTS[kind](TurnlogSaver(store)), prompt("lookup", "a"))
    assert len(shown(store)) == 4


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_tools_start_is_logged_in_the_commit_of_its_call(store, monkeypatch, mode):
    wait_for_ever(monkeypatch)
    commits, seen = [], []
    before_each(monkeypatch, turnlog.Session, "together", lambda: commits.append(1))
    monkeypatch.setattr(lookup, "func", lambda query: seen.append((len(commits), store.read("t").status)))
    invoke(mode, AGENTS["plain"](TurnlogSaver(store)), prompt("lookup", "a"))
    assert seen == [(1, "interrupted")]


class Tally(TypedDict):
    by_reducer: Annotated[list, operator.iadd]
    by_node: dict


def changing_in_place(saver):
    """Return a graph whose join, reducer and nodes each change a value that earlier checkpoints hold."""

    def count(state):
        state["by_node"]["seen"].append(len(state["by_reducer"]))
        return {"by_reducer": ["step"], "by_node": state["by_node"]}

    builder = StateGraph(Tally).add_sequence([(name, count) for name in "abc"]).add_node("joined", count)
    return builder.add_edge(START, "a").add_edge(["a", "c"], "joined").compile(saver)


def test_a_checkpoint_that_waits_for_a_commit_keeps_its_own_values(store, monkeypatch):
    wait_for_ever(monkeypatch)
    graph = changing_in_place(TurnlogSaver(store))
    invoke("async", graph, {"by_node": {"seen": []}})
    steps = [(state.values, state.next) for state in graph.get_state_history(THREAD)][-2::-1]
    nodes = [("a",), ("b",), ("c",), ("joined",), ()]
    assert steps == [({"by_reducer": ["step"] * n, "by_node": {"seen": list(range(n))}}, nodes[n]) for n in range(5)]


def test_an_edit_in_place_of_the_last_message_leaves_the_checkpoints_that_wait_alone(store, monkeypatch):
    def ask(_):
        call = {"id": "c", "name": "refund", "args": {"amount": 500}}
        return {"messages": [AIMessage("Refunding.", id="a", tool_calls=[call])]}

    def lower(state):
        last = state["messages"][-1]
        last.content, last.tool_calls[0]["args"]["amount"] = "Refunding less.", 50
        return {"messages": [last]}

    wait_for_ever(monkeypatch)
    graph = StateGraph(MessagesState).add_sequence([ask, lower]).add_edge(START, "ask").compile(TurnlogSaver(store))
    invoke("async", graph, prompt("go", "p"))
    after, before = [state.values["messages"][-1] for state in graph.get_state_history(THREAD, limit=2)]
    amounts = [(each.content, each.tool_calls[0]["args"]["amount"]) for each in (before, after)]
    assert amounts == [("Refunding.", 500), ("Refunding less.", 50)]


@dataclass
class Draft:
    text: str


def test_a_write_that_cannot_be_copied_leaves_its_tasks_other_writes_copied(store, monkeypatch):
    kept, add = [], EarlyWrites.add
    monkeypatch.setattr(EarlyWrites, "add", lambda self, key, task: (kept.append(task), add(self, key, task))[1])
    wait_for_ever(monkeypatch)
    steps = [1]
    builder = StateGraph(Tally).add_node("a", lambda _: {"by_node": {"draft": Draft("x")}, "by_reducer": steps})
    invoke("async", builder.add_edge(START, "a").compile(TurnlogSaver(store)), {"by_node": {}})
    steps.append(2)
    assert dict(kept[-1].writes)["by_reducer"] == [1]


@pytest.mark.parametrize("value", [Draft("mutable"), [[n] for n in range(2000)]], ids=["object", "large"])
def test_a_checkpoint_that_cannot_be_copied_waits_for_no_other(store, monkeypatch, value):
    wait_for_ever(monkeypatch)
    committing = threading.Event()
    before_each(monkeypatch, turnlog.Session, "together", committing.set)
    builder = StateGraph(Tally).add_node("wait", lambda _: {"by_reducer": [committing.wait(30)]})
    graph = builder.add_edge(START, "wait").compile(TurnlogSaver(store))
    assert graph.invoke({"by_node": {"value": value}}, THREAD)["by_reducer"] == [True]


def test_checkpoints_that_queue_behind_a_slow_commit_share_the_next(store, monkeypatch):
    graph, commits = graph_that_runs_ahead(TurnlogSaver(store), monkeypatch)
    run_ahead("invoke", graph)
    assert len(commits) <= 7  # One for each checkpoint would be 15.
    assert shown(store) == ["go", *map(str, range(12))]
    sizes = [len(state.values["messages"]) for state in graph.get_state_history(THREAD)]
    assert sizes == [13, *range(13, -1, -1)]


class Quota(BaseCheckpointSaver):
    """This wraps a saver, reads back each checkpoint that it has stored, and refuses the one of step 10."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.read_back = inner, []
        for name in ("get_tuple", "aget_tuple", "put_writes", "aput_writes", "get_next_version"):
            setattr(self, name, getattr(inner, name))

    def put(self, config, checkpoint, metadata, new_versions):
        self.check(metadata)
        self.read_back.append(self.inner.get_tuple(self.inner.put(config, checkpoint, metadata, new_versions)))

    async def aput(self, config, checkpoint, metadata, new_versions):
        self.check(metadata)
        self.read_back.append(self.inner.get_tuple(await self.inner.aput(config, checkpoint, metadata, new_versions)))

    def check(self, metadata):
        if metadata["step"] == 10:
            raise OSError("over quota")


@pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
def test_a_checkpoint_that_a_wrapper_puts_is_durable_on_return(store, monkeypatch, mode):
    saver = Quota(TurnlogSaver(store))
    with pytest.raises(OSError, match="over quota"):
        run_ahead(mode, graph_that_runs_ahead(saver, monkeypatch)[0] if mode == "invoke" else chain(saver))
    assert [saved and saved.metadata["step"] for saved in saver.read_back] == list(range(-1, 10))
    latest = saver.get_tuple(THREAD)
    assert (latest.metadata["step"], latest.pending_writes[0][1]) == (9, "messages")


def test_a_subclass_shares_no_commits_since_it_could_keep_the_next_checkpoint_from_coming(store, monkeypatch):
    graph, commits = graph_that_runs_ahead(type("Subclass", (TurnlogSaver,), {})(store), monkeypatch)
    run_ahead("invoke", graph)
    assert len(commits) >= 15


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


def test_a_reply_is_counted_once_when_its_write_comes_after_the_next_checkpoint_to_a_cold_cache(path):
    reply = AIMessage("Hi.", id="a", usage_metadata={"input_tokens": 10, "output_tokens": 3, "total_tokens": 13})
    with turnlog.open(path) as store, turnlog.open(path) as cold:
        saver = TurnlogSaver(store)
        first = saver.put(THREAD, empty_checkpoint(), {"step": 0}, {})
        saver.put(first, empty_checkpoint() | {"channel_values": {"messages": [reply]}}, {"step": 1}, {})
        TurnlogSaver(cold).put_writes(first, [("messages", [reply])], "task")
        assert saver.get_tuple(first).pending_writes == [("task", "messages", [reply])]
        assert store.usage().total.total == 13
