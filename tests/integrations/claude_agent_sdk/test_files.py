"""A run's file is removed only when the store has what it holds. `test_runner.py` has the real CLI's files."""

import asyncio
import json
import os
from contextlib import suppress

import pytest

from tests.support.claude_entries import SESSION, Chat
from turnlog.integrations import unpack
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.claude_agent_sdk.files import Files

KEY = {"project_key": "shop", "session_id": SESSION}
TOTALS = {"type": "cost-state", "modelUsage": {}}


def write(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries) + '{"type": "us')


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr("turnlog.integrations.claude_agent_sdk.files.now", lambda: 1000)  # Before any entry.
    return tmp_path / "projects" / "shop" / f"{SESSION}.jsonl"


def end_run(store, file, stored, by_another=(), missed=()):
    """End a run that has stored some of its file, and return the transcript."""

    async def main():
        sessions, files = TurnlogSessionStore(store).client().options.session_store, Files()
        await sessions.append(KEY, [*stored, *by_another])
        files.note_file(KEY, file)
        files.note_stored(KEY, stored)
        with suppress(OSError), files.storing(KEY, missed):
            raise OSError
        await files.move_to(sessions)
        return await sessions.load(KEY)

    return asyncio.run(main())


def test_the_rest_is_stored_with_a_sub_agent_that_the_sdk_never_saw(store, file):
    chat, clerk = Chat(), [Chat().user("Refund it.")]
    stored = [chat.user("Hello."), {"type": "last-prompt", "leafUuid": chat.last}]
    rest = [chat.reply("Hi."), {"type": "tag", "tag": "urgent"}, TOTALS]
    write(file, [*stored, {"type": "api-request"}, *rest])
    write(file.with_suffix("") / "subagents/agent-a.jsonl", clerk)
    (file.with_suffix("") / "subagents/agent-a.meta.json").write_text('{"agentType": "clerk"}')
    assert end_run(store, file, stored) == stored + rest
    loaded = asyncio.run(TurnlogSessionStore(store).load(KEY | {"subpath": "subagents/agent-a"}))
    assert loaded == [*clerk, {"type": "agent_metadata", "agentType": "clerk"}]
    assert list(file.parent.iterdir()) == []


def test_long_outputs_are_stored_exactly_and_where_redaction_reaches(store, file):
    def stored():
        events = store.read(TurnlogSessionStore.id_of(KEY)).events.select("claude-agent-sdk/output")
        return {event.data["name"]: unpack(event.data["output"]) for event in events}

    prompt, outputs = Chat().user("Hello."), file.with_suffix("") / "tool-results"
    write(file, [prompt])
    outputs.mkdir(parents=True)
    (outputs / "a.txt").write_bytes(b"hunter2-0123456789\r\n\xff")
    (outputs / "b.pdf").write_bytes(b"%PDF\0\xff")
    (outputs.parent / "notes.md").write_text("The CLI did not write this.")
    end_run(store, file, [prompt])
    assert stored() == {"a.txt": "hunter2-0123456789\r\n\udcff", "b.pdf": b"%PDF\0\xff"}
    assert [each.name for each in outputs.parent.iterdir()] == ["notes.md"]
    store.redact("hunter2-0123456789")
    assert "hunter2" not in stored()["a.txt"]


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_file_that_holds_a_redacted_secret_is_removed_with_a_warning(store, file, caplog, is_overtaken):
    chat = Chat()
    prompt, unstored, later = chat.user("hunter2-0123456789"), chat.reply("Noted."), chat.user("Later.")
    write(file, [prompt, unstored])
    write(incomplete := file.with_suffix("") / "subagents/agent-a.jsonl", [])

    async def main():
        adapter = TurnlogSessionStore(store)
        sessions, files = adapter.client().options.session_store, Files()
        await sessions.append(KEY, [prompt])
        files.note_file(KEY, file)
        files.note_stored(KEY, [prompt])
        with suppress(OSError), files.storing({**KEY, "subpath": "subagents/agent-a"}, [TOTALS]):
            raise OSError
        await store.aredact("hunter2-0123456789")
        if is_overtaken:
            await adapter.client().options.session_store.append(KEY, [later])
        await files.move_to(sessions)

    asyncio.run(main())
    assert (file.exists(), incomplete.exists()) == (False, False)
    assert "was not moved" in caplog.text


def test_a_redaction_of_a_runs_other_session_removes_a_file_that_would_stay(store, file):
    before_clear, prompt = {**KEY, "session_id": "earlier"}, Chat().user("Hello.")
    write(file, [prompt])

    async def main():
        sessions, files = TurnlogSessionStore(store).client().options.session_store, Files()
        await sessions.append(before_clear, [Chat().user("hunter2-0123456789")])
        await sessions.append(KEY, [prompt])
        files.note_file(KEY, file)
        files.note_stored(KEY, [prompt])
        with suppress(OSError), files.storing(KEY, [TOTALS]):
            raise OSError
        await store.aredact("hunter2-0123456789")
        await files.move_to(sessions)

    asyncio.run(main())
    assert not file.exists()


def test_a_file_is_kept_if_the_store_missed_an_entry_that_has_no_uuid(store, file):
    chat, title = Chat(), {"type": "custom-title", "customTitle": "Mine"}
    first, last = chat.user("Hello."), chat.reply("Hi.")
    write(file, [first, title, last])
    assert (end_run(store, file, [first, last], missed=[title]), file.exists()) == ([first, last], True)


def test_a_transcript_is_stored_and_kept_if_its_sub_agent_is_refused(store, file):
    chat, deep = Chat(), json.loads("[" * 200 + "]" * 200)
    prompt, reply = chat.user("Hello."), chat.reply("Hi.")
    write(file, [prompt, reply])
    write(clerk := file.with_suffix("") / "subagents/agent-a.jsonl", [Chat().entry("attachment", attachment=deep)])
    assert (end_run(store, file, [prompt]), file.exists(), clerk.exists()) == ([prompt, reply], True, True)


def test_what_an_earlier_session_with_the_same_id_left_is_not_taken(store, file):
    prompt = Chat().user("Hello.")
    write(file, [prompt])
    left = [file.with_suffix("") / name for name in ("subagents/agent-a.jsonl", "tool-results/a.txt")]
    for path in left:
        write(path, [Chat().user("Someone else's.")])
        os.utime(path, (0, 0))
    end_run(store, file, [prompt])
    assert (file.exists(), [path.exists() for path in left], len(store.list())) == (False, [True, True], 1)


def test_a_file_is_left_alone_while_a_process_has_its_session_open(store, file):
    chat = Chat()
    prompt = chat.user("Hello.")
    write(file, [prompt, chat.reply("Hi.")])
    write(file.parents[2] / "sessions/1.json", [{"pid": os.getpid(), "sessionId": SESSION}])
    assert (end_run(store, file, [prompt]), file.exists()) == ([prompt], True)


def test_a_file_is_kept_if_the_store_missed_a_batch(store, file):
    chat = Chat()
    first, missed, last = chat.user("Hello."), chat.reply("Hi."), chat.user("Bye.")
    write(file, [first, missed, last])
    assert (end_run(store, file, [first, last]), file.exists()) == ([first, last], True)


def test_a_file_is_kept_if_the_store_refuses_the_rest(store, file, caplog):
    prompt, deep = Chat().user("Hello."), json.loads("[" * 200 + "]" * 200)
    write(file, [prompt, Chat().entry("attachment", attachment=deep)])
    assert (end_run(store, file, [prompt]), file.exists()) == ([prompt], True)
    assert "was not moved to the store" in caplog.text


def test_the_rest_does_not_take_the_place_of_a_later_runs_turn(store, file):
    chat = Chat()
    prompt = chat.user("Hello.")
    write(file, [prompt, chat.reply("Too late."), TOTALS])
    later = chat.user("Never mind.", parentUuid=prompt["uuid"])
    assert (end_run(store, file, [prompt], [later]), file.exists()) == ([prompt, later, TOTALS], True)
