"""Tokens are counted under the model that spent them."""

import asyncio

import openai
import pytest
from agents import Agent, OpenAIProvider, RunConfig, Runner, Usage

from tests.support.agents_sdk import compacting, make_agent, run
from tests.support.model_server import Answer, ModelServer
from turnlog.integrations.openai_agents import TurnlogSession


def calls_by_model(store):
    return {model: tokens.total / 120 for model, tokens in store.usage(by="model").groups.items()}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("override", "expected"),
    [(None, {"large": 2, "medium": 2, "small": 1, "tiny": 1}), ("other", {"other": 5, "tiny": 1})],
)
def test_each_call_is_under_the_model_that_was_asked(store, streamed, override, expected):
    async def main():
        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="none") as client:
            provider = OpenAIProvider(openai_client=client)
            own = RunConfig(model="tiny", model_provider=provider)
            inner = [Agent("b", model="small").as_tool("b", ""), Agent("c", model="x").as_tool("c", "", run_config=own)]
            agent = Agent("top", model="large", tools=[Agent("a", model="medium", tools=inner).as_tool("a", "")])
            session = TurnlogSession("chat", store)
            options = {"session": session, "run_config": RunConfig(model=override, model_provider=provider)}
            async with session.recording() as hooks:
                if not streamed:
                    return await Runner.run(agent, "Go", hooks=hooks, **options)
                result = Runner.run_streamed(agent, "Go", hooks=hooks, **options)
                async for _ in hooks.stream(result):
                    pass
                return result

    task = {"input": "Help"}
    answers = [Answer(calls=[("a", task)]), Answer(calls=[("b", task), ("c", task)]), *[Answer("Done.")] * 4]
    with ModelServer(*answers) as server:
        result = asyncio.run(main())
    asked = [body["model"] for _, body in server.requests]
    assert calls_by_model(store) == expected == {model: asked.count(model) for model in asked}
    assert type(result.context_wrapper.usage) is Usage


@pytest.mark.parametrize("streamed", [False, True])
def test_a_compaction_is_under_its_own_model(store, streamed):
    async def main():
        async with session.recording() as hooks:
            if not streamed:
                await Runner.run(make_agent(), "hi", session=wrapped, hooks=hooks)
                return
            async for _ in hooks.stream(Runner.run_streamed(make_agent(), "hi", session=wrapped, hooks=hooks)):
                pass

    session = TurnlogSession("chat", store)
    wrapped = compacting(session)
    asyncio.run(main())
    assert calls_by_model(store) == {"fake": 110 / 120, wrapped.model: 1007 / 120}


def test_a_run_without_a_recording_does_not_inherit_the_last_ones_instructions(store):
    for recorded in (True, True, False, True):
        asyncio.run(run(TurnlogSession("chat", store), make_agent(instructions="Be brief."), "hi", recorded=recorded))
    view = store.read("chat")
    assert [step.system for step in view.steps()] == ["Be brief.", "Be brief.", None, "Be brief."]
    assert len(list(view.events.select("request/header"))) == 3
