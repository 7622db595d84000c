import asyncio
from contextlib import nullcontext, suppress

import pytest
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import RunCancelled

import turnlog
from tests.support.pydantic_agent import killed, make_agent
from turnlog.integrations.pydantic_ai import TurnlogConversationStore


async def recorded(store, prompt, seen=None, agent=None, **options):
    async with TurnlogConversationStore(store, **options).recording("chat") as recording:
        return await (agent or make_agent(seen)).run(
            prompt, conversation=recording.conversation, capabilities=[recording]
        )


def next_request(store):
    """What the model is sent next, by an application that records nothing."""

    async def main():
        conversations = TurnlogConversationStore(store)
        await conversations.save(await make_agent(seen).run("go on", conversation=await conversations.load("chat")))

    seen = []
    asyncio.run(main())
    return [part for message in seen[0] for part in message.parts]


def returns(parts):
    return {part.tool_name: part for part in parts if isinstance(part, ai.ToolReturnPart)}


def test_after_a_kill_in_a_tool_the_model_learns_what_ran(url):
    killed(url, "weather die")
    with turnlog.open(url) as store:
        parts = next_request(store)
    assert parts[0].content == "weather die"
    assert "overcast" in returns(parts)["weather"].content
    assert "outcome is unknown" in returns(parts)["die"].content


def test_after_a_kill_in_a_stream_its_text_is_kept(store, path):
    killed(str(path), "die-streaming")
    assert [record.conversation_id for record in asyncio.run(TurnlogConversationStore(store).list_conversations())] == [
        "chat"
    ]
    assert [part.content for part in next_request(store)] == ["die-streaming", "The answer ", "go on"]


def test_an_approved_call_that_was_killed_is_not_offered_again(store, path):
    asyncio.run(recorded(store, "approved-die"))
    assert store.list()[0].status == "suspended"
    killed(str(path), "")
    assert asyncio.run(TurnlogConversationStore(store).load("chat")).deferred_tool_requests is None
    assert "outcome is unknown" in returns(next_request(store))["approved-die"].content


@pytest.mark.parametrize("streamed", [False, True])
def test_a_recorded_run_stores_its_content_once(store, streamed):
    async def main():
        conversations, agent = TurnlogConversationStore(store), make_agent(system_prompt="You are a guide.")
        for prompt in ["slow weather photo", "thanks"]:
            async with conversations.recording("chat") as recording:
                given = {"conversation": recording.conversation, "capabilities": [recording]}
                if streamed:
                    async with agent.run_stream(prompt, **given) as result:
                        await result.get_output()
                else:
                    result = await agent.run(prompt, **given)
        assert (await conversations.load("chat")).messages == result.all_messages()

    asyncio.run(main())
    events = store.read("chat").events
    log = turnlog.to_json(list(events.select(chunks=False)))
    assert [log.count(text) for text in (b"overcast", b"slow but sure", b"a guide", b"The answer is 3")] == [1] * 4
    assert any(events.select("assistant/chunk")) == streamed
    assert store.projections.snapshot("chat").values["tools"]["slow"].calls == 1


def test_two_runs_do_not_interleave(store):
    async def main():
        await asyncio.gather(recorded(store, "slow one"), recorded(store, "slow two"))
        return await TurnlogConversationStore(store).load("chat")

    kinds = [message.parts[-1].part_kind for message in asyncio.run(main()).messages]
    assert kinds == ["user-prompt", "tool-call", "tool-return", "text"] * 2


def test_a_run_that_cannot_wait_is_refused_before_the_model_is_called(store):
    seen = []
    with store.create("chat"), pytest.raises(turnlog.SessionBusy):
        asyncio.run(recorded(store, "hi", seen, wait=0))
    assert seen == []


def test_a_run_that_fails_after_starting_a_tool_is_kept(store):
    with pytest.raises(RuntimeError, match="the tool broke"):
        asyncio.run(recorded(store, "fail"))
    assert "outcome is unknown" in returns(next_request(store))["fail"].content


def test_a_run_that_fails_before_any_tool_leaves_the_conversation_as_it_was(store):
    agent = make_agent()

    @agent.output_validator
    def refuse(output):
        raise PermissionError

    revision = asyncio.run(recorded(store, "hi")).conversation.revision
    with pytest.raises(PermissionError):
        asyncio.run(recorded(store, "something forbidden", agent=agent))
    assert asyncio.run(TurnlogConversationStore(store).load("chat")).revision == revision
    assert [message.text for message in store.read("chat").derive_messages()] == ["hi", "The answer is 1."]


def test_a_cancelled_stream_keeps_its_text(store):
    async def main():
        async with (
            TurnlogConversationStore(store).recording("chat") as recording,
            make_agent().run_stream("stall", conversation=recording.conversation, capabilities=[recording]) as run,
        ):
            async for _ in run.stream_text(debounce_by=None):
                asyncio.current_task().cancel()

    with suppress(asyncio.CancelledError):
        asyncio.run(main())
    assert [part.content for part in next_request(store)] == ["stall", "The answer ", "go on"]


def test_steering_reaches_the_model_and_is_kept(store):
    agent = make_agent(seen := [])

    @agent.instructions
    async def steer():
        await store.asend("chat", "use Celsius", key="once")

    asyncio.run(recorded(store, "weather", agent=agent))
    for parts in (seen[-1][-1].parts, next_request(store)):
        assert sum("use Celsius" in str(part.content) for part in parts if part.part_kind == "user-prompt") == 1


def test_a_run_of_another_conversation_is_refused(store):
    async def main():
        async with TurnlogConversationStore(store).recording("chat") as recording:
            await make_agent().run("hi", capabilities=[recording])

    with pytest.raises(turnlog.InvalidState, match=r"recording\.conversation"):
        asyncio.run(main())


@pytest.mark.parametrize("caught_inside", [False, True])
def test_a_run_that_pydantic_ai_itself_stops_keeps_its_prompt_and_text(store, caught_inside):
    async def stop(ctx, events):
        async for event in events:
            if isinstance(event, ai.PartStartEvent):
                ctx.cancel()

    async def main():
        async with TurnlogConversationStore(store).recording("chat") as recording:
            with suppress(RunCancelled) if caught_inside else nullcontext():
                given = {"conversation": recording.conversation, "capabilities": [recording]}
                await make_agent().run("stall", event_stream_handler=stop, **given)

    with nullcontext() if caught_inside else pytest.raises(RunCancelled):
        asyncio.run(main())
    assert [part.content for part in next_request(store)] == ["stall", "The answer ", "go on"]


def test_a_title_set_during_a_run_loses_nothing_that_the_run_has_recorded(store):
    agent = make_agent()

    @agent.instructions
    async def entitle():
        await TurnlogConversationStore(store).update("chat", title="Weather")

    asyncio.run(recorded(store, "hi"))
    with pytest.raises(RuntimeError, match="the tool broke"):
        asyncio.run(recorded(store, "fail", agent=agent))
    assert [part.content for part in next_request(store) if part.part_kind == "user-prompt"] == ["hi", "fail", "go on"]
    assert asyncio.run(TurnlogConversationStore(store).read_record("chat")).title == "Weather"


def test_store_cancel_stops_a_run_before_its_tool(store):
    agent = make_agent()

    @agent.instructions
    async def cancel():
        await store.acancel("chat")

    with pytest.raises(turnlog.TurnCancelled):
        asyncio.run(recorded(store, "weather", agent=agent))
    assert "never started" in returns(next_request(store))["weather"].content
