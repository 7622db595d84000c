import json
import random

import pytest

import turnlog
from tests.support.random_sessions import random_activity
from tests.support.sessions import call, play_turn
from turnlog.projections.builtin import BUILTIN
from turnlog.testing.projections import check_projection


def values(store, session):
    return json.loads(turnlog.to_json(store.projections.snapshot(session)))["values"]


def timed(store, *events):
    return store.create(seed=[{"seq": n, "time": t, "type": k, "data": d} for n, (t, k, d) in enumerate(events)])


@pytest.mark.parametrize("projection", BUILTIN, ids=lambda projection: projection.key)
def test_each_is_pure_and_round_trips(store, projection):
    session, rng = store.create(), random.Random(3)
    for _ in range(40):
        random_activity(session, rng)
    state = check_projection(projection, session.events, header=session.header)
    assert projection.view.compute(state) == store.projections.snapshot(session).values[projection.key]


def test_no_state_grows_with_the_session():
    with turnlog.open(":memory:") as store:
        session, sizes = store.create(), []
        for _ in range(2):
            for _ in range(150):
                play_turn(session)
            sizes.append(len(turnlog.to_json(store.projections.checkpoint(session))))
    assert sizes[1] < sizes[0] * 1.05


def test_the_title_is_the_latest_given_or_else_from_the_first_prompt(store):
    session = store.create()
    assert values(store, session)["title"] is None
    session.user([turnlog.Image.from_bytes(b"x", "image/png"), " \n"])
    assert values(store, session)["title"] == "(image)"
    session.append("user/message", {"content": "injected", "source": {"kind": "plugin"}})
    session.user("\n" * 1000 + "Why  does\nit fail? " + "x" * 100)
    session.user("second")
    assert values(store, session)["title"] == "Why does it fail? " + "x" * 41 + "…"
    for given, shown in (("Mine", "Mine"), (" ", "Why does it fail? " + "x" * 41 + "…")):
        session.append("session/title", {"title": given})
        assert values(store, session)["title"] == shown


def test_stats_and_tools_time_the_model_and_each_call(store):
    step, chunk = {"turn": 1, "step": 1}, {"index": 0, "kind": "text"}
    session = timed(
        store,
        (0, "turn/start", {"turn": 1}),
        (100, "step/start", step),
        (110, "assistant/chunk", chunk | {"delta": ""}),
        (130, "assistant/chunk", chunk | {"delta": "a"}),
        (140, "assistant/chunk", chunk | {"delta": "b"}),
        (200, "assistant/message", {"content": [call("a"), call("b")], "usage": {"outputTokens": 7}}),
        (210, "tool/call", {"callId": "a", "name": "read", "arguments": ""}),
        (220, "tool/call", {"callId": "b", "name": "read", "arguments": ""}),
        (260, "tool/result", {"callId": "a", "content": "", "isError": True}),
        (215, "tool/result", {"callId": "b", "content": ""}),
        (300, "step/end", step),
        (300, "turn/end", {"turn": 1, "reason": {"kind": "completed"}}),
    )
    found = values(store, session)
    assert found["stats"] == {
        "turns": 1,
        "steps": 1,
        "llmMs": 100,
        "toolMs": 50,
        "ttftMs": 30,
        "ttftSteps": 1,
        "decodeMs": 70,
        "decodeTokens": 7,
        "failedMs": 0,
        "startedTurns": 1,
    }
    assert found["tools"] == {"read": {"calls": 2, "errors": 1, "ms": 50}}


def test_a_step_that_gets_no_reply_is_timed_unless_it_only_runs_a_tool(store):
    step = {"turn": 1, "step": 1}
    session = timed(
        store,
        (0, "step/start", step),
        (5000, "step/end", step),
        (5000, "step/start", step),
        (5500, "assistant/message", {"content": [call("a")]}),
        (5600, "step/end", step),
        (6000, "step/start", step),
        (6010, "tool/call", {"callId": "a", "name": "read", "arguments": ""}),
        (6900, "step/end", step),
    )
    stats = values(store, session)["stats"]
    assert (stats["llmMs"], stats["failedMs"]) == (500, 5000)


def test_usage_is_by_model_and_a_forks_own_is_told_from_what_it_inherited(store):
    parent = store.create()
    play_turn(parent)
    child = store.fork(parent)
    child.append(
        "assistant/message", {"content": "x", "model": "big", "usage": {"inputTokens": 1, "cacheReadTokens": 4}}
    )
    usage = store.projections.snapshot(child).values["usage"]
    assert (usage.own.total, usage.inherited.total, list(usage.by_model)) == (5, 330, ["big"])
    assert store.projections.snapshot(store.fork(child)).values["usage"].inherited.total == 335


def test_todos_are_the_latest_list_until_the_next_turn(store):
    session = store.create()
    for content in ("a", "b"):
        session.append("todo/write", {"todos": [{"content": content, "status": "pending"}]})
    assert values(store, session)["todos"] == [{"content": "b", "status": "pending"}]
    play_turn(session)
    assert values(store, session)["todos"] is None


def test_the_outline_has_each_turns_prompt_and_answer_and_is_not_a_summary_key(store):
    session = store.create()
    play_turn(session, prompt="p" * 80, answer="an  answer")
    assert values(store, session)["outline"] == [
        {"turn": 1, "seq": 0, "prompt": "p" * 49 + "…", "response": "an answer"}
    ]
    assert store.projections.summary_keys() == {"title", "stats", "usage", "context", "tools", "todos"}


def test_a_rewind_changes_context_todos_and_outline_and_no_other(store):
    session = store.create()
    play_turn(session)
    session.append("todo/write", {"todos": []})
    before = values(store, session)
    session.rewind(before=0)
    assert values(store, session) == before | {"context": 0, "todos": None, "outline": []}
