"""Pydantic AI sends a tool's extra content as a user's prompt. End users must see only the prompts that are theirs."""

import asyncio
import pickle

import pytest
from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolReturn
from pydantic_ai.conversation import Conversation

import turnlog
from turnlog.integrations.pydantic_ai import TurnlogConversationStore
from turnlog.server.narrowing import narrow


def look_up() -> ToolReturn:
    return ToolReturn("found", content=["the internal file"])


def prompts_shown(store, id):
    return [event.data["content"][0].text for event in narrow(list(store.read(id).events.select("user/message")))]


@pytest.mark.parametrize(
    ("is_recorded", "approve", "prompt", "is_shown"),
    [
        (True, True, "And thanks", True),
        (True, True, None, False),
        (False, True, "And thanks", True),
        (False, True, None, False),
        (False, False, "Never mind", True),
    ],
)
def test_a_tools_content_is_hidden_even_after_an_approval(is_recorded, approve, prompt, is_shown):
    async def ask(agent, id, prompt, **options):
        if is_recorded:
            async with conversations.recording(id) as recording:
                return await agent.run(prompt, conversation=recording.conversation, capabilities=[recording], **options)
        conversation = await conversations.load(id) or Conversation(conversation_id=id)
        result = await agent.run(prompt, conversation=conversation, **options)
        await conversations.save(result)
        return result

    async def chat():
        result = await ask(Agent("test", tools=[look_up]), "content", "Find it")
        assert (await conversations.load("content")).messages == result.all_messages()
        careful = Agent("test", output_type=[str, DeferredToolRequests])
        careful.tool_plain(requires_approval=True)(look_up)
        (call,) = (await ask(careful, "approval", "Find it")).output.approvals
        decided = DeferredToolResults(approvals={call.tool_call_id: approve})
        result = await ask(careful, "approval", prompt, deferred_tool_results=decided)
        assert (await conversations.load("approval")).messages == result.all_messages()

    with turnlog.open(":memory:") as store:
        conversations = TurnlogConversationStore(store)
        asyncio.run(chat())
        assert prompts_shown(store, "content") == ["Find it"]
        assert prompts_shown(store, "approval") == (["Find it", prompt] if is_shown else ["Find it"])
        assert "the internal file" in [message.text for message in store.read("content").derive_messages()]


@pytest.mark.parametrize("content", [None, "the internal file"])
@pytest.mark.parametrize("source", ["loaded", "result", "conversation"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_plain_save_shows_the_prompt_that_came_with_an_approval(store, content, source, is_streamed):
    agent, conversations = Agent("test", output_type=[str, DeferredToolRequests]), TurnlogConversationStore(store)

    @agent.tool_plain(requires_approval=True)
    def refund() -> ToolReturn:
        return ToolReturn("done", content=content)

    async def chat():
        first = await agent.run("Refund it", conversation_id="chat")
        paused = first.conversation
        dumped, printed = TypeAdapter(Conversation).dump_python(paused)["usage"], repr(paused.usage)
        await conversations.save(paused if source == "conversation" else first)
        paused = {"loaded": await conversations.load("chat"), "result": first.conversation}.get(source, paused)
        assert (TypeAdapter(Conversation).dump_python(paused)["usage"], repr(paused.usage)) == (dumped, printed)
        assert pickle.loads(pickle.dumps(paused.usage)) == paused.usage == first.usage
        options = {"conversation": paused, "deferred_tool_results": first.output.build_results(approve_all=True)}
        if is_streamed:
            async with agent.run_stream_events("And thanks", **options) as events:
                result = [event async for event in events][-1].result
        else:
            result = await agent.run("And thanks", **options)
        await TurnlogConversationStore(store).save(result.conversation)

    asyncio.run(chat())
    assert prompts_shown(store, "chat") == ["Refund it", "And thanks"]


def test_prompts_that_were_merged_with_an_output_tools_result_are_shown():
    async def chat():
        agent, history = Agent("test", output_type=list[int]), []
        for prompt in ("One", "Two", "Three"):
            history = (await agent.run(prompt, message_history=history)).all_messages()
        assert any(len(message.parts) == 2 for message in history)
        await TurnlogConversationStore(store).save(Conversation(conversation_id="chat", messages=history))

    with turnlog.open(":memory:") as store:
        asyncio.run(chat())
        assert prompts_shown(store, "chat") == ["One", "Two", "Three"]
