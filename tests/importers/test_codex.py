import pytest

from tests.support.transcripts import Codex, imported, samples, stamp, story, valid_requests, value


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rollout.jsonl"


def test_items_make_one_reply_and_usage_counts_once(store, file):
    imported(store, file, samples()["codex"])
    assert story(store, "s") == [
        *["user: one", "assistant: <reasoning> looking a() b()", "user: a=A", "user: b=B", "assistant: 1"],
        *["user: two", "assistant: 2"],
    ]
    usage = value(store, "s", "usage").by_model["m"]
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (18, 12, 3)
    assert valid_requests(store, "s")["openai-responses"]["input"][1]["encrypted_content"] == "opaque"


def test_injected_context_is_not_the_title_and_unknown_records_are_kept(store, file):
    log = Codex().say("user", "<environment_context>x").turn("real", "ok").item("ghost_snapshot", commit="c")
    imported(store, file, log.add("world_state", {"full": True}))
    assert value(store, "s", "title") == "real"
    assert [event.type for event in store.read("s").events[-2:]] == ["codex/ghost_snapshot", "codex/world_state"]


def test_a_readable_compaction_is_applied(store, file):
    kept = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": t}]} for t in ("one", "sum")]
    log = Codex().turn("one", "1").add("compacted", {"message": "sum", "replacement_history": kept}).turn("two", "2")
    imported(store, file, log)
    assert story(store, "s") == ["user: one", "user: sum", "user: two", "assistant: 2"]
    imported(store, file, log.add("compacted", {"message": "shorter"}))
    assert story(store, "s") == ["user: shorter"]


def test_a_rollback_rewinds(store, file):
    log = Codex().turn("one", "1").turn("two", "2").turn("three", "3").event("thread_rolled_back", num_turns=2)
    imported(store, file, log.turn("four", "4"))
    assert story(store, "s") == ["user: one", "assistant: 1", "user: four", "assistant: 4"]


def test_a_forks_replay_is_inherited(store, file):
    parent = Codex().turn("one", "1")
    replay = [line | {"timestamp": stamp(0)} for line in parent]
    own = parent.turn("two", "2")[len(replay) :]
    (session,) = imported(store, file, Codex(id="fork", forked_from_id="s") + replay + own)
    usage = value(store, session.id, "usage")
    assert (store.read("fork").header.parent_session, usage.inherited.total, usage.own.total) == ("s", 11, 11)
    assert len(story(store, "fork")) == 4


def test_joined_rollouts_are_separate_sessions(store, file):
    imported(store, file, Codex().turn("one", "1") + Codex(id="t").turn("two", "2"))
    assert [story(store, id) for id in "st"] == [["user: one", "assistant: 1"], ["user: two", "assistant: 2"]]
