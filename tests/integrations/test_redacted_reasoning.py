"""A model's encrypted reasoning may quote a secret. After a redaction no framework stores it or sends it again."""

import asyncio
import itertools
import json
import re

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

import turnlog
from tests.support import model_wire, validators
from tests.support.claude_entries import SESSION, Chat
from tests.support.model_server import Answer, ModelServer
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrations.pydantic_ai import TurnlogConversationStore

GPT = "gpt-6.1-sol"
SECRET = "tok-Zq81xVb7Lm42Pw90Rt"
SEALED = re.compile(r"sealed\+/rs_|[+-][/_][/_][+-]")
"""The server's encrypted content starts with the first of these, and its thought signatures with the second."""


def look() -> str:
    """Look around."""
    return "Nothing."


def sealed_in(store):
    return SEALED.search(turnlog.to_json(list(store.read("chat").events)).decode())


async def ask_langgraph(store, model, prompt):
    agent = create_agent(model, [look], checkpointer=TurnlogSaver(store))
    await agent.ainvoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": "chat"}})


async def ask_pydantic_ai(store, model, prompt, instructions=None):
    conversations = TurnlogConversationStore(store)
    conversation = await conversations.load("chat") or Conversation(conversation_id="chat")
    agent = pydantic_ai.Agent(model, tools=[look], instructions=instructions)
    await conversations.save(await agent.run(prompt, conversation=conversation))


async def langgraph_openai(store, url, prompt, /, **options):
    model = ChatOpenAI(model=GPT, base_url=f"{url}/v1", api_key="none", use_responses_api=True, **options)
    await ask_langgraph(store, model, prompt)


async def langgraph_gemini(store, url, prompt, /, **options):
    model = ChatGoogleGenerativeAI(model="gemini-3-pro", base_url=url, api_key="none", max_retries=1, **options)
    await ask_langgraph(store, model, prompt)
    await model.client.aio.aclose()


async def pydantic_ai_openai(store, url, prompt, **settings):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        model = OpenAIResponsesModel(GPT, provider=OpenAIProvider(openai_client=client), settings=settings)
        await ask_pydantic_ai(store, model, prompt)


async def pydantic_ai_gemini(store, url, prompt, instructions=None):
    async with GoogleModel("gemini-3-pro", provider=GoogleProvider(api_key="none", base_url=url)) as model:
        await ask_pydantic_ai(store, model, prompt, instructions)


async def agents_openai(store, url, prompt, /, **settings):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        model, tools = agents.OpenAIResponsesModel(GPT, client), [agents.function_tool(look)]
        agent = agents.Agent("helper", model=model, tools=tools, model_settings=agents.ModelSettings(**settings))
        config = agents.RunConfig(tracing_disabled=True)
        await agents.Runner.run(agent, prompt, session=TurnlogSession("chat", store), run_config=config)


@pytest.mark.parametrize(
    ("ask", "options"),
    [
        (langgraph_openai, {}),
        (langgraph_openai, {"store": False}),
        (langgraph_openai, {"output_version": "v0"}),
        (langgraph_openai, {"output_version": "v1"}),
        (langgraph_gemini, {}),
        (langgraph_gemini, {"output_version": "v1"}),
        (pydantic_ai_openai, {}),
        (pydantic_ai_openai, {"openai_store": False}),
        (pydantic_ai_gemini, {}),
        (agents_openai, {}),
        (agents_openai, {"store": False}),
    ],
)
def test_encrypted_reasoning_goes_and_the_conversation_carries_on(ask, options, monkeypatch):
    # OpenAI's ids are this long, and an adapter may store a long id as a reference.
    monkeypatch.setattr(model_wire, "_numbers", itertools.count(10**47))

    async def talk():
        await ask(store, server.url, f"My key is {SECRET}.", **options)
        assert sealed_in(store)
        assert SEALED.search(json.dumps(server.requests[-1]))
        await store.aredact(SECRET)
        assert not sealed_in(store)
        await ask(store, server.url, "And now?", **options)

    answers = Answer(calls=[("look", {})], thinking="Hm."), Answer("I see.", thinking="Well."), Answer("Bye.")
    with turnlog.open(":memory:") as store, ModelServer(*answers) as server:
        asyncio.run(talk())
    sent = json.dumps(server.requests[-1])
    assert "I see." in sent
    assert not SEALED.search(sent)
    assert '"rs_' not in sent
    assert server.rejections == []


def test_encrypted_reasoning_goes_when_the_secret_is_only_in_a_frameworks_own_data():
    with turnlog.open(":memory:") as store, ModelServer(Answer("I see.", thinking="Well.")) as server:
        asyncio.run(pydantic_ai_gemini(store, server.url, "Hi.", instructions=f"Use {SECRET}."))
        assert sealed_in(store)
        store.redact(SECRET)
        assert not sealed_in(store)


@pytest.mark.parametrize("signature", ["sealed+/rs_", "sealed+/rs_" * 9], ids=["copied", "referred to"])
def test_the_agents_sdk_loses_the_signatures_of_other_providers(signature):
    signed = [{"type": "thinking", "thinking": "Hm.", "signature": signature}]
    thought = {"type": "reasoning", "id": "__fake_id__", "summary": [], "provider_data": {"thinking_blocks": signed}}
    call = {"type": "function_call", "id": "__fake_id__", "call_id": "c", "name": "look", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "Nothing."}
    from_gemini = call | {"provider_data": {"model": "gemini", "thought_signature": signature}}
    with turnlog.open(":memory:") as store:
        session = TurnlogSession("chat", store)
        asyncio.run(session.add_items([{"role": "user", "content": SECRET}, thought, from_gemini, output]))
        store.redact(SECRET)
        assert not sealed_in(store)
        assert asyncio.run(session.get_items())[1:] == [call | {"provider_data": {"model": "gemini"}}, output]


THOUGHT = {"type": "reasoning", "id": f"rs_{1:050}", "summary": [], "encrypted_content": "sealed+/rs_" * 90}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes.", "annotations": []}]}


def redacted_items(store, *items):
    session = TurnlogSession("chat", store)
    asyncio.run(session.add_items([{"role": "user", "content": SECRET}, *items]))
    store.redact(SECRET)
    assert not sealed_in(store)
    return asyncio.run(session.get_items())


@pytest.mark.parametrize(
    "used",
    [
        {"type": "web_search_call", "action": {"type": "search", "query": "tides"}},
        {"type": "file_search_call", "queries": ["tides"]},
        {"type": "code_interpreter_call", "code": "tides()", "container_id": "cntr_1", "outputs": []},
    ],
    ids=lambda used: used["type"],
)
def test_the_agents_sdk_loses_a_hosted_tools_item_with_the_reasoning_and_the_log_keeps_it(store, used):
    used = used | {"id": f"item_{2:050}", "status": "completed"}
    items = redacted_items(store, THOUGHT, used, SAID | {"id": f"msg_{3:050}"})
    assert items[1:] == [SAID]
    assert b"tides" in turnlog.to_json(store.read("chat").derive_messages())


@pytest.mark.parametrize(
    ("call", "output"),
    [
        ({"type": "custom_tool_call", "name": "look", "input": "up"}, {"output": "Nothing."}),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, {"output": []}),
        ({"type": "apply_patch_call", "operation": {"path": "a"}, "status": "completed"}, {"status": "completed"}),
    ],
)
def test_the_agents_sdk_keeps_a_call_that_needs_no_id_without_it(store, call, output):
    call, output = call | {"call_id": "c"}, output | {"type": f"{call['type']}_output", "call_id": "c"}
    items = redacted_items(store, THOUGHT, call | {"id": f"item_{2:050}"}, output)
    assert items[1:] == [call, output]
    validators.openai_responses({"input": items, "store": False})


class Reply(AIMessage):
    pass


@pytest.mark.parametrize(
    "make",
    [Reply, lambda content: AIMessage(content, rating=5), lambda content: ("ai", content)],
    ids=["subclass", "extra field", "pair"],
)
def test_a_langgraph_reply_loses_its_reasoning_in_any_form(store, make):
    kept = [{"type": "text", "text": "Yes."}, {"type": "custom_tool_call", "call_id": "c", "name": "n", "input": ""}]
    content = [THOUGHT, *(block | {"id": f"item_{n}"} for n, block in enumerate(kept))]
    builder = StateGraph(MessagesState).add_node("idle", lambda state: {}).add_edge(START, "idle")
    graph, config = builder.compile(checkpointer=TurnlogSaver(store)), {"configurable": {"thread_id": "chat"}}
    graph.invoke({"messages": [("user", SECRET), make(content)]}, config)
    store.redact(SECRET)
    assert not sealed_in(store)
    assert graph.get_state(config).values["messages"][1].content == kept


def test_a_reply_that_claude_code_wrote_twice_loses_its_thinking_both_times(store):
    chat, sessions, key = Chat(), TurnlogSessionStore(store), {"project_key": "shop", "session_id": SESSION}
    prompt, reply = chat.user(SECRET), chat.reply({"type": "thinking", "thinking": "", "signature": "sealed+/rs_" * 9})
    asyncio.run(sessions.append(key, [prompt, reply, reply | {"slug": "later"}]))
    store.redact(SECRET)
    assert [entry["message"]["content"] for entry in asyncio.run(sessions.load(key))[1:]] == [[], []]
