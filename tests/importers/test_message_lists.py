import json
from functools import partial

import pytest

from tests.support.transcripts import Claude, imported, samples, story, text, valid_requests, write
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


def test_other_json_in_a_folder_is_refused_for_what_it_is(store, tmp_path):
    write(tmp_path / "logs" / "chat.json", json.dumps(CHAT).encode())
    write(tmp_path / "logs" / "numbers.json", b"[1, 2]")
    write(tmp_path / "logs" / "settings.json", b'{\n  "theme": "dark"\n}')
    write(tmp_path / "logs" / "tree.json", json.dumps([{"title": "Tea", "nodes": {}}], indent=2).encode())
    report = import_paths(store, tmp_path / "logs")
    assert [session.id for session in report.sessions] == ["chat"]
    assert [failure.error.rpartition(", ")[2] for failure in report.failures] == ["though it is valid JSON."] * 3


def test_an_agents_folder_imports_without_failures(store, tmp_path):
    write(tmp_path / "p" / "s.jsonl", Claude().user("one"))
    write(tmp_path / "p" / "empty.jsonl", b"")
    write(tmp_path / "p" / "titles.jsonl", [{"type": "summary", "summary": "Another", "leafUuid": "x"}])
    write(tmp_path / "p" / "s" / "tool-results" / "a.json", b'[{"type": "text", "text": "long"}]')
    other = write(tmp_path / "p" / "notes.json", b"{}")
    report = import_paths(store, tmp_path / "p")
    assert ([session.id for session in report.sessions], report.failures, report.skipped) == (["s"], (), (str(other),))


@pytest.mark.parametrize("wrap", [lambda chat: {"messages": chat}, lambda chat: chat], ids=["objects", "arrays"])
@pytest.mark.parametrize(
    "dump",
    [json.dumps, partial(json.dumps, indent=2), lambda items: "[\n" + ",\n".join(map(json.dumps, items)) + "\n]"],
)
def test_an_array_of_conversations_gives_a_session_for_each(store, tmp_path, wrap, dump):
    chats = [wrap([{"role": "user", "content": f"q{n}"}, {"role": "assistant", "content": "a"}]) for n in range(3)]
    sessions = imported(store, tmp_path / "train.json", dump(chats).encode())
    assert [(story(store, each.id)[0], each.warnings) for each in sessions] == [(f"user: q{n}", ()) for n in range(3)]


@pytest.mark.parametrize("dump", [lambda chat: json.dumps([chat], indent=1), json.dumps])
def test_sharegpt_turns_become_messages_calls_and_results(store, tmp_path, dump):
    calls = json.dumps([{"name": "tide", "arguments": {"port": port}} for port in "ab"])
    turns = [("human", "When?"), ("function_call", calls), ("observation", '["at 1", "at 2"]'), ("gpt", "Soon.")]
    chat = {"id": "c", "system": "Be brief.", "conversations": [{"from": who, "value": what} for who, what in turns]}
    imported(store, tmp_path / "data.json", dump(chat).encode())
    assert story(store, "c") == [
        *["system: Be brief.", "user: When?", "assistant: call_1_0() call_1_1()"],
        *["user: call_1_0=at 1", "user: call_1_1=at 2", "assistant: Soon."],
    ]


@pytest.mark.parametrize(
    "line",
    [
        {"type": "user", "uuid": "u", "sessionId": "q", "message": {"role": "user", "parts": [{"text": "Hello"}]}},
        {"type": "click", "sessionId": "q"},
        {"record_type": "invoice"},
        {"messages": [{"role": "user", "content": [{"type": "text", "value": "Hello"}]}]},
    ],
)
def test_a_file_that_only_resembles_a_format_is_refused(store, tmp_path, line):
    report = import_paths(store, write(tmp_path / "other.jsonl", [line]))
    assert (len(report.failures), len(store.list())) == (1, 0)


def test_a_path_may_start_at_the_home_folder(store, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "Hello."}]')
    report = import_paths(store, "~/chat.json")
    assert ([session.id for session in report.sessions], report.failures) == (["chat"], ())
