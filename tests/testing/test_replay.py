"""`Replay` serves a recorded session through the official clients, and reports how a run differs."""

import asyncio
import json
import random
import signal
import subprocess
import sys

import anthropic
import httpx
import openai
import pytest

import turnlog
from tests.support.clients import APIS, REFUSALS, send
from tests.support.random_sessions import random_edit
from tests.support.requests import png
from turnlog import Image, ToolCall, Usage
from turnlog.operations import export_file
from turnlog.providers import PROVIDERS, openai_chat
from turnlog.testing import Replay, ReplayMismatch

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
USAGE = Usage(input_tokens=7, output_tokens=5, cache_read_tokens=3)


def tools_for(api, description="Read a file."):
    tool = {"name": "read", "description": description}
    return {
        "openai-chat": [{"type": "function", "function": tool | {"parameters": SCHEMA}}],
        "openai-responses": [{"type": "function", **tool, "parameters": SCHEMA}],
        "anthropic": [tool | {"input_schema": SCHEMA}],
        "gemini": [{"function_declarations": [tool | {"parameters": SCHEMA}]}],
    }[api]


@pytest.fixture
def store():
    with turnlog.open(":memory:") as store:
        yield store


@pytest.fixture
def view(store):
    """A session of two turns and three steps. The first step thinks, and makes two calls."""
    calls = [ToolCall("c1", "read", '{"path": "a"}'), ToolCall("c2", "read", '{"path":"é"}')]
    with store.create("bad") as session:
        with session.turn("Why?") as turn:
            with turn.step() as step:
                openai_chat.request(session, model="m", tools=tools_for("openai-chat"), system="Be brief.\nIt is 9:00.")
                step.reply(USAGE, content=[turnlog.Reasoning("Hm."), "Looking.", *calls])
                for call, result in zip(calls, [{"size": 1, "ok": True}, "two"], strict=True):
                    with step.tool(call) as run:
                        run.result(result)
            with turn.step() as step:
                step.reply(USAGE, content="Because\u2028" + "of this. " * 20)
        with session.turn("Sure?") as turn, turn.step() as step:
            step.reply(USAGE, content="Ye", finish="max-tokens")
    return store.read("bad")


def run_agent(store, replay, api="openai-chat", *, stream=False, prompts=None, tool=None, **options):
    """Run the usual loop on a new session, and return its replies."""
    provider, replies = PROVIDERS[api], []
    options = {"model": "m", "tools": tools_for(api), "system": "Be brief.\nIt is 9:00."} | options
    with store.create() as session:
        for prompt in replay.prompts if prompts is None else prompts:
            with session.turn(prompt) as turn:
                while True:
                    with turn.step() as step:
                        response = send(replay.url, api, provider.request(session, **options), stream=stream)
                        replies.append(provider.record(step, response))
                        for call in replies[-1].tool_calls:
                            with step.tool(call) as run:
                                run.result((tool or replay.result)(call.name, call.arguments))
                    if not replies[-1].tool_calls:
                        break
    return replies


def ask(replay, *texts):
    """Send a conversation in which the user and the model take turns, and return the reply's text."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return send(replay.url, "openai-chat", {"model": "m", "messages": messages}).choices[0].message.content


def chat(session, prompt, answer):
    with session.turn(prompt) as turn, turn.step() as step:
        return step.reply(content=answer)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_session_replays_through_any_api(store, view, api, stream):
    with Replay(view) as replay:
        replies = run_agent(store, replay, api, stream=stream)
    assert [reply.text for reply in replies] == [step.reply.text for step in view.steps()]
    assert [reply.finish for reply in replies] == ["tool-calls", "stop", "max-tokens"]
    assert [(c.id, json.loads(c.arguments)["path"]) for c in replies[0].tool_calls] == [("c1", "a"), ("c2", "é")]
    assert replies[0].message.content[0].text == "Hm."
    assert {(r.usage.input_tokens, r.usage.output_tokens, r.usage.cache_read_tokens) for r in replies} == {(7, 5, 3)}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"system": "Be long.\nIt is 9:00."}, "- system: Be brief.\n+ system: Be long."),
        ({"system": None}, "- system: Be brief.\n- system: It is 9:00."),
        ({"prompts": ["Why?", "Really?"]}, "- user: Sure?\n+ user: Really?"),
        ({"tool": lambda name, arguments: "two"}, '- result of read: {"ok": true, "size": 1}\n+ result of read: two'),
        ({"tools": None}, "- tool read: Read a file."),
    ],
)
def test_a_change_is_shown_as_a_diff_in_place_of_the_clients_error(store, view, api, change, shown):
    with pytest.raises(ReplayMismatch) as raised, Replay(view) as replay:
        run_agent(store, replay, api, **change)
    assert shown in str(raised.value)
    assert isinstance(raised.value.__context__, REFUSALS)


def test_a_tools_description_is_compared_unless_tools_are_ignored(store, view):
    changed = tools_for("anthropic", "Read anything.")
    with pytest.raises(ReplayMismatch, match=r"\+ tool read: Read anything"), Replay(view) as replay:
        run_agent(store, replay, "anthropic", tools=changed)
    with Replay(view, ignore_tools=True) as replay:
        assert len(run_agent(store, replay, "anthropic", tools=changed)) == 3


def test_the_spelling_of_json_and_ignored_text_make_no_difference(store, view):
    results = iter(['{\n "ok":true, "size": 1.0}', "two\r\n"])
    with Replay(view, ignore=r"\d+:\d\d") as replay:
        run_agent(store, replay, system="Be brief.\n\nIt is 17:30.", tool=lambda *call: next(results))
    with pytest.raises(ReplayMismatch, match="It was"), Replay(view, ignore=r"\d+:\d\d") as replay:
        run_agent(store, replay, system="Be brief.\nIt was 17:30.")


def test_too_few_and_too_many_requests_are_mismatches(store, view):
    with pytest.raises(ReplayMismatch, match="never asked for step 3 of 3"), Replay(view) as replay:
        run_agent(store, replay, prompts=["Why?"])
    with pytest.raises(ReplayMismatch, match="after the last"), Replay(view) as replay:
        run_agent(store, replay, prompts=["Why?", "Sure?", "More?"])


def test_a_mismatch_that_the_program_swallows_is_still_raised(store, view):
    with pytest.raises(ReplayMismatch, match="step 1 of 3"), Replay(view) as replay, pytest.raises(REFUSALS):
        ask(replay, "Other")


def test_the_programs_own_error_is_not_hidden_by_the_steps_that_it_left(view):
    with pytest.raises(ZeroDivisionError, match="never asked for step 1"), Replay(view):
        raise ZeroDivisionError


def test_a_result_is_found_by_what_its_arguments_mean(view):
    replay = Replay(view)
    assert replay.result("read", {"path": "é"}) == replay.result("read", '{ "path": "\\u00e9" }') == "two"
    with pytest.raises(ReplayMismatch, match=r'no result of read for \{"path": "b"}'):
        replay.result("read", {"path": "b"})


def test_a_diff_of_long_texts_is_short_and_safe_to_print(store):
    session = store.create()
    chat(session, "x" * 5000 + "old" + "y" * 5000 + "\nline" * 5000, "OK")
    with pytest.raises(ReplayMismatch) as raised, Replay(session) as replay:
        ask(replay, "x" * 5000 + "\x1b[2Jnew" + "y" * 5000 + "\nother" * 5000)
    message = str(raised.value)
    assert (len(message) < 700, "xoldy" in message, r"x\x1b[2Jnewy" in message) == (True, True, True)


@pytest.mark.parametrize("api", APIS)
def test_images_are_served_to_the_test_and_compared_by_their_bytes(store, api):
    session, call = store.create(), ToolCall("c", "read", "not json")
    with session.turn(["See", png()]) as turn:
        with turn.step() as step:
            step.reply(content=[call])
            with step.tool(call) as run:
                run.result([png()])
        with turn.step() as step:
            step.reply(content="A dot.")
    with Replay(session) as replay:
        assert run_agent(store, replay, api)[-1].text == "A dot."
    with pytest.raises(ReplayMismatch, match=r"- user: \[attachment"), Replay(session) as replay:
        run_agent(store, replay, api, prompts=[["See", Image(url="https://example.com/a.png")]])


def test_a_system_prompt_that_cannot_be_checked_gives_one_warning(store, caplog):
    session = store.create()
    chat(session, "Hi", "Hello")
    chat(session, "Bye", "Bye")
    with Replay(session) as replay:
        run_agent(store, replay)
    assert caplog.text.count("logged no system prompt") == 1


def test_a_recorded_budget_and_a_models_rules_are_allowed_for(store):
    session = store.create()
    for number in range(3):
        with session.turn(f"Prompt {number}") as turn, turn.step() as step:
            openai_chat.request(session, model="m", system="Hi", keep_messages=1)
            step.reply(content="OK")
    with Replay(session) as replay:
        assert len(run_agent(store, replay, system="Hi", keep_messages=1, model="gemma-2", tools=[])) == 3


def test_a_rewound_step_is_required_only_if_asked_for(store):
    session = store.create()
    session.rewind(before=chat(session, "Hi", "First").message.seq)
    chat(session, None, "Second")
    with Replay(session) as replay:
        assert (replay.prompts, ask(replay, "Hi")) == (["Hi"], "Second")
    with Replay(session, rewound=True) as replay:
        assert [ask(replay, "Hi"), ask(replay, "Hi")] == ["First", "Second"]


def test_a_compactions_summary_answers_the_request_for_it(store):
    session = store.create()
    chat(session, "Hi", "Hello")
    chat(session, "And?", "Well")
    session.compact(session.plan_compaction(keep_tokens=1), "We met.")
    chat(session, "Bye", "Bye!")

    def run(replay, last):
        ask(replay, "Hi")
        ask(replay, "Hi", "Hello", "And?")
        summary = ask(replay, "Summarise this.")
        return ask(replay, *last(summary))

    with Replay(session) as replay:
        assert run(replay, lambda summary: [f"{summary}\nBye"]) == "Bye!"
    with pytest.raises(ReplayMismatch, match="step 3 of 3"), Replay(session) as replay:
        run(replay, lambda summary: ["Other\nBye"])


def test_a_replay_can_start_at_a_later_turn(store, view):
    start = [event.seq for event in view.events.select("turn/start")][1]
    with Replay(view, start=start) as replay, store.fork(view, at=start - 1) as fork, fork.turn(*replay.prompts):
        request = openai_chat.request(fork, model="m", tools=tools_for("openai-chat"), system="Be brief.\nIt is 9:00.")
        assert send(replay.url, "openai-chat", request).choices[0].message.content == "Ye"


def test_several_sessions_are_served_in_any_order(store):
    first, second = store.create(), store.create()
    chat(first, "One", "1")
    chat(second, "Two", "2")
    with Replay([first, second]) as replay:
        assert [ask(replay, "Two"), ask(replay, "One")] == ["2", "1"]


@pytest.mark.parametrize("seed", range(8))
def test_an_edited_session_replays_step_by_step(store, seed):
    rng, session, provider, requests = random.Random(seed), store.create(), PROVIDERS[APIS[seed % 4]], []
    for number in range(6):
        with session.turn(f"Prompt {number}") as turn, turn.step() as step:
            requests.append(provider.request(session, model="m"))
            step.reply(content=[f"Reply {number}", ToolCall("same id", "a b", "{")])
        random_edit(session, rng)
    with Replay(session, rewound=True) as replay:
        for number, request in enumerate(requests):
            assert f"Reply {number}" in send(replay.url, APIS[seed % 4], request).model_dump_json()


def test_the_sdks_stream_helpers_and_a_previous_response_id_work(store):
    session = store.create()
    for text in ("1", "2", "3"):
        chat(session, "Next", text)
    with Replay(session) as replay, openai.OpenAI(base_url=f"{replay.url}/v1", api_key="none") as client:
        with client.responses.stream(model="m", input="Next") as stream:
            first = stream.get_final_response()
        second = client.responses.create(model="m", input="Next", previous_response_id=first.id)
        texts = ["Next", "1", "Next", "2", "Next"]
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        claude = anthropic.Anthropic(base_url=replay.url, api_key="none")
        with claude, claude.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
            assert [first.output_text, second.output_text, stream.get_final_text()] == ["1", "2", "3"]


def test_an_export_is_a_source_however_it_was_saved(store, view, tmp_path):
    path = tmp_path / "bad.jsonl"
    export_file(store, "bad", path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))

    async def run():
        async with Replay(path) as replay:
            return await asyncio.to_thread(run_agent, store, replay)

    assert len(asyncio.run(run())) == 3


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-20], lambda data: b'{"role": "user"}\n'])
def test_a_file_that_is_not_a_whole_export_is_refused(store, view, tmp_path, damage):
    path = tmp_path / "bad.jsonl"
    export_file(store, "bad", path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(turnlog.InvalidInput, match="cannot be replayed"):
        Replay(path)


def test_bad_arguments_are_refused(store, view):
    for source, options in [(store.create(), {}), (7, {}), (view, {"ignore": "("}), (view, {"start": 999})]:
        with pytest.raises(turnlog.InvalidInput):
            Replay(source, **options)


def test_only_a_local_programs_model_calls_are_answered(store):
    session = store.create()
    chat(session, "Hi", "Hello")
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    with Replay(session) as replay, httpx.Client(base_url=replay.url) as client:
        assert replay.url.startswith("http://127.0.0.1:")
        for headers in ({"Origin": "https://example.com"}, {"Host": "example.com"}):
            assert client.post("/v1/messages", json=body, headers=headers).status_code == 403
        origin = f"http://127.0.0.1:{client.base_url.port}"
        for guess in ("", f"/{'0' * 32}"):
            assert client.post(f"{origin}{guess}/v1/messages", json=body).status_code == 403
        assert client.post("/v1/messages/count_tokens", json=body).status_code == 404
        assert client.post("/v1/messages", content=b"[" * 100_000).status_code == 400
        assert client.post("/v1/messages", json=body).status_code == 200


@pytest.mark.parametrize(
    ("prompt", "status", "said"), [("Hi", 0, "matched"), ("Ho", 1, "+ user: Ho"), (None, 1, "never")]
)
def test_the_command_serves_a_session_and_reports_the_outcome(tmp_path, prompt, status, said):
    if prompt is None and sys.platform == "win32":
        pytest.skip("Windows cannot send Ctrl-C to one process")
    with turnlog.open(tmp_path / "s.db") as store, store.create("s") as session:
        chat(session, "Hi", "Hello")
    command = [sys.executable, "-m", "turnlog.cli", "--store", str(tmp_path / "s.db"), "replay", "s", "--json"]
    # A test run that a shell started in the background ignores Ctrl-C, and its children would inherit that.
    heed_ctrl_c = None if prompt else lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        try:
            announced = json.loads(process.stdout.readline())
            if prompt is None:
                process.send_signal(signal.SIGINT)
            else:
                httpx.post(f"{announced['url']}/v1/responses", json={"model": "m", "input": prompt})
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (announced["prompts"], process.returncode, said in errors) == (["Hi"], status, True)


def post_chat(replay, prompt="Hi", system=None, **fields):
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": prompt}]
    return httpx.post(f"{replay.url}/v1/chat/completions", json={"model": "m", "messages": messages, **fields})


@pytest.fixture
def bare(store):
    """A session that logged neither its system prompt nor its tools."""
    with store.create("bare") as session:
        session.user("Hi")
        session.assistant("Hello")
    return store.read("bare")


def test_a_tool_is_a_difference_where_none_was_offered(store):
    with store.create("s") as session, session.turn("Hi") as turn, turn.step() as step:
        openai_chat.request(session, model="m")
        step.reply(content="Hello")
    with pytest.raises(ReplayMismatch, match=r"\+ tool read: Read a file"), Replay(store.read("s")) as replay:
        post_chat(replay, tools=tools_for("openai-chat"))


def test_tools_that_cannot_be_checked_are_warned_of(bare, caplog):
    with Replay(bare) as replay:
        post_chat(replay, tools=tools_for("openai-chat"))
    assert "logged no tools" in caplog.text


def test_an_empty_system_prompt_expects_none(bare):
    with pytest.raises(ReplayMismatch, match=r"\+ system: New"), Replay(bare, system="") as replay:
        post_chat(replay, system="New")
    with Replay(bare, system="") as replay:
        post_chat(replay)


@pytest.mark.parametrize(("prompt", "said"), [("Bye", "differs"), (None, "never asked")])
def test_a_program_that_exits_with_success_does_not_hide_a_mismatch(bare, prompt, said):
    def main(replay):
        if prompt:
            post_chat(replay, prompt)
        sys.exit(0)

    with pytest.raises((ReplayMismatch, SystemExit)) as raised, Replay(bare) as replay:
        main(replay)
    assert said in str(raised.value)


def test_the_command_checks_a_system_prompt_from_a_file(tmp_path):
    with turnlog.open(tmp_path / "s.db") as store, store.create("s") as session:
        chat(session, "Hi", "Hello")
    (tmp_path / "system.txt").write_bytes("Be brief.\r\n".encode("utf-8-sig"))
    command = [sys.executable, "-m", "turnlog.cli", "--store", "s.db", "replay", "s", "--json"]
    command += ["--system-file", "system.txt"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            httpx.post(f"{url}/v1/responses", json={"model": "m", "input": "Hi", "instructions": "Be long."})
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "- system: Be brief.\n+ system: Be long." in errors
