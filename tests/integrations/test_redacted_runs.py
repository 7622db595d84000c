"""A framework's run that no turn holds still has a secret after it is redacted. It must not store that again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic_ai.conversation_store import ConversationConflict

import turnlog
from tests.support.langchain_agents import Scripted, invoke
from tests.support.langgraph_agent import THREAD, DeltaState, lookup, said
from tests.support.pydantic_agent import make_agent
from turnlog.integrations.langgraph import ThreadConflict, TurnlogSaver, sub_agents
from turnlog.integrations.pydantic_ai import TurnlogConversationStore

SECRET = "example-key-123"


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


def redact(url):
    """Redact from another store, as a service's other process would."""
    with turnlog.open(url) as other:
        assert other.redact(SECRET).sessions


def holders(store):
    return [row.id for row in store.list() if SECRET.encode() in turnlog.to_json(store.read(row.id).events)]


def graph_of(node, saver=None, state=MessagesState):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(checkpointer=saver)


@pytest.mark.parametrize(
    ("mode", "durability", "state"),
    [("sync", "sync", MessagesState), ("async", "async", MessagesState), ("sync", "exit", DeltaState)],
)
def test_a_graph(url, store, mode, durability, state):
    spent = []
    model = Scripted(script=lambda messages: f"You said: {messages[0].text}", spent=spent)

    def answer(values):
        if values["messages"][-1].text == "Forget that":
            lookup.invoke("a tool waits until the run's checkpoints are stored")
            redact(url)
        return {"messages": [model.invoke(values["messages"])]}

    graph = graph_of(answer, TurnlogSaver(store), state)
    invoke(mode, graph, {"messages": [("user", SECRET)]})
    with pytest.raises(ThreadConflict, match="was redacted"):
        invoke(mode, graph, {"messages": [("user", "Forget that")]}, durability=durability)
    assert holders(store) == []
    assert store.usage().total.total == sum(spent)
    assert invoke(mode, graph, {"messages": [("user", "Again")]})["messages"][-1].text == "You said: [REDACTED]"


def test_a_run_that_made_its_thread_starts_no_further_tool(url, store):
    def answer(values):
        lookup.invoke("first")
        redact(url)
        ran.append(lookup.invoke("second"))

    ran = []
    with pytest.raises(ThreadConflict, match="was redacted"):
        graph_of(answer, TurnlogSaver(store)).invoke({"messages": [("user", SECRET)]}, THREAD)
    assert (holders(store), ran) == ([], [])


def test_pruning_does_not_stop_a_graph(url, store):
    def answer(values):
        before = store.read("t").incarnation if len(values["messages"]) > 1 else None
        if before is not None:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(saver.prune, ["t"]).result()
            assert store.read("t").incarnation != before
        return {"messages": [AIMessage("Done.")]}

    graph = graph_of(answer, saver := TurnlogSaver(store))
    graph.invoke({"messages": [("user", SECRET)]}, THREAD)
    redact(url)
    graph.invoke({"messages": [("user", "More")]}, THREAD, durability="sync")
    assert said(graph) == ["[REDACTED]", "Done.", "More", "Done."]


def test_an_update_of_a_graphs_state(url, store):
    def route(state):  # An update runs this between its read and its write.
        if state["messages"][-1].text == "Forget that":
            redact(url)
        return END

    builder = StateGraph(MessagesState).add_node("answer", lambda state: {}).add_edge(START, "answer")
    graph = builder.add_conditional_edges("answer", route).compile(checkpointer=TurnlogSaver(store))
    graph.invoke({"messages": [("user", SECRET)]}, THREAD)
    with pytest.raises(ThreadConflict, match="was redacted"):
        graph.update_state(THREAD, {"messages": [("user", "Forget that")]}, "answer")
    assert holders(store) == []


@pytest.mark.parametrize("moment", ["while it works", "before it is copied", "as its copy is made"])
def test_a_sub_agent_of_a_graph(url, store, monkeypatch, moment):
    def redacting_first(function):
        def call(*arguments):
            if holders(store):
                redact(url)
            return function(*arguments)

        return call

    def work(state):
        if moment == "while it works":
            redact(url)
        return {"messages": [AIMessage("Done.")]}

    def delegate(state):
        helper.invoke({"messages": [("user", SECRET)]})

    helper = graph_of(work)
    if moment != "while it works":
        name = "show" if moment == "before it is copied" else "import_sub_agent"
        monkeypatch.setattr(sub_agents, name, redacting_first(getattr(sub_agents, name)))
    with pytest.raises(ThreadConflict, match="was redacted"):
        graph_of(delegate, TurnlogSaver(store)).invoke({"messages": [("user", "Hello")]}, THREAD, durability="sync")
    assert holders(store) == []


def test_a_copy_that_is_made_during_a_redaction_is_redacted_too(store):
    def copy_the_second(done, total):
        if done == 1:
            with store.create("copy") as copy:
                copy.user(store.read("second").derive_messages()[0].text)

    for id in ("first", "second"):
        with store.create(id) as session:
            session.user(SECRET)
    assert store.redact(SECRET, progress=copy_the_second).sessions == ("first", "second", "copy")
    assert holders(store) == []


def test_a_run_of_pydantic_ai(url, store):
    async def run():
        conversations, agent = TurnlogConversationStore(store), make_agent()
        await conversations.save(await agent.run(SECRET, conversation_id="chat"))
        result = await agent.run("More", conversation=await conversations.load("chat"))
        redact(url)
        with pytest.raises(ConversationConflict):
            await conversations.save(result)
        assert holders(store) == []
        await conversations.save(await agent.run("Again", conversation=await conversations.load("chat")))

    asyncio.run(run())
    assert [m.text for m in store.read("chat").derive_messages() if m.role == "user"] == ["[REDACTED]", "Again"]
