"""Pydantic AI sends a tool's extra content as a user's prompt. End users must see only the prompts that are theirs."""

import asyncio

import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolReturn
from pydantic_ai.conversation import Conversation

import turnlog
from turnlog.integrations.pydantic_ai import TurnlogConversationStore
from turnlog.server.narrowing import narrow


def look_up() -> ToolReturn:
    return ToolReturn("found", content=["the internal file"])


def refund() -> str:
    return "refunded"


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_tools_content_is_hidden_and_a_prompt_beside_an_approval_is_not(is_recorded):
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
        careful.tool_plain(requires_approval=True)(refund)
        (call,) = (await ask(careful, "approval", "Refund it")).output.approvals
        approved = DeferredToolResults(approvals={call.tool_call_id: True})
        await ask(careful, "approval", "And thanks", deferred_tool_results=approved)

    def prompts_shown(id):
        return [event.data["content"][0].text for event in narrow(list(store.read(id).events.select("user/message")))]

    with turnlog.open(":memory:") as store:
        conversations = TurnlogConversationStore(store)
        asyncio.run(chat())
        assert (prompts_shown("content"), prompts_shown("approval")) == (["Find it"], ["Refund it", "And thanks"])
        assert "the internal file" in [message.text for message in store.read("content").derive_messages()]
