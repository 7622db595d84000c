import asyncio
from contextlib import closing, suppress

import pytest
from agents import (
    AgentsException,
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    SQLiteSession,
    handoff,
    output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.extensions.memory import EncryptedSession
from agents.testing import ScriptedModel, assistant_message

import turnlog
from tests.support.agents_sdk import SEAL, killed, make_agent, run
from turnlog.integrations.openai_agents import TurnlogSession


def next_request(store):
    """What the model is sent next, by an application that records nothing."""
    agent = make_agent()
    asyncio.run(run(TurnlogSession("chat", store), agent, "go on", recorded=False))
    return agent.model.seen[0]


def outputs(items):
    names = {item["call_id"]: item["name"] for item in items if item.get("type") == "function_call"}
    return {names[item["call_id"]]: item["output"] for item in items if item.get("type") == "function_call_output"}


def guardrail(tripped):
    return output_guardrail(lambda context, agent, output: GuardrailFunctionOutput(None, tripped), name="check")


def test_after_a_kill_in_a_tool_the_model_learns_what_ran(url):
    killed(url, "weather die approved")
    with turnlog.open(url) as store:
        items = next_request(store)
    assert (items[0]["content"], items[1]["encrypted_content"]) == ("weather die approved", f"sealed-1-{SEAL}")
    assert outputs(items)["weather"] == "overcast with drizzle"
    assert "outcome is unknown" in outputs(items)["die"]
    assert "never started" in outputs(items)["approved"]


def test_after_a_kill_in_a_stream_its_text_is_kept(store, path):
    killed(str(path), "die-streaming")
    assert [item["content"] for item in next_request(store)] == ["die-streaming", "The answer is 1.", "go on"]


def test_a_shell_command_that_was_cut_off_is_reported(store):
    async def main():
        task = asyncio.current_task()

        async def shell(request):
            task.cancel()
            await asyncio.Event().wait()

        await run(TurnlogSession("chat", store), make_agent(shell), "shell")

    with suppress(asyncio.CancelledError):
        asyncio.run(main())
    assert "shell_call: This call was started, but its outcome is unknown" in next_request(store)[-2]["content"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_that_fails_in_a_tool_keeps_what_ran(store, streamed):
    with pytest.raises(AgentsException, match="the tool broke"):
        asyncio.run(run(TurnlogSession("chat", store), make_agent(), "weather fail", streamed=streamed))
    found = outputs(next_request(store))
    assert (found["weather"], "outcome is unknown" in found["fail"]) == ("overcast with drizzle", True)


@pytest.mark.parametrize("how", ["break", "cancel"])
def test_a_stream_that_is_stopped_keeps_its_text(store, how):
    async def main():
        session = TurnlogSession("chat", store)
        async with session.recording() as hooks:
            result = Runner.run_streamed(make_agent(), "stall", session=session, hooks=hooks)
            async for event in hooks.stream(result):
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    if how == "break":
                        break
                    result.cancel()
        assert result.run_loop_task.done()

    asyncio.run(main())
    assert [item["content"] for item in next_request(store)] == ["stall", "The answer is 1.", "go on"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("prompt", "tripped", "behaviour"),
    [
        ("hi", True, "run_llm_again"),
        ("weather", True, "run_llm_again"),
        ("weather", True, "stop_on_first_tool"),
        ("weather approved", False, "stop_on_first_tool"),
    ],
)
def test_what_a_guardrail_keeps_from_the_stock_session_stays_out(store, streamed, prompt, tripped, behaviour):
    async def items(session, recorded):
        agent = make_agent(output_guardrails=[guardrail(tripped)], tool_use_behavior=behaviour)
        found = []
        with suppress(OutputGuardrailTripwireTriggered):
            result = await run(session, agent, prompt, streamed=streamed, recorded=recorded)
            found.append(await session.get_items())
            state = result.to_state()
            state.approve(result.interruptions[0])
            await run(session, agent, state, streamed=streamed, recorded=recorded)
        return [*found, await session.get_items()]

    stock = SQLiteSession("chat")
    assert asyncio.run(items(TurnlogSession("chat", store), True)) == asyncio.run(items(stock, False))
    stock.close()


def tripping_late(store):
    async def late(context, agent, given):
        await first_result(store)
        return GuardrailFunctionOutput(None, True)

    return make_agent(input_guardrails=[InputGuardrail(late)])


@pytest.mark.parametrize("streamed", [False, True])
def test_an_input_guardrail_that_trips_late_keeps_the_tools_result_out(store, streamed):
    agent = tripping_late(store)
    with pytest.raises(InputGuardrailTripwireTriggered):
        asyncio.run(run(TurnlogSession("chat", store), agent, "weather hang", streamed=streamed))
    assert [item.get("content") for item in next_request(store)] == ["weather hang", "go on"]


@pytest.mark.parametrize("tries_again", [False, True])
def test_a_run_whose_exception_is_caught_inside_the_block_has_still_failed(store, tries_again):
    async def main(session):
        async with session.recording() as hooks:
            with pytest.raises(InputGuardrailTripwireTriggered):
                await Runner.run(tripping_late(store), "weather hang", session=session, hooks=hooks)
            if tries_again:
                async for _ in hooks.stream(Runner.run_streamed(make_agent(), "hi", session=session, hooks=hooks)):
                    pass
        return await session.get_items()

    assert outputs(asyncio.run(main(TurnlogSession("chat", store)))) == {}
    assert turn_endings(store) == (["error", "completed"] if tries_again else ["error"])


def turn_endings(store):
    return [end.data["reason"]["kind"] for end in store.read("chat").events.select("turn/end")]


async def raising(session, hooks):
    with pytest.raises(AgentsException, match="the tool broke"):
        await Runner.run(make_agent(), "weather fail", session=session, hooks=hooks)


async def raising_in_a_stream(session, hooks):
    with pytest.raises(AgentsException, match="the tool broke"):
        async for _ in hooks.stream(Runner.run_streamed(make_agent(), "weather fail", session=session, hooks=hooks)):
            pass


async def first_result(store):
    async for event in store.afollow("chat"):
        if event.type == "tool/result":
            return


async def cancelled_in_a_tool(session, hooks):
    task = asyncio.create_task(Runner.run(make_agent(), "weather hang", session=session, hooks=hooks))
    await first_result(session.store)
    task.cancel()
    await asyncio.wait([task])


async def stream_cancelled_in_a_tool(session, hooks):
    hooks.stream(result := Runner.run_streamed(make_agent(), "weather hang", session=session, hooks=hooks))
    await first_result(session.store)
    result.cancel()


async def stream_cancelled_in_its_text(session, hooks):
    async for event in hooks.stream(result := Runner.run_streamed(make_agent(), "stall", session=session, hooks=hooks)):
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            result.cancel()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("fail", "ending", "repair"),
    [
        (raising, "error", "outcome is unknown"),
        (raising_in_a_stream, "error", "outcome is unknown"),
        (cancelled_in_a_tool, "aborted", "outcome is unknown"),
        (stream_cancelled_in_a_tool, "aborted", "outcome is unknown"),
        (stream_cancelled_in_its_text, "aborted", "The answer is 1."),
    ],
)
def test_a_run_that_follows_a_failed_one_in_its_recording_sees_it_repaired(store, fail, ending, repair, streamed):
    agent = make_agent()

    async def main(session):
        async with session.recording() as hooks:
            await fail(session, hooks)
            if streamed:
                async for _ in hooks.stream(Runner.run_streamed(agent, "again", session=session, hooks=hooks)):
                    pass
            else:
                await Runner.run(agent, "again", session=session, hooks=hooks)
        return await session.get_items()

    items, (sent,) = asyncio.run(main(TurnlogSession("chat", store))), agent.model.seen
    assert repair in str(sent[-2])
    assert outputs(items) == outputs(sent)
    assert outputs(sent).get("weather") == (None if fail is stream_cancelled_in_its_text else "overcast with drizzle")
    assert turn_endings(store) == [ending, "completed"]
    assert store.usage().total.input_tokens == (100 if fail is stream_cancelled_in_its_text else 200)


def test_trying_again_inside_a_recording_does_not_get_past_a_cancel(store):
    agent = make_agent()

    async def main(session):
        async with session.recording() as hooks:
            await raising(session, hooks)
            await store.acancel("chat")
            await Runner.run(agent, "again", session=session, hooks=hooks)

    with pytest.raises(turnlog.TurnCancelled):
        asyncio.run(main(TurnlogSession("chat", store)))
    assert (agent.model.seen, turn_endings(store)) == ([], ["aborted"])
    assert "outcome is unknown" in outputs(next_request(store))["fail"]


def test_a_step_that_a_handoffs_filter_leaves_out_stays_out(store):
    def items(session, recorded):
        agent = make_agent()
        other = agent.handoffs[0].clone(model=ScriptedModel([[assistant_message("Hello.", item_id="msg_1")]]))
        agent.handoffs = [handoff(other, input_filter=remove_all_tools)]
        asyncio.run(run(session, agent, "weather transfer_to_other", recorded=recorded))
        return asyncio.run(session.get_items())

    with closing(SQLiteSession("chat")) as stock:
        assert items(TurnlogSession("chat", store), True) == items(stock, False)


def test_two_runs_do_not_interleave(store):
    async def main():
        await asyncio.gather(*[run(session, make_agent(), prompt) for prompt in ("slow one", "slow two")])
        return await session.get_items()

    session = TurnlogSession("chat", store)
    turn = [None, "reasoning", "function_call", "function_call_output", "reasoning", "message"]
    assert [item.get("type") for item in asyncio.run(main())] == turn * 2


def test_another_worker_sees_no_drafts_and_cannot_write_during_a_run(url):
    class Meddler(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            other = TurnlogSession("chat", two, wait=0)
            seen.append(await other.get_items())
            with pytest.raises(turnlog.SessionBusy):
                await other.add_items([{"role": "user", "content": "me too"}])

    async def main():
        session = TurnlogSession("chat", one)
        async with session.recording(Meddler()) as hooks:
            await Runner.run(make_agent(), "weather", session=session, hooks=hooks)

    seen = []
    with turnlog.open(url) as one, turnlog.open(url) as two:
        asyncio.run(main())
    assert seen == [[{"role": "user", "content": "weather"}]]


def test_a_recorded_run_has_usage_and_tool_figures(store):
    asyncio.run(run(TurnlogSession("chat", store), make_agent(), "weather slow", streamed=True))
    values = store.projections.snapshot("chat").values
    assert values["usage"].by_model["fake"].total == 220
    assert {name: totals.calls for name, totals in values["tools"].items()} == {"weather": 1, "slow": 1}


def test_store_cancel_stops_a_run(store):
    class Canceller(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            await store.acancel("chat")

    async def main():
        session = TurnlogSession("chat", store)
        async with session.recording(Canceller()) as hooks:
            await Runner.run(make_agent(), "weather", session=session, hooks=hooks)

    with pytest.raises(turnlog.TurnCancelled):
        asyncio.run(main())
    assert outputs(next_request(store)) == {"weather": "overcast with drizzle"}


def test_recordings_do_not_nest(store):
    async def main():
        session = TurnlogSession("chat", store)
        async with session.recording(), session.recording():
            pass

    with pytest.raises(turnlog.InvalidState, match="already being recorded"):
        asyncio.run(main())


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_recording_an_encrypted_session_is_refused_before_it_logs_plain_text(store, streamed, earlier_runs):
    session, agent = EncryptedSession("chat", TurnlogSession("chat", store), "a key"), make_agent()
    for _ in range(earlier_runs):
        asyncio.run(run(session, agent, "weather", recorded=False))
    with pytest.raises(turnlog.InvalidState, match="is encrypted"):
        asyncio.run(run(session, agent, "weather", streamed=streamed))
    logged = turnlog.to_json(store.read("chat").events).decode()
    assert [word for word in ("weather", "drizzle", "The answer") if word in logged] == []
