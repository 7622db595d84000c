"""The SDK's real CLI runs against a loopback model. Each run has a new home, so only the store carries a session."""

import asyncio
import json
import os
import sys
import time
from contextlib import aclosing, nullcontext
from pathlib import Path

import pytest
from claude_agent_sdk import MirrorErrorMessage, project_key_for_directory, query
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

import turnlog
from tests.support.children import tell
from tests.support.claude_entries import SESSION
from tests.support.claude_runner import ClaudeServer, run, run_program, runner
from tests.support.model_server import Answer
from tests.support.validators import Rejected
from turnlog.integrations import RedactedMeanwhile
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.operations import verify
from turnlog.testing import Replay, ReplayMismatch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the runner is killed as a process group")
TOKENS_PER_CALL = 120
SECRET = "example-key-123"
TASK = {"description": "Refund", "prompt": "Refund c", "subagent_type": "clerk", "run_in_background": False}


def refund(order):
    return "mcp__shop__refund", {"order": order}


def key_of(folder):
    return {"project_key": project_key_for_directory(folder / "project"), "session_id": SESSION}


def endings(store, id):
    return [event.data["reason"]["kind"] for event in store.read(id).events.select("turn/end")]


def texts(store, id):
    return [message.text for message in store.read(id).derive_messages()]


def refunds(folder):
    file = folder / "project" / "refunds.txt"
    return file.read_text().split() if file.exists() else []


async def collect(messages):
    return [message async for message in messages]


def files_with(text, folder):
    """Return the files in the CLI's homes that have a text."""
    return [file for file in folder.glob("home-*/**/*") if file.is_file() and text.encode() in file.read_bytes()]


def test_a_runner_that_is_killed_in_a_tool_carries_on_elsewhere(url, tmp_path):
    id = TurnlogSessionStore.id_of(key_of(tmp_path))
    answers = Answer("Refunding.", calls=[refund("a"), refund("stuck")]), Answer("One refund is in doubt.")
    with ClaudeServer(*answers) as server, turnlog.open(url) as store:
        with runner(tmp_path, url, server, "Refund both", session_id=SESSION) as process:
            while "stuck" not in refunds(tmp_path) or not store.search("Refunded"):
                assert not process.has_ended()
                time.sleep(0.1)
        assert (store.read(id).status, endings(store, id)) == ("interrupted", [])
        (result,) = run(tmp_path, url, server, "Carry on", resume=SESSION, use_query=True)
        assert (endings(store, id), verify(store).ok) == (["interrupted", "completed"], True)

        assert (result["text"], server.rejections, refunds(tmp_path)) == ("One refund is in doubt.", [], ["a", "stuck"])
        sent = json.dumps(server.requests[-1][1]["messages"])
        assert [text for text in ("Refund both", "Refunded a.", "outcome is unknown") if text not in sent] == []
        view = store.read(id)
        assert [event.data["isError"] for event in view.events.select("tool/result")] == [False, True]
        assert (view.status, store.usage().total.total) == ("idle", 2 * TOKENS_PER_CALL)


def test_reported_tokens_equal_spent_tokens_with_a_sub_agent_and_a_summary(url, tmp_path):
    answers = [
        Answer("Refunding.", calls=[refund("a"), refund("b")]),
        Answer("Delegating.", calls=[("Agent", TASK)]),
        Answer(calls=[refund("c")]),
        Answer("The clerk is done."),
        Answer("All done."),
        Answer("<summary>Three refunds.</summary>"),
        Answer("Goodbye."),
    ]
    id = TurnlogSessionStore.id_of(key_of(tmp_path))
    with ClaudeServer(*answers) as server:
        run(tmp_path, url, server, "Refund a, b and c", "/compact", "Thanks", session_id=SESSION)
    assert (len(server.requests), server.rejections) == (7, [])

    with turnlog.open(url) as store:
        assert {row.status for row in store.list()} == {"idle"}
        assert endings(store, id) == ["completed"] * 2
        assert store.read(id).header.cwd == str(tmp_path / "project")
        total = store.usage(session=id, labels={"user": "ann"}).total
        assert (total.total, total.unreported_calls) == (7 * TOKENS_PER_CALL, 0)
        (clerk,) = store.list(parent=id)
        assert store.read(clerk.id).derive_messages()[-1].text == "The clerk is done."
        summary, preserved, *_, last = store.read(id).derive_messages()
        assert ("Three refunds." in summary.text, preserved.text, last.text) == (True, "All done.", "Goodbye.")

    assert files_with("The clerk is done", tmp_path) == []


def spent(url):
    with turnlog.open(url) as store:
        total = store.usage().total
        return total.total / TOKENS_PER_CALL, total.unreported_calls


def test_a_summary_is_counted_after_a_killed_run_and_in_a_fork(path, tmp_path):
    summary = Answer("<summary>A refund.</summary>")
    answers = Answer("Hello."), Answer(calls=[refund("stuck")]), summary, Answer("Fine."), summary, Answer("Anew.")
    with ClaudeServer(*answers) as server:
        run(tmp_path, path, server, "Hello", session_id=SESSION, use_query=True)
        with runner(tmp_path, path, server, "Refund", resume=SESSION) as process:
            while spent(path) != (2, 0):
                assert not process.has_ended()
                time.sleep(0.1)
        run(tmp_path, path, server, "/compact", "How are you?", resume=SESSION)
        assert spent(path) == (4, 0)
        run(tmp_path, path, server, "/compact", "/clear", "Hello", resume=SESSION, fork_session=True)
    assert (spent(path), len(server.requests)) == ((6, 0), 6)


def test_a_store_that_is_passed_by_hand_counts_a_resumed_runs_summary(path, tmp_path):
    with ClaudeServer(Answer("Hello."), Answer("<summary>A greeting.</summary>")) as server:
        run(tmp_path, path, server, "Hello", session_id=SESSION, use_query=True, bare=True)
        (file,) = tmp_path.glob(f"home-*/config/projects/*/{SESSION}.jsonl")
        written = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
        with turnlog.open(path) as store:
            loaded = asyncio.run(TurnlogSessionStore(store).load(key_of(tmp_path)))
        assert [entry for entry in loaded if "uuid" in entry] == [entry for entry in written if "uuid" in entry]
        run(tmp_path, path, server, "/compact", resume=SESSION, use_query=True, bare=True)
    assert (spent(path), len(server.requests)) == ((2, 0), 2)


def test_a_reply_that_reaches_the_store_after_its_result_is_counted_once(path, tmp_path):
    async def program(agent):
        store, held = type(agent.sessions).append, []

        async def append(self, key, entries):
            if "subpath" in key:
                held.append((self, key, entries))
            else:
                await store(self, key, entries)

        type(agent.sessions).append = append
        async for _ in agent.query("Refund c"):
            pass
        for call in held:
            await store(*call)

    with ClaudeServer(Answer(calls=[("Agent", TASK)]), Answer("The clerk is done."), Answer("Done.")) as server:
        run_program(tmp_path, path, server, program)
    with turnlog.open(path) as store:
        assert store.search("clerk is done", labels={"user": "ann"})
        assert len(store.list()) == 2
    assert spent(path) == (3, 0)


class FullServer(ClaudeServer):
    """This server says that the context is full in place of a summary, so that the CLI asks for one."""

    def respond(self, provider, body):
        if self.answers[0].text.startswith("<summary>") and not self.rejections:
            raise Rejected("prompt is too long: 250000 tokens > 200000 maximum")
        return super().respond(provider, body)


@pytest.mark.parametrize("bare", [False, True])
def test_a_sub_agents_summary_is_counted(path, tmp_path, bare):
    answers = [
        Answer(calls=[("Agent", TASK)]),
        Answer(calls=[refund("b")]),
        Answer(calls=[refund("c")]),
        Answer("<summary>Two refunds.</summary>"),
        Answer("The clerk is done."),
        Answer("Done."),
    ]
    with FullServer(*answers) as server:
        run(tmp_path, path, server, "Refund b and c", session_id=SESSION, use_query=True, bare=bare)
    assert (spent(path), len(server.requests)) == ((6, 0), 6)
    with turnlog.open(path) as store:
        (clerk,) = store.list(parent=TurnlogSessionStore.id_of(key_of(tmp_path)))
        assert store.read(clerk.id).derive_messages()[0].kind == "summary"
        assert store.usage(session=clerk.id).total.unreported_calls == 0


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("start", ["session_id", "resume"])
def test_an_erased_run_stores_nothing_more_and_its_id_can_be_used_again(path, tmp_path, bare, start):
    async def program(agent):
        async def refusals(prompt, **options):
            messages = [message async for message in agent.query(prompt, bare=bare, **options)]
            return {"was deleted" in each.error for each in messages if isinstance(each, MirrorErrorMessage)}

        async def erase_and_begin_again():
            while start == "session_id" and not await agent.store.asearch("private"):
                await asyncio.sleep(0.02)
            await agent.sessions.delete(key_of(tmp_path))
            tell(sorted(await refusals("Afresh", session_id=SESSION, env={"CLAUDE_CONFIG_DIR": str(tmp_path / "b")})))

        agent.on_refund = erase_and_begin_again
        # With batched flushes, a resumed run has stored nothing yet when its session is erased.
        flush = "eager" if start == "session_id" else "batched"
        tell(sorted(await refusals("Something private", session_store_flush=flush, **{start: SESSION})))

    answers = [Answer("Hello.")] * (start == "resume") + [Answer(calls=[refund("a")]), Answer("Hi."), Answer("private")]
    with ClaudeServer(*answers) as server:
        if start == "resume":
            run(tmp_path, path, server, "Hello", session_id=SESSION)
        assert run_program(tmp_path, path, server, program) == [[], [True]]
    with turnlog.open(path) as store:
        (row,) = store.list()
        assert [message.text for message in store.read(row.id).derive_messages()] == ["Afresh", "Hi."]
        assert "private" not in str(asyncio.run(TurnlogSessionStore(store).load(key_of(tmp_path))))
    assert bare or files_with("Something private", tmp_path) == []


def test_an_id_is_refused_while_it_is_stored_and_free_on_the_same_host_once_deleted(path, tmp_path):
    async def program(agent):
        await collect(agent.query("Something private", session_id=SESSION))
        with pytest.raises(turnlog.SessionExists, match="Pass it as `resume`"):
            await collect(agent.query("Again", session_id=SESSION))
        with pytest.raises(turnlog.SessionExists, match="Pass it as `resume`"):
            await agent.sessions.client(agent.options(session_id=SESSION)).connect()
        await agent.store.aerase(labels={"user": "ann"})
        assert files_with("Something private", tmp_path) == []
        tell((await collect(agent.query("Afresh", session_id=SESSION)))[-1].result)

    with ClaudeServer(Answer("Noted."), Answer("Hi.")) as server:
        assert run_program(tmp_path, path, server, program) == ["Hi."]


@pytest.mark.parametrize(("start", "use_query"), [("session_id", True), ("resume", False)])
def test_what_the_cli_does_after_the_sdk_stops_reading_is_stored(path, tmp_path, start, use_query):
    async def program(agent):
        async def stuck():
            while not refunds(tmp_path):
                await asyncio.sleep(0.02)

        if use_query:
            reading = asyncio.create_task(collect(agent.query("Refund", **{start: SESSION})))
            await stuck()
            reading.cancel()
            await asyncio.wait([reading])
        else:
            async with agent.sessions.client(agent.options(**{start: SESSION})) as client:
                await client.query("Refund")
                await stuck()

    answers = [Answer("Hello.")] * (start == "resume") + [Answer(calls=[refund("stuck")]), Answer("It is in doubt.")]
    with ClaudeServer(*answers) as server:
        if start == "resume":
            run(tmp_path, path, server, "Hello", session_id=SESSION)
        run_program(tmp_path, path, server, program)
    assert (spent(path), len(server.requests)) == ((len(answers), 0), len(answers))
    with turnlog.open(path) as store:
        view = store.read(TurnlogSessionStore.id_of(key_of(tmp_path)))
        assert (view.status, view.derive_messages()[-1].text) == ("idle", "It is in doubt.")


@pytest.mark.parametrize("start", [{}, {"resume": SESSION}])
@pytest.mark.parametrize("use_query", [False, True])
def test_a_run_that_is_left_at_once_is_stored_whole(path, tmp_path, start, use_query):
    async def program(agent):
        if start:
            await collect(agent.query("Hello", session_id=SESSION))
        if use_query:
            async with aclosing(agent.query("Something private", **start)) as messages:
                await anext(messages)
        else:
            async with agent.sessions.client(agent.options(**start)) as client:
                await client.query("Something private")
        (row,) = agent.store.list()
        tell([row.status, agent.store.read(row.id).derive_messages()[-1].text])

    answers = [Answer("Hello.")] * len(start) + [Answer("Noted.")]
    with ClaudeServer(*answers) as server:
        assert run_program(tmp_path, path, server, program) == [["idle", "Noted."]]
    assert (spent(path), files_with("Something private", tmp_path)) == ((len(answers), 0), [])


@pytest.mark.parametrize("is_read", [False, True])
def test_a_fork_has_its_sources_history_however_soon_it_is_left(path, tmp_path, is_read):
    async def program(agent):
        await collect(agent.query("Something private", session_id=SESSION))
        async with agent.sessions.client(agent.options(resume=SESSION, fork_session=True)) as client:
            await client.query("And now?")
            if is_read:
                await collect(client.receive_response())
        tell(sorted(texts(agent.store, row.id) for row in agent.store.list()))

    with ClaudeServer(Answer("Noted."), Answer("Forked.")) as server:
        (histories,) = run_program(tmp_path, path, server, program)
    assert histories == [["Something private", "Noted."], ["Something private", "Noted.", "And now?", "Forked."]]
    assert (spent(path), files_with("Something private", tmp_path)) == ((2, 0), [])


@pytest.mark.parametrize("cause", ["the store has closed", "a later run has written"])
def test_a_resumed_runs_files_are_kept_without_its_credentials_if_the_store_lacks_them(path, tmp_path, cause):
    async def program(agent):
        Path(os.environ["CLAUDE_CONFIG_DIR"], ".credentials.json").write_text('{"token": "made-up-token"}')
        await collect(agent.query("Hello", session_id=SESSION))
        async with agent.sessions.client(agent.options(resume=SESSION)) as client:
            assert len(files_with("made-up-token", tmp_path)) == 2
            if cause == "the store has closed":
                await agent.store.aclose()
            else:
                await collect(agent.query("Never mind", resume=SESSION))
            await client.query("Too late")

    later = ["Never mind", "Hi."] * (cause == "a later run has written")
    with ClaudeServer(*[Answer("Hi.")] * 3) as server:
        run_program(tmp_path, path, server, program)
    with turnlog.open(path) as store:
        assert texts(store, TurnlogSessionStore.id_of(key_of(tmp_path))) == ["Hello", "Hi.", *later]
    (kept,) = files_with("Too late", tmp_path)
    assert (kept.name, kept.parents[2].stat().st_mode & 0o777) == (f"{SESSION}.jsonl", 0o700)
    assert [file.parent.name for file in files_with("made-up-token", tmp_path)] == ["config"]


def test_a_resumed_query_that_is_cancelled_before_its_first_message_is_stored(path, tmp_path):
    async def program(agent):
        async def write_and_cancel(transport, data):
            await write(transport, data)
            if "And now?" in data:
                reading.cancel()

        await collect(agent.query("Hello", session_id=SESSION))
        write, SubprocessCLITransport.write = SubprocessCLITransport.write, write_and_cancel
        reading = asyncio.create_task(collect(agent.query("And now?", resume=SESSION)))
        await asyncio.wait([reading])
        tell([reading.cancelled(), *texts(agent.store, agent.sessions.id_of(key_of(tmp_path)))])

    with ClaudeServer(Answer("Hi."), Answer("Done.")) as server:
        assert run_program(tmp_path, path, server, program) == [[True, "Hello", "Hi.", "And now?", "Done."]]


def holders(path):
    with turnlog.open(path) as store:
        return [row.id for row in store.list() if SECRET.encode() in turnlog.to_json(store.read(row.id).events)]


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("in_sub_agent", [False, True])
def test_a_run_does_not_store_a_secret_again_after_a_redaction(path, tmp_path, bare, in_sub_agent):
    async def program(agent):
        async def redact():
            while not await agent.store.asearch("Refunding"):
                await asyncio.sleep(0.02)
            assert (await agent.store.aredact(SECRET)).sessions

        agent.on_refund = redact
        with nullcontext() if bare else pytest.raises(RedactedMeanwhile):
            await collect(agent.query(SECRET, bare=bare, session_id=SESSION, session_store_flush="eager"))
        await collect(agent.query("Again", resume=SESSION))
        tell(texts(agent.store, agent.sessions.id_of(key_of(tmp_path)))[-2:])

    answers = [Answer("Refunding.", calls=[refund("a")]), Answer(f"You said {SECRET}.")]
    if in_sub_agent:
        answers = [Answer(calls=[("Agent", TASK)]), *answers, answers[-1]]
    with ClaudeServer(*answers, Answer("Hi.")) as server:
        assert run_program(tmp_path, path, server, program) == [["Again", "Hi."]]
    assert (holders(path), spent(path)) == ([], (len(answers) + 1, 0))
    assert bare or files_with(SECRET, tmp_path) == []


@pytest.mark.parametrize("removal", ["redact", "erase"])
def test_a_fork_does_not_bring_back_what_was_removed_before_its_first_prompt(path, tmp_path, removal):
    async def program(agent):
        await collect(agent.query(SECRET, session_id=SESSION))
        async with agent.sessions.client(agent.options(resume=SESSION, fork_session=True)) as client:
            await (agent.store.aredact(SECRET) if removal == "redact" else agent.store.aerase(labels={"user": "ann"}))
            await client.query("And now?")
            with pytest.raises(RedactedMeanwhile) if removal == "redact" else nullcontext():
                await collect(client.receive_response())

    with ClaudeServer(Answer("Noted."), Answer(f"You said {SECRET}.")) as server:
        run_program(tmp_path, path, server, program)
    assert holders(path) == []
    assert removal == "redact" or files_with(SECRET, tmp_path) == []


def test_a_client_that_connects_again_begins_another_session(path, tmp_path):
    async def program(agent):
        client = agent.sessions.client(agent.options())
        for _ in range(2):
            async with client:
                await client.query("Hello")
                await collect(client.receive_response())
        tell(len(agent.store.list()))

    with ClaudeServer(Answer("Hi."), Answer("Hi.")) as server:
        assert run_program(tmp_path, path, server, program) == [2]


@pytest.mark.parametrize("use_query", [False, True])
def test_a_resumed_run_that_is_stopped_keeps_its_sub_agents_last_entries(path, tmp_path, use_query):
    async def program(agent):
        async def read():
            if use_query:
                await collect(agent.query("Refund", resume=SESSION))
                return
            async with agent.sessions.client(agent.options(resume=SESSION)) as client:
                await client.query("Refund")
                await collect(client.receive_response())

        await collect(agent.query("Hello", session_id=SESSION))
        reading = asyncio.create_task(read())
        while not refunds(tmp_path):
            await asyncio.sleep(0.02)
        reading.cancel()
        await asyncio.wait([reading])

    calls = Answer(calls=[("Agent", TASK)]), Answer(calls=[refund("stuck")])
    with ClaudeServer(Answer("Hello."), *calls, Answer("The clerk is in doubt."), Answer("Sorry.")) as server:
        run_program(tmp_path, path, server, program)
    with turnlog.open(path) as store:
        (clerk,) = store.list(parent=TurnlogSessionStore.id_of(key_of(tmp_path)))
        assert (clerk.status, store.read(clerk.id).derive_messages()[-1].text) == ("idle", "The clerk is in doubt.")
    assert (spent(path), list(tmp_path.glob("home-*/claude-resume-*"))) == ((5, 0), [])


def test_a_long_output_is_moved_to_the_store(path, tmp_path):
    call = "Bash", {"command": "seq 100000 120000"}
    with ClaudeServer(*[Answer(calls=[call]), Answer("Done.")] * 2) as server:
        for start in "session_id", "resume":
            run(tmp_path, path, server, "Count", builtins=["Bash"], **{start: SESSION})
    with turnlog.open(path) as store:
        events = store.read(TurnlogSessionStore.id_of(key_of(tmp_path))).events.select("claude-agent-sdk/output")
        assert [event.data["output"].split() for event in events] == [list(map(str, range(100000, 120001)))] * 2
    assert files_with("110000\n110001", tmp_path) == []


def test_a_session_that_the_plain_cli_began_keeps_its_files(path, tmp_path):
    async def program(agent):
        async def erase():
            while not await agent.store.asearch("Carry"):
                await asyncio.sleep(0.02)
            await agent.sessions.delete(key_of(tmp_path))

        await collect(query(prompt="Refund c", options=agent.options(session_id=SESSION)))
        with pytest.raises(Exception, match="exit code"):
            await collect(agent.query("Again", session_id=SESSION))
        agent.on_refund = erase
        await collect(agent.query("Carry on", extra_args={"resume": SESSION}))

    first = Answer(calls=[("Agent", TASK)]), Answer("The clerk is done."), Answer("Done.")
    with ClaudeServer(*first, Answer(calls=[refund("a")]), Answer("Fine.")) as server:
        run_program(tmp_path, path, server, program)
    kept = [file.name for file in files_with("The clerk is done", tmp_path) if file.suffix == ".jsonl"]
    assert sorted(name[:6] for name in kept) == [SESSION[:6], "agent-"]


def test_the_clis_own_file_brings_back_no_session_that_is_erased_or_anothers(path, tmp_path):
    async def program(agent):
        async def ask(prompt, **options):
            return await collect(agent.query(prompt, **options))

        await ask("Something private", bare=True, session_id=SESSION, extra_args={"name": "mine"})
        agent.sessions = TurnlogSessionStore(agent.store, labels={"user": "bob"})
        await ask("Hello", continue_conversation=True)
        with pytest.raises(turnlog.InvalidInput, match="not a session id"):
            await ask("Hello", resume="mine")
        for bare in False, True:
            with pytest.raises(RuntimeError, match="is not stored"):
                await ask("Hello", resume=SESSION, cwd=tmp_path, bare=bare)
        await agent.store.aerase(labels={"user": "ann"})
        for bare in False, True:
            with pytest.raises(RuntimeError, match="is not stored"):
                await ask("Hello", resume=SESSION, fork_session=True, bare=bare)

    with ClaudeServer(Answer("Noted."), Answer("Hello.")) as server:
        run_program(tmp_path, path, server, program)
    assert ["Something private" in json.dumps(body) for _, body in server.requests] == [True, False]


def test_the_agents_shell_is_not_given_the_stores_key(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_ENCRYPTION_KEY", key := f"turnlog-key-{7:064}")
    with ClaudeServer(Answer(calls=[("Bash", {"command": "env"})]), Answer("Done.")) as server:
        run(tmp_path, path, server, "Look around", builtins=["Bash"], env={"SHOP": "open"})
    sent = json.dumps(server.requests[-1][1])
    assert ("SHOP=open" in sent, key in sent) == (True, False)


def test_only_the_unchanged_agent_passes_under_replay(path, tmp_path):
    def replayed(**changes):
        with (
            Replay(view) as replay,
            runner(tmp_path, ":memory:", replay, *replay.prompts, **options | changes) as process,
        ):
            return [result["text"] for result in process.join()]

    options = {"system_prompt": "Be brief."}
    with ClaudeServer(Answer("Refunding.", calls=[refund("a")]), Answer("Done."), Answer("Bye.")) as server:
        run(tmp_path, path, server, "Refund a", "Thanks", **options)
    with turnlog.open(path) as store:
        view = store.read(store.list()[0].id)
        assert len(list(view.events.select("request/header"))) == 1
        assert replayed() == ["Done.", "Bye."]
        with pytest.raises(ReplayMismatch, match=r"(?s)step 1 of.*- system: Be brief.\n\+ system: Be kind."):
            replayed(system_prompt="Be kind.")
        with pytest.raises(ReplayMismatch, match=r"\+ tool mcp__shop__refund: Pay back."):
            replayed(description="Pay back.")


def test_a_session_with_thinking_carries_on_after_a_redaction(path, tmp_path):
    secret = "hunter2-0123456789"
    with ClaudeServer(Answer("Noted.", thinking=f"They said {secret}."), Answer("Still here.")) as server:
        run(tmp_path, path, server, f"My password is {secret}", session_id=SESSION)
        with turnlog.open(path) as store:
            store.redact(secret)
        (result,) = run(tmp_path, path, server, "Are you there?", resume=SESSION)
    assert (result["text"], server.rejections) == ("Still here.", [])
    sent = json.dumps(server.requests[-1][1])
    assert ("Noted." in sent, secret in sent) == (True, False)
