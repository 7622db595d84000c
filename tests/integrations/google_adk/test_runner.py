"""ADK's real runner and Gemini client, against a server that refuses what the API would."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta

import pytest
from google.adk.agents import BaseAgent, LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig, ResumabilityConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.errors import StaleSessionError
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import BufferedSessionService, BufferedSessionServiceConfig
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types

import turnlog
from tests.support.adk import CHAT, ask, call, model_at, prompt, reply, said, synchronous
from tests.support.killed_runs import die, kill_at_die
from tests.support.model_server import ModelServer
from tests.support.model_wire import Answer
from turnlog.integrations.google_adk import TurnlogPlugin, TurnlogSessionService
from turnlog.storage.upgrade import is_upgraded
from turnlog.store.store import live_sessions_of

ID = "adk:shop:ann:chat"
TOKENS_A_CALL = 120
SECRET = "example-key-123"


def runner_of(store, agent, *, plugin=True, **options):
    service = TurnlogSessionService(store)
    app = App(name="shop", root_agent=agent, plugins=[TurnlogPlugin()] if plugin else [], **options)
    return Runner(app=app, session_service=service, auto_create_session=True)


@pytest.mark.parametrize("plugin", [True, False])
def test_a_run_that_was_killed_in_a_tool_carries_on(url, plugin):
    async def refund(order: int) -> str:
        await die()

    async def run(text):
        with turnlog.open(url) as store:
            agent = LlmAgent(name="clerk", model=model_at(server.url), tools=[refund])
            return await ask(runner_of(store, agent, plugin=plugin), text)

    with ModelServer(Answer("Refunding.", [("refund", {"order": 7})]), Answer("I will check.")) as server:
        kill_at_die(run, "Refund order 7")
        with turnlog.open(url) as store:
            assert store.read(ID).status == "interrupted"
        events = asyncio.run(run("Did it work?"))
    assert (server.rejections, events[-1].content.parts[0].text) == ([], "I will check.")
    request = json.dumps(server.requests[-1][1]["contents"])
    assert all(text in request for text in ("Refund order 7", "Refunding.", "Did it work?"))
    assert ("some or none of its effect" in request) == plugin
    with turnlog.open(url) as store:
        assert (store.read(ID).status, store.usage().total.total) == ("idle", 2 * TOKENS_A_CALL)


def test_a_resumable_run_that_was_killed_runs_its_tool_again(url):
    async def run(is_killed):
        async def refund(order: int) -> str:
            return await die() if is_killed else "Refunded."

        with turnlog.open(url) as store:
            agent = LlmAgent(name="clerk", model=model_at(server.url), tools=[refund])
            runner = runner_of(store, agent, resumability_config=ResumabilityConfig(is_resumable=True))
            if is_killed:
                await ask(runner, "Refund order 7")
            invocation = (await runner.session_service.get_session(**CHAT)).events[-1].invocation_id
            async for _ in runner.run_async(user_id="ann", session_id="chat", invocation_id=invocation):
                pass
            return [message.kind for message in store.read(ID).derive_messages()]

    with ModelServer(Answer(calls=[("refund", {"order": 7})]), Answer("Done.")) as server:
        kill_at_die(run, True)
        assert asyncio.run(run(False)) == ["prompt", "reply", "result", "reply"]
    assert server.rejections == []
    assert "Refunded." in json.dumps(server.requests[-1][1])


@pytest.mark.parametrize("streaming", [StreamingMode.NONE, StreamingMode.SSE])
@synchronous
async def test_reported_tokens_equal_spent_tokens_with_sub_agents_and_summaries(store, streaming):
    answers = [
        Answer("Asking.", [("researcher", {"request": "one"})]),
        Answer(calls=[("librarian", {"request": "two"}), ("librarian", {"request": "three"})]),
        *(Answer("A marmot."), Answer("A marmot."), Answer("Found it."), Answer("It is found.")),
        Answer("Passing you on.", [("transfer_to_agent", {"agent_name": "billing"})]),
        *(Answer("Billing here."), Answer("The summary."), Answer("Goodbye.")),
    ]
    with ModelServer(*answers) as server:
        model = model_at(server.url)
        researcher = LlmAgent(
            name="researcher", model=model, tools=[AgentTool(LlmAgent(name="librarian", model=model))]
        )
        billing = LlmAgent(name="billing", model=model)
        clerk = LlmAgent(name="clerk", model=model, tools=[AgentTool(researcher)], sub_agents=[billing])
        summarising = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
        runner = runner_of(store, clerk, events_compaction_config=summarising)
        for text in ("Find it", "And my bill?", "Thanks"):
            await ask(runner, text, run_config=RunConfig(streaming_mode=streaming))
    assert (server.rejections, len(server.requests)) == ([], len(answers))
    spent = len(answers) * TOKENS_A_CALL
    assert store.usage().total.total == store.usage(session=ID).total.total == spent
    assert store.usage(labels={"user": "ann"}).total.total == spent
    assert store.usage().total.unreported_calls == 0
    assert "unknown" not in store.usage(by="model").groups
    assert [message.text for message in store.read(ID).derive_messages()] == ["The summary.", "Thanks", "Goodbye."]
    (child,) = store.list(parent=ID)
    assert {hit.session_id for hit in store.search("marmot")} == {
        child.id,
        *(r.id for r in store.list(parent=child.id)),
    }
    assert len(store.list()) == 4
    assert is_upgraded(live_sessions_of(store).db), "0.1.0 would delete the parent and leave its sub-agents"
    assert len((await runner.session_service.list_sessions(app_name="shop")).sessions) == 1
    await runner.session_service.delete_session(**CHAT)
    assert (list(store.list()), store.usage().total.total) == ([], spent)


@pytest.mark.parametrize("plugin", [True, False])
@pytest.mark.parametrize(
    "trigger", [{"compaction_interval": 1, "overlap_size": 0}, {"token_threshold": 1, "event_retention_size": 0}]
)
@synchronous
async def test_a_summary_is_counted_under_the_model_that_wrote_it(store, plugin, trigger):
    with ModelServer(Answer("Hello."), Answer("The summary.")) as server:
        summariser = LlmEventSummarizer(model_at(server.url).model_copy(update={"model": "gemini-small"}))
        summarising = EventsCompactionConfig(summarizer=summariser, **trigger)
        agent = LlmAgent(name="clerk", model=model_at(server.url))
        await ask(runner_of(store, agent, plugin=plugin, events_compaction_config=summarising), "Hi " * 500)
    assert store.usage(by="model").groups["gemini-small"].total == (len(server.requests) - 1) * TOKENS_A_CALL


class Censor(BasePlugin):
    """Replaces each prompt and each event, which keeps ADK from showing them to the plugins after this one."""

    async def on_user_message_callback(self, *, invocation_context, user_message):
        return user_message

    async def on_event_callback(self, *, invocation_context, event):
        return Event.model_validate_json(event.model_dump_json().replace("marmot", "rodent"))


@pytest.mark.parametrize("censor", [None, "before", "after"])
def test_a_kill_after_a_sub_agents_last_reply_keeps_it(url, censor):
    async def clean_up(callback_context):
        await die()

    async def run():
        model = model_at(server.url)
        researcher = LlmAgent(name="researcher", model=model, after_agent_callback=clean_up)
        runner = runner_of(turnlog.open(url), LlmAgent(name="clerk", model=model, tools=[AgentTool(researcher)]))
        if censor is not None:
            runner.plugin_manager.plugins.insert(0 if censor == "before" else 1, Censor("censor"))
        await ask(runner, "Go")

    with ModelServer(Answer(calls=[("researcher", {"request": "go"})]), Answer("A marmot.")) as server:
        kill_at_die(run)
    with turnlog.open(url) as store:
        (child,) = store.list(parent=ID)
        kept = [message.text for message in store.read(child.id).derive_messages()]
        assert kept == ["go", "A marmot." if censor is None else "A rodent."]
        assert store.usage(session=ID).total.total == 2 * TOKENS_A_CALL


def test_a_kill_in_a_sub_agent_that_calls_no_model_or_tool_next_keeps_its_reply(url):
    class Researcher(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield reply("A marmot.", invocation_id=ctx.invocation_id)
            await die()

    async def run():
        clerk = LlmAgent(name="clerk", model=model_at(server.url), tools=[AgentTool(Researcher(name="researcher"))])
        await ask(runner_of(turnlog.open(url), clerk), "Go")

    with ModelServer(Answer(calls=[("researcher", {"request": "go"})])) as server:
        kill_at_die(run)
    with turnlog.open(url) as store:
        (child,) = store.list(parent=ID)
        assert [message.text for message in store.read(child.id).derive_messages()] == ["go", "A marmot."]


@synchronous
async def test_a_run_in_memory_adds_nothing_to_the_stored_session_of_the_same_name(store):
    delegating = [Answer(calls=[("researcher", {"request": "go"})]), Answer("Found."), Answer("Done.")]
    with ModelServer(*delegating * 2) as server:
        model = model_at(server.url)
        clerk = LlmAgent(name="clerk", model=model, tools=[AgentTool(LlmAgent(name="researcher", model=model))])
        stored = runner_of(store, clerk)
        await ask(stored, "Go")
        trial = InMemoryRunner(app=stored.app)
        await trial.session_service.create_session(**CHAT)
        await ask(trial, "Go")
    assert (len(server.requests), len(store.list()), store.usage().total.total) == (6, 2, 3 * TOKENS_A_CALL)


@synchronous
async def test_a_tool_that_keeps_a_runner_in_memory_has_each_reply_counted_once(store):
    async def consult() -> str:
        for text in ("One", "Two"):
            async for _ in inner.run_async(user_id="ann", session_id="chat", new_message=said(text)):
                pass
        return "Consulted."

    with ModelServer(*[Answer(calls=[("consult", {})]), Answer("1"), Answer("2")] * 2, Answer("Done.")) as server:
        model = model_at(server.url)
        inner = InMemoryRunner(
            app=App(name="shop", root_agent=LlmAgent(name="a", model=model), plugins=[TurnlogPlugin()])
        )
        await inner.session_service.create_session(**CHAT)
        await ask(runner_of(store, LlmAgent(name="clerk", model=model, tools=[consult])), "Go")
    assert store.usage(session=ID).total.total == len(server.requests) * TOKENS_A_CALL == 7 * TOKENS_A_CALL
    assert sorted(store.read(row.id).derive_messages()[-1].text for row in store.list(parent=ID)) == list("1122")


@synchronous
async def test_a_sub_agent_that_fails_is_still_counted(store):
    def look() -> str:
        raise RuntimeError("down")

    with ModelServer(Answer(calls=[("researcher", {"request": "go"})]), Answer(calls=[("look", {})])) as server:
        model = model_at(server.url)
        researcher = LlmAgent(name="researcher", model=model, tools=[look])
        with suppress(RuntimeError):
            await ask(runner_of(store, LlmAgent(name="clerk", model=model, tools=[AgentTool(researcher)])), "Go")
    assert store.usage().total.total == len(server.requests) * TOKENS_A_CALL >= 2 * TOKENS_A_CALL


@synchronous
async def test_a_confirmed_call_runs_once_and_gets_no_false_result(store):
    ran = []

    def refund(order: int) -> str:
        ran.append(order)
        return "Refunded."

    with ModelServer(Answer(calls=[("refund", {"order": 7})]), Answer("Done.")) as server:
        agent = LlmAgent(
            name="clerk", model=model_at(server.url), tools=[FunctionTool(refund, require_confirmation=True)]
        )
        events = await ask(runner_of(store, agent), "Refund order 7")
        (question,) = [c for event in events if event.long_running_tool_ids for c in event.get_function_calls()]
        assert (ran, store.read(ID).status) == ([], "suspended")
        answer = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
        message = types.Content(role="user", parts=[types.Part(function_response=answer)])
        async for _ in runner_of(store, agent).run_async(user_id="ann", session_id="chat", new_message=message):
            pass
    assert (ran, server.rejections, store.read(ID).status) == ([7], [], "idle")
    assert "Refunded." in json.dumps(server.requests[-1][1])


def holders(store):
    return [row.id for row in store.list() if SECRET.encode() in turnlog.to_json(store.read(row.id).events)]


@pytest.mark.parametrize("moment", ["before it starts", "while it works", "only its own session"])
@synchronous
async def test_a_sub_agent_does_not_store_a_secret_again_after_a_redaction(store, moment):
    async def redact(**context):
        assert (await store.aredact(SECRET)).sessions

    async def look() -> str:
        return SECRET

    async def forget() -> str:
        await redact()
        return f"I forgot {SECRET}."

    is_own = moment == "only its own session"
    calls = [("researcher", {"request": "go" if is_own else SECRET}), ("look", {}), ("forget", {})]
    with ModelServer(*[Answer(calls=[each]) for each in calls], Answer("Done.")) as server:
        model = model_at(server.url)
        tools = [AgentTool(LlmAgent(name="researcher", model=model, tools=[look, forget]))]
        before = redact if moment == "before it starts" else None
        runner = runner_of(store, LlmAgent(name="clerk", model=model, tools=tools, before_tool_callback=before))
        with pytest.raises(RuntimeError if is_own else StaleSessionError):  # ADK wraps what a plugin raises.
            await ask(runner, "Go")
    assert holders(store) == []
    assert store.usage().total.total == len(server.requests) * TOKENS_A_CALL


@synchronous
async def test_a_sub_agents_reply_that_a_redaction_overtakes_is_still_counted(store):
    async def redact(**context):
        await store.aredact(SECRET)

    with ModelServer(Answer(calls=[("researcher", {"request": SECRET})]), Answer(SECRET)) as server:
        model = model_at(server.url)
        tools = [AgentTool(LlmAgent(name="researcher", model=model, after_model_callback=redact))]
        with pytest.raises(StaleSessionError):
            await ask(runner_of(store, LlmAgent(name="clerk", model=model, tools=tools)), "Go")
    assert (holders(store), store.usage().total.total) == ([], 2 * TOKENS_A_CALL)


@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
@pytest.mark.parametrize("is_buffered", [False, True])
@synchronous
async def test_the_plugin_works_after_a_redaction_and_behind_adks_buffer(store, is_buffered):
    service = TurnlogSessionService(store)
    session = await service.create_session(**CHAT)
    await service.append_events(session, [prompt(SECRET), reply(call("1", "researcher", request="go"))])
    store.redact(SECRET)
    if is_buffered:
        service = BufferedSessionService(service, config=BufferedSessionServiceConfig(max_write_delay=timedelta(1)))
    with ModelServer(Answer(calls=[("researcher", {"request": "go"})]), Answer("Found."), Answer("Done.")) as server:
        model = model_at(server.url)
        clerk = LlmAgent(name="clerk", model=model, tools=[AgentTool(LlmAgent(name="researcher", model=model))])
        await ask(Runner(app=runner_of(store, clerk).app, session_service=service), "Go")
        await service.close()
    assert "all, some or none of its effect" in json.dumps(server.requests[0][1])
    assert store.usage(session=ID).total.total == 3 * TOKENS_A_CALL


@synchronous
async def test_the_reply_of_a_run_that_another_has_overtaken_is_counted(store):
    async def overtake(**context):
        await ask(runner_of(store, LlmAgent(name="clerk", model=model)), "Again")

    with ModelServer(Answer("First."), Answer("Second.")) as server:
        model = model_at(server.url)
        with pytest.raises(StaleSessionError):
            await ask(runner_of(store, LlmAgent(name="clerk", model=model, after_model_callback=overtake)), "Go")
    assert [message.text for message in store.read(ID).derive_messages()] == ["Go", "Again", "Second."]
    assert store.usage().total.total == 2 * TOKENS_A_CALL


@synchronous
async def test_a_refused_reply_that_is_appended_again_is_counted_once(store):
    service = TurnlogSessionService(store)
    stale = await service.create_session(**CHAT)
    used = types.GenerateContentResponseUsageMetadata(prompt_token_count=10, total_token_count=10)
    stored, refused = reply("Stored.", usage_metadata=used), reply("Refused.", usage_metadata=used)
    await service.append_event(await service.get_session(**CHAT), stored)
    for event in (stored, refused, refused):
        with pytest.raises(StaleSessionError):
            await service.append_event(stale, event)
    assert store.usage().total.total == 20
    await service.append_event(await service.get_session(**CHAT), refused)
    assert store.usage().total.total == 20
    assert (await service.get_session(**CHAT)).events == [stored, refused]


@synchronous
async def test_a_sub_agent_does_not_bring_a_deleted_session_into_a_new_one_with_its_id(store):
    async def begin_again(**context):
        await runner.session_service.delete_session(**CHAT)
        await runner.session_service.create_session(**CHAT)

    with ModelServer(Answer(calls=[("researcher", {"request": SECRET})]), Answer("Found.")) as server:
        model = model_at(server.url)
        tools = [AgentTool(LlmAgent(name="researcher", model=model))]
        runner = runner_of(store, LlmAgent(name="clerk", model=model, tools=tools, before_tool_callback=begin_again))
        with pytest.raises(StaleSessionError):
            await ask(runner, "Go")
    assert holders(store) == []
