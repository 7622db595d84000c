import json

import pytest

from tests.support.transcripts import imported, samples, story, text, valid_requests, write
from turnlog.importers import import_paths, json_array

STORY = ["user: one", "assistant: a()", "user: a=A", "assistant: 1"]
CHAT = samples()["messages"]
ANTHROPIC = [
    {"role": "user", "content": [text("one")]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "A"}]},
    {"role": "assistant", "content": "1"},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "one"}]},
    {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "A"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "1"}]},
]
LAYOUTS = {
    "one line": json.dumps,
    "indented": lambda messages: json.dumps(messages, indent=2),
    "windows": lambda messages: "\ufeff\r\n" + json.dumps(messages, indent=2).replace("\n", "\r\n"),
    "a message to a line of the array": lambda messages: "[\n" + ",\n".join(map(json.dumps, messages)) + "\n]",
    "a message to a line": lambda messages: "\n".join(map(json.dumps, messages)),
    "request": lambda messages: json.dumps({"messages": messages}),
    "indented request": lambda messages: json.dumps({"messages": messages}, indent=2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("messages", [CHAT, ANTHROPIC, RESPONSES], ids=["chat", "anthropic", "responses"])
def test_each_api_and_layout_gives_the_same_history(store, tmp_path, messages, layout):
    (session,) = imported(store, tmp_path / "chat.json", LAYOUTS[layout](messages).encode())
    assert (session.id, session.warnings, story(store, "chat")) == ("chat", (), STORY)
    valid_requests(store, "chat")


def test_each_line_is_a_conversation(store, tmp_path):
    lines = [CHAT, "not one", {"system": "be brief", "messages": ANTHROPIC}, {"id": "named", "messages": CHAT}]
    sessions = imported(store, tmp_path / "chats.jsonl", lines)
    assert [session.id for session in sessions] == ["chats", "chats-2", "named"]
    assert story(store, "chats-2") == ["system: be brief", *STORY]
    assert sessions[1].warnings == ("line 2 is damaged: it is not a list of messages",)
    grown = imported(store, tmp_path / "chats.jsonl", [*lines, CHAT])
    assert [bool(session.added) for session in grown] == [False, False, False, True]


@pytest.mark.parametrize("read_size", [7, 1024])
def test_damage_in_an_array_costs_one_message(store, tmp_path, monkeypatch, read_size):
    monkeypatch.setattr(json_array, "_READ", read_size)
    rows = [json.dumps({"role": "user", "content": f"message {n} " * 9}) for n in range(5)]
    rows[1], rows[4] = '{"role": "user", "content": oops}', rows[4][:30]
    (session,) = imported(store, tmp_path / "chat.json", ("[\n" + ",\n".join(rows)).encode())
    assert [line[:15] for line in story(store, "chat")] == ["user: message 0", "user: message 2", "user: message 3"]
    assert [warning[:17] for warning in session.warnings] == ["line 3 is damaged", "line 6 is damaged"]


def test_other_json_in_a_folder_is_passed_over_unless_it_is_named(store, tmp_path):
    write(tmp_path / "logs" / "chat.json", json.dumps(CHAT).encode())
    write(tmp_path / "logs" / "numbers.json", b"[1, 2]")
    settings = write(tmp_path / "logs" / "settings.json", b'{"theme": "dark"}')
    assert [session.id for session in imported(store, tmp_path / "logs")] == ["chat"]
    assert len(import_paths(store, settings).failures) == 1
