"""Real Claude Code and Codex recordings, against what a plain scan of their lines finds."""

import json

import turnlog
from tests.support.transcripts import imported, story, valid_requests, value


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def calls_and_results(path):
    calls, results = set(), set()
    for line in records(path):
        content = (line.get("message") or {}).get("content")
        for part in content if isinstance(content, list) else [line.get("payload", line)]:
            kind = part.get("type", "")
            if kind in ("tool_use", "function_call", "custom_tool_call"):
                calls.add(part.get("call_id") or part["id"])
            elif kind == "tool_result" or kind.endswith("_call_output"):
                results.add(part.get("call_id") or part["tool_use_id"])
    return calls, results


def test_each_recording_keeps_its_calls_and_results_and_gives_valid_requests(corpus):
    paths = [*(corpus / "claude-code").rglob("*.jsonl"), *(corpus / "codex").glob("*.jsonl")]
    assert len(paths) == 23
    for path in paths:
        with turnlog.open(":memory:") as store:
            sessions = imported(store, path)
            history = [message for session in sessions for message in store.read(session.id).derive_messages()]
            calls = {call.id for message in history for call in message.tool_calls}
            results = {result.tool_call_id for message in history for result in message.tool_results}
            answers = (event for s in sessions for event in store.read(s.id).events.select("tool/result"))
            results -= {event.data["callId"] for event in answers if "error" in event.data}
            assert (calls, results) == calls_and_results(path), path
            assert [w for session in sessions for w in session.warnings if "damaged" in w] == [], path
            for session in sessions:
                valid_requests(store, session.id)
            assert [session.added for session in imported(store, path)] == [0] * len(sessions)


def test_claude_codes_usage_is_counted_once_for_each_reply(corpus, store):
    for path in (corpus / "claude-code").rglob("*.jsonl"):
        by_reply = {r["message"]["id"]: r["message"]["usage"] for r in records(path) if r["type"] == "assistant"}
        own = [value(store, session.id, "usage").own for session in imported(store, path)]
        expected = [sum(usage[name] for usage in by_reply.values()) for name in ("input_tokens", "output_tokens")]
        assert [sum(each.input_tokens for each in own), sum(each.output_tokens for each in own)] == expected, path


def test_codexs_usage_adds_up_to_its_last_total(corpus, store):
    for path in (corpus / "codex").glob("*.jsonl"):
        counts = [line["payload"]["info"] for line in records(path) if line.get("payload", {}).get("info")]
        total = sum(value(store, session.id, "usage").own.total for session in imported(store, path))
        assert total == (counts[-1]["total_token_usage"]["total_tokens"] if counts else 0), path


def test_the_lines_of_a_reply_make_one_message(corpus, store):
    (session,) = imported(store, corpus / "claude-code" / "parallel-calls-thinking.jsonl")
    assert sum(line.startswith("assistant") for line in story(store, session.id)) == 36


def test_subagents_name_their_parents(corpus, store):
    imported(store, corpus / "claude-code")
    imported(store, corpus / "codex")
    parent = "64f42b5c-9da1-4e5f-9ec1-aae47ca0f4c8"
    linked = {event.data["subagent"] for event in store.read(parent).events.select("tool/result")}
    assert {row.id for row in store.list(parent=parent)} == linked
    assert len(linked) == 3
    assert len(list(store.list(parent="019dbc02-cc63-7893-9d13-9b24a7db0ace"))) == 2


def test_a_codex_fork_inherits_what_it_replays(corpus, store):
    parent, fork = imported(store, corpus / "codex" / "rollout-fork.jsonl")
    header = store.read(fork.id).header
    assert header.parent_session == parent.id
    inherited = store.read(fork.id, at=header.inherited_event_count - 1).derive_messages()
    assert [m.content for m in inherited] == [m.content for m in store.read(parent.id).derive_messages()]
    assert len(story(store, fork.id)) == len(inherited) + 2


def test_an_encrypted_compaction_leaves_other_providers_the_earlier_turns(corpus, store):
    (session,) = imported(store, corpus / "codex" / "rollout-compaction.jsonl")
    requests = valid_requests(store, session.id)
    assert requests["openai-responses"]["input"][-1]["type"] == "compaction"
    assert {"role": "assistant", "content": "ok"} in requests["openai-chat"]["messages"]
