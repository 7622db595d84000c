"""An agent of each framework is recorded by its adapter, passes unchanged under `Replay`, and fails once changed."""

import asyncio

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import turnlog
from tests.support.model_server import Answer, ModelServer
from turnlog.importers import import_paths
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrations.pydantic_ai import TurnlogConversationStore
from turnlog.operations import export, export_file
from turnlog.providers import PROVIDERS
from turnlog.testing import Replay, ReplayMismatch

PROMPTS = ["What is the weather in Oslo?", "And tomorrow?"]
INSTRUCTIONS = "Answer briefly."


def weather(city: str, unit: str = "C") -> dict:
    """Look up the weather."""
    return {"city": city, "rain": True}


async def langgraph_agent(store, url, prompts, instructions, stream, tools):
    model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none", streaming=stream)
    agent = create_agent(model, tools, system_prompt=instructions, checkpointer=TurnlogSaver(store))
    for prompt in prompts:
        state = await agent.ainvoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": "chat"}})
    await model.root_async_client.close()
    return state["messages"][-1].text


async def agents_sdk_agent(store, url, prompts, instructions, stream, tools):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        model = agents.OpenAIResponsesModel("m", client)
        agent = agents.Agent(
            "weather", instructions=instructions, model=model, tools=list(map(agents.function_tool, tools))
        )
        session = TurnlogSession("chat", store)
        for prompt in prompts:
            async with session.recording() as hooks:
                options = {"session": session, "hooks": hooks, "run_config": agents.RunConfig(tracing_disabled=True)}
                if stream:
                    result = agents.Runner.run_streamed(agent, prompt, **options)
                    async for _ in hooks.stream(result):
                        pass
                else:
                    result = await agents.Runner.run(agent, prompt, **options)
    return result.final_output


async def pydantic_ai_agent(store, url, prompts, instructions, stream, tools):
    async def read(context, events):
        async for _ in events:
            pass

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        agent = pydantic_ai.Agent(model, instructions=instructions, tools=tools)
        conversations = TurnlogConversationStore(store)
        for prompt in prompts:
            conversation = await conversations.load("chat") or Conversation(conversation_id="chat")
            result = await agent.run(prompt, conversation=conversation, event_stream_handler=read if stream else None)
            await conversations.save(result)
    return result.output


async def pydantic_ai_recording(store, url, prompts, instructions, stream, tools):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        agent = pydantic_ai.Agent(model, instructions=instructions, tools=tools)
        for prompt in prompts:
            async with TurnlogConversationStore(store).recording("chat") as recording:
                result = await agent.run(prompt, conversation=recording.conversation, capabilities=[recording])
    return result.output


SEE_TOOLS = (langgraph_agent, agents_sdk_agent, pydantic_ai_recording)


def run(agent, url, prompts, instructions=INSTRUCTIONS, *, stream=False, tools=(weather,), export_to=None):
    with turnlog.open(":memory:") as store:
        answer = asyncio.run(agent(store, url, prompts, instructions, stream, list(tools)))
        if export_to is not None:
            export_file(store, store.list()[0].id, export_to)
    return answer


@pytest.fixture(scope="module", params=[langgraph_agent, agents_sdk_agent, pydantic_ai_agent, pydantic_ai_recording])
def recorded(request, tmp_path_factory):
    """An agent, the export of its run against a server that shares no code with turnlog, and its system prompt."""
    path = tmp_path_factory.mktemp("replay") / "chat.jsonl"
    first = Answer("Looking.", calls=[("weather", {"city": "Oslo"})], thinking="Hm.")
    with ModelServer(first, Answer("Rain."), Answer("More rain.")) as server:
        run(request.param, server.url, PROMPTS, export_to=path)
    api, body = server.requests[0]
    return request.param, path, turnlog.message_of(PROVIDERS[api].parse(body).events[0]).text


@pytest.mark.parametrize("stream", [False, True])
def test_an_unchanged_agent_passes(recorded, stream):
    agent, path, system = recorded
    with Replay(path, system=system if stream else None) as replay:
        assert replay.prompts == PROMPTS
        assert run(agent, replay.url, replay.prompts, stream=stream) == "More rain."


def test_a_changed_prompt_fails(recorded):
    agent, path, _ = recorded
    with pytest.raises(ReplayMismatch, match=r"- user: And tomorrow\?\n\+ user: And today\?"), Replay(path) as replay:
        run(agent, replay.url, [PROMPTS[0], "And today?"])


def test_changed_instructions_fail(recorded):
    agent, path, _ = recorded
    shown = r"- system: Answer briefly.\n\+ system: Answer at length."
    with pytest.raises(ReplayMismatch, match=shown), Replay(path) as replay:
        run(agent, replay.url, PROMPTS, "Answer at length.")


@pytest.mark.parametrize("change", ["parameter", "removed"])
def test_changed_tools_fail_where_the_adapter_sees_them(recorded, change, caplog):
    def weather(city: str, unit: int = 0) -> dict:
        """Look up the weather."""
        return {"city": city, "rain": True}

    agent, path, _ = recorded
    if agent in SEE_TOOLS:
        with pytest.raises(ReplayMismatch, match="- tool weather"), Replay(path) as replay:
            run(agent, replay.url, PROMPTS, tools=[weather] if change == "parameter" else [])
    elif change == "parameter":
        with Replay(path) as replay:
            run(agent, replay.url, PROMPTS, tools=[weather])
        assert "logged no tools" in caplog.text


def test_instructions_are_logged_once_and_reach_the_fine_tuning_examples(recorded):
    agent, path, _ = recorded
    with turnlog.open(":memory:") as store:
        (session,) = import_paths(store, path).sessions
        assert len(list(store.read(session.id).events.select("request/header"))) == (agent in SEE_TOOLS)
        assert INSTRUCTIONS.encode() in b"".join(export(store, session.id, "sft"))
