"""The tokens that turnlog reports are those that the models were paid for."""

import asyncio
from contextlib import suppress

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import turnlog
from tests.support.killed_runs import die, kill_at_die
from turnlog.integrations.pydantic_ai import TurnlogConversationStore


class Team:
    """An agent that delegates once for each prompt, and has long histories summarised. `spent` is the true total."""

    def __init__(self):
        self.spent = 0
        self.helper = Agent(
            FunctionModel(lambda messages, info: self.reply(ai.TextPart("Noted."), 1000), model_name="small")
        )
        self.agent = Agent(
            FunctionModel(self.respond, model_name="large"), capabilities=[ProcessHistory(self.summarise)]
        )
        self.agent.tool(self.delegate)

    def reply(self, part, tokens):
        self.spent += tokens + 10
        return ai.ModelResponse([part], usage=RequestUsage(input_tokens=tokens, output_tokens=10, cache_read_tokens=30))

    async def respond(self, messages, info):
        last = messages[-1].parts[-1]
        if isinstance(last, ai.UserPromptPart):
            return self.reply(ai.ToolCallPart("delegate", {"task": last.content}), 100)
        if last.content == "die":
            await die()
        return self.reply(ai.TextPart("Done."), 100)

    async def delegate(self, ctx: RunContext, task: str) -> str:
        await self.helper.run(task, usage=ctx.usage)
        if task == "fail":
            raise RuntimeError("the tool broke")
        return task

    async def summarise(self, ctx: RunContext, messages: list[ai.ModelMessage]) -> list[ai.ModelMessage]:
        if len(messages) < 7:
            return messages
        return [*(await self.helper.run("Summarise.", usage=ctx.usage)).new_messages(), *messages[-3:]]

    async def ask(self, store, prompt, *, recorded=True, id="chat"):
        conversations = TurnlogConversationStore(store)
        if recorded:
            async with conversations.recording(id) as recording:
                await self.agent.run(prompt, conversation=recording.conversation, capabilities=[recording])
        else:
            conversation = await conversations.load(id) or Conversation(conversation_id=id)
            await conversations.save(await self.agent.run(prompt, conversation=conversation))


@pytest.mark.parametrize("recorded", [False, True])
def test_delegation_and_summaries_are_counted_once(url, recorded):
    team = Team()
    with turnlog.open(url) as store:
        for prompt in "abcd":
            asyncio.run(team.ask(store, prompt, recorded=recorded))
            assert store.usage().total.total == team.spent
        assert team.spent > 4 * 1230, "nothing was summarised"
        assert store.projections.snapshot("chat").values["usage"].own.total == team.spent
        assert store.usage().total.unreported_calls == 0


def test_a_recording_counts_delegates_and_summaries_under_their_own_model(store):
    team = Team()
    for prompt in "abcd":
        asyncio.run(team.ask(store, prompt))
    with suppress(RuntimeError):
        asyncio.run(team.ask(store, "fail"))
    by_model = {model: tokens.total for model, tokens in store.usage(by="model").groups.items()}
    assert by_model == {"large": 9 * 110, "small": team.spent - 9 * 110}
    assert by_model["small"] > 5 * 1010, "nothing was summarised"


@pytest.mark.parametrize("way", ["recorded", "saved", "imported"])
def test_a_reply_that_a_fallback_rejected_is_counted_under_its_own_model(store, way):
    def is_poor(response: ai.ModelResponse) -> bool:
        return response.text == "Pass."

    team = Team()
    cheap = FunctionModel(lambda messages, info: team.reply(ai.TextPart("Pass."), 50), model_name="cheap")
    team.agent.model = FallbackModel(cheap, team.agent.model, fallback_on=is_poor)
    if way == "imported":
        messages = asyncio.run(team.agent.run("a")).all_messages()
        asyncio.run(TurnlogConversationStore(store).save(Conversation(conversation_id="chat", messages=messages)))
    else:
        for prompt in "abcd":
            asyncio.run(team.ask(store, prompt, recorded=way == "recorded"))
        assert store.usage().total.total == team.spent
    by_model, replies = store.usage(by="model").groups, 2 if way == "imported" else 8
    assert (by_model["cheap"].total, by_model["large"].total) == (replies * 60, replies * 110)
    assert ("unknown" in by_model) == (way == "saved")  # A plain save has only the total of the delegate's calls.


def test_a_fork_counts_only_what_it_spends(store):
    team = Team()
    asyncio.run(team.ask(store, "a"))
    asyncio.run(TurnlogConversationStore(store).fork("chat", new_conversation_id="copy"))
    asyncio.run(team.ask(store, "b", id="copy"))
    assert store.usage().total.total == team.spent


def test_a_failed_run_is_counted_and_so_is_the_next(store):
    team = Team()
    with suppress(RuntimeError):
        asyncio.run(team.ask(store, "fail"))
    assert store.usage().total.total == team.spent == 1120
    asyncio.run(team.ask(store, "a", recorded=False))
    assert store.usage().total.total == team.spent


@pytest.mark.parametrize("prompts", ["fail b", "fail fail b", "fail fail"])
def test_each_attempt_inside_one_recording_is_counted(store, prompts):
    async def retry():
        async with TurnlogConversationStore(store).recording("chat") as recording:
            for prompt in prompts.split():
                with suppress(RuntimeError):
                    await team.agent.run(prompt, conversation=recording.conversation, capabilities=[recording])

    team = Team()
    asyncio.run(team.ask(store, "a"))
    asyncio.run(retry())
    assert store.usage().total.total == team.spent
    asyncio.run(team.ask(store, "c"))
    assert store.usage().total.total == team.spent


def test_a_kill_keeps_the_tokens_of_a_sub_agent_that_had_finished(store, path):
    kill_at_die(lambda: Team().ask(turnlog.open(path), "die"))
    team = Team()
    asyncio.run(team.ask(store, "a"))
    assert store.usage().total.total == 1120 + team.spent


def test_a_child_session_is_not_a_conversation(store):
    asyncio.run(Team().ask(store, "a"))
    with store.create("notes", parent="chat") as child:
        seq = child.append("user/message", {"content": "Take notes."}).seq
    conversations = TurnlogConversationStore(store)
    assert [record.conversation_id for record in asyncio.run(conversations.list_conversations())] == ["chat"]
    assert asyncio.run(conversations.load("notes")) is None
    with pytest.raises(ConversationConflict):
        asyncio.run(conversations.save(Conversation(conversation_id="notes")))
    assert store.read("notes").seq == seq + 1
