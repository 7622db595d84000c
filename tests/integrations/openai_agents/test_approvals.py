"""A recording changes nothing in what the SDK stores of a run that stops for approvals, and counts all its tokens."""

import asyncio
from contextlib import closing, suppress

import pytest
from agents import (
    Agent,
    AgentsException,
    GuardrailFunctionOutput,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    Usage,
    function_tool,
    output_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call

import turnlog
from tests.support.agents_sdk import compacting, make_agent, run
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.operations import verify

COST = Usage(requests=1, input_tokens=100, output_tokens=10, total_tokens=110)
PASSES = output_guardrail(lambda context, agent, output: GuardrailFunctionOutput(None, False))
HOLDS_STEPS_BACK = {"output_guardrails": [PASSES], "tool_use_behavior": {"stop_at_tool_names": ["finish"]}}


@function_tool(needs_approval=True)
def refund() -> str:
    return "refunded"


@function_tool
def look() -> str:
    return "found"


def scripted(name, *steps, usage=COST, **options):
    """Return an agent that calls the tools named in each of `steps`, and then answers."""
    replies = [
        [
            function_call(tool, {"input": "go"} if tool == "ask" else {}, call_id=f"{name}-{step}-{n}")
            for n, tool in enumerate(tools.split())
        ]
        for step, tools in enumerate(steps)
    ]
    model = ScriptedModel([*replies, [assistant_message("Done.", item_id=f"msg_{name}")]], default_usage=usage)
    model.model = name
    return Agent(name, model=model, tools=[refund, look, *options.pop("tools", [])], **options)


def delegating(inner, *steps, **options):
    return scripted("outer", *steps, tools=[scripted("inner", *inner).as_tool("ask", "Ask.")], **options)


AGENTS = {
    "one at a time": lambda **options: scripted("outer", "refund look refund", "refund", **options),
    "in a sub-agent": lambda **options: delegating(["refund", "refund"], "look", "ask look", **options),
    "in both": lambda **options: delegating(["refund"], "refund ask", **options),
}


@pytest.mark.parametrize(("url", "streamed"), [("sqlite", False), ("postgresql", True)], indirect=["url"])
@pytest.mark.parametrize("options", [{}, HOLDS_STEPS_BACK], ids=["saved", "held back"])
@pytest.mark.parametrize("kind", AGENTS)
def test_approvals_store_what_the_stock_session_stores(url, streamed, options, kind):
    async def converse(session, recorded):
        agent, given, found = AGENTS[kind](**options), "go", []
        while True:
            result = await run(session, agent, given, streamed=streamed, recorded=recorded)
            found.append(await session.get_items())
            if not result.interruptions:
                return found, result.context_wrapper.usage.total_tokens
            given = await RunState.from_json(agent, result.to_state().to_json())
            given.approve(given.get_interruptions()[0])

    with closing(SQLiteSession("chat")) as stock, turnlog.open(url) as store:
        expected, spent = asyncio.run(converse(stock, False))
        assert asyncio.run(converse(TurnlogSession("chat", store), True)) == (expected, spent)
        assert (store.usage().total.total, store.list()[0].status) == (spent, "idle")
        assert verify(store).ok


def calls_by_model(store):
    return {model: tokens.total / 110 for model, tokens in store.usage(by="model").groups.items()}


def approved(result):
    state = result.to_state()
    state.approve(*state.get_interruptions())
    return state


@pytest.mark.parametrize("streamed", [False, True])
def test_a_sub_agent_that_is_resumed_is_counted_under_each_model_as_it_goes(store, streamed):
    innermost = scripted("innermost", "refund", "refund").as_tool("ask", "Ask.")
    agent = scripted("outer", "ask", tools=[scripted("inner", "ask", tools=[innermost]).as_tool("ask", "Ask.")])
    session = TurnlogSession("chat", store)
    result = asyncio.run(run(session, agent, "go", streamed=streamed))
    result = asyncio.run(run(session, agent, approved(result), streamed=streamed))
    assert calls_by_model(store) == {"outer": 1, "inner": 1, "innermost": 2}
    asyncio.run(run(session, agent, approved(result), streamed=streamed))
    assert calls_by_model(store) == {"outer": 2, "inner": 2, "innermost": 3}


def test_recordings_in_one_task_count_only_their_own_runs(store):
    async def converse(session, hooks, agent):
        result = await Runner.run(agent, "go", session=session, hooks=hooks)
        result = await Runner.run(agent, approved(result), session=session, hooks=hooks)
        spent.add(result.context_wrapper.usage)

    async def main(first, second):
        async with first.recording() as hooks, second.recording() as other_hooks:
            await converse(first, hooks, delegating(["refund"], "ask"))
            await converse(second, other_hooks, scripted("other", "refund"))
            await Runner.run(scripted("unrecorded", "look"), "go")

    spent = Usage(input_tokens=1)
    asyncio.run(main(TurnlogSession("first", store), TurnlogSession("second", store)))
    assert calls_by_model(store) == {"outer": 2, "inner": 2, "other": 2}
    assert store.projections.snapshot("second").values["usage"].own.total == 220


def test_a_run_can_be_resumed_again_after_its_save_failed(url):
    class Flaky(TurnlogSession):
        broken = False

        async def add_items(self, items):
            if self.broken:
                raise ConnectionError
            await super().add_items(items)

    async def main(session):
        agent = scripted("outer", "refund transfer_to_other", handoffs=[scripted("other")])
        state = (await run(session, agent, "go")).to_state()
        state.approve(*state.get_interruptions())
        session.broken = True
        with pytest.raises(ConnectionError):
            await run(session, agent, state)
        session.broken = False
        assert (await run(session, agent, state)).final_output == "Done."
        return [item["output"] for item in await session.get_items() if "output" in item]

    with turnlog.open(url) as store:
        assert asyncio.run(main(Flaky("chat", store))) == ["refunded", '{"assistant": "other"}']


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("options", [{}, HOLDS_STEPS_BACK], ids=["saved", "held back"])
def test_a_failed_run_that_is_resumed_replaces_its_repairs(url, options, recorded):
    class Failing(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            raise ConnectionError

    async def main(session):
        agent = scripted("outer", "refund", **options)
        state = (await run(session, agent, "go")).to_state()
        state.approve(*state.get_interruptions())
        with pytest.raises(AgentsException):
            async with session.recording(Failing()) as hooks:
                await Runner.run(agent, state, session=session, hooks=hooks)
        assert (await session.get_items())[-1]["output"] == "refunded"
        await run(session, agent, state, recorded=recorded)

    with turnlog.open(url) as store:
        asyncio.run(main(TurnlogSession("chat", store)))
    with turnlog.open(url) as cold:
        items = asyncio.run(TurnlogSession("chat", cold).get_items())
        assert [item.get("type") for item in items] == [None, "function_call", "function_call_output", "message"]
        assert [len(message.content) for message in cold.read("chat").derive_messages()] == [1, 1, 1, 1]
        assert verify(cold).ok


def test_a_result_that_an_output_guardrail_has_not_passed_is_not_kept(store):
    agent = make_agent(output_guardrails=[PASSES], tool_use_behavior="stop_on_first_tool")
    with pytest.raises(AgentsException):
        asyncio.run(run(TurnlogSession("chat", store), agent, "weather fail"))
    items = asyncio.run(TurnlogSession("chat", store).get_items())
    assert ["outcome is unknown" in item["output"] for item in items if "output" in item] == [True, True]


def test_the_tokens_of_sub_agents_and_compaction_are_counted(url):
    async def main(session):
        async with session.recording() as hooks:
            agent = delegating(["look", "look"], "ask look")
            return await Runner.run(agent, "go", session=compacting(session), hooks=hooks)

    with turnlog.open(url) as store:
        spent = asyncio.run(main(TurnlogSession("chat", store))).context_wrapper.usage.total_tokens
        assert spent == 5 * 110 + 1007
        assert store.usage().total.total == store.projections.snapshot("chat").values["usage"].own.total == spent
        assert store.usage().total.unreported_calls == 0


def test_a_reply_that_a_guardrail_refuses_is_counted_for_its_model(store):
    trips = output_guardrail(lambda context, agent, output: GuardrailFunctionOutput(None, True))
    with suppress(OutputGuardrailTripwireTriggered):
        asyncio.run(run(TurnlogSession("chat", store), make_agent(output_guardrails=[trips]), "hi"))
    assert store.projections.snapshot("chat").values["usage"].by_model["fake"].total == 110


def test_redacting_a_number_leaves_the_counts_of_a_paused_sub_agent(store):
    session = TurnlogSession("chat", store)
    inner_cost = Usage(requests=1, input_tokens=482_913, output_tokens=10, total_tokens=482_923)
    inner = scripted("inner", "refund", usage=inner_cost)
    agent = scripted("outer", "ask", tools=[inner.as_tool("ask", "Ask.")])
    state = asyncio.run(run(session, agent, "My PINs are 482913 and 483013.")).to_state()
    for pin in ("482913", "483013"):  # The sub-agent's input tokens, and the run's.
        store.redact(pin)
    state.approve(*state.get_interruptions())
    spent = asyncio.run(run(session, agent, state)).context_wrapper.usage.total_tokens
    assert store.projections.snapshot("chat").values["usage"].own.total == store.usage().total.total == spent
