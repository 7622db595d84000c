"""The SDK's own model classes, against a server on loopback that rejects what the real APIs do."""

import asyncio
from contextlib import suppress

import openai
import pytest
from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool

import turnlog
from tests.support.agents_sdk import run
from tests.support.model_server import Answer, ModelServer
from turnlog.integrations.openai_agents import TurnlogSession


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
def test_content_is_stored_once_and_the_request_after_a_cut_off_tool_is_accepted(store, api, streamed):
    async def main():
        async def tool(city: str) -> str:
            if city == "Atlantis":
                running.cancel()
                await asyncio.Event().wait()
            return "overcast with drizzle"

        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="none") as client:
            settings = ModelSettings(store=False, include_usage=True, response_include=["reasoning.encrypted_content"])
            agent = Agent("a", model=api("m", client), tools=[function_tool(tool)], model_settings=settings)
            for prompt in ("first", "second", "third"):
                running = asyncio.create_task(run(TurnlogSession("chat", store), agent, prompt, streamed=streamed))
                with suppress(asyncio.CancelledError):
                    await running

    answers = [
        Answer("Let me look.", [("tool", {"city": "Reykjavik"}), ("tool", {"city": "Akureyri"})], "I should check."),
        Answer("Take a coat."),
        Answer(calls=[("tool", {"city": "Atlantis"})], thinking="Another check."),
        Answer("I do not know."),
    ]
    with ModelServer(*answers) as server:
        asyncio.run(main())
    assert (server.rejections, len(server.requests)) == ([], 4)
    assert "outcome is unknown" in str(server.requests[-1])
    log = turnlog.to_json(
        [event for event in store.read("chat").events.select(chunks=False) if event.type != "tool/call"]
    )
    assert [log.count(text) for text in (b"Let me look", b"Reykjavik", b"overcast", b"Take a coat")] == [1, 1, 2, 1]
    assert store.projections.snapshot("chat").values["usage"].own.output_tokens == 80
