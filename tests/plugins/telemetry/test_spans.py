"""The spans of turns, model calls and tools, as OpenTelemetry's SDK receives them."""

import asyncio
import contextvars
import json
import logging
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import anthropic
import openai
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import turnlog
from tests.support.children import Child, tell
from tests.support.model_server import Answer, ModelServer
from tests.support.telemetry import Collected
from turnlog import ToolCall
from turnlog.plugins import OpenTelemetryPlugin
from turnlog.plugins.telemetry import conventions, ender
from turnlog.providers import anthropic as messages
from turnlog.providers import openai_chat

LOOK = ToolCall("c1", "look", '{"at": "secret-argument"}')


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    """The plugin logs its own failures and raises none, so a test would not see them otherwise."""
    yield
    assert [record.message for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


def one_tool_turn(session, in_tool=lambda run: None):
    with session.turn("secret-prompt") as turn:
        with turn.step() as step:
            step.reply(content=[LOOK], model="m")
            with step.tool(LOOK) as run:
                in_tool(run)
                run.result("secret-result")
        with turn.step() as step:
            step.text_delta("secret-reply")
            step.reply(model="m")


def test_a_loop_with_a_real_client_nests_inside_the_callers_trace(store, collected):
    collected.watch(store)
    tools = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
    with (
        ModelServer(Answer(calls=[("look", {})]), Answer("Done.")) as server,
        store.create("s") as session,
        collected.tracer.start_as_current_span("request") as request,
    ):
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
        with session.turn("Look.") as turn:
            for _ in range(2):
                with turn.step() as step:
                    body = openai_chat.request(session, model="gpt-x", tools=tools, temperature=0.5)
                    with collected.tracer.start_as_current_span("POST"):
                        stream = client.chat.completions.create(
                            **body, stream=True, stream_options={"include_usage": True}
                        )
                    for call in openai_chat.record(step, stream).tool_calls:
                        collected.tracer.start_span("policy").end()
                        with step.tool(call) as run, collected.tracer.start_as_current_span("SELECT"):
                            run.result("seen")
        assert trace.get_current_span() is request
    assert collected.tree() == [
        "request",
        "  invoke_agent",
        "    chat gpt-x",
        "      POST",
        "    policy",
        "    execute_tool look",
        "      SELECT",
        "    chat gpt-x",
        "      POST",
    ]
    first, last = (span.attributes for span in collected.spans("chat"))
    assert (first["gen_ai.response.finish_reasons"], last["gen_ai.response.finish_reasons"]) == (
        ("tool_call",),
        ("stop",),
    )
    assert (last["gen_ai.provider.name"], last["gen_ai.request.temperature"]) == ("openai", 0.5)
    assert (last["gen_ai.conversation.id"], last["gen_ai.request.stream"]) == ("s", True)
    spent = store.usage().total
    assert first["gen_ai.usage.output_tokens"] + last["gen_ai.usage.output_tokens"] == spent.output_tokens > 0


def test_a_call_that_fails_is_named_by_its_request(store, collected):
    collected.watch(store)
    with ModelServer() as server, store.create() as session:
        client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
        with pytest.raises(anthropic.BadRequestError), session.turn("Hello.") as turn, turn.step():
            client.messages.create(**messages.request(session, model="claude-x", max_tokens=5) | {"messages": []})
    (call,), (whole,) = collected.spans("chat"), collected.spans("invoke_agent")
    assert (call.name, call.attributes["gen_ai.provider.name"]) == ("chat claude-x", "anthropic")
    assert call.attributes["error.type"] == whole.attributes["error.type"] == "BadRequestError"
    assert (call.status.status_code, call.status.description) == (trace.StatusCode.ERROR, None)


def test_each_try_within_a_step_has_a_span_and_a_stop_is_no_failure(store, collected):
    collected.watch(store)
    with store.create("s") as session, suppress(turnlog.TurnCancelled), session.turn("Hi.") as turn:
        with turn.step() as step:
            step.text_delta("cut")
            step.discard()
            step.reply(content="Whole.")
        store.cancel("s")
        with turn.step():
            pass
    assert [span.attributes.get("error.type") for span in collected.spans()] == [None, "retried", None]
    assert collected.spans("invoke_agent")[0].attributes["turnlog.turn.reason"] == "aborted"
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_parallel_tools_with_one_id_each_get_their_own_span(store, collected):
    collected.watch(store)
    calls = [ToolCall("same", "slow", "{}"), ToolCall("same", "broken", "{}")]

    async def use(step, call, other_ended):
        with suppress(KeyError):
            async with step.tool(call) as run:
                collected.tracer.start_span(f"in {call.name}").end()
                if call.name == "broken":
                    raise KeyError
                await other_ended.wait()
                run.result("fine")
        other_ended.set()

    async def main():
        async with store.create() as session, session.turn("Go.") as turn, turn.step() as step:
            ended = asyncio.Event()
            await asyncio.gather(*[use(step, call, ended) for call in step.reply(content=calls).tool_calls])

    asyncio.run(main())
    assert collected.tree()[2:] == ["  execute_tool slow", "    in slow", "  execute_tool broken", "    in broken"]
    assert [span.attributes.get("error.type") for span in collected.spans("execute_tool")] == [None, "KeyError"]


@pytest.mark.parametrize("on_a_bare_thread", [False, True])
def test_a_sub_agent_is_under_the_tool_that_runs_it(store, collected, on_a_bare_thread):
    collected.watch(store)

    def delegate(run):
        with run.child() as child, child.turn("Part.") as turn, turn.step() as step:
            step.reply(content="Done.", model="small")

    with store.create() as session, ThreadPoolExecutor() as pool:
        one_tool_turn(session, lambda run: pool.submit(delegate, run).result() if on_a_bare_thread else delegate(run))
    assert collected.tree()[2:5] == ["  execute_tool look", "    invoke_agent", "      chat small"]


def test_a_generator_that_moves_between_contexts_leaves_none_inside_its_turn(store, collected):
    collected.watch(store)

    def stream(session):
        with session.turn("Hi.") as turn, turn.step() as step:
            for word in ("a", "b"):
                step.text_delta(word)
                yield word
            step.reply()

    with store.create() as session:
        words = stream(session)
        while contextvars.copy_context().run(next, words, None):  # This is how Starlette reads a sync generator.
            pass
    assert collected.tree() == ["invoke_agent", "  chat"]
    assert trace.get_current_span() is trace.INVALID_SPAN


def killed_in_its_tool(url, submitted):
    def die(run):
        tell(trace.get_current_span().get_span_context().trace_id)
        os.kill(os.getpid(), signal.SIGKILL)

    def handler(turn):
        with turn.step() as step:
            step.reply(content=[LOOK])
            with step.tool(LOOK) as run:
                die(run)

    store = turnlog.open(url)
    Collected().watch(store)
    if submitted:
        turnlog.Worker(store, handler).run_one("s")
    one_tool_turn(store.create("s"), die)


def answer(turn):
    with turn.step() as step:
        step.reply(content="Done.")


@pytest.mark.parametrize("submitter_is_traced", [True, False])
def test_one_trace_runs_through_a_submit_and_a_kill(url, collected, submitter_is_traced):
    with turnlog.open(url) as store:
        if submitter_is_traced:
            collected.watch(store)
        with collected.tracer.start_as_current_span("request") as request:
            submission = store.submit("s", "Go.")
    with Child(killed_in_its_tool, url, True) as child:
        (trace_id,) = [child.hear()]
    assert (trace_id == request.get_span_context().trace_id) == submitter_is_traced
    with turnlog.open(url) as store:
        collected.watch(store)
        turnlog.Worker(store, answer).run_one("s")
        assert store.outcome(submission).status == "completed"
        killed = next(store.read("s").events.select("turn/start")).data["trace"]["traceparent"]
    (turn,) = collected.spans("invoke_agent")
    assert (turn.context.trace_id, turn.attributes["turnlog.turn.attempt"]) == (trace_id, 2)
    earlier = turn.links[0].context if submitter_is_traced else turn.parent
    assert f"{earlier.span_id:016x}" in killed
    if submitter_is_traced:
        assert collected.tree() == ["request", "  submit", "    invoke_agent", "      chat"]
    assert [point.value for point in collected.points("turnlog.repairs")] == [1]


def test_only_the_first_turn_after_a_crash_joins_its_trace(path, collected):
    with Child(killed_in_its_tool, str(path), False) as child:
        trace_id = child.hear()
    with turnlog.open(path) as store:
        collected.watch(store)
        with store.resume("s") as session:
            for prompt in (None, "Something else."):
                with session.turn(prompt) as turn:
                    answer(turn)
    assert [span.context.trace_id == trace_id for span in collected.spans("invoke_agent")] == [True, False]


def test_an_approved_call_runs_in_the_trace_that_asked_for_it(store, collected):
    collected.watch(store)
    with store.create("s") as session, session.turn("Pay.") as turn, turn.step() as step:
        step.defer(step.reply(content=[LOOK]).tool_calls[0])
    store.decide("s", store.approvals()[0].key, approve=True)
    with store.resume("s") as session, session.turn() as turn, turn.tool(session.approved_calls[0]) as run:
        run.result("paid")
    assert collected.tree() == ["invoke_agent", "  chat", "  invoke_agent", "    execute_tool look"]


def test_content_is_left_out_unless_asked_for(store, collected):
    def fail(run):
        raise ValueError("secret-error")

    with collected.watch(store), store.create(labels={"user": "secret-label"}) as session:
        one_tool_turn(session)
        with pytest.raises(ValueError, match="secret"):
            one_tool_turn(session, fail)
    assert len(collected.spans()) == 7
    assert "secret" not in "".join(span.to_json() for span in collected.spans())
    collected.exporter.clear()
    with collected.watch(store, content=True), store.create() as session:
        one_tool_turn(session)
        with pytest.raises(ValueError, match="secret"):
            one_tool_turn(session, fail)
    call, (tool, failed) = collected.spans("chat")[1].attributes, collected.spans("execute_tool")
    assert json.loads(call["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "secret-prompt"}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "look", "arguments": LOOK.arguments}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "secret-result"}]},
    ]
    assert json.loads(call["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "secret-reply"}]
    assert tool.attributes["gen_ai.tool.call.arguments"] == LOOK.arguments
    assert tool.attributes["gen_ai.tool.call.result"] == "secret-result"
    assert failed.status.description == "ValueError: secret-error"


def test_the_content_of_a_long_history_is_bounded(store, collected):
    collected.watch(store, content=True)
    with store.create() as session:
        for number in range(40):
            session.user(f"{number} " + "x" * 50_000)
        with session.turn() as turn:
            answer(turn)
    written = collected.spans("chat")[0].attributes["gen_ai.input.messages"]
    assert len(written) <= conventions.MOST_CONTENT
    assert json.loads(written)[-1]["parts"][0]["content"].startswith("39 x")


def test_turns_go_on_while_the_exporter_hangs(store, monkeypatch, caplog):
    release = threading.Event()

    class Hanging(InMemorySpanExporter):
        def export(self, spans):
            release.wait()
            return super().export(spans)

    monkeypatch.setattr(ender, "MOST_WAITING", 6)
    with closing(Collected(Hanging())) as collected, store.create() as session:
        plugin = collected.watch(store)
        for _ in range(3):
            one_tool_turn(session)
        assert not plugin.flush(0)
        release.set()
        assert len(collected.spans()) == 6
    assert [record.message[:24] for record in caplog.records] == ["spans are being dropped,"]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_processor_that_raises_fails_no_turn(store, collected, caplog, hook):
    def broken(self, *args, **kwargs):
        raise RuntimeError("broken")

    collected.tracers.add_span_processor(type("Broken", (SpanProcessor,), {hook: broken})())
    with collected.watch(store):
        submission = store.submit("s", "Go.")
        turnlog.Worker(store, answer).run_one("s")
    assert store.outcome(submission).text == "Done."
    assert "broken" in caplog.text
    caplog.clear()


def test_without_a_tracer_or_after_closing_the_log_holds_no_trace(store, collected):
    with store.create() as session:
        with OpenTelemetryPlugin(store):
            one_tool_turn(session)
            with pytest.raises(turnlog.InvalidState, match="already has"):
                collected.watch(store)
        collected.watch(store).close()
        one_tool_turn(session)
        assert [set(event.data) for event in session.events.select("turn/start")] == [{"turn"}, {"turn"}]
    assert collected.spans() == []


def test_a_frameworks_recording_has_spans_and_leaves_the_callers_context_alone(store, collected):
    from agents import Runner

    from tests.support.agents_sdk import make_agent
    from turnlog.integrations.openai_agents import TurnlogSession

    async def main():
        session = TurnlogSession("s", store)
        with collected.tracer.start_as_current_span("request") as request:
            async with session.recording() as hooks:
                await Runner.run(make_agent(), "weather", session=session, hooks=hooks)
            assert trace.get_current_span() is request

    collected.watch(store)
    asyncio.run(main())
    assert [line.split()[0] for line in collected.tree()] == ["request", "invoke_agent", "chat", "execute_tool", "chat"]


def test_a_reply_inside_the_callers_own_span_leaves_later_spans_under_the_turn(store, collected):
    collected.watch(store)
    with store.create() as session, session.turn("Hello") as turn:
        turns = trace.get_current_span().get_span_context()
        with turn.step() as step:
            with collected.tracer.start_as_current_span("ask") as ask:
                step.reply(content="Hi.", model="m")
                assert trace.get_current_span() is ask
            later = collected.tracer.start_span("later")
            later.end()
    assert ask.parent != turns
    assert later.parent == turns
    assert not trace.get_current_span().get_span_context().is_valid
