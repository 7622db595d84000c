"""An agent that the service recorded passes unchanged under `Replay`, and fails once changed."""

import pytest
from google import adk
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App

import turnlog
from tests.support.adk import CHAT, ask, model_at, synchronous
from tests.support.model_server import Answer, ModelServer
from turnlog.integrations.google_adk import TurnlogPlugin, TurnlogSessionService
from turnlog.testing import Replay, ReplayMismatch

PROMPTS = ["What is the weather in Oslo?", "And tomorrow?"]


def weather(city: str) -> str:
    """Look up the weather."""
    return f"It rains in {city}."


def forecast(city: str, days: int) -> str:
    """Look ahead."""


async def run(
    store, url, prompts, instruction="Answer briefly.", tools=(weather,), mode=StreamingMode.NONE, plugin=True
):
    agent = adk.Agent(name="clerk", model=model_at(url), instruction=instruction, tools=list(tools))
    app = App(name=CHAT["app_name"], root_agent=agent, plugins=[TurnlogPlugin()] if plugin else [])
    runner = adk.Runner(app=app, session_service=TurnlogSessionService(store), auto_create_session=True)
    for prompt in prompts:
        events = await ask(runner, prompt, run_config=RunConfig(streaming_mode=mode))
    return events[-1].content.parts[0].text


@synchronous
async def test_only_the_unchanged_agent_passes():
    async def replayed(prompts, **changes):
        with Replay(view) as replay, turnlog.open(":memory:") as other:
            return await run(other, replay.url, prompts, **changes)

    first = Answer("Looking.", calls=[("weather", {"city": "Oslo"})], thinking="Hm.")
    with ModelServer(first, Answer("Rain."), Answer("More rain.")) as server, turnlog.open(":memory:") as store:
        await run(store, server.url, PROMPTS)
        view = store.read(store.list()[0].id)
        assert len(list(view.events.select("request/header"))) == 1

        assert await replayed(PROMPTS) == await replayed(PROMPTS, mode=StreamingMode.SSE) == "More rain."
        with pytest.raises(ReplayMismatch, match=r"\+ user: And today"):
            await replayed([PROMPTS[0], "And today?"])
        with pytest.raises(ReplayMismatch, match=r"\+ system: Answer at length"):
            await replayed(PROMPTS, instruction="Answer at length.")
        with pytest.raises(ReplayMismatch, match=r"\+ tool forecast: Look ahead"):
            await replayed(PROMPTS, tools=[weather, forecast])
        with pytest.raises(ReplayMismatch, match="- tool weather"):
            await replayed(PROMPTS, tools=[])


@synchronous
async def test_a_run_without_the_plugin_does_not_inherit_the_last_ones_instructions(path):
    with ModelServer(*[Answer("Rain.")] * 4) as server:
        for plugin in (True, True, False, True):
            with turnlog.open(path) as store:
                await run(store, server.url, PROMPTS[:1], plugin=plugin)
    with turnlog.open(path) as store:
        view = store.read(store.list()[0].id)
        assert [(bool(step.system), len(step.tools)) for step in view.steps()] == [(1, 1), (1, 1), (0, 0), (1, 1)]
        assert len(list(view.events.select("request/header"))) == 3
