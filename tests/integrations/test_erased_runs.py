"""A framework's run that no turn holds goes on after its session is erased. It must not store that session again."""

import asyncio

import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic_ai.conversation_store import ConversationConflict

import turnlog
from tests.support.claude_entries import SESSION, Chat
from tests.support.pydantic_agent import make_agent
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.langgraph import ThreadConflict, TurnlogSaver
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrations.pydantic_ai import TurnlogConversationStore

ANN = {"user": "ann"}
THREAD = {"configurable": {"thread_id": "chat"}}


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


def erase(url, *, reuse=None):
    """Erase from another store, as a service's other process would, and perhaps start afresh under the id `reuse`."""
    with turnlog.open(url) as other:
        assert other.erase(ANN).sessions
        if reuse is not None:
            other.create(reuse, labels=ANN).close()


def stored(store):
    return {row.id: row.seq for row in store.list() if row.seq}


@pytest.mark.parametrize(
    ("durability", "is_async", "reuse"), [("sync", False, None), ("async", True, "chat"), ("exit", False, None)]
)
def test_a_graph(url, store, durability, is_async, reuse):
    @tool
    def look_up() -> str:
        """Find an order."""
        return "found"

    def answer(state):
        if state["messages"][-1].text == "Forget me":
            look_up.invoke({})  # A tool waits until the run's checkpoints are stored.
            erase(url, reuse=reuse)
            look_up.invoke({})
        usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
        return {"messages": [AIMessage("Done.", usage_metadata=usage)]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    graph = builder.compile(checkpointer=TurnlogSaver(store, labels=ANN))

    def ask(text):
        given = {"messages": [("user", text)]}
        if is_async:
            return asyncio.run(graph.ainvoke(given, THREAD, durability=durability))
        return graph.invoke(given, THREAD, durability=durability)

    if durability != "sync":  # Otherwise the run that is erased has created the thread itself.
        ask("Hello")
    with pytest.raises(ThreadConflict, match="was deleted"):
        ask("Forget me")
    assert (stored(store), len(store.list())) == ({}, reuse is not None)
    assert [message.text for message in ask("Again")["messages"]] == ["Again", "Done."]


@pytest.mark.parametrize("reuse", [None, "chat"])
def test_a_run_of_the_agents_sdk(url, store, reuse):
    @function_tool
    def forget() -> str:
        erase(url, reuse=reuse)
        return "private"

    session = TurnlogSession("chat", store, labels=ANN)

    def ask(*replies):
        agent = Agent("clerk", model=ScriptedModel([[reply] for reply in replies]), tools=[forget])
        asyncio.run(Runner.run(agent, "Hello", session=session, run_config=RunConfig(tracing_disabled=True)))

    with pytest.raises(turnlog.SessionNotFound, match="was deleted"):
        ask(function_call("forget", {}, call_id="1"), assistant_message("Done."))
    assert (stored(store), len(store.list())) == ({}, reuse is not None)
    ask(assistant_message("Hi."))
    assert [message.text for message in store.read("chat").derive_messages()] == ["Hello", "Hi."]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_run_of_the_claude_agent_sdk(url, store, is_resumed):
    key = {"project_key": "shop", "session_id": SESSION}
    sessions, chat = TurnlogSessionStore(store, labels=ANN), Chat()
    asyncio.run(sessions.append(key, [chat.user("Hello")]))
    if is_resumed:
        sessions = TurnlogSessionStore(store, labels=ANN)
        asyncio.run(sessions.load(key))
    erase(url)
    assert asyncio.run(sessions.load(key)) is None
    for each in (key, key | {"subpath": "subagents/agent-1"}):
        with pytest.raises(turnlog.SessionNotFound, match="was deleted"):
            asyncio.run(sessions.append(each, [chat.user("More")]))
    assert not store.list()


def test_a_run_of_pydantic_ai(url, store):
    async def run():
        conversations, agent = TurnlogConversationStore(store), make_agent()
        await conversations.save(await agent.run("Hello", conversation_id="chat"), scope="ann")
        result = await agent.run("More", conversation=await conversations.load("chat"))
        assert (await store.aerase({"scope": "ann"})).sessions
        with pytest.raises(ConversationConflict):
            await conversations.save(result, scope="ann")

    asyncio.run(run())
    assert not store.list()


@pytest.mark.parametrize(("is_async", "reuse"), [(False, None), (True, None), (False, "chat")])
def test_an_update_of_a_graphs_state(url, store, is_async, reuse):
    def route(state):  # An update runs this between its read and its write.
        if state["messages"][-1].text == "Forget me":
            erase(url, reuse=reuse)
        return END

    builder = StateGraph(MessagesState).add_node("answer", lambda state: {}).add_edge(START, "answer")
    graph = builder.add_conditional_edges("answer", route).compile(checkpointer=TurnlogSaver(store, labels=ANN))

    def update(text):
        arguments = THREAD, {"messages": [("user", text)]}, "answer"
        return asyncio.run(graph.aupdate_state(*arguments)) if is_async else graph.update_state(*arguments)

    graph.invoke({"messages": [("user", "private")]}, THREAD)
    with pytest.raises(ThreadConflict, match="was deleted"):
        update("Forget me")
    assert (stored(store), len(store.list())) == ({}, reuse is not None)
    update("Again")
    assert [message.text for message in store.read("chat").derive_messages()] == ["Again"]


@pytest.mark.parametrize("reader", ["a tool", "an input filter", "another run"])
def test_a_read_does_not_let_a_run_of_the_agents_sdk_store_its_session_again(url, store, reader):
    session = TurnlogSession("chat", store, labels=ANN)

    async def ask(prompt, *replies, **settings):
        agent = Agent("clerk", model=ScriptedModel([[reply] for reply in replies]), tools=[forget])
        await Runner.run(agent, prompt, session=session, run_config=RunConfig(tracing_disabled=True, **settings))

    @function_tool
    async def forget() -> str:
        if reader != "an input filter":
            erase(url)
            await (session.get_items() if reader == "a tool" else ask("Afresh", assistant_message("Hi.")))
        return "private"

    async def read_first(data):  # The runner calls this in its own task.
        if reader == "an input filter" and len(data.model_data.input) > 1:
            erase(url)
            await session.get_items()
        return data.model_data

    async def chat():
        replies = function_call("forget", {}, call_id="1"), assistant_message("Done.")
        with pytest.raises(turnlog.SessionNotFound, match="was deleted"):
            await ask("Hello", *replies, call_model_input_filter=read_first)
        assert len(await session.get_items()) == (2 if reader == "another run" else 0)
        await session.add_items([{"role": "user", "content": "A read outside a run starts afresh."}])

    asyncio.run(chat())


def test_a_sub_agent_of_a_graph(url, store, monkeypatch):
    create = store.import_sessions

    def erase_and_create(sessions):
        erase(url)
        return create(sessions)

    def delegate(state):
        helper.invoke({"messages": [("user", "private")]})

    helper = StateGraph(MessagesState).add_node("work", lambda state: {}).add_edge(START, "work").compile()
    builder = StateGraph(MessagesState).add_node(delegate).add_edge(START, "delegate")
    graph = builder.compile(checkpointer=TurnlogSaver(store, labels=ANN))
    monkeypatch.setattr(store, "import_sessions", erase_and_create)
    with pytest.raises(ThreadConflict, match="was deleted"):
        graph.invoke({"messages": [("user", "Hello")]}, THREAD)
    assert not store.list()
