"""A run's file is removed only when the store has what it holds. `test_runner.py` has the real CLI's files."""

import asyncio
import json

import pytest

from tests.support.claude_entries import SESSION, Chat
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.claude_agent_sdk.files import Files

KEY = {"project_key": "shop", "session_id": SESSION}
TOTALS = {"type": "cost-state", "modelUsage": {}}


def write(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries) + '{"type": "us')


@pytest.fixture
def file(tmp_path):
    return tmp_path / "shop" / f"{SESSION}.jsonl"


def end_run(store, file, stored, by_another=()):
    """End a run that has stored some of its file, and return the transcript."""

    async def main():
        sessions, files = TurnlogSessionStore(store), Files()
        await sessions.append(KEY, [*stored, *by_another])
        files.note_file(KEY, file)
        files.note_stored(stored)
        await files.move_to(sessions)
        return await sessions.load(KEY)

    return asyncio.run(main())


def test_the_rest_is_stored_with_a_sub_agent_that_the_sdk_never_saw(store, file):
    chat, clerk = Chat(), [Chat().user("Refund it.")]
    stored = [chat.user("Hello."), {"type": "last-prompt", "leafUuid": chat.last}]
    rest = [chat.reply("Hi."), TOTALS]
    write(file, [*stored, {"type": "api-request"}, *rest])
    write(file.with_suffix("") / "subagents/agent-a.jsonl", clerk)
    write(output := file.with_suffix("") / "tool-results/long.txt", [])
    assert end_run(store, file, stored) == stored + rest
    assert asyncio.run(TurnlogSessionStore(store).load(KEY | {"subpath": "subagents/agent-a"})) == clerk
    assert [each for each in file.parent.rglob("*") if each.is_file()] == [output]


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
