"""A thread logs the system prompt and the tools of its model calls, so a replay notices a change to either."""

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import tool
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import turnlog
from tests.support.langchain_agents import Scripted
from tests.support.langgraph_agent import THREAD
from tests.support.model_server import Answer, ModelServer
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.testing import Replay, ReplayMismatch

MODELS = {
    "chat": lambda url: ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none", max_retries=0),
    "anthropic": lambda url: ChatAnthropic(model="claude-sonnet-4-5", base_url=url, api_key="none", max_retries=0),
    "gemini": lambda url: ChatGoogleGenerativeAI(model="m", base_url=url, api_key="none", max_retries=0),
}


def run(store, model, system="Answer briefly.", description="Look up the weather."):
    @tool(description=description)
    def weather(city: str, days: int | None = None, units: list[str] = ["metric"]) -> str:  # noqa: B006
        return "rain"

    agent = create_agent(model, [weather], system_prompt=system, checkpointer=TurnlogSaver(store))
    return agent.invoke({"messages": [("user", "Weather?")]}, THREAD)["messages"][-1].text


@pytest.mark.parametrize("api", MODELS)
def test_a_changed_system_prompt_or_tool_fails_a_replay(store, api):
    def replay(**changes):
        with Replay(store.read("t")) as server, turnlog.open(":memory:") as scratch:
            return run(scratch, MODELS[api](server.url), **changes)

    with ModelServer(Answer("", calls=[("weather", {"city": "Oslo"})]), Answer("Rain.")) as server:
        run(store, MODELS[api](server.url))
    assert len(list(store.read("t").events.select("request/header"))) == 1
    assert replay() == "Rain."
    with pytest.raises(ReplayMismatch, match=r"- system: Answer briefly.\n\+ system: Answer at length."):
        replay(system="Answer at length.")
    with pytest.raises(ReplayMismatch, match=r"- tool weather: Look up the weather.\n\+ tool weather: Guess."):
        replay(description="Guess.")


def test_a_header_is_logged_when_it_changes_and_applies_only_to_its_own_replies(path):
    model = Scripted(script=lambda messages: "fine", spent=[])
    hosted = {"type": "mcp", "name": "files", "authorization": "a credential"}

    def answer(state):
        if (mood := state["messages"][-1].text) == "canned":
            return {"messages": [AIMessage("made by hand")]}
        tools = [hosted, {"name": "odd", "parameters": {"default": object()}}][: 1 + (mood == "odd")]
        opening, *rest = state["messages"]
        reply = model.invoke([opening, SystemMessage(f"Be {mood}."), *rest], tools=tools)
        return {"messages": [AIMessage(reply.text)]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    for n, mood in enumerate(["kind", "kind", "curt", "canned", "kind", "odd"]):
        with turnlog.open(path) as store:
            given = [("system", "This one is in the state.")] * (n == 0) + [("user", mood)]
            builder.compile(checkpointer=TurnlogSaver(store)).invoke({"messages": given}, THREAD)
    with turnlog.open(path) as store:
        view = store.read("t")
        assert [step.system for step in view.steps()] == ["Be kind.", "Be kind.", "Be curt.", None, "Be kind.", None]
        assert len(list(view.events.select("request/header"))) == 5
        assert b"credential" not in turnlog.to_json(list(view.events))
